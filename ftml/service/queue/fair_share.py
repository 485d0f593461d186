"""Whose turn it is at a worker, and when a batch that is running steps aside.

Slots go to the person who holds the fewest of that kind, and of equals to the one served longest
ago. Of that person's experiments they go to the highest priority, and of equals by the same two
rules. So that none starves, now and then the one that has waited longest is relieved: it goes
first, for a slice.
"""

import functools
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from ftml.service.context import Service
from ftml.service.db.database import now
from ftml.service.db.schema import IN_TURN, Row, batches, experiments
from ftml.service.queue import backlog, matching, placement
from ftml.service.queue.matching import Needs

# A wait of this many slices earns relief, which each person gets once in as many slices.
RELIEF_SLICES = 10
# A batch that is to step aside is counted on for this long. Then another may, in its place.
YIELDING_SECONDS = 5

_IN_LINE = sa.select(*experiments.c["id", "priority"]).where(
    experiments.c.line == sa.bindparam("line")
)
_FREE = (
    _IN_LINE.where(experiments.c.priority == sa.bindparam("priority"))
    .order_by(*IN_TURN)
    .limit(1)
    .with_for_update(skip_locked=True)
)
_HEAD = _IN_LINE.where(experiments.c.id == sa.bindparam("id")).with_for_update()
_OVERDUE = (
    _IN_LINE.where(experiments.c.waiting_since.is_not(None))
    .order_by(experiments.c.waiting_since)
    .limit(1)
    .with_for_update(skip_locked=True)
)
_HOLDER = {
    kind: sa.select(
        *experiments.c["id", "state", "owner", "priority", "slots"],
        backlog.held(experiments.c.owner, kind),
        backlog.TOP_PRIORITY.label("top_priority"),
    ).where(experiments.c.id == sa.bindparam("id"))
    for kind in ("cpu", "cuda")
}
_YIELDING = sa.select(sa.func.count()).where(
    batches.c.yielding_since.between(sa.bindparam("since"), sa.bindparam("now")),
    batches.c.state + "" == "running",
)


class Turn(NamedTuple):
    head: Row
    needs: list[Needs]
    """The worker may take the line's batches that need one of these."""
    relief: bool
    """The turn is not the head's, but that of the line's experiment which has waited longest."""


def in_order(
    service: Service, connection: sa.Connection, device: str, plugins: Needs
) -> Sequence[Turn]:
    """The lines that a worker can take from, starting with the one whose turn it is."""
    own = placement.device_kind(device)
    if not (heads := backlog.heads(connection, own)):
        return []
    instant = now(connection)
    live = functools.cache(lambda: placement.live_sorts(connection))

    def may_take(head: Row, needs: Needs) -> bool:
        return matching.covers(plugins, needs) and placement.goes_to(own, head, needs, live)

    open_lines, top = [], dict[str, int]()
    for head in heads:
        if needs := [n for n in matching.queued_needs(connection, head) if may_take(head, n)]:
            open_lines.append((head, needs))
            top[head.owner] = max(head.priority, top.get(head.owner, head.priority))
    patience = RELIEF_SLICES * service.settings.slice_seconds

    def is_overdue(head: Row) -> bool:
        # Urgent work that has just come has its first turn before any relief.
        return (
            head.longest_since is not None
            and (instant - head.longest_since).total_seconds() > patience
            and not _within(head.relieved_at, patience, instant)
            and head.last_priority >= top[head.owner]
            and head.last_turn > 0
        )

    return sorted((Turn(head, needs, is_overdue(head)) for head, needs in open_lines), key=_rank)


def _rank(turn: Turn) -> tuple[object, ...]:
    head = turn.head
    among_own = head.longest_since if turn.relief else (-head.priority, head.slots, head.turn)
    return head.held, head.last_turn, not turn.relief, among_own, head.number


def _within(earlier: datetime | None, seconds: float, instant: datetime) -> bool:
    """A time that lies ahead was noted before the clock was set back, and counts as long ago."""
    if earlier is None:
        return False
    return -placement.CLOCK_SLACK <= instant - earlier < timedelta(seconds=seconds)


def lock(connection: sa.Connection, turn: Turn) -> Row | None:
    """Hold the experiment whose turn it is. None if it has left its line meanwhile.

    Of equals, one that another transaction holds is passed over, so that workers do not all wait
    for the same one.
    """
    values = {name: getattr(turn.head, name) for name in ("id", "line", "priority")}
    free = connection.execute(_OVERDUE if turn.relief else _FREE, values).first()
    return free or connection.execute(_HEAD, values).first()


def holder(connection: sa.Connection, experiment_id: str, device: str) -> Row | None:
    """An experiment that holds a slot.

    `held` is its owner's slots of this kind, and `top_priority` the highest of all that are queued.
    """
    return connection.execute(_HOLDER[placement.device_kind(device)], {"id": experiment_id}).first()


def rival(
    service: Service, connection: sa.Connection, own: Row, turns: Sequence[Turn], slice_over: bool
) -> Turn | None:
    """The line to which a batch of the experiment `own` should give its slot now, if any.

    Only as many batches step aside as the line can use.
    """
    instant = now(connection)
    for turn in turns:
        if share := _due(service, own, turn, slice_over, instant):
            since = instant - timedelta(seconds=YIELDING_SECONDS)
            coming = connection.scalar(_YIELDING, {"since": since, "now": instant}) or 0
            if coming == 0 or (coming < share and _can_use(connection, own, turn, coming + 1)):
                return turn
    return None


def _due(service: Service, own: Row, turn: Turn, slice_over: bool, instant: datetime) -> int:
    """How many slots should go to this line from the experiment `own`, or from its owner."""
    head = turn.head
    urgent = head.priority > own.priority
    if head.owner != own.owner:
        gap: int = own.held - head.held
        # Two people take turns at an odd slot, and priority must not shorten the other's turn.
        is_owed = gap > 1 or not _within(
            head.last_served_at, service.settings.slice_seconds, instant
        )
        return (gap + 1) // 2 if gap > 0 and (slice_over or (urgent and is_owed)) else 0
    if urgent:
        return int(own.held)
    if slice_over and head.priority == own.priority and head.slots < own.slots:
        return int(own.slots - head.slots + 1) // 2
    return int(slice_over and turn.relief)


def _can_use(connection: sa.Connection, own: Row, turn: Turn, slots: int) -> bool:
    head = turn.head
    least = head.priority if head.owner == own.owner else backlog.ANY_PRIORITY
    return backlog.count_batches(connection, head.line, slots, least) == slots
