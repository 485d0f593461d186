"""Repairing what failures leave behind. Every API and worker process does this on its own."""

import logging
import random
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil
import sqlalchemy as sa

from ftml.service import transitions
from ftml.service.context import Service
from ftml.service.db.database import OUTAGES, now
from ftml.service.db.schema import DELETING, Row, batches, experiments, garbage, workers
from ftml.service.errors import StoreOutage
from ftml.service.purging import purge
from ftml.service.queue import leases, placement
from ftml.service.queue.workers import database_client
from ftml.service.store import experiment_key

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 2.0
# Beyond this many workers, each looks less often, so that together they look as often as these.
WATCHFUL_WORKERS = 8

_NOW = sa.bindparam("now", type_=batches.c.lease_until.type)
_RUNNING = sa.select(
    *batches.c["id", "experiment_id", "attempt", "worker_id", "lease_until"]
).where(batches.c.state == "running")
_WORKERS = sa.select(*workers.c["id", "host", "pid", "seen_at", "lease_until"])
_DUE = garbage.select().where(garbage.c.due_at <= _NOW).limit(100)


def reconcile(service: Service) -> int:
    """Take back the batches of dead or silent workers, wake idle workers, and free space.

    Gives the number of workers.
    """
    with service.database.read() as connection:
        instant = now(connection)
        registered = connection.execute(_WORKERS).all()
        running = connection.execute(_RUNNING).all()
        due = connection.execute(_DUE, {"now": instant}).all()
    for worker in registered:
        if worker.seen_at > instant + placement.CLOCK_SLACK:
            _set_back_leases(service, worker)
    dead = {worker.id for worker in registered if _has_died(service, worker)}
    for batch in running:
        if batch.worker_id in dead or batch.lease_until <= instant:
            _take_back(service, batch, died=batch.worker_id in dead)
    if dead or any(worker.lease_until <= instant for worker in registered):
        with service.database.write() as connection:
            gone = workers.c.id.in_(dead) | (workers.c.lease_until <= instant)
            connection.execute(workers.delete().where(gone))
    placement.wake_workers(service)
    if due:
        _collect(service, due)
    if service.database.file:
        service.database.file.keep_reserve()
    return len(registered)


def _collect(service: Service, due: Sequence[Row]) -> None:
    """Remove discarded files, and finish the deletions that were cut short."""
    with service.database.read() as connection:
        deleted = connection.scalars(sa.select(experiments.c.id).filter_by(state=DELETING)).all()
    keys = {item.key for item in due}
    for experiment_id in deleted:
        key = experiment_key(experiment_id)
        if key in keys and not purge(service.database, experiment_id, INTERVAL_SECONDS):
            keys.remove(key)
    for key in keys:
        service.store.remove(key)
    done = [item.id for item in due if item.key in keys]
    with service.database.write() as connection:
        connection.execute(garbage.delete().where(garbage.c.id.in_(done)))


def _set_back_leases(service: Service, worker: Row) -> None:
    """The clock was set back. A dead worker must not keep its batch until it has caught up."""
    with service.database.write() as connection:
        instant = now(connection)
        lease = {"lease_until": instant + (worker.lease_until - worker.seen_at)}
        connection.execute(workers.update().filter_by(id=worker.id), lease | {"seen_at": instant})
        connection.execute(batches.update().filter_by(worker_id=worker.id, state="running"), lease)


def _has_died(service: Service, worker: Row) -> bool:
    """With SQLite every worker is on this machine, so there is no need to wait out a lease."""
    local = service.database.is_sqlite and worker.host == socket.gethostname()
    return local and not psutil.pid_exists(worker.pid)


def _take_back(service: Service, seen: Row, died: bool) -> None:
    if (client := database_client(seen.worker_id)) != service.database.client:
        service.database.evict(client)
    same = batches.select().filter_by(id=seen.id, attempt=seen.attempt, state="running")
    with service.database.write() as connection:
        transitions.lock_experiment(connection, seen.experiment_id)
        batch = connection.execute(same.with_for_update()).first()
        if batch and (died or batch.lease_until <= now(connection)):
            cause = "died" if died else "fell silent until its lease ran out"
            leases.retry_or_split(
                service, connection, batch, f"the worker {batch.worker_id} {cause}"
            )


@contextmanager
def reconciling(service: Service, as_worker: bool = False) -> Iterator[None]:
    """Reconcile in the background for as long as the block runs."""
    stop = threading.Event()
    interval = min(INTERVAL_SECONDS, service.settings.lease_seconds / 4)

    def repeat() -> None:
        slowdown = 0.0
        while not stop.is_set():
            try:
                with service.outages.watching("reconciling"):
                    slowdown = reconcile(service) / WATCHFUL_WORKERS if as_worker else 0
            except (*OUTAGES, StoreOutage) as error:
                log.warning("the database or the store does not answer", extra={"cause": error})
            except Exception:
                log.exception("could not reconcile")
            stop.wait(interval * (slowdown * random.uniform(0.5, 1.5) if slowdown > 1 else 1))

    thread = threading.Thread(target=repeat, name="reconciler", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=1)
