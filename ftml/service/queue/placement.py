"""Which workers may take an experiment, and waking them."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta

import sqlalchemy as sa

from ftml.service.context import Service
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
_SORTS = _ABILITIES.distinct()
_BUSY = sa.select(batches.c.worker_id).where(batches.c.state == "running")
_IDLE = _ABILITIES.where(workers.c.id.not_in(_BUSY))


def device_kind(device: str) -> str:
    return device.partition(":")[0]


def live_workers(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(_LIVE, {"now": now(connection)}).all()


def live_sorts(connection: sa.Connection) -> Sequence[Row]:
    """What the live workers can take, with one row for all those that are alike."""
    return connection.execute(_SORTS, {"now": now(connection)}).all()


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


def goes_to(own: str, experiment: Row, needs: Needs, live: Callable[[], Sequence[Row]]) -> bool:
    """Whether a live worker of this kind may take a batch. Mostly the others make no difference."""
    if own in takers(experiment.kind, experiment.device, ("cpu", "cuda")):
        return True
    return own in takers(experiment.kind, experiment.device, {own, *kinds_of(live(), needs)})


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


def wake_workers(service: Service) -> bool:
    """Ring once for each idle worker that has a batch to take. A busy one looks when it ends.

    A failure is only logged: the work is in the database, and the reconciler rings again.
    False if nothing is queued.
    """
    try:
        with service.troubles.watching("waking"):
            return _ring(service)
    except (ConnectionError, *OUTAGES) as error:
        log.warning("could not wake workers", extra={"cause": error})
        return True


def _ring(service: Service) -> bool:
    rings: Counter[str] = Counter()
    with service.database.read() as connection:
        if connection.scalar(backlog.TOP_PRIORITY) is None:
            return False
        if not (idle := connection.execute(_IDLE, {"now": now(connection)}).all()):
            return True
        live = functools.cache(lambda: live_sorts(connection))
        pools = {
            kind: [w for w in idle if device_kind(w.device) == kind] for kind in kinds_of(idle)
        }
        for head in backlog.heads(connection):
            queued = matching.queued_needs(connection, head)
            count = backlog.count_batches(connection, head.line, len(idle)) if idle[1:] else 1
            for (taker, pool), needs in itertools.product(pools.items(), queued):
                able = matching.able(pool, needs)
                if able and goes_to(taker, head, needs, live):
                    # Any idle worker may get a ring, so there is one more for each that is unable.
                    rings[taker] += count + len(pool) - len(able)
    for taker, count in rings.items():
        service.broker.ring(taker, min(len(pools[taker]), count))
    return True
