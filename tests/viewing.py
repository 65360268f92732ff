"""Driving the viewer as its pages do. WSI_NPC_BROWSER=firefox runs the browser tests in Firefox."""

import http.client
import json
import os
import re
import shutil
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

SMALL_LAPTOP = {"width": 1366, "height": 657}


@pytest.fixture(scope="module")
def browser():
    wants_firefox = os.environ.get("WSI_NPC_BROWSER") == "firefox"
    names = ("firefox-esr", "firefox") if wants_firefox else ("chromium", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        if wants_firefox:
            launched = playwright.firefox.launch(executable_path=program, channel="moz-firefox")
        else:
            launched = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    context, faults = browser.new_context(viewport=SMALL_LAPTOP), []
    context.on("weberror", lambda event: faults.append(event.error))
    context.on("dialog", lambda dialog: dialog.accept())
    context.on("response", lambda response: response.status < 500 or faults.append(response.url))
    context.on(
        "request", lambda asked: asked.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(asked.url)
    )
    yield context.new_page()
    context.close()
    assert not faults


def ready(page, slide_id):
    expect(page.locator("body[data-ready] h1")).to_have_text(slide_id)


def open_slide(page, viewer, slide_id):
    page.goto(viewer.url)
    page.get_by_role("link", name=slide_id, exact=True).click()
    ready(page, slide_id)


class Client:
    def __init__(self, viewer, **query):
        url = urlsplit(viewer.url)
        self.host, self.query = url.netloc, {"token": parse_qs(url.query)["token"][0], **query}

    def ask(self, path, body=None, headers=None, **query):
        """The status and the text. A body makes it a POST."""
        connection = http.client.HTTPConnection(self.host)
        headers = {"Origin": f"http://{self.host}"} | (headers or {})
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, f"{path}?{urlencode(self.query | query)}", content, headers)
        response = connection.getresponse()
        answer = response.status, response.read().decode(errors="replace")
        connection.close()
        return answer

    def text(self, path, **query):
        status, text = self.ask(path, **query)
        assert status == 200, text
        return text

    def slide(self, slide_id):
        return json.loads(re.search(r'id="slide">(.*?)</script>', self.text(f"/{slide_id}/view"))[1])

    def post(self, slide_id, action, body):
        version = self.slide(slide_id)["version"]
        while (answer := self.ask(f"/{slide_id}/{action}", body, version=version))[0] == 202:
            pass
        assert answer[0] == 200, answer
        return json.loads(answer[1])

    def review(self, slide_id, **changes):
        return self.post(slide_id, "review", self.slide(slide_id)["review"] | changes)

    def listed(self, **query):
        return re.findall(r'class="name"><a [^>]*><b>(.*?)</b>', self.text("/", **query))
