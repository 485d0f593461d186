"""10,000 runs on a cluster with 50 random faults: `python -m benchmarks.soak [FAULTS] [SEED]`.

One experiment of 200 runs is submitted for each fault, which strikes while it runs: a process is
killed, the checkpoints are damaged, or the store fills up. Each must end with the metrics and
curves of an unbroken one. One worker and one API process are never killed, so that their memory can
be followed. The store is a small disk of its own, so this needs the right to mount one.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from tests.backends import Postgres, Redis, SmallDisk
from tests.cluster.rig import (
    HASTY,
    LONG,
    Cluster,
    await_checkpoint,
    batches,
    child_of,
    damage,
    query,
)
from tests.servers import FINISHED, Server, until

DATA = {"adversary": {"tasks": 120, "features": 6}, "samples_per_task": 320}
SPEC = LONG | {"data": DATA, "seeds": 100}
VICTIMS = ["worker", "child"] * 2 + ["api", "redis", "postgres", "checkpoint", "store"]
MAX_GROWTH = 1.1


def contents(cluster: Cluster, api: Server, experiment: str) -> tuple[object, list[float]]:
    """What must match exactly, and the numbers that must match up to rounding."""
    url = f"/v1/experiments/{experiment}"
    runs, curves = api.items(f"{url}/runs"), api.items(f"{url}/curves")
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
    )
    numbers = [value for run in runs for _, value in sorted(run["metrics"].items())]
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


def soak(folder: Path, faults: int, chance: random.Random) -> dict[str, list[float]]:
    struck: Counter[str] = Counter()
    with (
        SmallDisk(folder / "home/store", megabytes=16) as store,
        Postgres() as postgres,
        Redis(folder) as redis,
        Cluster(folder, postgres, redis, **HASTY) as cluster,
        Server(cluster.mend(workers=2).env) as api,
    ):
        shape, numbers = contents(cluster, api, api.run(SPEC))
        spared = {
            "API": psutil.Process(api.pid),
            "worker": psutil.Process(cluster.workers[0].pid),
            "child": child_of(cluster.workers[0]),
        }
        megabytes: dict[str, list[float]] = {name: [] for name in spared}
        rounds = [v for _ in range(faults) for v in chance.sample(VICTIMS, len(VICTIMS))]
        for victim in rounds[:faults]:
            experiment = cluster.mend(workers=2).api.submit(SPEC)
            await_checkpoint(cluster.service, experiment)
            time.sleep(chance.uniform(0, 0.5))
            strike(cluster, victim, experiment, store)
            struck[victim] += 1
            api.wait(experiment)
            found_shape, found_numbers = contents(cluster, api, experiment)
            assert found_shape == shape, f"runs were lost or doubled by a fault of the {victim}"
            np.testing.assert_allclose(found_numbers, numbers, rtol=1e-7, atol=1e-9)
            for name, process in spared.items():
                megabytes[name].append(process.memory_info().rss / 1e6)
            print(f"{struck.total():3} struck the {victim}", flush=True)
        print(f"{200 * faults:,} runs whole after {dict(struck)}; batches: {cluster.events()}")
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
        early, late = median(series[fifth : 2 * fifth]), median(series[-fifth:])
        print(
            f"The spared {process}: {early:.0f} MB in the second fifth, {late:.0f} MB in the last"
        )
        assert late < MAX_GROWTH * early


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
