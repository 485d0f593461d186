import os

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import EXECUTABLE, chromium
from tests.front.staging import shared_stage, stage  # noqa: F401

PATIENCE_MILLISECONDS = 90_000

expect.set_options(timeout=PATIENCE_MILLISECONDS)


@pytest.fixture(scope="module")
def browser():
    if not EXECUTABLE:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """A tab that fails its test on any console message, script error or request to another host.

    Chromium logs each refused request itself. A test lists those that it expects in `refusals`.
    """
    viewport = {"width": 1280, "height": 900}
    with browser.new_context(viewport=viewport, ignore_https_errors=True) as context:
        tab = context.new_page()
        tab.set_default_timeout(PATIENCE_MILLISECONDS)
        tab.refusals, tab.addresses, messages = [], [], []
        tab.on("console", lambda message: messages.append(message.text))
        tab.on("pageerror", lambda error: messages.append(str(error)))
        tab.on("dialog", lambda dialog: messages.append(dialog.message))
        context.on("request", lambda request: tab.addresses.append(request.url))
        yield tab
        expected = tuple(f"Failed to load resource: {start}" for start in tab.refusals)
        assert [message for message in messages if not message.startswith(expected)] == []
        assert [
            url for url in tab.addresses if not url.startswith(tab.addresses[0].split("#")[0])
        ] == []
