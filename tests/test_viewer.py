"""Each of the viewer's jobs, in a browser."""

import io
import re
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from helpers import ODD_NAME, read_json
from PIL import Image
from playwright.sync_api import expect
from viewing import browser, open_slide, page, ready  # noqa: F401

import wsi_npc
from wsi_npc.models.card import read_card

# ruff: noqa: F811

ODD_ID = f"{ODD_NAME} #%"
NOT_LOADED = ".leaflet-tile[src^='data:']"
ODD_TEXT = '=1+1 <img src=x onerror="alert(1)"> 鼻咽'


@pytest.fixture
def copied(results):
    return shutil.copytree(results, Path("results").absolute())


def map_picture(page, opacity):
    page.locator("#opacity").fill(opacity)
    expect(page.locator(".leaflet-tile:not(.leaflet-tile-loaded)")).to_have_count(0)
    return np.asarray(Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB")).astype(int)[90:-50]


def pointer(page):
    return [int(number) for number in re.search(r"x (\d+), y (\d+)", page.locator("#pointer").inner_text()).groups()]


def keys(page, *names):
    for name in names:
        page.keyboard.press(name)


def test_look_step_to_a_focus_and_return_to_the_same_view(results, page):
    focus = read_json(results / "s6/summary.json")["foci"][0]
    with wsi_npc.view(results) as viewer:
        open_slide(page, viewer, "s6")
        bare, covered = map_picture(page, "0"), map_picture(page, "1")
        tissue, heat = (bare[..., 0] - bare[..., 1]) > 10, abs(covered - bare).max(2) > 8
        assert tissue.mean() > 0.1 and (tissue & heat).sum() / (tissue | heat).sum() > 0.8

        page.locator(".leaflet-control-zoom-in").click()
        page.locator("h1").click()
        keys(page, "n")
        assert pointer(page) == pytest.approx(focus["peak"], abs=2)
        expect(page.locator("#pointer b")).to_have_text("NPC")
        expect(page.locator("#magnification")).to_have_text("20×")
        expect(page.locator(".scale-bar")).to_have_text(re.compile("(50|100) µm"))
        assert float(page.locator("output").nth(2).inner_text().rstrip("%")) > 50
        keys(page, "Digit3", "ArrowRight", "v", "h")
        place = pointer(page)
        assert place == pytest.approx([focus["peak"][0] + 320, focus["peak"][1]], abs=4)

        keys(page, "j")
        ready(page, "s7")
        page.go_back()
        ready(page, "s6")
        assert pointer(page) == pytest.approx(place, abs=4)
        expect(page.locator("#magnification")).to_have_text("10×")
        expect(page.locator("[name=layer]").nth(1)).to_be_checked()
        for shown in ("#scale", "#hidden-flag", "#foci .current"):
            expect(page.locator(shown)).to_be_visible()
        page.get_by_role("link", name="Report").click()
        page.get_by_role("link", name="Worklist").click()
        page.get_by_role("searchbox").fill("WEST benign")
        expect(page.locator(".name")).to_have_text(["s7"])


def test_a_blinded_review_through_a_second_tab_and_a_restart(copied, page):
    with wsi_npc.view(blind=True) as viewer:
        page.goto(viewer.url)
        page.get_by_label("Your name").fill("Ann")
        keys(page, "Enter")
        page.wait_for_url(re.compile("reader=Ann"))
        page.get_by_role("link", name="Review the next slide").click()
        ready(page, "s6")
        expect(page.locator("#foci, .heat, .call")).to_have_count(0)
        keys(page, "i")
        expect(page.locator("body[data-ready] #model-call .call")).to_have_text("NPC")
        other = page.context.new_page()
        other.goto(page.url)
        ready(other, "s6")
        page.bring_to_front()
        keys(page, "n", "x", "c", "m")
        page.keyboard.insert_text(ODD_TEXT)
        keys(page, "Escape", "u")
        ready(page, "s7")
        other.get_by_role("button", name="benign").click()
        expect(other.locator("#troubles")).to_contain_text("another tab")
        other.close()
        page.bring_to_front()

    keys(page, "Digit5", "b")
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.locator(NOT_LOADED).first).to_be_attached()
    with wsi_npc.view(reader="ann") as viewer:
        page = page.context.new_page()
        open_slide(page, viewer, "s6")
        expect(page.locator("#reading [aria-pressed=true]")).to_have_text([re.compile("NPC"), "✗"])
        expect(page.locator("#comment")).to_have_value(ODD_TEXT)
        page.get_by_role("link", name="Worklist").click()
        page.get_by_role("link", name="Agreement").click()
        cells = ["s6", "Ann", "NPC", "inconclusive", "NPC", ODD_TEXT]
        expect(page.locator("#disagreements td")).to_have_text(cells)


def test_paint_refit_and_save_a_model_through_a_restart(copied, cohort, page):
    shutil.copytree(cohort / "model", "model")
    recorded = (copied / "s6/summary.json").read_bytes()
    with wsi_npc.view(reader="Ann") as viewer:
        open_slide(page, viewer, "s6")
        page.get_by_label("New class").fill("Necrosis")
        keys(page, "Enter", "n", "d")
        page.locator("#map").click()
        keys(page, "Shift+Digit1")
        page.locator("#map").drag_to(page.locator("#map"), target_position={"x": 100, "y": 200})
        expect(page.locator(".correction")).to_have_count(1)
        keys(page, "z", "Escape", "r")
        expect(page.locator("#progress")).to_contain_text("Refitted with 1 patch on 1 slide")
        address = urlsplit(page.url)
    with wsi_npc.view(reader="Ann") as viewer:
        assert parse_qs(address.fragment)["preview"]
        page.goto(urlsplit(viewer.url)._replace(path=address.path, fragment=address.fragment).geturl())
        expect(page.locator("#preview-flag")).to_be_visible()
        expect(page.locator("#layers")).to_contain_text("Necrosis")
        keys(page, "o")
        expect(page.locator("#progress")).to_contain_text("framed patch")
        keys(page, "Shift+Digit3")
        expect(page.locator("#progress")).to_contain_text("Refitted with 2 patches")
        keys(page, "l")
        expect(page.locator("#searched")).to_have_text("Most alike first, from 2 of 2 slides.")
        page.wait_for_function("() => document.querySelector('#matches img').naturalWidth > 0")
        page.get_by_role("button", name="Save as a model").click()
        expect(page.locator("#progress")).to_contain_text("Saved as")
    assert (copied / "s6/summary.json").read_bytes() == recorded
    assert read_card(Path("model-adapted-1")).classes[-1] == "Necrosis"
    wsi_npc.classify(cohort / "unseen", "again", model="model-adapted-1")
    assert [read_json(f"again/{name}/summary.json")["seen_by_model"] for name in ("s6", "s7")] == ["training", None]


def test_an_open_page_never_mixes_versions(cohort, page):
    slide = Path(shutil.copy(cohort / "unseen/s7.svs", f"{ODD_ID}.svs"))
    wsi_npc.classify(slide, model=cohort / "model")
    with wsi_npc.view() as viewer:
        worklist = page.context.new_page()
        worklist.goto(viewer.url)
        page.bring_to_front()
        open_slide(page, viewer, ODD_ID)
        expect(page.locator("#model-call .call")).to_have_text("benign")
        shutil.copy(cohort / "slides/s2.svs", slide)
        wsi_npc.classify(slide, model=cohort / "model", overwrite=True)
        keys(page, "Digit5")
        expect(page.locator(NOT_LOADED).first).to_be_attached()
        expect(page.locator("#veil")).to_contain_text("result has changed")
        page.get_by_role("button", name="Reload").click()
        expect(page.locator("#model-call .call")).to_have_text("NPC")
        ready(page, ODD_ID)
        worklist.bring_to_front()
        expect(worklist.locator("#listing td .call").first).to_have_text("NPC")
    slide.unlink()
    with wsi_npc.view() as viewer:
        page = page.context.new_page()
        open_slide(page, viewer, ODD_ID)
        expect(page.locator("#fallback")).to_contain_text("has moved")
        page.wait_for_function("() => document.querySelector('#fallback img').naturalWidth > 1000")
