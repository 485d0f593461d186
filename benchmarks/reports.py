"""Storing, reading and showing curves beside MLflow, and exports beside pandas."""

import io
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from playwright.sync_api import Browser
from polars.testing import assert_frame_equal

from benchmarks import mlflow_peer
from benchmarks.harness import Measurement, report, timed
from benchmarks.mlflow_peer import NAME, Curves, Mlflow
from ftml.client import Client
from ftml.metrics import counted
from ftml.runtime.progress import CurveChunk, Outcome
from ftml.service import saving
from ftml.service.context import Service, open_service
from ftml.service.partial_results import PartialResults
from ftml.service.queue import leases
from ftml.service.settings import Settings
from tests.browser.browsers import launched
from tests.servers import Server, start_server
from tests.service.scenes import PROVENANCE
from tests.staging import MAIN, labelled, regret

LABELS = ["able", "baker", "fox", "mike", "zed"]
# Each script gives what the page shows, once it is drawn.
OUR_RANKING = """charts => document.querySelectorAll('.chart svg').length === charts
    && document.querySelector('.ranking td')
    && [...document.querySelectorAll('.ranking tbody tr')]
        .map(({cells}) => [cells[1].textContent, parseFloat(cells[2].textContent)])"""
THEIR_CURVES = """points => {
    const plot = document.querySelector('.js-plotly-plot:has(.scatterlayer .trace)');
    const drawn = plot?.data.filter(({y}) => y.length === points);
    return drawn?.length && drawn.map(({name, y}) => [name, y.at(-1)]);
}"""


def made_curves(seeds: int, length: int) -> Curves:
    return {m: np.array([regret(m, seed, length=length) for seed in range(seeds)]) for m in LABELS}


class Ftml(NamedTuple):
    """A server with no worker, whose runs are finished from here."""

    server: Server
    client: Client
    service: Service

    def store(self, curves: Curves, metrics: tuple[str, ...] = (MAIN,), finals: int = 1) -> str:
        """Submit over HTTP, then claim each batch and save it as a worker does.

        Each run has a curve for each of `metrics`, and so many final metrics.
        """
        names = [MAIN, *(f"metric_{number}" for number in range(1, finals))]

        def scores(last: float) -> dict[str, float]:
            return {name: last * (1 + place) for place, name in enumerate(names)}

        seeds, length = curves[LABELS[0]].shape
        experiment, x = self.client.submit(labelled(*LABELS, seeds=seeds)), np.arange(1, length + 1)
        while held := leases.claim_next(self.service, "benchmark", "cpu"):
            own, labels = held.spec["seeds"], [method["label"] for method in held.spec["methods"]]
            chunks = [CurveChunk(m, k, own, x, curves[m][own]) for m in labels for k in metrics]
            ends = [Outcome(m, seed, scores(curves[m][seed, -1])) for m in labels for seed in own]
            saving.save(self.service, held, PartialResults(1.0, chunks, ends, None), PROVENANCE)
        assert self.client.experiment(experiment.id).state == "succeeded"
        return experiment.id


@contextmanager
def both_servers() -> Iterator[tuple[Path, Ftml, Mlflow]]:
    with (
        tempfile.TemporaryDirectory() as name,
        start_server(name, workers=0) as server,
        Client(server.url, server.token) as client,
        mlflow_peer.serving(Path(name)) as mlflow,
    ):
        yield Path(name), Ftml(server, client, open_service(Settings(home=server.home))), mlflow


def visit(
    browser: Browser, url: str, script: str, argument: int, token: str = ""
) -> tuple[float, float, Any]:
    """Seconds to draw the page with an empty cache and with a full one, and what it shows."""
    seconds = []
    for _ in range(3):
        with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
            context.add_init_script(f"sessionStorage.setItem('session', {token!r})")
            for _ in range(2):
                with context.new_page() as page:
                    page.goto(url, wait_until="commit")
                    shown = page.wait_for_function(script, arg=argument, timeout=120_000)
                    seconds.append(page.evaluate("performance.now()") / 1000)
                    values = shown.json_value()
    return *np.median(np.reshape(seconds, (-1, 2)), axis=0), values


def our_page(
    browser: Browser, ftml: Ftml, experiment: str, curves: Curves, charts: int
) -> tuple[float, float]:
    url = f"{ftml.server.url}/#/experiments/{experiment}"
    empty, full, ranking = visit(browser, url, OUR_RANKING, charts, ftml.server.token)
    means = [curves[label][:, -1].mean() for label in LABELS]
    np.testing.assert_allclose([dict(ranking)[label] for label in LABELS], means, atol=1e-3)
    return empty, full


def beside_mlflow(browser: Browser, ftml: Ftml, mlflow: Mlflow) -> Iterator[Measurement]:
    curves, warm_up = made_curves(32, 300), made_curves(2, 300)
    ftml.client.curves(ftml.store(warm_up))
    mlflow.store(warm_up, "warm-up")
    ours, our_id = timed(lambda: ftml.store(curves), 5)
    theirs, their_id = timed(lambda: mlflow.store(curves, "timed"))
    yield Measurement("Storing 160 runs of 300 points", ours, theirs, NAME)

    ours, found = timed(lambda: ftml.client.curves(our_id, MAIN), 5)
    ways = [timed(partial(mlflow.mean_curves, their_id, bulk), 3) for bulk in (False, True)]
    theirs, means = min(ways, key=lambda way: way[0])
    np.testing.assert_allclose([c.mean for c in found], [means[c.method] for c in found])
    yield Measurement("Reading their mean curves over HTTP", ours, theirs, NAME)

    url = f"{mlflow.url}/#/experiments/{their_id}/runs?compareRunsMode=CHART"
    *their_page, drawn = visit(browser, url, THEIR_CURVES, 300)
    assert all(np.isclose(curves[label][:, -1], last).any() for label, last in drawn)
    times = zip(our_page(browser, ftml, our_id, curves, 2), their_page, strict=True)
    note = "two charts and the table of all runs; MLflow's chart, which shows ten"
    for cache, (ours, theirs) in zip(("an empty", "a full"), times, strict=True):
        yield Measurement(f"Their page, with {cache} browser cache", ours, theirs, NAME, note=note)


def exports(
    folder: Path, ftml: Ftml, case: str, id: str, content: str, *source: object
) -> Iterator[Measurement]:
    """ftml answers over HTTP. pandas writes fewer columns, to a file, from `source`."""
    filters = {"metric": MAIN} if content == "curves" else {}
    for format, read in (("csv", pl.read_csv), ("parquet", pl.read_parquet)):
        ours, body = timed(partial(ftml.client.export, id, content, format, **filters), 5)
        file = folder / f"export.{format}"
        peer = [mlflow_peer.python(), "-m", "benchmarks.pandas_peer", "pyarrow", "export"]
        theirs = float(subprocess.check_output([*peer, file, content, *source]))
        expected = read(file).drop("error", strict=False)
        found = read(io.BytesIO(body))[expected.columns]
        assert_frame_equal(found, expected, rel_tol=1e-9)
        yield Measurement(f"Exporting {case} as {format}", ours, theirs, "pandas with pyarrow")


def large(folder: Path, ftml: Ftml) -> Iterator[Measurement]:
    curves = made_curves(200, 10_000)
    experiment = ftml.store(curves, (MAIN, "upper_bound"))
    for label, values in curves.items():
        np.save(folder / label, values)
    yield from exports(folder, ftml, "the mean curves of 1,000 runs", experiment, "curves", folder)
    for finals in (1, 12):
        experiment = ftml.store(made_curves(2000, 1), finals=finals)
        case, database = (
            f"10,000 runs of {counted(finals, 'metric')}",
            ftml.server.home / "ftml.sqlite",
        )
        yield from exports(folder, ftml, case, experiment, "runs", database, experiment)


def cases() -> Iterator[Measurement]:
    with both_servers() as (folder, ftml, mlflow), launched() as browser:
        yield from beside_mlflow(browser, ftml, mlflow)
        yield from large(folder, ftml)


if __name__ == "__main__":
    report(cases())
