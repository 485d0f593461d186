"""Which workers may take an experiment, and waking them."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta

import sqlalchemy as sa

from ftml.service.context import Service
from ftml.service.db import cached
from ftml.service.db.database import OUTAGES, now
from ftml.service.db.schema import Row, batches, workers
from ftml.service.queue import backlog, matching
from ftml.service.queue.matching import Needs

log = logging.getLogger(__name__)

ACTIVE = ("queued", "running")
UNENDED = (*ACTIVE, "paused")
# How far ahead of the clock a time may be because it was stored a moment after the clock was read.
CLOCK_SLACK = timedelta(seconds=5)

_IS_LIVE = workers.c.lease_until > sa.bindparam("now")
_LIVE = sa.select(workers).where(_IS_LIVE).order_by(workers.c.id)
_ABILITIES = sa.select(*workers.c["device", "plugins", "batch_bytes"]).where(_IS_LIVE)
_DISTINCT_ABILITIES = _ABILITIES.distinct()
_BUSY = sa.select(batches.c.worker_id).where(batches.c.state == "running")
_IDLE = _ABILITIES.where(workers.c.id.not_in(_BUSY))


def device_kind(device: str) -> str:
    return device.partition(":")[0]


def live_workers(connection: sa.Connection) -> Sequence[Row]:
    return cached.run(connection, _LIVE, {"now": now(connection)})


def live_capabilities(connection: sa.Connection) -> Sequence[Row]:
    """What the live workers can take, with one row for all those that are alike."""
    return connection.execute(_DISTINCT_ABILITIES, {"now": now(connection)}).all()


def kinds_of(live: Sequence[Row], needs: Needs = ()) -> set[str]:
    """The kinds of those workers that have these plug-ins."""
    return {device_kind(worker.device) for worker in matching.able(live, needs)}


def eligible_kinds(kind: str, device: str, live: Collection[str]) -> set[str]:
    """The kinds of worker that may take a spec of this `kind` and `device`, given those alive.

    Networks go to GPUs where there are any. A GPU worker lends its core where no other will.
    """
    if device == "cuda" or (device == "auto" and kind == "fewshot" and "cuda" in live):
        return {"cuda"}
    if device == "cpu" and "cpu" in live:
        return {"cpu"}
    return {"cpu", "cuda"}


def goes_to(own: str, experiment: Row, needs: Needs, live: Callable[[], Sequence[Row]]) -> bool:
    """Whether a live worker of this kind may take a batch. Mostly the others make no difference."""
    if own in eligible_kinds(experiment.kind, experiment.device, ("cpu", "cuda")):
        return True
    return own in eligible_kinds(
        experiment.kind, experiment.device, {own, *kinds_of(live(), needs)}
    )


def why_waiting(kind: str, device: str, needs: Needs, live: Sequence[Row]) -> str | None:
    """Why no live worker can take a batch, if none can."""
    possible = [
        worker for worker in live if device_kind(worker.device) in eligible_kinds(kind, device, ())
    ]
    if matching.able(possible, needs):
        return None
    if possible:
        return matching.why_unable(possible, needs)
    if device == "cuda":
        return "no live worker has a cuda device; start one with `ftml worker --device cuda`"
    return "no worker is running; start one with `ftml worker`"


def wake_workers(service: Service) -> bool:
    """Send a message for each idle worker that has a batch to take. Busy ones look by themselves.

    A failure is only logged: the work is in the database, and the reconciler tries again.
    False if nothing is queued.
    """
    try:
        with service.outages.watching("waking"):
            return _wake_idle(service)
    except (ConnectionError, *OUTAGES) as error:
        log.warning("could not wake workers", extra={"cause": error})
        return True


def _wake_idle(service: Service) -> bool:
    messages: Counter[str] = Counter()
    with service.database.read() as connection:
        if cached.scalar(connection, backlog.TOP_PRIORITY, {}) is None:
            return False
        if not (idle := cached.run(connection, _IDLE, {"now": now(connection)})):
            return True
        live = functools.cache(lambda: live_capabilities(connection))
        pools = {
            kind: [w for w in idle if device_kind(w.device) == kind] for kind in kinds_of(idle)
        }
        for head in backlog.heads(connection):
            queued = matching.queued_needs(connection, head)
            count = backlog.count_batches(connection, head.queue, len(idle)) if idle[1:] else 1
            for (kind, pool), needs in itertools.product(pools.items(), queued):
                able = matching.able(pool, needs)
                if able and goes_to(kind, head, needs, live):
                    # Any idle worker may get a message, so each that is unable needs one more.
                    messages[kind] += count + len(pool) - len(able)
    for kind, count in messages.items():
        service.broker.wake(kind, min(len(pools[kind]), count))
    return True
