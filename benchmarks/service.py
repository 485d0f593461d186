"""The service's own costs: scaling out, latency, a full database, cancelling and idling."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.harness import Measurement, report, timed
from tests.backends import Postgres, Redis
from tests.servers import FTML, Server, environment, start_server, until

TINY = {
    "kind": "regret",
    "data": {"synthetic": {"tasks": 10, "features": 4}, "samples_per_task": 4},
    "methods": ["single_task", "fal"],
    "seeds": 2,
}
HEAVY = {
    "kind": "regret",
    "data": {"synthetic": {"tasks": 300, "features": 50}, "samples_per_task": 32},
    "methods": ["single_task", "strawman", "fal", "fli_last", "omniscient"],
    "seeds": 384,
}
THOUSAND_RUNS = TINY | {
    "methods": [{"type": "strawman", "label": f"m{index}"} for index in range(10)],
    "seeds": 100,
}
ENDLESS = TINY | {"data": {"adversary": {"tasks": 200_000}, "samples_per_task": 6000}, "seeds": 1}


def to_results(server: Server, spec: dict[str, object], repeats: int) -> float:
    return timed(lambda: server.get(f"/v1/experiments/{server.run(spec)}/results"), repeats)[0]


def to_awaited_results(server: Server, spec: dict[str, object], repeats: int) -> float:
    """Two requests, since the one for the results waits for the end."""
    seconds, results = timed(
        lambda: server.get(f"/v1/experiments/{server.submit(spec)}/results", wait=50), repeats
    )
    assert all(tally["succeeded"] == tally["total"] for tally in results["tallies"])
    return seconds


def processor_seconds(server: Server) -> float:
    family = [psutil.Process(server.pid), *server.descendants()]
    return sum(sum(process.cpu_times()[:2]) for process in family)


def throughput(folder: Path, backend: str, **urls: str) -> Measurement:
    """The note tells waiting from work that costs more when the cores share a cache."""
    seconds, spent = {}, {}
    for workers in (1, 2):
        with start_server(folder, workers, **urls) as server:
            server.run(HEAVY | {"seeds": 8})
            before = processor_seconds(server)
            seconds[workers] = to_results(server, HEAVY, 3)
            spent[workers] = (processor_seconds(server) - before) / 3
    note = f"{spent[2]:.1f} s of processor time, against {spent[1]:.1f} s"
    case = f"1,920 runs on two workers, {backend}"
    return Measurement(case, seconds[2], seconds[1], "one worker", note=note)


def idling(server: Server, backend: str, seconds: float = 10) -> Measurement:
    before = processor_seconds(server)
    time.sleep(seconds)
    share = 100 * (processor_seconds(server) - before) / seconds
    return Measurement(f"Idle API and two workers, {backend}", share, unit="% of a core")


def cancelling(server: Server, backend: str) -> Measurement:
    server.run(ENDLESS | {"data": {"adversary": {"tasks": 1}}})  # So that nothing is compiling.
    endless = server.submit(ENDLESS | {"sweep": {"data.samples_per_task": [3000, 6000]}})
    until(lambda: all(worker["state"] == "busy" for worker in server.items("/v1/workers")))
    waiting = server.submit(TINY)
    time.sleep(1)

    def cancel() -> None:
        server.http.post(f"/v1/experiments/{endless}/cancel")
        server.wait(waiting)

    return Measurement(f"From a cancel to the next experiment's end, {backend}", timed(cancel)[0])


def reading(server: Server, experiment: str) -> dict[str, float]:
    paths = {
        "Status": f"/v1/experiments/{experiment}",
        "A page of an experiment's runs": f"/v1/experiments/{experiment}/runs?limit=100",
        "A page of all runs by regret": "/v1/runs?sort=-task_averaged_regret",
    }

    def milliseconds(path: str) -> float:
        return 1000 * timed(lambda: server.http.get(path).raise_for_status(), 41)[0]

    return {name: milliseconds(path) for name, path in paths.items()}


def deleting(server: Server, backend: str, experiment: str) -> Measurement:
    """The longest that any request waits while 100,000 runs go, with 20 clients that submit."""
    requests = [lambda: server.get("/readyz"), lambda: server.get("/v1/experiments", limit=20)]
    requests += [lambda: server.submit(TINY)] * 20

    def longest(request: Callable[[], object]) -> float:
        waits = [timed(request, 1)[0]]
        while not deletion.done():
            time.sleep(1)
            waits.append(timed(request, 1)[0])
        return max(waits)

    with ThreadPoolExecutor(len(requests) + 1) as pool:
        for _ in range(2):  # The first round starts the API's helper processes.
            usual = max(pool.map(lambda request: timed(request)[0], requests))
        url = f"/v1/experiments/{experiment}"
        deletion = pool.submit(timed, lambda: server.http.delete(url).raise_for_status(), 1)
        ready, listed, *submitted = pool.map(longest, requests)
    note = (
        f"/readyz {ready:.2f} s, a list {listed:.2f} s, a submission {max(submitted):.2f} s; "
        f"the request to delete took {deletion.result()[0]:.1f} s"
    )
    case = f"The longest wait while 100,000 runs are deleted, {backend}"
    return Measurement(case, max(ready, listed, *submitted), usual, "no deletion", note=note)


def backend_cases(folder: Path, backend: str, **urls: str) -> Iterator[Measurement]:
    with start_server(folder, 2, **urls) as server:
        few = reading(server, server.run(THOUSAND_RUNS))
        tiny, polled = to_awaited_results(server, TINY, 41), to_results(server, TINY, 41)
        note = f"{polled:.3g} s with a request for the status in between"
        yield Measurement(f"A tiny experiment from submit to results, {backend}", tiny, note=note)
        yield idling(server, backend)
        yield cancelling(server, backend)
        large = server.run(THOUSAND_RUNS | {"seeds": 10_000})
        for name, many in reading(server, large).items():
            yield Measurement(
                f"{name}, 100,000 runs, {backend}", many, few[name], "1,000 runs", "ms"
            )
        yield deleting(server, backend, large)


def cold_start(folder: Path) -> Measurement:
    folder.mkdir()
    demo = Path(__file__).parents[1] / "examples" / "demo.yaml"
    command, env = [FTML, "run", demo], environment(folder / "home")
    seconds, _ = timed(
        lambda: subprocess.run(command, cwd=folder, env=env, capture_output=True, check=True)
    )
    return Measurement("`ftml run` of the demo in a new home, from cold", seconds)


def cases() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield cold_start(folder / "cold")
        yield throughput(folder / "scaling", "SQLite")
        yield from backend_cases(folder / "embedded", "SQLite")
        with Postgres() as postgres, Redis(folder) as redis:
            urls = {"FTML_DATABASE_URL": postgres.new_database(), "FTML_BROKER_URL": redis.url}
            # First, or Postgres would still be vacuuming the 100,000 runs on the same cores.
            yield throughput(folder / "cluster", "Postgres and Redis", **urls)
            urls["FTML_DATABASE_URL"] = postgres.new_database()
            yield from backend_cases(folder / "full", "Postgres and Redis", **urls)


if __name__ == "__main__":
    report(cases())
