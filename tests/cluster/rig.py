"""A cluster of plain processes: Postgres, Redis, an API and workers."""

import contextlib

import numpy as np
import psutil
import sqlalchemy as sa

from ftml.service.context import Service
from ftml.service.settings import Settings
from tests.servers import FTML, Process, Server, environment, free_port, is_gone, until

# About two seconds of work in many steps, so that a fault can strike between two checkpoints.
LONG = {
    "kind": "regret",
    "data": {"adversary": {"tasks": 360, "features": 6}, "samples_per_task": 6000},
    "methods": ["fal", "strawman"],
    "seeds": 1,
}
ENDLESS = LONG | {"data": {"adversary": {"tasks": 200_000}, "samples_per_task": 6000}}
SHORT = {
    "kind": "regret",
    "data": {"synthetic": {"tasks": 20, "features": 4}},
    "methods": ["fal", "strawman"],
    "seeds": 4,
    "precision": "float64",
}
HASTY = {"FTML_LEASE_SECONDS": 3, "FTML_CHECKPOINT_SECONDS": 0.1, "FTML_SLICE_SECONDS": 1}


def query(service, text, **values):
    with service.database.read() as connection:
        return connection.execute(sa.text(text), values).all()


def batches(service, experiment):
    return query(
        service, "SELECT * FROM batches WHERE experiment_id = :id ORDER BY id", id=experiment
    )


def await_checkpoint(service, experiment):
    """A batch of the experiment that is running and has saved."""

    def saved():
        return [b for b in batches(service, experiment) if b.state == "running" and b.checkpoint]

    return until(saved, pause=0.02)[0]


def damage(checkpoint):
    """Turn over the bits of the second half of a stored file's numbers."""
    content = checkpoint.read_bytes()
    start = (8 + int.from_bytes(content[:8], "little") + len(content)) // 2
    checkpoint.write_bytes(content[:start] + bytes(byte ^ 0xFF for byte in content[start:]))


def assert_same(api, experiment, reference):
    """Every run succeeded, with the metrics and each seed's curves of an unbroken experiment."""
    assert api.wait(experiment)["state"] == "succeeded", api.status(experiment)["error"]
    ours, theirs = (f"/v1/experiments/{name}" for name in (experiment, reference))
    runs = list(zip(api.items(f"{ours}/runs"), api.items(f"{theirs}/runs"), strict=True))
    for run, unbroken in runs:
        for field in ("method", "point", "seed", "state", "has_model"):
            assert run[field] == unbroken[field]
        assert run["metrics"].keys() == unbroken["metrics"].keys()
        _assert_close([*run["metrics"].values()], [unbroken["metrics"][m] for m in run["metrics"]])
    for seed in {run["seed"] for run, _ in runs}:
        curves, expected = (api.items(f"{url}/curves", seed=seed) for url in (ours, theirs))
        assert expected
        for curve, unbroken in zip(curves, expected, strict=True):
            _assert_close(curve.pop("mean"), unbroken.pop("mean"))
            assert curve == unbroken


def _assert_close(values, expected):
    np.testing.assert_allclose(values, expected, rtol=1e-7, atol=1e-9)


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, postgres, redis, **variables):
        super().__init__()
        self.folder, self.postgres, self.redis = folder, postgres, redis
        urls = {"database_url": postgres.new_database(), "broker_url": redis.url}
        self.service = Service(Settings(home=folder / "home", **urls))
        self.callback(self.service.database.engine.dispose)
        shared = {f"FTML_{name.upper()}": url for name, url in urls.items()}
        self.env = environment(folder / "home", **shared, **variables)
        self.api, self.workers, self._port = None, [], free_port()

    def start_worker(self, **variables):
        env = self.env | {name: str(value) for name, value in variables.items()}
        command = [FTML, "worker", "--device", "cpu"]
        self.workers.append(self.enter_context(Process(command, env, self.folder / "workers.log")))
        return self.workers[-1]

    def mend(self, workers):
        """Start whatever is not running, and wait for exactly this many idle workers."""
        self.workers = [worker for worker in self.workers if worker.popen.poll() is None]
        while len(self.workers) < workers:
            self.start_worker()
        while len(self.workers) > workers:
            self.workers.pop().stop()
        if self.api is None or self.api.popen.poll() is not None:
            self.api = self.enter_context(Server(self.env, port=self._port))
        wanted = sorted((worker.pid, "idle") for worker in self.workers)
        until(
            lambda: sorted((w["pid"], w["state"]) for w in self.api.items("/v1/workers")) == wanted
        )
        return self

    def holder(self, batch):
        """The worker process that holds a batch."""
        (pid,) = (w["pid"] for w in self.api.items("/v1/workers") if w["id"] == batch.worker_id)
        return next(worker for worker in self.workers if worker.pid == pid)

    def events(self):
        return dict(query(self.service, "SELECT name, value FROM counters"))


def child_of(worker):
    def alive():
        return [child for child in psutil.Process(worker.pid).children() if not is_gone(child)]

    return until(alive)[0]
