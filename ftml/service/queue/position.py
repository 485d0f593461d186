"""What a queued experiment waits behind."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import sqlalchemy as sa

from ftml.schemas import Behind
from ftml.service.db.schema import QUEUE_ORDER, Row, batches, experiments
from ftml.service.queue import matching, placement

MAX_NAMED = 10
MAX_COUNTED = 1000

_RUNNING = (
    sa.select(batches.c.worker_id, *experiments.c["id", "owner"])
    .join_from(batches, experiments)
    .where(batches.c.state == "running")
)
_IN_QUEUE = (
    sa.select(experiments.c.id)
    .where(experiments.c.queue == sa.bindparam("queue"))
    .order_by(*QUEUE_ORDER)
    .limit(MAX_COUNTED)
)


class QueueSnapshot:
    """The queue as one transaction sees it, read once however many experiments are described."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._places: dict[str, dict[str, int]] = {}
        self._holders: dict[str, list[Row]] = {}

    @cached_property
    def live(self) -> Sequence[Row]:
        return placement.live_workers(self._connection)

    @cached_property
    def _busy(self) -> dict[str, Row]:
        return {row.worker_id: row for row in self._connection.execute(_RUNNING)}

    def behind(self, experiment: Row) -> tuple[str, Behind] | None:
        """In words and in figures. None if it holds a slot, or if a worker that fits is idle."""
        queue = experiment.queue
        if queue is None or experiment.slots:
            return None
        if queue not in self._holders:
            self._holders[queue] = self._holders_of(experiment)
        if not (holders := self._holders[queue]):
            return None
        if queue not in self._places:
            in_order = self._connection.scalars(_IN_QUEUE, {"queue": queue})
            self._places[queue] = {id: place for place, id in enumerate(in_order)}
        ahead = self._places[queue].get(experiment.id, MAX_COUNTED)
        running = [id for id, _ in Counter(row.id for row in holders).most_common(MAX_NAMED)]
        return _words(holders, ahead, experiment.owner), Behind(running=running, queued=ahead)

    def _holders_of(self, experiment: Row) -> list[Row]:
        """What each worker that fits is running, if all of them are."""
        fitting = set()
        for needs in matching.queued_needs(self._connection, experiment):
            able = matching.able(self.live, needs)
            kinds = placement.eligible_kinds(
                experiment.kind, experiment.device, placement.kinds_of(able)
            )
            fitting |= {w.id for w in able if placement.device_kind(w.device) in kinds}
        if not fitting or not fitting <= self._busy.keys():
            return []
        return [self._busy[worker] for worker in sorted(fitting)]


def _words(holders: Sequence[Row], ahead: int, owner: str) -> str:
    shares = Counter((row.id, row.owner) for row in holders).most_common()
    (first, whose), _ = shares[0]
    words = f"behind {whose}'s experiment {first}"
    if others := len(shares) - 1:
        words += f" and {others:,} more that {'is' if others == 1 else 'are'} running"
    if ahead:
        count = f"{ahead:,}" + " or more" * (ahead == MAX_COUNTED)
        words += f", and {count} of {owner}'s that {'is' if ahead == 1 else 'are'} queued"
    return words
