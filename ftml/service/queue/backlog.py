"""The experiments that wait for a worker, and the queries that find the next of them.

Experiments that have the same owner and need the same kind of worker share a queue. A worker that
can take one experiment of a queue can take any, so it looks only at each queue's head. That costs
a few steps through an index, however much is waiting.
"""

import functools
import hashlib
from collections.abc import Sequence

import sqlalchemy as sa

from ftml.service.db import cached
from ftml.service.db.schema import LONGEST_FIRST, QUEUE_ORDER, Row, batches, experiments
from ftml.service.queue import matching

ANY_PRIORITY = -(2**31)


def queue_key(connection: sa.Connection, experiment: Row) -> str:
    """The key of the queue of an experiment that has queued batches."""
    queue = f"{experiment.owner}/{experiment.kind}/{experiment.device}/"
    if not experiment.plugins:
        return queue
    needs = matching.queued_needs(connection, experiment)
    return queue + hashlib.sha256(repr(needs).encode()).hexdigest()[:16]


def held(owner: sa.ColumnElement[str], kind: str) -> sa.Label[int]:
    """How many workers of this kind, `cpu` or `cuda`, a person's experiments hold."""
    theirs = experiments.alias().c
    slots = theirs.gpu_slots if kind == "cuda" else theirs.slots - theirs.gpu_slots
    running = (theirs.owner == owner) & theirs.running_since.is_not(None)
    return sa.select(sa.func.coalesce(sa.func.sum(slots), 0)).where(running).label("held")


@functools.cache
def _heads(kind: str) -> sa.Select[*tuple[object, ...]]:
    column, head, last = experiments.c, experiments.alias("head"), experiments.alias("last")
    least = sa.select(sa.func.min(column.queue).label("queue"))
    queues = least.where(column.queue.is_not(None)).cte("queues", recursive=True)
    following = least.where(column.queue > queues.c.queue).scalar_subquery()
    queues = queues.union_all(sa.select(following).where(queues.c.queue.is_not(None)))
    first = (
        sa.select(column.id).where(column.queue == queues.c.queue).order_by(*QUEUE_ORDER).limit(1)
    )
    owned = column.owner == head.c.owner
    latest = sa.select(column.id).where(owned).order_by(column.served_order.desc()).limit(1)
    measures = {
        "boosted_at": sa.select(sa.func.max(column.boosted_at)).where(
            owned, column.boosted_at.is_not(None)
        ),
        "longest_since": sa.select(sa.func.min(column.waiting_since)).where(
            column.queue == head.c.queue, column.waiting_since.is_not(None)
        ),
    }
    return (
        sa.select(
            *head.c["id", "queue", "owner", "kind", "device", "plugins"],
            *head.c["priority", "slots", "served_order", "number"],
            *(
                own.label(f"last_{own.name}")
                for own in last.c["served_order", "priority", "served_at"]
            ),
            held(head.c.owner, kind),
            *(query.scalar_subquery().label(label) for label, query in measures.items()),
        )
        .select_from(queues)
        .join(head, head.c.id == first.correlate(queues).scalar_subquery())
        .join(last, last.c.id == latest.correlate(head).scalar_subquery())
    )


_WAITING = experiments.alias()
# Null if nothing is queued. Far cheaper than the heads, so it is asked first where that will do.
TOP_PRIORITY = sa.select(sa.func.max(_WAITING.c.priority)).where(_WAITING.c.queue.is_not(None))
_FIRST = (
    sa.select(experiments.c.id)
    .where(experiments.c.queue == sa.bindparam("queue"))
    .where(experiments.c.priority >= sa.bindparam("priority"))
    .order_by(*QUEUE_ORDER)
    .limit(sa.bindparam("most"))
    .subquery()
)
_QUEUED = (
    sa.select(batches.c.id)
    .where(batches.c.experiment_id == _FIRST.c.id, batches.c.state == "queued")
    .order_by(*LONGEST_FIRST)
    .limit(sa.bindparam("most"))
    .correlate(_FIRST)
)
_COUNTS = sa.select(
    sa.select(sa.func.count()).select_from(_QUEUED.subquery()).scalar_subquery()
).select_from(_FIRST)


def heads(connection: sa.Connection, kind: str = "cpu") -> Sequence[Row]:
    """The first experiment of each queue.

    Each row also has what `fair_share` ranks the queues by:

    - `held`: how many workers of this kind the owner holds.
    - `last_served_order`, `last_priority`, `last_served_at`: those of the owner's experiment that
      was served last.
    - `boosted_at`: when one of the owner's experiments was last boosted.
    - `longest_since`: when the longest wait in the queue began.
    """
    return cached.run(connection, _heads(kind), {})


def count_batches(
    connection: sa.Connection, queue: str, most: int, priority: int = ANY_PRIORITY
) -> int:
    """The queue's queued batches that have at least this priority, counted up to `most`."""
    counts = cached.run(connection, _COUNTS, {"queue": queue, "most": most, "priority": priority})
    return min(most, sum(count for (count,) in counts))
