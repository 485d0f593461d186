"""Status and the API's memory while a hundred figures and exports are outstanding."""

import asyncio
import itertools
import multiprocessing
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import httpx

from benchmarks.harness import Measurement, report, timed
from benchmarks.reports import Ftml, made_curves
from ftml.client import Client
from ftml.service.context import open_service
from ftml.service.settings import Settings
from tests.memory import PeakMemory
from tests.servers import Server, start_server
from tests.staging import MAIN

OUTSTANDING = 100
LOAD_SECONDS = 20
PAUSE_SECONDS = 0.02
HEAVY = (
    "figure?format=png",
    "export?content=curves&format=csv",
    "figure?format=pdf&kind=bounds",
    "export?content=curves&format=parquet",
    "figure?format=json",
    "export?content=runs&format=csv",
    "figure?format=svg&kind=final",
)


def keep_busy(url: str, token: str, seconds: float) -> Counter[int]:
    """Each client asks again as soon as it is answered, and hangs up at the end."""
    statuses: Counter[int] = Counter()
    paths = itertools.cycle(HEAVY)

    async def ask(http: httpx.AsyncClient, path: str) -> None:
        # A client keeps to its kind, or all would soon be waiting for the slowest.
        while True:
            async with http.stream("GET", path) as response:
                async for _ in response.aiter_raw():
                    pass
            statuses[response.status_code] += 1

    async def ask_all() -> None:
        options = {"headers": {"Authorization": f"Bearer {token}"}, "timeout": None}
        clients = [
            httpx.AsyncClient(base_url=url, verify=False, trust_env=False, **options)
            for _ in range(OUTSTANDING)
        ]
        tasks = [asyncio.create_task(ask(http, next(paths))) for http in clients]
        failed, _ = await asyncio.wait(tasks, timeout=seconds)
        assert not failed, failed

    asyncio.run(ask_all())
    return statuses


def status_times(server: Server, experiment: str, seconds: float) -> tuple[float, float, float]:
    """The median, the 95th percentile and the longest, in milliseconds."""
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        times.append(1000 * timed(lambda: server.status(experiment))[0])
        time.sleep(PAUSE_SECONDS)
    return statistics.median(times), statistics.quantiles(times, n=20)[-1], max(times)


def under_load(ftml: Ftml) -> Iterator[Measurement]:
    server = ftml.server
    experiment = ftml.store(made_curves(32, 10_000), (MAIN, "upper_bound"))
    url = f"{server.url}/v1/experiments/{experiment}/"
    for path in HEAVY:
        seconds, _ = timed(lambda path=path: server.http.get(url + path).raise_for_status(), 5)
        yield Measurement(f"`{path}` alone", seconds)
    idle = status_times(server, experiment, 5)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as clients:
        clients.submit(keep_busy, url, server.token, 0).result()
        with PeakMemory(server.pid, pause=0.2) as memory:
            answered = clients.submit(keep_busy, url, server.token, LOAD_SECONDS + 3)
            time.sleep(2)
            busy = status_times(server, experiment, LOAD_SECONDS)
            statuses = answered.result()
    assert set(statuses) == {200}, statuses
    case = f"{OUTSTANDING} figures and exports outstanding"
    for what, loaded, calm in zip(
        ("median", "95th percentile", "longest"), busy, idle, strict=True
    ):
        note = f"{loaded / calm:.1f} times the {calm:.3g} ms of an idle server"
        yield Measurement(f"{case}: status, {what}", loaded, unit="ms", note=note)
    note = f"{statuses[200]:,} were answered in {LOAD_SECONDS + 3} s"
    yield Measurement(f"{case}: the API's processes", memory.bytes / 1e6, unit="MB", note=note)


def long_export(ftml: Ftml) -> Iterator[Measurement]:
    experiment = ftml.store(made_curves(2, 990_000), (MAIN, "upper_bound"))
    for format in ("csv", "parquet"):
        path = f"/v1/experiments/{experiment}/export?content=curves&format={format}"

        def download(path: str = path) -> int:
            with ftml.server.http.stream("GET", path) as response:
                return sum(map(len, response.raise_for_status().iter_raw()))

        with PeakMemory(ftml.server.pid) as memory:
            seconds, size = timed(download)
        note = f"{size / 1e6:.0f} MB, with {memory.bytes / 1e6:.0f} MB in the API's processes"
        yield Measurement(f"Exporting 9.9 million curve rows as {format}", seconds, note=note)


def cases() -> Iterator[Measurement]:
    for case in (under_load, long_export):
        with (
            tempfile.TemporaryDirectory() as folder,
            start_server(Path(folder), workers=0) as server,
            Client(server.url, server.token) as client,
        ):
            yield from case(Ftml(server, client, open_service(Settings(home=server.home))))


if __name__ == "__main__":
    report(cases())
