"""How soon the dashboard draws a large experiment, and what ten open tabs cost."""

import tempfile
from collections.abc import Iterator
from statistics import median

from playwright.sync_api import Browser, Page

from benchmarks.harness import Measurement, report, timed
from benchmarks.reports import LABELS, Ftml, made_curves, our_page
from ftml.client import Client
from ftml.service import saving
from ftml.service.context import open_service
from ftml.service.queue import leases
from ftml.service.settings import Settings
from tests.browser.browsers import launched
from tests.servers import start_server
from tests.service.scenes import PROVENANCE
from tests.staging import MAIN, labelled, partial_results

TABS = 10

# Milliseconds from pressing a button until the page shows a state.
PRESS = """async ([name, state]) => {
    const badge = document.querySelector('.state .badge'), start = performance.now();
    [...document.querySelectorAll('button')].find(node => node.textContent === name).click();
    const shown = () => badge.textContent.includes(state);
    await new Promise(done => new MutationObserver(() => shown() && done())
        .observe(badge, {subtree: true, characterData: true, childList: true}));
    return performance.now() - start;
}"""


def large_page(browser: Browser, ftml: Ftml) -> Iterator[Measurement]:
    curves = made_curves(200, 10_000)
    experiment = ftml.store(curves, (MAIN, "upper_bound"))
    times = our_page(browser, ftml, experiment, curves, 3)
    for cache, seconds in zip(("an empty", "a full"), times, strict=True):
        case = f"The page of 1,000 runs of 10,000 points, with {cache} cache"
        yield Measurement(case, seconds, note="three charts and the table")


def half_done(ftml: Ftml) -> str:
    experiment = ftml.client.submit(labelled(*LABELS, seeds=8))
    while held := leases.claim_next(ftml.service, "benchmark", "cpu"):
        saving.save(
            ftml.service, held, partial_results(held.spec, length=600, fraction=0.5), PROVENANCE
        )
    return experiment.id


def delays(page: Page, ftml: Ftml) -> tuple[float, float]:
    """The median milliseconds of Cancel in this tab, and of another program's list."""
    cancels, lists = [], []
    for _ in range(9):
        cancels.append(page.evaluate(PRESS, ["Cancel", "cancelled"]))
        page.wait_for_timeout(700)
        page.evaluate(PRESS, ["Retry", "queued"])
        page.wait_for_timeout(700)
        lists.append(1000 * timed(lambda: ftml.client.experiments(), 5)[0])
    return median(cancels), median(lists)


def many_tabs(browser: Browser, ftml: Ftml) -> Iterator[Measurement]:
    """A headless browser counts every tab as in view, so all of them keep asking."""
    experiments = [half_done(ftml) for _ in range(TABS)]
    with browser.new_context() as context:
        context.add_init_script(f"sessionStorage.setItem('session', {ftml.server.token!r})")

        def opened(experiment: str) -> Page:
            page = context.new_page()
            page.goto(f"{ftml.server.url}/#/experiments/{experiment}")
            page.locator(".chart svg").first.wait_for()
            return page

        first = opened(experiments[0])
        alone = delays(first, ftml)
        for experiment in experiments[1:]:
            opened(experiment)
        crowded = delays(first, ftml)
    cases = "Cancel, until the page shows it", "Another program's list of experiments"
    for case, ours, peer in zip(cases, crowded, alone, strict=True):
        yield Measurement(
            f"{case}, with {TABS} tabs of unfinished work", ours, peer, "One tab", "ms"
        )


def cases() -> Iterator[Measurement]:
    with (
        tempfile.TemporaryDirectory() as name,
        start_server(name, workers=0, FTML_LEASE_SECONDS=600) as server,
        Client(server.url, server.token) as client,
        launched() as browser,
    ):
        service = open_service(Settings(home=server.home, lease_seconds=600))
        for measure in (large_page, many_tabs):
            yield from measure(browser, Ftml(server, client, service))


if __name__ == "__main__":
    report(cases())
