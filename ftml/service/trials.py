"""Reading an experiment's trials."""

from collections.abc import Iterator
from dataclasses import asdict

import sqlalchemy as sa
from pydantic import Field

from ftml import schemas
from ftml.service import experiments
from ftml.service.context import Service
from ftml.service.db.schema import trials
from ftml.service.queries import Int32, Limit, Name, PageQuery, cut_page, read_cursor
from ftml.service.studies import trial_of


class TrialQuery(PageQuery):
    limit: Limit = 10_000
    method: Name | None = None
    point: Int32 | None = Field(
        default=None, description="The number of one point of the sweep, from 0."
    )
    chosen: bool | None = None


def page(service: Service, experiment_id: str, query: TrialQuery) -> schemas.Page[schemas.Trial]:
    """In the order of the points, then of the spec's methods, then of their numbers."""
    is_running = experiments.state(service, experiment_id) == "running"
    filters = query.model_dump(include={"method", "point", "chosen"}, exclude_none=True)
    with service.database.read() as connection:
        layout = experiments.layout(connection, experiment_id)
        layout.require_method("method", query.method)
        ranks = {label: rank for rank, label in enumerate(layout.methods)}
        rank = sa.case(ranks, value=trials.c.method).label("rank")
        order = trials.c.point, rank, trials.c.number
        found = sa.select(trials, rank).filter_by(experiment_id=experiment_id, **filters)
        if query.cursor:
            found = found.where(sa.tuple_(*order) > read_cursor(query.cursor, Int32, Int32, Int32))
        rows = connection.execute(found.order_by(*order).limit(query.limit + 1)).all()
    rows, cursor = cut_page(rows, query.limit, lambda row: (row.point, row.rank, row.number))
    items = [schemas.Trial(**asdict(trial_of(r)), point=layout.points[r.point]) for r in rows]
    for item in items:
        if item.state == "running" and not is_running:
            item.state = "unfinished"
    return schemas.Page(items=items, next_cursor=cursor)


def every(
    service: Service, experiment_id: str, point: int | None = None, chosen: bool | None = None
) -> Iterator[schemas.Trial]:
    query = TrialQuery(point=point, chosen=chosen)
    while True:
        found = page(service, experiment_id, query)
        yield from found.items
        if found.next_cursor is None:
            return
        query = TrialQuery(point=point, chosen=chosen, cursor=found.next_cursor)
