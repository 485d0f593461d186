"""Which workers may take an experiment, whose turn it is, and waking them."""

import logging
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa

from ftml.service import matching
from ftml.service.context import Service
from ftml.service.database import OUTAGES, now
from ftml.service.matching import Needs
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


def kinds_of(live: Sequence[Row], needs: Needs = ()) -> set[str]:
    """The kinds of those workers that have these plug-ins."""
    return {device_kind(worker.device) for worker in matching.able(live, needs)}


def takers(kind: str, device: str, live: Collection[str]) -> set[str]:
    """The kinds of worker that may take a spec of this `kind` and `device`, given those alive.

    Networks go to GPUs where there are any. A GPU worker lends its core where no other will.
    """
    if device == "cuda" or (device == "auto" and kind == "fewshot" and "cuda" in live):
        return {"cuda"}
    if device == "cpu" and "cpu" in live:
        return {"cpu"}
    return {"cpu", "cuda"}


def why_waiting(kind: str, device: str, needs: Needs, live: Sequence[Row]) -> str | None:
    """Why no live worker can take a batch, if none can."""
    possible = [worker for worker in live if device_kind(worker.device) in takers(kind, device, ())]
    if matching.able(possible, needs):
        return None
    if possible:
        return matching.why_unable(possible, needs)
    if device == "cuda":
        return "no live worker has a cuda device; start one with `ftml worker --device cuda`"
    return "no worker is running; start one with `ftml worker`"


def _in_state(state: str) -> sa.ColumnElement[bool]:
    return (batches.c.experiment_id == experiments.c.id) & (batches.c.state == state)


_RUNNING = sa.select(sa.func.count()).where(_in_state("running")).scalar_subquery().label("running")
# A turn that lies ahead was had before the clock was set back.
_LAST_TURN = sa.case((experiments.c.served_at <= sa.bindparam("soon"), experiments.c.served_at))
_WAITING = (
    sa.select(*experiments.c["id", "kind", "device", "plugins"], _RUNNING)
    .where(experiments.c.state.in_(ACTIVE), sa.exists().where(_in_state("queued")))
    .order_by(_RUNNING, _LAST_TURN.nulls_first(), experiments.c.number)
)


class Turn(NamedTuple):
    experiment: Row
    needs: list[Needs]
    """The worker may take the batches that need one of these."""


def next_in_turn(connection: sa.Connection, device: str, plugins: Needs) -> Turn | None:
    """The waiting experiment that holds the fewest slots, then the one served longest ago."""
    instant, own = now(connection), device_kind(device)
    live = connection.execute(_LIVE, {"now": instant}).all()

    def may_take(row: Row, needs: Needs) -> bool:
        kinds = takers(row.kind, row.device, {own, *kinds_of(live, needs)})
        return own in kinds and matching.covers(plugins, needs)

    with connection.execute(_WAITING, {"soon": instant + CLOCK_SLACK}) as waiting:
        for row in waiting:
            if needs := [n for n in matching.queued_needs(connection, row) if may_take(row, n)]:
                return Turn(row, needs)
    return None


_QUEUED = (
    sa.select(experiments.c.kind, experiments.c.device, batches.c.plugins, sa.func.count())
    .join_from(batches, experiments)
    .where(batches.c.state == "queued")
    .group_by(experiments.c.kind, experiments.c.device, batches.c.plugins)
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
        live = live_workers(connection)
    for taker in kinds_of(live):
        idle = [w for w in live if w.id not in busy and device_kind(w.device) == taker]
        # Any idle worker may get a ring, so there is one more for each that lacks the plug-ins.
        rings = sum(
            count + len(idle) - len(able)
            for kind, device, needs, count in queued
            if (able := matching.able(idle, needs))
            and taker in takers(kind, device, kinds_of(live, needs))
        )
        if rings:
            service.broker.ring(taker, min(len(idle), rings))
