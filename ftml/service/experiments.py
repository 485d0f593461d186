"""Reading experiments and their progress."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

import sqlalchemy as sa
from pydantic import AwareDatetime, Field

from ftml.errors import InputError
from ftml.schemas import Experiment, ExperimentProgress, Page
from ftml.service import placement
from ftml.service.context import Service
from ftml.service.errors import NotFound
from ftml.service.queries import ExperimentQuery, Name, cut_page, read_cursor
from ftml.service.tables import Row, batches, experiments, points

_Instant = Annotated[
    AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))
]

_STATE = sa.select(experiments.c.state).where(experiments.c.id == sa.bindparam("id"))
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
    methods = connection.scalar(
        sa.select(experiments.c.methods).where(experiments.c.id == experiment_id)
    )
    if methods is None:
        raise NotFound("experiment", experiment_id)
    query = sa.select(points.c.settings).where(points.c.experiment_id == experiment_id)
    return Layout(methods, list(connection.scalars(query.order_by(points.c.point))))


def state(service: Service, experiment_id: str) -> str:
    """The state alone, cheap enough to poll."""
    with service.database.read() as connection:
        found: str | None = connection.scalar(_STATE, {"id": experiment_id})
    if found is None:
        raise NotFound("experiment", experiment_id)
    return found


def get(service: Service, experiment_id: str) -> Experiment:
    with service.database.read() as connection:
        rows = connection.execute(experiments.select().where(experiments.c.id == experiment_id))
        found = _describe(connection, rows.all())
    if not found:
        raise NotFound("experiment", experiment_id)
    return found[0]


def page(service: Service, query: ExperimentQuery) -> Page[Experiment]:
    """Newest first."""
    column = experiments.c
    statement = experiments.select().order_by(column.created_at.desc(), column.id.desc())
    if query.state:
        statement = statement.where(column.state == query.state)
    if query.kind:
        statement = statement.where(column.kind == query.kind)
    if query.name:
        named = column.name.icontains(query.name, autoescape=True)
        statement = statement.where(named | column.id.startswith(query.name, autoescape=True))
    if query.cursor:
        created_at, last_id = read_cursor(query.cursor, _Instant, Name)
        position = (created_at.astimezone(UTC), last_id)
        statement = statement.where(sa.tuple_(column.created_at, column.id) < position)
    with service.database.read() as connection:
        rows = connection.execute(statement.limit(query.limit + 1)).all()
        rows, cursor = cut_page(rows, query.limit, lambda row: (row.created_at, row.id))
        return Page(items=_describe(connection, rows), next_cursor=cursor)


def _describe(connection: sa.Connection, rows: Sequence[Row]) -> list[Experiment]:
    sums = defaultdict(list)
    for part in connection.execute(_PROGRESS, {"ids": [row.id for row in rows]}):
        sums[part.experiment_id].append(part)
    active = any(row.state in placement.ACTIVE for row in rows)
    live = placement.live_kinds(connection) if active else set()
    described = []
    for row in rows:
        progress = _progress(sums[row.id])
        waiting = placement.why_waiting(row.kind, row.device, live) if progress.queued else None
        described.append(Experiment(**row._asdict(), progress=progress, waiting=waiting))
    return described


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
