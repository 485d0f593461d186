"""Reading runs, within one experiment or across all, and their models."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ftml.errors import InputError
from ftml.schemas import Page, Run
from ftml.service.context import Service
from ftml.service.db.database import read_columns
from ftml.service.db.schema import (
    DELETING,
    KEPT,
    Row,
    batches,
    datasets,
    experiments,
    metrics,
    points,
    runs,
)
from ftml.service.errors import NotFound, StoreError
from ftml.service.experiments import layout
from ftml.service.queries import Finite, Name, RunQuery, Serial, cut_page, read_cursor
from ftml.service.store import is_intact

_AT_POINT = (points.c.experiment_id == runs.c.experiment_id) & (points.c.point == runs.c.point)
_DESCRIBE = (
    sa.select(runs, points.c.settings, batches.c.plugins, datasets.c.hash.label("data_hash"))
    .select_from(runs.join(experiments).join(points, _AT_POINT))
    .outerjoin(datasets, datasets.c.id == experiments.c.dataset_id)
    .join(batches, batches.c.id == runs.c.batch_id)
    .where(runs.c.id.in_(sa.bindparam("ids")), KEPT)
)
_DELETED = sa.select(experiments.c.id).filter_by(state=DELETING)
_METRICS = metrics.select().where(metrics.c.run_id.in_(sa.bindparam("ids")))


def get(service: Service, run_id: int) -> Run:
    with service.database.read() as connection:
        found = _describe(connection, [run_id])
    if not found:
        raise NotFound("run", run_id)
    return found[0]


def page(service: Service, query: RunQuery) -> Page[Run]:
    """Sorting by a metric leaves out the runs that lack it. Ties go by id."""
    statement = _sorted(_filtered(query), query).limit(query.limit + 1)
    with service.database.read() as connection:
        if query.experiment:
            layout(connection, query.experiment).require_method("method", query.method)
        rows, cursor = cut_page(connection.execute(statement).all(), query.limit, tuple)
        return Page(items=_describe(connection, [row[-1] for row in rows]), next_cursor=cursor)


def listing(
    service: Service, experiment_id: str, methods: Sequence[str], point: int | None
) -> tuple[list[list[Any]], list[list[Any]]]:
    """An experiment's runs and their final metrics, as `export.runs_frame` takes them."""
    chosen = sa.select(*runs.c["method", "point", "seed", "id", "state", "error"]).where(
        runs.c.experiment_id == experiment_id,
        runs.c.method.in_(methods) if methods else sa.true(),
        sa.true() if point is None else runs.c.point == point,
    )
    with service.database.read() as connection:
        columns = read_columns(connection, chosen, {})
        finals, ids = chosen.with_only_columns(metrics).join_from(runs, metrics), columns[3]
        # The runs' ids mostly have no gap, and then one scan is twice as fast as a join.
        if ids and (last := max(ids)) - (first := min(ids)) < len(ids):
            finals = metrics.select().where(metrics.c.run_id.between(first, last))
        return columns, read_columns(connection, finals, {})


def model(service: Service, run_id: int) -> bytes:
    with service.database.read() as connection:
        run = connection.execute(
            runs.select().filter_by(id=run_id).join(experiments).where(KEPT)
        ).first()
    if run is None:
        raise NotFound("run", run_id)
    if run.model_file is None:
        raise NotFound(f"model for the {run.state} run", run_id)
    end = run.model_start + run.model_size
    return intact_model(run, service.store.read(run.model_file, run.model_start, end))


def intact_model(run: Row, content: bytes) -> bytes:
    if len(content) != run.model_size or not is_intact(content, run.model_crc):
        cause = f"the model of run {run.id} is damaged in the stored file {run.model_file}"
        raise StoreError(f"{cause}; restore that file, or run the spec again")
    return content


def _filtered(query: RunQuery) -> sa.Select[*tuple[Any, ...]]:
    equal = {"experiment_id": query.experiment} | query.model_dump(
        include={"method", "state", "seed"}
    )
    statement = sa.select(runs.c.id).where(
        *(runs.c[name] == value for name, value in equal.items() if value is not None)
    )
    if query.experiment is None:
        statement = statement.where(runs.c.experiment_id.not_in(_DELETED))
    if query.metric is None:
        if query.min is not None or query.max is not None:
            raise InputError("metric", "is required with `min` or `max`")
        return statement
    bounded = metrics.alias("bounded")
    conditions = [bounded.c.run_id == runs.c.id, bounded.c.name == query.metric]
    if query.min is not None:
        conditions.append(bounded.c.value >= query.min)
    if query.max is not None:
        conditions.append(bounded.c.value <= query.max)
    return statement.where(sa.exists().where(*conditions))


def _sorted(statement: sa.Select[*tuple[Any, ...]], query: RunQuery) -> sa.Select[*tuple[Any, ...]]:
    """The statement giving each run's sort key, which ends with its id, from the cursor on."""
    name, descending = query.sort.removeprefix("-"), query.sort.startswith("-")
    key: dict[Any, Any] = {runs.c.id: Serial}
    if name in ("method", "state"):
        key = {runs.c[name]: Name, **key}
    elif name != "id":
        key = {metrics.c.value: Finite, metrics.c.run_id: Serial}
        statement = statement.join_from(runs, metrics).where(metrics.c.name == name)
    if query.cursor:
        position, here = read_cursor(query.cursor, *key.values()), sa.tuple_(*key)
        statement = statement.where(here < position if descending else here > position)
    order = (column.desc() if descending else column for column in key)
    return statement.with_only_columns(*key).order_by(*order)


def _describe(connection: sa.Connection, run_ids: Sequence[int]) -> list[Run]:
    values: dict[int, dict[str, float]] = defaultdict(dict)
    for run_id, name, value in connection.execute(_METRICS, {"ids": run_ids}).all():
        values[run_id][name] = value
    rows = {row["id"]: row for row in connection.execute(_DESCRIBE, {"ids": run_ids}).mappings()}
    return [_run(rows[run_id], values[run_id]) for run_id in run_ids if run_id in rows]


def _run(row: sa.RowMapping, values: dict[str, float]) -> Run:
    derived = {
        "point": row["settings"],
        "metrics": values,
        "notes": row["notes"].split("\n") if row["notes"] else [],
        "versions": row["versions"] or {},
        "has_model": row["model_file"] is not None,
    }
    return Run.model_validate({**row, **derived})
