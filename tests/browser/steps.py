"""What the tests do on a page, and what they ask of every page."""

from contextlib import contextmanager

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from ftml.service import saving
from ftml.service.partial_results import PartialResults
from ftml.service.queue import leases, workers
from tests.servers import until
from tests.service.scenes import PROVENANCE
from tests.service.test_queue import FACTS

YAML = {"Content-Type": "application/yaml"}


@contextmanager
def working(stage):
    """A worker that holds the next batch. Call what this gives with the share that it has done."""
    workers.announce(stage.service, "by-hand", **FACTS)
    held = [leases.claim_next(stage.service, "by-hand", "cpu")]

    def report(fraction):
        done = PartialResults(fraction, [], [], b"a checkpoint")
        held.append(saving.save(stage.service, held[-1], done, PROVENANCE))

    try:
        yield report
    finally:
        workers.withdraw(stage.service, "by-hand")


def status(code):
    return f"the server responded with a status of {code}"


def visit(page, link, place=""):
    """Sign in with a server's link, and go to a place."""
    page.goto(link)
    if place:
        go(page, place)


def go(page, place):
    page.evaluate("place => { location.hash = '#/' + place }", place)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def field(page, label):
    return page.get_by_label(label, exact=True)


def chart(page, name):
    return region(page, name).locator(".chart svg")


def state(page):
    return page.locator(".state [role=status] .badge")


def saved(page, name):
    """The name and the content of what a button downloads."""
    if page.context.browser.browser_type.name == "chromium":
        with page.expect_download() as started:
            press(page, name)
        return started.value.suggested_filename, started.value.path().read_bytes()
    # Firefox saves the file, but does not tell Playwright.
    before = set(page.downloads.iterdir())
    press(page, name)

    def finished():
        new = set(page.downloads.iterdir()) - before
        whole = not any(path.suffix == ".part" for path in new)
        return whole and next((path for path in new if path.stat().st_size), None)

    path = until(finished)
    return path.name, path.read_bytes()


_PASTE = """(node, text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text/plain", text);
    node.dispatchEvent(Object.assign(new Event("paste", {bubbles: true}), {clipboardData}));
}"""


def type_spec(page, text):
    """Type the first letter over what is there, and paste the rest."""
    field(page, "Spec").focus()
    page.keyboard.press("Control+a")
    page.keyboard.press(text[0])
    expect_spec(page, text[0])
    field(page, "Spec").evaluate(_PASTE, text[1:])


def expect_spec(page, text):
    expect(page.locator(".cm-line")).to_have_text(text.split("\n"))


def tab_to(page, locator):
    for _ in range(40):
        if locator.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {locator}")


_FINDINGS = """async () => {
    const {violations} = await axe.run({resultTypes: ["violations"], preload: false});
    return violations.filter(({impact}) => ["serious", "critical"].includes(impact))
        .map(({id, nodes}) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
}"""
_OFF_THE_EDGE = """() => [...document.querySelectorAll("main :is(td, p, a, button, select, svg)")]
    .filter(node => node.getBoundingClientRect().right > innerWidth).map(node => node.outerHTML)"""


def audit(page):
    """axe finds nothing serious in the settled page, and nothing lies off its edge."""
    expect(page.locator("main [aria-busy], .chart:empty")).to_have_count(0)
    expect(page.locator("main .empty", has_text="Loading…")).to_have_count(0)
    if page.evaluate("typeof axe") == "undefined":
        page.evaluate(f"() => {{ {AXE_SCRIPT} }}")
    assert page.evaluate(_FINDINGS) == []
    assert page.evaluate(_OFF_THE_EDGE) == []
