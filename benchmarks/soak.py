"""Over 10,000 runs on a cluster with 50 random faults: `python -m benchmarks.soak [FAULTS] [SEED]`.

One experiment of 200 runs is submitted for each fault, which strikes while it runs: a process is
killed, the checkpoints are damaged, or the store fills up. A third of them are tuned, and a third
are submitted in part and extended. Meanwhile each is paused, or gives way to more urgent work, or
is left alone. Each must end with the metrics, curves and trials of one that ran whole and unbroken.

One worker and one API process are never killed, so that their memory can be followed. The store is
a small disk of its own, so this needs the right to mount one.
"""

import itertools
import math
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

from tests.backends import Postgres, Redis, SmallDisk
from tests.cluster.rig import (
    HASTY,
    LONG,
    Cluster,
    batches,
    child_of,
    damage,
    query,
)
from tests.servers import FINISHED, Server, is_gone, until

DATA = {"adversary": {"tasks": 120, "features": 6}, "samples_per_task": 320}
SPEC = LONG | {"data": DATA, "seeds": 100}
TUNED = SPEC | {
    "data": {"synthetic": {"tasks": 1000, "features": 6}, "samples_per_task": 64},
    "methods": [{"type": "fal", "guess": {"loguniform": [0.001, 10]}}, "strawman"],
    "tune": {"trials": 24, "at_once": 4},
    "precision": "float64",
}
SPECS = {"plain": SPEC, "tuned": TUNED, "extended": SPEC | {"methods": ["fal"], "seeds": 60}}
STEERING = ("paused", "overtaken", "left alone")
VICTIMS = ["worker", "child"] * 2 + ["api", "redis", "postgres", "checkpoint", "store"]
MAX_GROWTH = 1.1


def contents(cluster: Cluster, api: Server, experiment: str) -> tuple[object, list[float]]:
    """What must match exactly, and the numbers that must match up to rounding."""
    url = f"/v1/experiments/{experiment}"
    runs, curves, trials = (api.items(f"{url}/{part}") for part in ("runs", "curves", "trials"))
    runs.sort(key=lambda run: (run["method"], run["seed"]))
    stored = query(
        cluster.service,
        "SELECT r.method, r.seed, c.seeds, length(c.x) FROM runs r JOIN curves c "
        "ON c.batch_id = r.batch_id AND c.method = r.method WHERE experiment_id = :id",
        id=experiment,
    )
    stored_bytes: Counter[tuple[str, int]] = Counter()
    for method, seed, seeds, size in stored:
        stored_bytes[method, seed] += size * (seed in np.frombuffer(seeds, "<i4"))
    shape = (
        [(run["method"], run["seed"], run["state"]) for run in runs],
        [(curve["method"], curve["metric"], curve["n"], curve["x"]) for curve in curves],
        stored_bytes,
        [(trial["number"], trial["settings"], trial["state"], trial["chosen"]) for trial in trials],
    )
    numbers = [value for run in runs for _, value in sorted(run["metrics"].items())]
    numbers += [trial["value"] or 0 for trial in trials]
    return shape, numbers + [value for curve in curves for value in curve["mean"]]


def strike(cluster: Cluster, victim: str, experiment: str, store: SmallDisk) -> None:
    if victim == "checkpoint":
        cluster.api.http.post(f"/v1/experiments/{experiment}/cancel")
        for batch in batches(cluster.service, experiment):
            if batch.checkpoint:
                damage(store.folder / batch.checkpoint)
        cluster.api.http.post(f"/v1/experiments/{experiment}/retry")
    elif victim == "store":

        def is_held_up() -> bool:
            store.fill()  # Again, since each checkpoint that is discarded leaves room.
            status = cluster.api.status(experiment)
            return status["waiting"] == "the store is full" or status["state"] in FINISHED

        until(is_held_up)
        time.sleep(1)
        store.mend()
    elif victim == "worker":
        cluster.workers[1].kill()
    elif victim == "child":
        child_of(cluster.workers[1]).kill()
    elif victim == "api":
        cluster.api.kill()
    else:
        server = getattr(cluster, victim)
        server.crash()
        server.start()


def ask(api: Server, method: str, path: str, **body: Any) -> None:
    """The database may be starting again, and the experiment may have ended by now."""

    def answered() -> bool:
        answer = api.http.request(method, f"/v1/experiments/{path}", json=body or None)
        assert answer.is_success or answer.status_code in (409, 503), answer.text
        return answer.status_code != 503

    until(answered)


def await_progress(cluster: Cluster, experiment: str) -> None:
    def has_saved() -> bool:
        return any(batch.saves for batch in batches(cluster.service, experiment))

    until(has_saved, pause=0.02)


def disturb(
    cluster: Cluster,
    api: Server,
    store: SmallDisk,
    kind: str,
    steering: str,
    victim: str,
    wait: float,
) -> list[str]:
    """Run one experiment through all that is to befall it. Gives it, and any that overtook it."""
    started = [experiment := cluster.mend(workers=2).api.submit(SPECS[kind])]
    await_progress(cluster, experiment)
    time.sleep(wait)
    if steering == "paused":
        ask(api, "POST", f"{experiment}/pause")
    elif steering == "overtaken":
        started.append(api.submit(SPEC))
        ask(api, "PATCH", started[1], priority=1)
    if kind == "extended":
        ask(api, "POST", f"{experiment}/extend", seeds=100, methods=["strawman"])
    if victim == "store":  # Only a worker that has something to save finds it full.
        ask(api, "POST", f"{experiment}/resume")
    strike(cluster, victim, experiment, store)
    ask(api, "POST", f"{experiment}/resume")
    if steering == "overtaken":
        await_progress(cluster, started[1])
        ask(api, "PATCH", experiment, priority=2)
    return started


def soak(folder: Path, faults: int, chance: random.Random) -> dict[str, list[float]]:
    struck: Counter[str] = Counter()
    with (
        SmallDisk(folder / "home/store", megabytes=16) as store,
        Postgres() as postgres,
        Redis(folder) as redis,
        Cluster(folder, postgres, redis, **HASTY) as cluster,
        Server(cluster.mend(workers=2).env) as api,
    ):
        whole, tuned = (contents(cluster, api, api.run(spec)) for spec in (SPEC, TUNED))
        spared = {
            "API": psutil.Process(api.pid),
            "worker": psutil.Process(cluster.workers[0].pid),
            "child": child_of(cluster.workers[0]),
        }
        megabytes: dict[str, list[float]] = {name: [] for name in spared}
        rounds = [v for _ in range(faults) for v in chance.sample(VICTIMS, len(VICTIMS))]
        mixes = list(itertools.product(SPECS, STEERING))
        mixes = [mix for _ in range(faults) for mix in chance.sample(mixes, len(mixes))]
        for victim, (kind, steering) in zip(rounds[:faults], mixes, strict=False):
            started = disturb(cluster, api, store, kind, steering, victim, chance.uniform(0, 0.3))
            struck[victim] += 1
            expected = (tuned if kind == "tuned" else whole), whole
            for experiment, (shape, numbers) in zip(started, expected, strict=False):
                api.wait(experiment)
                found_shape, found_numbers = contents(cluster, api, experiment)
                assert found_shape == shape, f"runs were lost or doubled by a fault of the {victim}"
                np.testing.assert_allclose(found_numbers, numbers, rtol=1e-7, atol=1e-9)
                ask(api, "DELETE", f"{experiment}/models")
            for name, process in spared.items():
                megabytes[name].append(
                    math.nan if is_gone(process) else process.memory_info().rss / 1e6
                )
            print(f"{struck.total():3} {kind} and {steering}: struck the {victim}", flush=True)
        ((runs,),) = query(cluster.service, "SELECT count(*) - 400 FROM runs")
        print(f"{runs:,} runs whole after {dict(struck)}; batches: {cluster.events()}")
        steps = "SELECT text, count(*) FROM logs WHERE text LIKE 'steps aside%' GROUP BY text"
        print(*(f"{count} x {text}" for text, count in query(cluster.service, steps)), sep="\n")
    return megabytes


def leftovers(folder: Path) -> list[int]:
    """The processes that still have this soak's home in their environment."""
    return [
        process.pid
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("FTML_HOME", "").startswith(str(folder))
    ]


def main(faults: int = 50, seed: int = 0) -> None:
    with tempfile.TemporaryDirectory() as name:
        megabytes = soak(Path(name), faults, random.Random(seed))
        left = leftovers(Path(name))
    print(f"Processes left over: {len(left)}")
    assert not left
    fifth = max(1, faults // 5)
    for process, series in megabytes.items():
        # A worker replaces a child that is slow to obey a cancel, as on an overloaded machine.
        assert not math.isnan(series[-1]), f"the spared {process} did not last"
        early, late = median(series[fifth : 2 * fifth]), median(series[-fifth:])
        print(
            f"The spared {process}: {early:.0f} MB in the second fifth, {late:.0f} MB in the last"
        )
        assert late < MAX_GROWTH * early


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
