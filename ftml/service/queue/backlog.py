"""The queue, as lines of experiments that have one owner and need the same workers.

A worker that can take one experiment of a line can take any, so it looks only at each line's head.
That costs a few steps through an index, however much is queued.
"""

import functools
import hashlib
from collections.abc import Sequence

import sqlalchemy as sa

from ftml.service.db.schema import IN_TURN, LONGEST_FIRST, Row, batches, experiments
from ftml.service.queue import matching

ANY_PRIORITY = -(2**31)


def name(connection: sa.Connection, experiment: Row) -> str:
    """The line of an experiment that has queued batches."""
    line = f"{experiment.owner}/{experiment.kind}/{experiment.device}/"
    if not experiment.plugins:
        return line
    needs = matching.queued_needs(connection, experiment)
    return line + hashlib.sha256(repr(needs).encode()).hexdigest()[:16]


def held(owner: sa.ColumnElement[str], kind: str) -> sa.Label[int]:
    """How many workers of this kind, `cpu` or `cuda`, a person's experiments hold."""
    theirs = experiments.alias().c
    slots = theirs.gpu_slots if kind == "cuda" else theirs.slots - theirs.gpu_slots
    running = (theirs.owner == owner) & theirs.running_since.is_not(None)
    return sa.select(sa.func.coalesce(sa.func.sum(slots), 0)).where(running).label("held")


@functools.cache
def _heads(kind: str) -> sa.Select[*tuple[object, ...]]:
    column, head, last = experiments.c, experiments.alias("head"), experiments.alias("last")
    least = sa.select(sa.func.min(column.line).label("line"))
    lines = least.where(column.line.is_not(None)).cte("lines", recursive=True)
    following = least.where(column.line > lines.c.line).scalar_subquery()
    lines = lines.union_all(sa.select(following).where(lines.c.line.is_not(None)))
    first = sa.select(column.id).where(column.line == lines.c.line).order_by(*IN_TURN).limit(1)
    owned = column.owner == head.c.owner
    latest = sa.select(column.id).where(owned).order_by(column.turn.desc()).limit(1)
    measures = {
        "relieved_at": sa.select(sa.func.max(column.relieved_at)).where(
            owned, column.relieved_at.is_not(None)
        ),
        "longest_since": sa.select(sa.func.min(column.waiting_since)).where(
            column.line == head.c.line, column.waiting_since.is_not(None)
        ),
    }
    return (
        sa.select(
            *head.c["id", "line", "owner", "kind", "device", "plugins"],
            *head.c["priority", "slots", "turn", "number"],
            *(own.label(f"last_{own.name}") for own in last.c["turn", "priority", "served_at"]),
            held(head.c.owner, kind),
            *(query.scalar_subquery().label(label) for label, query in measures.items()),
        )
        .select_from(lines)
        .join(head, head.c.id == first.correlate(lines).scalar_subquery())
        .join(last, last.c.id == latest.correlate(head).scalar_subquery())
    )


_WAITING = experiments.alias()
# Null if nothing is queued. Far cheaper than the heads, so it is asked first where that will do.
TOP_PRIORITY = sa.select(sa.func.max(_WAITING.c.priority)).where(_WAITING.c.line.is_not(None))
_FIRST = (
    sa.select(experiments.c.id)
    .where(experiments.c.line == sa.bindparam("line"))
    .where(experiments.c.priority >= sa.bindparam("priority"))
    .order_by(*IN_TURN)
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
    """The first experiment of each line.

    `held` is its owner's slots of this kind. `last_turn`, `last_priority` and `last_served_at` are
    those of their experiment that last had a turn. `relieved_at` is when one of theirs last had a
    turn for its long wait, and `longest_since` is when the line's longest wait began.
    """
    return connection.execute(_heads(kind)).all()


def count_batches(
    connection: sa.Connection, line: str, most: int, priority: int = ANY_PRIORITY
) -> int:
    """The line's queued batches that have at least this priority, counted up to `most`."""
    counts = connection.scalars(_COUNTS, {"line": line, "most": most, "priority": priority})
    return min(most, sum(counts))
