"""Reading experiments and their progress."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from ftml.errors import InputError
from ftml.schemas import Experiment, ExperimentProgress, Page
from ftml.service import matching, placement
from ftml.service.context import Service
from ftml.service.errors import NotFound
from ftml.service.queries import ExperimentQuery, Name, Serial, cut_page, read_cursor
from ftml.service.tables import KEPT, Row, batches, experiments, points
from ftml.service.troubles import FULL, Trouble

_STATE = sa.select(experiments.c.state).where(experiments.c.id == sa.bindparam("id"), KEPT)
_ONE = experiments.select().where(experiments.c.id == sa.bindparam("id"), KEPT)
_METHODS = _STATE.with_only_columns(experiments.c.methods)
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
        sa.func.sum(batches.c.cost).label("cost"),
        sa.func.sum(batches.c.cost * batches.c.fraction).label("done"),
        sa.func.sum(batches.c.seconds).label("seconds"),
    )
    .where(batches.c.experiment_id.in_(sa.bindparam("ids")))
    .group_by(batches.c.experiment_id, batches.c.state)
)


class Layout(NamedTuple):
    """An experiment's method labels in the spec's order, and its sweep points by number."""

    methods: list[str]
    points: list[dict[str, Any]]

    def require_method(self, field: str, label: str | None) -> None:
        if label is not None and label not in self.methods:
            raise InputError(field, f"{label!r} is not one of {', '.join(self.methods)}")

    def order(self, point: int, method: str, *rest: str) -> tuple[int | str, ...]:
        return point, self.methods.index(method), *rest


def layout(connection: sa.Connection, experiment_id: str) -> Layout:
    methods = connection.scalar(_METHODS, {"id": experiment_id})
    if methods is None:
        raise NotFound("experiment", experiment_id)
    return Layout(methods, list(connection.scalars(_POINTS, {"id": experiment_id})))


def state(service: Service, experiment_id: str) -> str:
    """The state alone, cheap enough to poll."""
    with service.database.read() as connection:
        found: str | None = connection.scalar(_STATE, {"id": experiment_id})
    if found is None:
        raise NotFound("experiment", experiment_id)
    return found


def get(service: Service, experiment_id: str) -> Experiment:
    with service.database.read() as connection:
        rows = connection.execute(_ONE, {"id": experiment_id}).all()
        found = _describe(service, connection, rows)
    if not found:
        raise NotFound("experiment", experiment_id)
    return found[0]


def page(service: Service, query: ExperimentQuery) -> Page[Experiment]:
    """Newest first."""
    column = experiments.c
    statement = experiments.select().where(KEPT).order_by(column.number.desc(), column.id.desc())
    if query.state:
        statement = statement.where(column.state == query.state)
    if query.kind:
        statement = statement.where(column.kind == query.kind)
    if query.name:
        named = column.name.icontains(query.name, autoescape=True)
        statement = statement.where(named | column.id.startswith(query.name, autoescape=True))
    if query.cursor:
        position = read_cursor(query.cursor, Serial, Name)
        statement = statement.where(sa.tuple_(column.number, column.id) < position)
    with service.database.read() as connection:
        rows = connection.execute(statement.limit(query.limit + 1)).all()
        rows, cursor = cut_page(rows, query.limit, lambda row: (row.number, row.id))
        return Page(items=_describe(service, connection, rows), next_cursor=cursor)


def _describe(service: Service, connection: sa.Connection, rows: Sequence[Row]) -> list[Experiment]:
    sums = defaultdict(list)
    for part in connection.execute(_PROGRESS, {"ids": [row.id for row in rows]}):
        sums[part.experiment_id].append(part)
    active = any(row.state in placement.ACTIVE for row in rows)
    live = placement.live_workers(connection) if active else []
    described = []
    for row in rows:
        progress = _progress(sums[row.id])
        waiting = None
        if row.state in placement.ACTIVE:
            waiting = _why_waiting(service, connection, row, progress.queued > 0, live)
        described.append(Experiment(**row._asdict(), progress=progress, waiting=waiting))
    return described


def _why_waiting(
    service: Service, connection: sa.Connection, row: Row, is_queued: bool, live: Sequence[Row]
) -> str | None:
    """What holds an experiment up, other than its turn."""
    if service.database.is_full():
        return str(Trouble("database", FULL))
    troubles = [(None, trouble) for trouble in service.troubles.current()]
    troubles += [(w.id, Trouble.parse(w.trouble)) for w in live if w.trouble]
    for worker_id, trouble in troubles:
        if trouble.part == "database" or (trouble.part == "broker" and is_queued):
            return str(trouble)
        if trouble.part == "store" and worker_id:
            held = sa.select(batches.c.worker_id).filter_by(experiment_id=row.id, state="running")
            holders = set(connection.scalars(held))
            if worker_id in holders or not holders:
                return str(trouble)
    queued = matching.queued_needs(connection, row) if is_queued else ()
    causes = (placement.why_waiting(row.kind, row.device, needs, live) for needs in queued)
    return next(filter(None, causes), None)


def _progress(parts: Sequence[Row]) -> ExperimentProgress:
    """From sums over the batches in each state. An unfinished run is in its batch's state."""
    unfinished = {part.state: part.runs - part.succeeded - part.failed for part in parts}
    cost, done = sum(part.cost for part in parts), sum(part.done for part in parts)
    slots = sum(part.batches for part in parts if part.state == "running")
    seconds = sum(part.seconds for part in parts)
    return ExperimentProgress(
        total=sum(part.runs for part in parts),
        queued=unfinished.get("queued", 0),
        running=unfinished.get("running", 0),
        succeeded=sum(part.succeeded for part in parts),
        failed=sum(part.failed for part in parts),
        cancelled=unfinished.get("cancelled", 0),
        fraction=min(1.0, done / cost),
        seconds_left=max(0.0, cost - done) * seconds / done / slots if slots and done else None,
    )
