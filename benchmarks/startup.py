"""Commands and the server from cold, beside MLflow's command or a script on its client."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import mlflow_peer
from benchmarks.harness import Measurement, report, timed
from benchmarks.mlflow_peer import NAME, QUIET, Mlflow
from benchmarks.reports import LABELS, MAIN, Ftml, both_servers, made_curves
from tests.servers import FTML, environment, start_server

RESULTS = f"""
import sys, mlflow
runs = mlflow.search_runs([sys.argv[1]])
print(runs.groupby("tags.mlflow.runName")["metrics.{MAIN}"].agg(["mean", "sem"]).to_string())
"""
# Without MLflow's client, which takes longer to import than this takes to run.
PLOT = f"""
import json, os, sys, numpy as np, requests
from matplotlib.figure import Figure
url, http = os.environ["MLFLOW_TRACKING_URI"], requests.Session()
found = http.post(url + "/api/2.0/mlflow/runs/search", json={{"experiment_ids": [sys.argv[1]]}})
ids, axes, finals = {{}}, Figure().subplots(), {{}}
for run in found.json()["runs"]:
    ids.setdefault(run["info"]["run_name"], []).append(run["info"]["run_id"])
for label, own in ids.items():
    query = {{"run_id": own, "metric_key": "{MAIN}"}}
    points = http.get(url + "/ajax-api/2.0/mlflow/metrics/get-history-bulk", params=query).json()
    values = np.reshape([point["value"] for point in points["metrics"]], (len(own), -1))
    mean, half = values.mean(0), 2 * values.std(0, ddof=1) / len(own) ** 0.5
    axes.plot(mean, label=label)
    axes.fill_between(range(len(mean)), mean - half, mean + half, alpha=0.2)
    finals[label] = mean[-1]
axes.legend()
axes.figure.savefig("peer.pdf")
print(json.dumps(finals))
"""


def printed(
    folder: Path, env: dict[str, str], *command: str, repeats: int = 3
) -> tuple[float, str]:
    options = {"env": env, "cwd": folder, "check": True, "capture_output": True, "text": True}
    seconds, done = timed(partial(subprocess.run, command, **options), repeats)
    return seconds, done.stdout


def means_in(text: str) -> list[float]:
    return [float(re.search(rf"{label} +([\d.]+)", text)[1]) for label in LABELS]


def commands(folder: Path, ftml: Ftml, mlflow: Mlflow) -> Iterator[Measurement]:
    curves, python = made_curves(8, 100), mlflow_peer.python()
    our_id, their_id = ftml.store(curves), mlflow.store(curves, "timed")
    run_id = mlflow.runs(their_id, 1)[0]["info"]["run_id"]

    def sides(env: dict[str, str], store: str) -> tuple[partial, partial]:
        tracking = os.environ | QUIET | {"MLFLOW_TRACKING_URI": store}
        return partial(printed, folder, env, FTML), partial(printed, folder, tracking, python)

    remote = sides(ftml.server.env, mlflow.url)
    local = sides(environment(ftml.server.home), mlflow_peer.database(folder))
    ours, theirs = local
    yield Measurement("`ftml --help`", ours("--help")[0], theirs("-m", "mlflow", "--help")[0], NAME)
    for where, (ours, theirs) in (("with a server", remote), ("with no server", local)):
        seconds, status = ours("status")
        peer, run = theirs("-m", "mlflow", "runs", "describe", "--run-id", run_id)
        assert "succeeded" in status and "FINISHED" in run
        yield Measurement(f"`ftml status` {where}", seconds, peer, NAME)
        (seconds, table), (peer, frame) = ours("results"), theirs("-c", RESULTS, their_id)
        np.testing.assert_allclose(means_in(table), means_in(frame), atol=1e-3)
        yield Measurement(f"`ftml results` {where}", seconds, peer, NAME)

    ours, theirs = remote
    first, _ = ours("plot", "-o", "figure.pdf", repeats=1)
    (seconds, _), (peer, finals) = ours("plot", "-o", "figure.pdf"), theirs("-c", PLOT, their_id)
    drawn = ftml.client.curves(our_id, MAIN)
    expected = [json.loads(finals)[curve.method] for curve in drawn]
    np.testing.assert_allclose([curve.mean[-1] for curve in drawn], expected)
    for which, taken in (("a server's first figure", first), ("a later one", seconds)):
        yield Measurement(f"`ftml plot` to PDF, {which}", taken, peer, "MLflow and Matplotlib")


def until_it_answers(start: Callable[[], AbstractContextManager]) -> float:
    with ExitStack() as stack:
        return timed(lambda: stack.enter_context(start()))[0]


def servers(folder: Path) -> Iterator[Measurement]:
    folder.mkdir()
    for database in ("a new database", "an existing database"):
        ours = until_it_answers(lambda: start_server(folder, workers=0))
        theirs = until_it_answers(lambda: mlflow_peer.serving(folder))
        yield Measurement(f"`ftml serve` until it answers, on {database}", ours, theirs, NAME)


def cases() -> Iterator[Measurement]:
    with both_servers() as (folder, ftml, mlflow):
        yield from commands(folder, ftml, mlflow)
        yield from servers(folder / "fresh")


if __name__ == "__main__":
    report(cases())
