"""Storing and reading curves beside MLflow, drawing the page, exports, and the command's start.

MLflow's pins clash with ours, so it has an environment of its own. MLFLOW_PYTHON names that
environment's Python; without it the two cases have no peer.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np

from benchmarks.harness import Measurement, report, timed
from ftml.client import Client
from ftml.progress import CurveChunk, Outcome
from ftml.service import claims, saving
from ftml.service.context import Service, open_service
from ftml.service.instalment import Instalment
from ftml.service.settings import Settings
from tests.browser.chromium import chromium
from tests.front.staging import MAIN, labelled, regret
from tests.servers import FTML, Process, Server, environment, free_port, start_server
from tests.service.scenes import PROVENANCE

LABELS = ["able", "baker", "fox", "mike", "zed"]
DRAWN = (
    "document.querySelectorAll('.chart svg').length === 3 && document.querySelector('.ranking td')"
)

Curves = dict[str, np.ndarray]


def made_curves(seeds: int, length: int) -> Curves:
    return {m: np.array([regret(m, seed, length=length) for seed in range(seeds)]) for m in LABELS}


def store(client: Client, service: Service, curves: Curves, metrics: list[str]) -> str:
    """Submit over HTTP, then claim each batch and save it as a worker does."""
    seeds, length = curves[LABELS[0]].shape
    experiment, x = client.submit(labelled(*LABELS, seeds=seeds)), np.arange(1, length + 1)
    while held := claims.claim_next(service, "benchmark", "cpu"):
        own, labels = held.spec["seeds"], [method["label"] for method in held.spec["methods"]]
        chunks = [CurveChunk(m, name, own, x, curves[m][own]) for m in labels for name in metrics]
        ends = [Outcome(m, seed, {MAIN: curves[m][seed, -1]}) for m in labels for seed in own]
        saving.save(service, held, Instalment(1.0, chunks, ends, None), PROVENANCE)
    assert client.experiment(experiment.id).state == "succeeded"
    return experiment.id


def mlflow_store(http: httpx.Client, curves: Curves, name: str) -> str:
    """Three REST calls a run on one connection, which is less than its own client does."""

    def post(path: str, **body: object) -> dict:
        return http.post(path, json=body).raise_for_status().json()

    experiment = post("experiments/create", name=name)["experiment_id"]
    for label, values in curves.items():
        for row in values.tolist():
            run = post("runs/create", experiment_id=experiment, run_name=label)["run"]["info"]
            points = [
                {"key": MAIN, "value": value, "step": step, "timestamp": 1}
                for step, value in enumerate(row, 1)
            ]
            post("runs/log-batch", run_id=run["run_id"], metrics=points)
            post("runs/update", run_id=run["run_id"], status="FINISHED")
    return experiment


def mlflow_means(http: httpx.Client, experiment: str, bulk: bool) -> Curves:
    """Run by run through the public API, or by method through the route that its own page uses."""

    def get(path: str, **query: object) -> list[dict]:
        query = {"metric_key": MAIN, "max_results": 25_000} | query
        return http.get(path, params=query).raise_for_status().json()["metrics"]

    found = http.post("runs/search", json={"experiment_ids": [experiment], "max_results": 1000})
    runs, means = [run["info"] for run in found.json()["runs"]], {}
    for label in LABELS:
        ids = [run["run_id"] for run in runs if run["run_name"] == label]
        if bulk:
            path = str(http.base_url).replace("/api/", "/ajax-api/") + "metrics/get-history-bulk"
            points = get(path, run_id=ids)
        else:
            points = [point for id in ids for point in get("metrics/get-history", run_id=id)]
        steps, values = zip(*((int(p["step"]), p["value"]) for p in points), strict=True)
        means[label] = np.bincount(steps, values)[1:] / len(ids)
    return means


def mlflow_seconds(folder: Path, python: str, curves: Curves) -> tuple[float, float, Curves]:
    port = free_port()
    command = [python, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{folder}/mlflow.sqlite"]
    env = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    url = f"http://127.0.0.1:{port}/api/2.0/mlflow/"
    with (
        Process(command, env, folder / "mlflow.log", cwd=folder) as process,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        process.await_start(lambda: http.get(f"http://127.0.0.1:{port}/health").is_success)
        mlflow_store(http, {label: values[:1] for label, values in curves.items()}, "warm-up")
        storing, experiment = timed(lambda: mlflow_store(http, curves, "timed"))
        ways = [
            timed(lambda b=bulk: mlflow_means(http, experiment, b), 3) for bulk in (False, True)
        ]
        return storing, *min(ways, key=lambda way: way[0])


def beside_mlflow(folder: Path, client: Client, service: Service) -> Iterator[Measurement]:
    curves = made_curves(32, 300)
    client.curves(store(client, service, made_curves(2, 300), [MAIN]))
    storing, experiment = timed(lambda: store(client, service, curves, [MAIN]), 5)
    reading, found = timed(lambda: client.curves(experiment, MAIN), 5)
    their_storing = their_reading = None
    if python := os.environ.get("MLFLOW_PYTHON"):
        their_storing, their_reading, means = mlflow_seconds(folder, python, curves)
        np.testing.assert_allclose([c.mean for c in found], [means[c.method] for c in found])
    note = "" if python else "MLFLOW_PYTHON is not set"
    for case, ours, theirs in [
        ("Storing 160 runs of 300 points", storing, their_storing),
        ("Reading their mean curves over HTTP", reading, their_reading),
    ]:
        yield Measurement(case, ours, theirs, "MLflow on SQLite", note=note)


def large(server: Server, client: Client, service: Service) -> Iterator[Measurement]:
    experiment = store(client, service, made_curves(200, 10_000), [MAIN, "upper_bound"])
    with chromium() as browser:

        def draw() -> float:
            with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
                page = context.new_page()
                page.goto(f"{server.url}/#/experiments/{experiment}", wait_until="commit")
                page.wait_for_function(f"() => {DRAWN}", timeout=120_000)
                return page.evaluate("performance.now()") / 1000

        first, *later = (draw() for _ in range(4))
    case = "The page of 1,000 runs of 10,000 points"
    yield Measurement(
        case, sorted(later)[1], note="three charts and the table; empty browser cache"
    )
    yield Measurement(f"{case}, as a server's first visit", first)
    for format in ("csv", "parquet"):
        seconds, _ = timed(lambda f=format: client.export(experiment, "curves", f, metric=MAIN), 3)
        yield Measurement(f"Exporting their mean curves, every point, as {format}", seconds)


def start_up(folder: Path, server: Server) -> Iterator[Measurement]:
    local = environment(server.home)
    for case, env, arguments in [
        ("`ftml --help`", local, ["--help"]),
        ("`ftml status` with FTML_URL", server.env, ["status"]),
        ("`ftml status` without FTML_URL", local, ["status"]),
        ("`ftml results` without FTML_URL", local, ["results"]),
        ("`ftml plot` to PDF with FTML_URL", server.env, ["plot", "-o", "figure.pdf"]),
    ]:
        options = {"env": env, "cwd": folder, "check": True, "capture_output": True}
        seconds, _ = timed(lambda a=arguments, o=options: subprocess.run([FTML, *a], **o), 5)
        yield Measurement(case, seconds)


def cases() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name, start_server(name, workers=0) as server:
        service = open_service(Settings(home=server.home))
        with Client(server.url, token="") as client:
            yield from beside_mlflow(Path(name), client, service)
            yield from start_up(Path(name), server)
            yield from large(server, client, service)


if __name__ == "__main__":
    report(cases())
