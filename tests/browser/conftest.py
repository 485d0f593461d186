"""A test that takes `page` runs in Chromium, and one marked `also_in_firefox` in both."""

import pytest
from playwright.sync_api import expect

from tests.browser.browsers import launched

# With an empty cache, a page may wait for all of `auto` to compile beside the other tests.
PATIENCE_MILLISECONDS = 180_000

expect.set_options(timeout=PATIENCE_MILLISECONDS)


def pytest_generate_tests(metafunc):
    if "browser" in metafunc.fixturenames:
        names = getattr(metafunc.function, "browsers", ["chromium"])
        metafunc.parametrize("browser", names, indirect=True, scope="package")


@pytest.fixture(scope="package")
def browser(request, tmp_path_factory):
    with launched(request.param, tmp_path_factory.mktemp("downloads")) as started:
        yield started


@pytest.fixture
def page(browser):
    """A tab that fails its test on any console message, script error or request to another host.

    Chromium logs each refused request itself. A test lists those that it expects in `refusals`.
    """
    viewport = {"width": 1280, "height": 900}
    with browser.new_context(viewport=viewport, ignore_https_errors=True) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        tab = context.new_page()
        tab.downloads = browser.downloads
        tab.refusals, tab.addresses, messages = [], [], []
        context.on("console", lambda message: messages.append(message.text))
        context.on("weberror", lambda error: messages.append(str(error.error)))
        context.on("dialog", lambda dialog: (messages.append(dialog.message), dialog.accept()))
        context.on("request", lambda request: tab.addresses.append(request.url))
        yield tab
        expected = tuple(f"Failed to load resource: {start}" for start in tab.refusals)
        assert [message for message in messages if not message.startswith(expected)] == []
        own = ("blob:", "http://127.0.0.1:", "https://127.0.0.1:", "data:")
        assert [url for url in tab.addresses if not url.startswith(own)] == []
