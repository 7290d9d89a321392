"""Working the page as a labeller does."""

import os
from pathlib import Path

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"


def sign_in(page, client, name="tester"):
    page.goto(client.address)
    expect(page.get_by_label("Your name")).to_be_focused()
    page.keyboard.type(name)
    page.keyboard.press("Enter")


def ready(page, kind=""):
    """The ticket of the question, once it takes an answer."""
    return page.locator(f"[data-kind{f'={kind}' if kind else ''}][data-ready]").get_attribute("data-ticket")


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
