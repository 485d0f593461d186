"""An MLflow server on SQLite, written and read through its REST API on one connection.

MLflow's pins clash with ours, so it has an environment of its own, whose Python MLFLOW_PYTHON
names. Its REST API takes fewer calls than its own client makes.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np

from tests.servers import Process, free_port
from tests.staging import MAIN

NAME = "MLflow on SQLite"
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}

Curves = dict[str, np.ndarray]
"""By method, [seeds, points]."""


def python() -> str:
    return os.environ.get("MLFLOW_PYTHON") or sys.exit("Set MLFLOW_PYTHON, as `make bench` does.")


def database(folder: Path) -> str:
    return f"sqlite:///{folder}/mlflow.sqlite"


class Mlflow:
    def __init__(self, url: str, http: httpx.Client) -> None:
        self.url, self.http = url, http

    def get(self, path: str, api: str = "api", **query: object) -> Any:
        return self.http.get(f"/{api}/2.0/mlflow/{path}", params=query).raise_for_status().json()

    def post(self, path: str, **body: object) -> Any:
        return self.http.post(f"/api/2.0/mlflow/{path}", json=body).raise_for_status().json()

    def store(self, curves: Curves, name: str) -> str:
        """Three calls a run. Gives the experiment's id."""
        experiment = self.post("experiments/create", name=name)["experiment_id"]
        start = 0
        for label, values in curves.items():
            for row in values.tolist():
                start += 1
                run = self.post(
                    "runs/create", experiment_id=experiment, run_name=label, start_time=start
                )
                id = run["run"]["info"]["run_id"]
                points = [
                    {"key": MAIN, "value": value, "step": step, "timestamp": 1}
                    for step, value in enumerate(row, 1)
                ]
                self.post("runs/log-batch", run_id=id, metrics=points)
                self.post("runs/update", run_id=id, status="FINISHED")
        return experiment

    def runs(self, experiment: str, limit: int, **search: object) -> list[dict[str, Any]]:
        found = self.post("runs/search", experiment_ids=[experiment], max_results=limit, **search)
        return found["runs"]

    def mean_curves(self, experiment: str, bulk: bool) -> Curves:
        """Run by run through the public API, or by method through the route that its page uses."""
        query, ids, means = {"metric_key": MAIN, "max_results": 25_000}, {}, {}
        for run in self.runs(experiment, 1000):
            ids.setdefault(run["info"]["run_name"], []).append(run["info"]["run_id"])
        for label, own in ids.items():
            if bulk:
                pages = [self.get("metrics/get-history-bulk", "ajax-api", run_id=own, **query)]
            else:
                pages = [self.get("metrics/get-history", run_id=id, **query) for id in own]
            points = [(int(p["step"]), p["value"]) for page in pages for p in page["metrics"]]
            means[label] = np.bincount(*zip(*points, strict=True))[1:] / len(own)
        return means


@contextmanager
def serving(folder: Path) -> Iterator[Mlflow]:
    port = free_port()
    command = [python(), "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", database(folder)]
    url = f"http://127.0.0.1:{port}"
    with (
        Process(command, os.environ | QUIET, folder / "mlflow.log", cwd=folder) as process,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        process.await_start(lambda: http.get("/health").is_success)
        yield Mlflow(url, http)
