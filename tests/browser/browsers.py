"""The system's Chromium and Firefox, headless, and unable to reach anything but this machine."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

PROGRAMS = {
    # The headless shell is Chromium without its window's own pages, and takes half the time.
    "chromium": ("chromium-headless-shell", "chromium", "chromium-browser"),
    "firefox": ("firefox", "firefox-esr"),
}
OPTIONS = {
    "chromium": {
        "args": [
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-pings",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
    },
    # This channel drives a released Firefox, over WebDriver BiDi.
    "firefox": {
        "channel": "moz-firefox",
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.proxy.type": 0,
            "pdfjs.disabled": True,  # It would open each saved figure.
            "dom.ipc.processPrelaunch.enabled": False,
            "browser.newtab.preload": False,
            "browser.newtabpage.enabled": False,
            "layout.frame_rate": 20,
        },
    },
}


def also_in_firefox(test):
    """For the main journeys and one test of each kind, since Firefox takes far longer."""
    test.browsers = list(PROGRAMS)
    return test


def executable(name):
    return next(filter(None, map(shutil.which, PROGRAMS[name])), None)


@contextmanager
def launched(name="chromium", downloads=None):
    """Without the browser a test is skipped, or in CI fails."""
    if not executable(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    with sync_playwright() as playwright:
        browser = getattr(playwright, name).launch(
            executable_path=executable(name), downloads_path=downloads, **OPTIONS[name]
        )
        browser.downloads = downloads
        yield browser
        browser.close()
