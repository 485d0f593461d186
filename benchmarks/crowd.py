"""500 workers on one Postgres, through PgBouncer: `python -m benchmarks.crowd [WORKERS] [QUEUED]`.

Each worker is the real one, with its own connections, heartbeat and reconciler. Only its computing
process is simulated: it waits, sends a checkpoint, waits again and sends known numbers. Ten people
keep the queue at its length, and a lease is taken away every two seconds. Afterwards every stored
run is checked, and no batch may have been claimed twice in one attempt or finished twice.

Claims come at the same rate however many workers there are. A claim's cost is processor time, which
does not grow just because one machine plays them all: its worker's, and Postgres's. The latter is
that of a `Probe` among the workers, since PgBouncer mixes everyone's work on its connections.
"""

import itertools
import logging
import multiprocessing
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import psutil
import sqlalchemy as sa

from benchmarks.harness import Measurement, report
from ftml.service import saving
from ftml.service.context import Service, open_service
from ftml.service.db.database import now
from ftml.service.db.schema import batches, curves, experiments, metrics, runs
from ftml.service.partial_results import PartialResults
from ftml.service.queue import leases
from ftml.service.queue.reconciler import reconcile
from ftml.service.settings import Settings
from ftml.service.submission import submit
from ftml_worker.protocol import Job, Ready, Stop, Stopped
from ftml_worker.slot import Slot
from tests.backends import PgBouncer, Postgres, Redis
from tests.servers import until
from tests.service.scenes import chunks, copy_experiment, outcomes, spec, value

PROCESSES = 10
PEOPLE = [f"person {number}" for number in range(10)]
BATCHES_EACH = 10
SPEC = spec(seeds=1, sweep={"data.samples_per_task": list(range(1, BATCHES_EACH + 1))})
# Batches are as long as gives this many, which leaves two cores room to play 500 workers too.
CLAIMS_PER_SECOND = 5
JOINING_PER_SECOND = 10
LEAVING_PER_SECOND = 40
TICK_SECONDS = 0.25
# Until each worker has heard how many there are.
SETTLING_SECONDS = 8
LIVE = sa.text("SELECT count(*) FROM workers WHERE lease_until > now()")
SECONDS = 10


class SimulatedChild:
    """What a worker sees of a computing process whose batches take about `seconds`."""

    device, plugins, refusal = "cpu", (), None
    ready = Ready({"ftml": "simulated"}, None)
    output = SimpleNamespace(take=lambda unended: "")

    def __init__(self, seconds: float) -> None:
        self._seconds, self._stopped = seconds, threading.Event()
        self._has_begun = False
        self._coming: list[tuple[float, object]] = []

    def warm_up(self, seconds: float) -> bool:
        return True

    def kill(self) -> None:
        self._stopped.set()

    def send(self, message: Job | Stop) -> None:
        if isinstance(message, Stop):
            return self._stopped.set()
        self._stopped.clear()
        # A first batch is as if under way already, so that batches end at a steady rate at once.
        share = random.uniform(0.5, 1.5) if self._has_begun else random.random()
        start, seconds, self._has_begun = time.monotonic(), self._seconds * share, True
        halfway = PartialResults(0.5, chunks(message, [1]), [], b"halfway")
        end = PartialResults(1.0, chunks(message, [2]), outcomes(message), None)
        self._coming = [(start + seconds / 2, halfway)] * (not message.checkpoint)
        self._coming.append((start + seconds, end))
        return None

    def has_message(self, seconds: float) -> bool:
        self._stopped.wait(max(0, self._coming[0][0] - time.monotonic()))
        return True

    def receive(self) -> object:
        return Stopped() if self._stopped.is_set() else self._coming.pop(0)[1]


def host(settings: Settings, count: int, seconds: float, ramp: float, link: Any) -> None:
    """Run some workers until told to stop, and send back their claims and their last saves."""
    logging.disable(logging.WARNING)
    claimed, finished = [], []
    claim_next, save = leases.claim_next, saving.save

    def timed_claim(*arguments: Any) -> leases.Claim | None:
        at, start, used = time.time(), time.perf_counter(), time.thread_time()
        if claim := claim_next(*arguments):
            took = time.perf_counter() - start, time.thread_time() - used
            claimed.append((at, took, claim.batch_id, claim.attempt))
        return claim

    def counted_save(service: Service, claim: leases.Claim, *rest: Any) -> leases.Claim:
        saved = save(service, claim, *rest)
        finished.extend([claim.batch_id] * (saved.checkpoint is None))
        return saved

    leases.claim_next, saving.save = timed_claim, counted_save  # type: ignore[assignment]
    first, compiled = Service(settings), dict[Any, Any]()
    shared = {"store": first.store, "broker": first.broker}

    def work(slot: Slot, stop: threading.Event) -> None:
        while not stop.is_set():
            slot.work()
            stop.wait(0.2)

    def serve(delay: float, stop: threading.Event) -> None:
        time.sleep(delay)
        vars(service := Service(settings)).update(shared)
        slot = Slot(service, SimulatedChild(seconds), stop)  # type: ignore[arg-type]
        service.database.engine.update_execution_options(compiled_cache=compiled)
        (consumer := threading.Thread(target=work, args=[slot, stop])).start()
        slot.serve(consumer)
        consumer.join()

    first.database.engine.dispose()
    link.send("ready")
    link.recv()
    stops = [threading.Event() for _ in range(count)]
    threads = [threading.Thread(target=serve, args=[random.uniform(0, ramp), s]) for s in stops]
    for thread in threads:
        thread.start()
    link.recv()
    for stop in stops:
        stop.set()
        time.sleep(PROCESSES / LEAVING_PER_SECOND)
    for thread in threads:
        thread.join()
    link.send((claimed, finished))


class Probe:
    """One more claimant, with a Postgres process to itself. It hands each batch straight back."""

    def __init__(self, service: Service, direct_url: str) -> None:
        self._shared = service
        self._own = Service(service.settings.model_copy(update={"database_url": direct_url}))
        self._backend = one(self._own, sa.text("SELECT pg_backend_pid()"))

    def claim(self) -> float | None:
        """Postgres's processor seconds for one claim, if anything is queued."""
        before = self._used()
        if (claim := leases.claim_next(self._own, "probe", "cpu")) is None:
            return None
        seconds = self._used() - before
        leases.release(self._shared, claim)
        return seconds

    def _used(self) -> float:
        time.sleep(0.005)  # The kernel adds up a process's time once it has gone to sleep.
        return int(Path(f"/proc/{self._backend}/schedstat").read_text().split()[0]) / 1e9


class Trial(NamedTuple):
    claims: list[tuple[float, float]]
    """The seconds that each took, and its worker's processor seconds."""
    probed: list[float]
    cores: dict[str, float]
    live: int
    connections: int
    attempts: list[tuple[int, int]]
    finished: list[int]


def one(service: Service, query: Any) -> Any:
    with service.database.read() as connection:
        return connection.scalar(query)


def processor_seconds(pid: int) -> float:
    root = psutil.Process(pid)
    return sum(root.cpu_times()[:4]) + sum(sum(own.cpu_times()[:2]) for own in root.children())


def take_a_lease_away(service: Service) -> None:
    running = sa.select(batches.c.id).filter_by(state="running").order_by(sa.func.random()).limit(1)
    if victim := one(service, running):
        with service.database.write() as connection:
            expired = {"lease_until": now(connection)}
            connection.execute(batches.update().filter_by(id=victim), expired)
        reconcile(service)


def fill(service: Service, queued: int) -> None:
    for person in PEOPLE:
        first = submit(service, SPEC, owner=person)
        if copies := queued // BATCHES_EACH // len(PEOPLE) - 1:
            copy_experiment(service, first, copies)
    with service.database.write() as connection:
        connection.exec_driver_sql("ANALYZE")


def top_up(service: Service, queued: int) -> None:
    backlog = sa.select(batches.c.id).filter_by(state="queued").limit(1000).subquery()
    missing = min(queued, 1000) - one(service, sa.select(sa.func.count()).select_from(backlog))
    for _ in range(missing // BATCHES_EACH):
        submit(service, SPEC, owner=random.choice(PEOPLE))


def trial(
    service: Service,
    probe: Probe,
    servers: dict[str, int],
    workers: int,
    queued: int,
    seconds: float,
) -> Trial:
    """Workers join one by one, and are then watched. `seconds` is the time of one batch."""
    context, ramp = multiprocessing.get_context("forkserver"), workers / JOINING_PER_SECOND
    links, hosts = [], []
    context.set_forkserver_preload(["ftml_worker.slot", "tests.backends", "tests.service.scenes"])
    for _ in range(PROCESSES):
        ours, theirs = context.Pipe()
        given = service.settings, workers // PROCESSES, seconds, ramp, theirs
        (process := context.Process(target=host, args=given, daemon=True)).start()
        links.append(ours)
        hosts.append(process.pid or 0)
    for link in links:
        link.recv()
    for link in links:
        link.send("start")

    def have_joined() -> bool:
        top_up(service, queued)
        return bool(one(service, LIVE) == workers)

    until(have_joined, seconds=60 + 3 * ramp, pause=0.5)

    def watch(seconds: float) -> list[float]:
        probed, deadline = [], time.time() + seconds
        for tick in itertools.takewhile(lambda _: time.time() < deadline, itertools.count()):
            top_up(service, queued)
            probed.append(probe.claim())
            if tick % 8 == 0:
                take_a_lease_away(service)
            time.sleep(TICK_SECONDS)
        return list(filter(None, probed))

    def used() -> dict[str, float]:
        own = {name: processor_seconds(pid) for name, pid in servers.items()}
        return own | {"the workers": sum(map(processor_seconds, hosts))}

    watch(min(ramp + 2, SETTLING_SECONDS))
    begin, before = time.time(), used()
    probed, end = watch(SECONDS), time.time()
    cores = {name: (total - before[name]) / (end - begin) for name, total in used().items()}
    live = one(service, LIVE)
    opened = one(
        service, sa.text("SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL")
    )
    for link in links:
        link.send("stop")
    told = [link.recv() for link in links]
    claimed, finished = ([item for own in told for item in own[part]] for part in (0, 1))
    return Trial(
        [took for at, took, *_ in claimed if begin <= at < end],
        probed,
        cores,
        live,
        opened,
        [claim[2:] for claim in claimed],
        finished,
    )


def check(service: Service, trials: list[Trial]) -> None:
    attempts = [attempt for own in trials for attempt in own.attempts]
    finished = [batch for own in trials for batch in own.finished]
    assert len(set(attempts)) == len(attempts), "an attempt was claimed twice"
    with service.database.read() as connection:
        states = Counter(connection.scalars(sa.select(batches.c.state)))
        done = connection.scalars(sa.select(batches.c.id).filter_by(state="done")).all()
        scores = sa.select(*runs.c["batch_id", "method", "state"], metrics.c.value).join(metrics)
        found = sorted(map(tuple, connection.execute(scores)))
        stretches = sa.select(*curves.c["batch_id", "method", "x"]).join(batches)
        stored = connection.execute(stretches.where(batches.c.state == "done")).all()
    assert states.keys() <= {"queued", "done"}, states
    assert states.total() == BATCHES_EACH * one(service, sa.func.count(experiments.c.id))
    assert sorted(finished) == sorted(done), "a batch was lost, or finished twice"
    pairs = sorted(itertools.product(done, SPEC["methods"]))
    assert found == [(batch, method, "succeeded", value(method, 0)) for batch, method in pairs]
    points = sorted((batch, method, x[0]) for batch, method, x in stored)
    assert points == [(*pair, x) for pair in pairs for x in (1, 2)]


def cost(result: Trial) -> tuple[float, float]:
    """A claim's median processor milliseconds, in its worker and in Postgres."""
    return 1000 * np.median(result.claims, axis=0)[1], 1000 * float(np.median(result.probed))


def describe(result: Trial, first: Trial, workers: int, queued: int, seconds: float) -> Measurement:
    own, theirs = cost(result)
    median, slow = 1000 * np.quantile([took for took, _ in result.claims], [0.5, 0.95])
    cores = ", ".join(f"{name} {share:.2f}" for name, share in result.cores.items())
    return Measurement(
        f"A claim's processor time, {workers} workers, {queued:,} queued batches of {seconds:g} s",
        own + theirs,
        unit="ms",
        note=f"{(own + theirs) / sum(cost(first)):.2f} times the first; "
        f"the worker {own:.1f} ms, Postgres {theirs:.1f} ms; "
        f"by the clock {median:.0f} ms, 95th percentile {slow:.0f} ms; "
        f"{len(result.claims) / SECONDS:.1f} claims a second; cores used: {cores}; "
        f"{result.live} live workers on {result.connections} connections to Postgres; "
        "nothing lost or doubled",
    )


def measure(folder: Path, most_workers: int, most_queued: int) -> Iterator[Measurement]:
    sizes = (10, 100), (most_workers, 100), (10, most_queued)
    cases = [(workers, queued, workers / CLAIMS_PER_SECOND) for workers, queued in sizes]
    # Batches that take no time show the most that the database can turn over.
    cases.append((10, most_queued, 0))
    trials: list[Trial] = []
    with (
        Postgres() as postgres,
        Redis(folder) as redis,
        PgBouncer(direct_url := postgres.new_database(), pool_size=20) as bouncer,
    ):
        settings = Settings(home=folder / "home", database_url=bouncer.url, broker_url=redis.url)
        service, filled = open_service(settings), 0
        servers = {"Postgres": postgres._process.pid, "PgBouncer": bouncer.pid}
        probe = Probe(service, direct_url)
        for workers, queued, seconds in cases:
            if queued > filled:
                fill(service, filled := queued)
            trials.append(result := trial(service, probe, servers, workers, queued, seconds))
            check(service, trials)
            yield describe(result, trials[0], workers, queued, seconds)
        service.database.engine.dispose()


def main(workers: int = 500, queued: int = 100_000) -> None:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        report(measure(Path(name), workers, queued))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
