import http.client
import io
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import read_json
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import wsi_npc

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
ODD_NAME = '=cmd<b>"x" #?%'


@pytest.fixture
def viewer(results):
    with wsi_npc.view(results) as running:
        yield running


@pytest.fixture
def page():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        tab, faults = browser.new_page(viewport={"width": 1300, "height": 800}), []
        tab.on("pageerror", faults.append)
        tab.on("response", lambda response: response.ok or faults.append(response.url))
        tab.on(
            "request",
            lambda request: request.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(request.url),
        )
        yield tab
        browser.close()
    assert not faults


def status(viewer, path, host=None, token=True):
    url = urlsplit(viewer.url)
    connection = http.client.HTTPConnection(url.netloc)
    connection.request("GET", f"{path}?{url.query if token else 'token=guess'}", headers={"Host": host or url.netloc})
    code = connection.getresponse().status
    connection.close()
    return code


def test_only_results_are_served_and_only_with_the_token(viewer):
    paths = ["/", "/s6/view", "/s6/cells", "/s6/report.html", "/s6/tiles/5/0/0.jpg", "/.static/viewer.js"]
    assert viewer.url.startswith("http://127.0.0.1:")
    assert {status(viewer, path) for path in paths} == {200}
    assert {status(viewer, path, token=False) for path in paths} == {403}
    assert status(viewer, "/", host="rebound.example") == 400
    outside = [
        "/../cohort.csv",
        "/%2e%2e/report.html",
        "/s6/..%2f..%2fcohort.csv",
        "/s6/tiles/99/0/0.jpg",
        "/none/view",
    ]
    assert {status(viewer, path) for path in outside} == {404}


def map_picture(page, opacity):
    page.locator("#opacity").fill(opacity)
    page.wait_for_function(
        "() => [...document.querySelectorAll('.leaflet-tile')].every(tile => tile.style.opacity === '1')"
    )
    return np.asarray(Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB")).astype(int)[90:-50]


def test_open_zoom_and_step_to_a_focus(viewer, page, results):
    page.goto(viewer.url)
    page.get_by_role("link", name="s6").click()
    page.wait_for_selector("body[data-ready]")
    bare, covered = map_picture(page, "0"), map_picture(page, "1")
    tissue, heat = np.ptp(bare, axis=2) > 20, abs(covered - bare).max(2) > 8
    assert tissue.mean() > 0.1 and (tissue & heat).sum() / (tissue | heat).sum() > 0.85

    bar = page.locator(".scale-bar").inner_text()
    page.locator(".leaflet-control-zoom-in").click(modifiers=["Shift"])  # three levels
    expect(page.locator(".scale-bar")).not_to_have_text(bar)
    page.wait_for_selector(".leaflet-zoom-anim", state="detached")
    page.keyboard.press("n")
    page.locator("#map").hover()
    focus = read_json(results / "s6/summary.json")["foci"][0]
    x, y = (int(part.split()[1].rstrip(".")) for part in page.locator("#pointer").inner_text().split(","))
    assert (x, y) == pytest.approx((focus["x"] + focus["width"] / 2, focus["y"] + focus["height"] / 2), abs=8)
    assert int(page.locator("output").nth(2).inner_text().rstrip("%")) > 50
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("s7")


def test_an_odd_name_stays_text_and_a_moved_slide_shows_its_overlay(cohort, page):
    slide = Path(shutil.copy(cohort / "unseen/s7.svs", f"{ODD_NAME}.svs"))
    wsi_npc.classify(slide, model=cohort / "model")
    slide.unlink()
    with wsi_npc.view() as viewer:
        page.goto(viewer.url)
        page.get_by_role("link", name=ODD_NAME).click()
        expect(page.locator("h1")).to_have_text(ODD_NAME)
        expect(page.locator("#map")).to_contain_text("has moved")
        page.wait_for_function("() => document.querySelector('#map img').naturalWidth > 1000")
