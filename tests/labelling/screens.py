"""Working the page as a labeller does."""

import os
import re
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"

STOPPED = re.compile(r"CONNECTION_RE|EMPTY_RESPONSE|NET_RESET|ABORT|SOCKET_NOT_CONNECTED")
"""How a request ends when a test has stopped its server, or has left its page."""
PICTURES_SHOW = "() => [...document.images].every((each) => each.complete && each.naturalWidth > 0)"


class Faults:
    """What went wrong in any tab. A test adds the statuses that it means to provoke to `expected`."""

    def __init__(self, context):
        self.found, self.expected = [], set()
        context.on("page", self._watch)

    def _watch(self, page):
        page.faults = self
        page.on("pageerror", lambda error: self._note(error.message))
        page.on("console", lambda said: said.type == "error" and self._note(said.text))
        page.on("requestfailed", lambda each: STOPPED.search(each.failure) or self._note(f"{each.failure} {each.url}"))
        page.on("response", lambda each: each.status in {*range(400), *self.expected} or self._note(str(each)))

    def _note(self, fault):
        is_noted_as_a_request = fault.startswith("Failed to load resource")
        is_from_a_screenshot = os.environ.get("SCREENSHOTS") and "inline style" in fault
        if not (is_noted_as_a_request or is_from_a_screenshot):
            self.found.append(fault)


def sign_in(page, client, name="tester"):
    page.goto(client.address)
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def ready(page, kind=""):
    """The ticket of the question, once it takes an answer. All its pictures show, and it fits the screen's width."""
    ticket = page.locator(f"[data-kind{f'={kind}' if kind else ''}][data-ready]").get_attribute("data-ticket")
    page.wait_for_function(PICTURES_SHOW)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth") and page.faults.found == []
    return ticket


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def give(page, kind, *keys, text=None):
    ticket = ready(page, kind)
    if text:
        page.keyboard.type(text)
    press(page, *keys)
    expect(page.locator(f"[data-ticket='{ticket}']")).to_have_count(0)


def tab_to(page, target):
    for _ in range(60):
        if target.evaluate("each => each === document.activeElement"):
            return
        press(page, "Tab")
    raise AssertionError("the keyboard cannot reach it")


def inspect(page, name):
    """It is accessible and fits the screen. With SCREENSHOTS=FOLDER, a picture of it is kept there."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}-{page.screen}.png"), full_page=True, caret="initial")
    found = Axe().run(page).response["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    assert [(each["id"], node["html"]) for each in serious for node in each["nodes"]] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
