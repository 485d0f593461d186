"""Fair-share scheduling: which experiment a worker takes next, and when a batch is preempted.

A worker goes to the person who holds the fewest workers of its kind, and among equals to the one
who was served longest ago. Among that person's experiments it goes to the highest priority, and
among equals by the same two rules. So that no experiment starves, the one that has waited longest
is boosted now and then: it goes first, for one time slice.
"""

import functools
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

from ftml.service.context import Service
from ftml.service.db import cached
from ftml.service.db.database import now
from ftml.service.db.schema import QUEUE_ORDER, Row, batches, experiments
from ftml.service.queue import backlog, matching, placement
from ftml.service.queue.matching import Needs

# A wait of this many time slices earns a boost. Each person gets one in as many slices at most.
BOOST_SLICES = 10
# A batch that has been preempted is expected to yield within this time. After it, another may be.
YIELDING_SECONDS = 5

_IN_QUEUE = sa.select(*experiments.c["id", "priority"]).where(
    experiments.c.queue == sa.bindparam("queue")
)
_FREE = (
    _IN_QUEUE.where(experiments.c.priority == sa.bindparam("priority"))
    .order_by(*QUEUE_ORDER)
    .limit(1)
    .with_for_update(skip_locked=True)
)
_HEAD = _IN_QUEUE.where(experiments.c.id == sa.bindparam("id")).with_for_update()
_OVERDUE = (
    _IN_QUEUE.where(experiments.c.waiting_since.is_not(None))
    .order_by(experiments.c.waiting_since)
    .limit(1)
    .with_for_update(skip_locked=True)
)
_RUNNING_EXPERIMENT = {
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


class Candidate(NamedTuple):
    """A queue that a worker could take a batch from."""

    head: Row
    needs: list[Needs]
    """The worker may take the queue's batches that need one of these."""
    is_boost: bool
    """Whether the queue's experiment that has waited longest is to go before its head."""


def ranked(
    service: Service, connection: sa.Connection, device: str, plugins: Needs
) -> Sequence[Candidate]:
    """The queues that a worker can take from, in the order in which it should."""
    own = placement.device_kind(device)
    if not (heads := backlog.heads(connection, own)):
        return []
    instant = now(connection)
    live = functools.cache(lambda: placement.live_capabilities(connection))

    def may_take(head: Row, needs: Needs) -> bool:
        return matching.covers(plugins, needs) and placement.goes_to(own, head, needs, live)

    open_queues, top = [], dict[str, int]()
    for head in heads:
        if needs := [n for n in matching.queued_needs(connection, head) if may_take(head, n)]:
            open_queues.append((head, needs))
            top[head.owner] = max(head.priority, top.get(head.owner, head.priority))
    boost_after = BOOST_SLICES * service.settings.slice_seconds

    def is_overdue(head: Row) -> bool:
        # Urgent work that has just arrived is served once before any boost.
        return (
            head.longest_since is not None
            and (instant - head.longest_since).total_seconds() > boost_after
            and not _within(head.boosted_at, boost_after, instant)
            and head.last_priority >= top[head.owner]
            and head.last_served_order > 0
        )

    return sorted(
        (Candidate(head, needs, is_overdue(head)) for head, needs in open_queues), key=_rank
    )


def _rank(candidate: Candidate) -> tuple[object, ...]:
    head = candidate.head
    among_own = (
        head.longest_since
        if candidate.is_boost
        else (-head.priority, head.slots, head.served_order)
    )
    return head.held, head.last_served_order, not candidate.is_boost, among_own, head.number


def _within(earlier: datetime | None, seconds: float, instant: datetime) -> bool:
    """A time that lies ahead was noted before the clock was set back, and counts as long ago."""
    if earlier is None:
        return False
    return -placement.CLOCK_SLACK <= instant - earlier < timedelta(seconds=seconds)


def lock(connection: sa.Connection, candidate: Candidate) -> Row | None:
    """Lock the experiment to serve from this queue. None if it has left the queue meanwhile.

    Of equals, one that another transaction holds is passed over, so that workers do not all wait
    for the same one.
    """
    values = {name: getattr(candidate.head, name) for name in ("id", "queue", "priority")}
    free = cached.first(connection, _OVERDUE if candidate.is_boost else _FREE, values)
    return free or connection.execute(_HEAD, values).first()


def running_experiment(connection: sa.Connection, experiment_id: str, device: str) -> Row | None:
    """An experiment that holds a slot.

    `held` is its owner's slots of this kind, and `top_priority` the highest of all that are queued.
    """
    return connection.execute(
        _RUNNING_EXPERIMENT[placement.device_kind(device)], {"id": experiment_id}
    ).first()


def preemptor(
    service: Service,
    connection: sa.Connection,
    own: Row,
    candidates: Sequence[Candidate],
    slice_over: bool,
) -> Candidate | None:
    """The queue to which a batch of the experiment `own` should give its slot now, if any.

    Only as many batches are preempted as the queue can use.
    """
    instant = now(connection)
    for candidate in candidates:
        if share := _slots_owed(service, own, candidate, slice_over, instant):
            since = instant - timedelta(seconds=YIELDING_SECONDS)
            coming = connection.scalar(_YIELDING, {"since": since, "now": instant}) or 0
            if coming == 0 or (coming < share and _can_use(connection, own, candidate, coming + 1)):
                return candidate
    return None


def _slots_owed(
    service: Service, own: Row, candidate: Candidate, slice_over: bool, instant: datetime
) -> int:
    """How many slots should go to this queue from the experiment `own`, or from its owner."""
    head = candidate.head
    urgent = head.priority > own.priority
    if head.owner != own.owner:
        gap: int = own.held - head.held
        # Two people take turns at an odd slot, and priority must not shorten the other's slice.
        is_owed = gap > 1 or not _within(
            head.last_served_at, service.settings.slice_seconds, instant
        )
        return (gap + 1) // 2 if gap > 0 and (slice_over or (urgent and is_owed)) else 0
    if urgent:
        return int(own.held)
    if slice_over and head.priority == own.priority and head.slots < own.slots:
        return int(own.slots - head.slots + 1) // 2
    return int(slice_over and candidate.is_boost)


def _can_use(connection: sa.Connection, own: Row, candidate: Candidate, slots: int) -> bool:
    head = candidate.head
    least = head.priority if head.owner == own.owner else backlog.ANY_PRIORITY
    return backlog.count_batches(connection, head.queue, slots, least) == slots
