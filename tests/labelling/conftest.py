"""Real browsers. A test runs in one of either kind and size, and with ALL_SCREENS=1, in all four."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from screens import Faults

PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox", "firefox-esr")}
SIZES = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 760}}
NO_EMULATION = dict.fromkeys(["color_scheme", "reduced_motion", "forced_colors", "contrast"], "null")
SCREENS = ["chromium-desktop", "firefox-phone"]
SCREENS += ["chromium-phone", "firefox-desktop"] if os.environ.get("ALL_SCREENS") else []


@pytest.fixture(scope="module")
def browsers():
    opened = {}

    def browser(name):
        if not (path := os.environ.get(name.upper()) or next(filter(None, map(shutil.which, PROGRAMS[name])), None)):
            pytest.skip(f"there is no {name} on PATH, and {name.upper()} is not set")
        if name not in opened:
            channel = "moz-firefox" if name == "firefox" else None  # the ordinary Firefox, and not Playwright's own
            opened[name] = playwright[name].launch(executable_path=path, channel=channel)
        return opened[name]

    with sync_playwright() as playwright:
        yield browser
        for each in opened.values():
            each.close()


def pytest_generate_tests(metafunc):
    if "page" in metafunc.fixturenames:
        one = not os.environ.get("ALL_SCREENS") and metafunc.definition.get_closest_marker("screen")
        metafunc.parametrize("page", one.args if one else SCREENS, indirect=True)


@pytest.fixture
def page(browsers, request, capfd, caplog):
    name, size = request.param.split("-")
    options = {"has_touch": size == "phone"} if name == "chromium" else NO_EMULATION
    with browsers(name).new_context(viewport=SIZES[size], **options) as context:
        faults, page = Faults(context), context.new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.screen, page.faults = request.param, faults
        yield page
        page.evaluate("0")  # so that events which are on their way arrive
        assert faults.found == []
    assert "Traceback" not in capfd.readouterr().err
    assert [record for record in caplog.get_records("call") if record.exc_info] == []
