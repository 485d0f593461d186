"""Which workers may take an experiment, whose turn it is, and waking them."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import timedelta

import sqlalchemy as sa

from ftml.service.context import Service
from ftml.service.database import OUTAGES, now
from ftml.service.tables import Row, batches, experiments, workers

log = logging.getLogger(__name__)

ACTIVE = ("queued", "running")
# How far ahead of the clock a time may be because it was stored a moment after the clock was read.
CLOCK_SLACK = timedelta(seconds=5)

_LIVE = sa.select(workers).where(workers.c.lease_until > sa.bindparam("now")).order_by(workers.c.id)


def device_kind(device: str) -> str:
    return device.partition(":")[0]


def live_workers(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(_LIVE, {"now": now(connection)}).all()


def live_kinds(connection: sa.Connection) -> set[str]:
    return {device_kind(worker.device) for worker in live_workers(connection)}


def takers(kind: str, device: str, live: Collection[str]) -> set[str]:
    """The kinds of worker that may take a spec of this `kind` and `device`, given those alive.

    Networks go to GPUs where there are any. A GPU worker lends its core where no other will.
    """
    if device == "cuda" or (device == "auto" and kind == "fewshot" and "cuda" in live):
        return {"cuda"}
    if device == "cpu" and "cpu" in live:
        return {"cpu"}
    return {"cpu", "cuda"}


def why_waiting(kind: str, device: str, live: Collection[str]) -> str | None:
    if not takers(kind, device, live).isdisjoint(live):
        return None
    if device == "cuda":
        return "no live worker has a cuda device; start one with `ftml worker --device cuda`"
    return "no worker is running; start one with `ftml worker`"


def _in_state(state: str) -> sa.ColumnElement[bool]:
    return (batches.c.experiment_id == experiments.c.id) & (batches.c.state == state)


_RUNNING = sa.select(sa.func.count()).where(_in_state("running")).scalar_subquery().label("running")
# A turn that lies ahead was had before the clock was set back.
_LAST_TURN = sa.case((experiments.c.served_at <= sa.bindparam("soon"), experiments.c.served_at))
_WAITING = (
    sa.select(experiments.c.id, experiments.c.kind, experiments.c.device, _RUNNING)
    .where(experiments.c.state.in_(ACTIVE), sa.exists().where(_in_state("queued")))
    .order_by(_RUNNING, _LAST_TURN.nulls_first(), experiments.c.number)
)


def next_in_turn(connection: sa.Connection, device: str) -> Row | None:
    """The waiting experiment that holds the fewest slots, then the one served longest ago."""
    instant = now(connection)
    devices = (worker.device for worker in connection.execute(_LIVE, {"now": instant}))
    live = set(map(device_kind, (device, *devices)))
    with connection.execute(_WAITING, {"soon": instant + CLOCK_SLACK}) as waiting:
        fits = (row for row in waiting if device_kind(device) in takers(row.kind, row.device, live))
        return next(fits, None)


_QUEUED = (
    sa.select(experiments.c.kind, experiments.c.device, sa.func.count())
    .join_from(batches, experiments)
    .where(batches.c.state == "queued")
    .group_by(experiments.c.kind, experiments.c.device)
)
_BUSY = sa.select(batches.c.worker_id).where(batches.c.state == "running")


def wake_workers(service: Service) -> None:
    """Ring once for each idle worker that has a batch to take. A busy one looks when it ends.

    A failure is only logged: the work is in the database, and the reconciler rings again.
    """
    try:
        with service.troubles.watching("waking"):
            _ring(service)
    except (ConnectionError, *OUTAGES) as error:
        log.warning("could not wake workers", extra={"cause": error})


def _ring(service: Service) -> None:
    with service.database.read() as connection:
        queued = connection.execute(_QUEUED).all()
        if not queued:
            return
        busy = set(connection.scalars(_BUSY))
        live = {worker.id: device_kind(worker.device) for worker in live_workers(connection)}
    kinds = set(live.values())
    idle = Counter(kind for worker, kind in live.items() if worker not in busy)
    for taker, count in idle.items():
        if work := sum(n for kind, device, n in queued if taker in takers(kind, device, kinds)):
            service.broker.ring(taker, min(count, work))
