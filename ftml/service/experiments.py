"""Reading experiments and their progress."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from ftml.errors import InputError
from ftml.schemas import Experiment, ExperimentProgress, Page
from ftml.service.context import Service
from ftml.service.db import cached
from ftml.service.db.database import now
from ftml.service.db.schema import (
    KEPT,
    Row,
    batches,
    datasets,
    experiments,
    fold,
    fold_tags,
    points,
)
from ftml.service.errors import NotFound
from ftml.service.outages import FULL, Outage
from ftml.service.queries import ExperimentQuery, Name, Serial, cut_page, read_cursor
from ftml.service.queue import matching, placement
from ftml.service.queue.position import QueueSnapshot

_BRIEF = sa.select(*experiments.c["state", "slots", "created_at"]).where(
    experiments.c.id == sa.bindparam("id"), KEPT
)
_DESCRIBED = sa.select(*(c for c in experiments.c if not c.name.startswith("folded_"))).where(KEPT)
_ONE = _DESCRIBED.where(experiments.c.id == sa.bindparam("id"))
_METHODS = _BRIEF.with_only_columns(experiments.c.methods)
_POINTS = (
    sa.select(points.c.settings)
    .where(points.c.experiment_id == sa.bindparam("id"))
    .order_by(points.c.point)
)
_PROGRESS = (
    sa.select(
        batches.c.experiment_id,
        batches.c.state,
        sa.func.count().label("batches"),
        sa.func.sum(batches.c.runs).label("runs"),
        sa.func.sum(batches.c.succeeded).label("succeeded"),
        sa.func.sum(batches.c.failed).label("failed"),
        sa.func.sum(sa.func.json_array_length(batches.c.trials)).label("trials"),
        sa.func.sum(batches.c.cost).label("cost"),
        sa.func.sum(batches.c.cost * batches.c.fraction).label("done"),
        sa.func.sum(batches.c.seconds).label("seconds"),
        # A batch that ended before its first heartbeat has no time, and says nothing of the pace.
        sa.func.sum(
            sa.case((batches.c.seconds > 0, batches.c.cost * batches.c.fraction), else_=0.0)
        ).label("timed"),
    )
    .where(batches.c.experiment_id.in_(sa.bindparam("ids")))
    .group_by(batches.c.experiment_id, batches.c.state)
)


class RunIndex(NamedTuple):
    """An experiment's method labels in the spec's order, and its sweep points by number."""

    methods: list[str]
    points: list[dict[str, Any]]

    def require_method(self, field: str, label: str | None) -> None:
        if label is not None and label not in self.methods:
            raise InputError(field, f"{label!r} is not one of {', '.join(self.methods)}")

    def order(self, point: int, method: str, *rest: str) -> tuple[int | str, ...]:
        return point, self.methods.index(method), *rest


def layout(connection: sa.Connection, experiment_id: str) -> RunIndex:
    methods = cached.scalar(connection, _METHODS, {"id": experiment_id})
    if methods is None:
        raise NotFound("experiment", experiment_id)
    found = cached.run(connection, _POINTS, {"id": experiment_id})
    return RunIndex(methods, [point.settings for point in found])


def brief(service: Service, experiment_id: str) -> Row:
    """Its `state`, `slots` and `created_at` alone, which are cheap enough to poll."""
    with service.database.read() as connection:
        found = cached.first(connection, _BRIEF, {"id": experiment_id})
    if found is None:
        raise NotFound("experiment", experiment_id)
    return found


def state(service: Service, experiment_id: str) -> str:
    return str(brief(service, experiment_id).state)


def get(service: Service, experiment_id: str) -> Experiment:
    with service.database.read() as connection:
        rows = cached.run(connection, _ONE, {"id": experiment_id})
        found = _describe(service, connection, rows)
    if not found:
        raise NotFound("experiment", experiment_id)
    return found[0]


def page(service: Service, query: ExperimentQuery) -> Page[Experiment]:
    """Newest first."""
    with service.database.read() as connection:
        rows, cursor = select_page(connection, _DESCRIBED, query)
        return Page(items=_describe(service, connection, rows), next_cursor=cursor)


def select_page(
    connection: sa.Connection, statement: sa.Select[Any], query: ExperimentQuery
) -> tuple[Sequence[Row], str | None]:
    """The rows of a statement about experiments that pass the query's filters, and a cursor."""
    column = experiments.c
    statement = statement.where(*_filters(query)).order_by(column.number.desc(), column.id.desc())
    rows = connection.execute(statement.limit(query.limit + 1)).all()
    return cut_page(rows, query.limit, lambda row: (row.number, row.id))


def _filters(query: ExperimentQuery) -> Iterator[sa.ColumnElement[bool]]:
    column = experiments.c
    for field in ("state", "kind", "owner"):
        if value := getattr(query, field):
            yield column[field] == value
    if query.name:
        yield _mentions(query.name, column.folded_name)
    for word in (query.search or "").split():
        yield _mentions(word, column.folded_name, column.folded_tags, column.folded_notes)
    if query.tag:
        yield column.folded_tags.contains(fold_tags([query.tag.strip()]), autoescape=True)
    if query.dataset:
        versions = sa.select(datasets.c.id).filter_by(name=query.dataset)
        yield column.dataset_id.in_(versions) | column.test_dataset_id.in_(versions)
    if query.cursor:
        yield sa.tuple_(column.number, column.id) < read_cursor(query.cursor, Serial, Name)


def _mentions(text: str, *folded: sa.Column[str]) -> sa.ColumnElement[bool]:
    found = (column.contains(fold(text), autoescape=True) for column in folded)
    return sa.or_(*found, experiments.c.id.startswith(fold(text), autoescape=True))


def _describe(service: Service, connection: sa.Connection, rows: Sequence[Row]) -> list[Experiment]:
    sums = defaultdict(list)
    for part in connection.execute(_PROGRESS, {"ids": [row.id for row in rows]}):
        sums[part.experiment_id].append(part)
    snapshot, described = QueueSnapshot(connection), []
    instant = now(connection) if any(row.running_since for row in rows) else None
    for row in rows:
        facts: dict[str, Any] = row._asdict() | {"progress": _progress(sums[row.id], row.state)}
        if instant and row.running_since:
            facts["seconds"] += max(0, (instant - row.running_since).total_seconds())
        if row.state in placement.ACTIVE:
            facts["waiting"] = _why_waiting(service, connection, row, snapshot.live)
            if not facts["waiting"] and (behind := snapshot.behind(row)):
                facts["waiting"], facts["behind"] = behind
        described.append(Experiment(**facts))
    return described


def _why_waiting(
    service: Service, connection: sa.Connection, row: Row, live: Sequence[Row]
) -> str | None:
    """What holds an experiment up, other than the experiments that come before it."""
    is_queued = row.queue is not None
    if service.database.is_full():
        return str(Outage("database", FULL))
    outages = [(None, outage) for outage in service.outages.current()]
    outages += [(w.id, Outage.parse(w.trouble)) for w in live if w.trouble]
    for worker_id, outage in outages:
        if outage.part == "database" or (outage.part == "broker" and is_queued):
            return str(outage)
        if outage.part == "store" and worker_id:
            held = sa.select(batches.c.worker_id).filter_by(experiment_id=row.id, state="running")
            holders = set(connection.scalars(held))
            if worker_id in holders or not holders:
                return str(outage)
    queued = matching.queued_needs(connection, row) if is_queued else ()
    causes = (placement.why_waiting(row.kind, row.device, needs, live) for needs in queued)
    return next(filter(None, causes), None)


def _progress(parts: Sequence[Row], state: str) -> ExperimentProgress:
    """From sums over the batches in each state. An unfinished run is in its batch's state."""
    unfinished = {part.state: part.runs - part.succeeded - part.failed for part in parts}
    cost, done = sum(part.cost for part in parts), sum(part.done for part in parts)
    slots = sum(part.batches for part in parts if part.state == "running")
    seconds, timed = sum(part.seconds for part in parts), sum(part.timed for part in parts)
    is_moving = slots and timed and state == "running"
    return ExperimentProgress(
        total=sum(part.runs for part in parts),
        queued=unfinished.get("queued", 0) + unfinished.get("waiting", 0),
        running=unfinished.get("running", 0),
        succeeded=sum(part.succeeded for part in parts),
        failed=sum(part.failed for part in parts),
        cancelled=unfinished.get("cancelled", 0),
        trials=sum(part.trials or 0 for part in parts),
        trials_done=sum(part.trials or 0 for part in parts if part.state == "done"),
        fraction=min(1.0, done / cost),
        seconds_left=max(0.0, cost - done) * seconds / timed / slots if is_moving else None,
    )
