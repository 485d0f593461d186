"""First settings for a table: a loss that suits its target, and the columns that can be used."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from ftml.data.archives import first_bytes
from ftml.data.tables.names import WRITTEN
from ftml.data.tasks import roles, suspects
from ftml.data.tasks.grouping import TaskTable, scan, task_table
from ftml.data.tasks.targets import loss_for
from ftml.errors import InputError
from ftml.specs.regret import RegretData, RegretSpec

SHOTS = 5
# A table this large gives a steady score from fewer seeds, and each of them takes a while.
MANY_ROWS = 100_000


class DraftColumn(BaseModel):
    """Whether a column is a feature of the draft, and whether it could be."""

    name: str
    used: bool
    usable: bool
    reason: str | None = None
    """Why it is not used, or why it may mislead."""


class Draft(BaseModel):
    """A first spec for a table, with what its user should know."""

    spec: dict[str, Any]
    """It runs as it is."""
    columns: list[DraftColumn]
    """All but the task and the target."""
    cautions: list[str]


def first_spec(
    path: Path,
    name: str,
    task: str,
    target: str,
    order: str | None = None,
    drop: Collection[str] | None = None,
    loss: str | None = None,
) -> Draft:
    """For the stored table `name`. Columns that cannot be features are dropped, beside `drop`."""
    if first_bytes(path)[:4] != b"PAR1":
        raise InputError("data.dataset", "holds pictures, and not a table")
    data = {"dataset": name, "task_column": task, "target_column": target}
    data |= {"order_column": order} if order else {}
    table, loss = survey(scan(path), data, loss)
    unwanted = {*(drop or ()), *table.unusable}
    columns = [
        _described(table, column, column not in unwanted)
        for column in _names(scan(path))
        if column not in (task, target)
    ]
    dropped = [column.name for column in columns if not column.used]
    more = {"drop_columns": dropped, "missing_targets": table.dropped_rows and "drop"}
    spec: dict[str, Any] = {
        "kind": "regret",
        "data": data | {key: value for key, value in more.items() if value},
        "loss": loss,
        "methods": ["auto", "pooled"],
    }
    shots = examples_for(np.diff(table.offsets))
    if len(table.names) > 1:
        seeds = 5 if len(table.targets) < MANY_ROWS else 2
        spec |= {"evaluate": {"shots": shots, "refit": True}, "seeds": seeds}
    RegretSpec.parse(spec)
    notes = cautions(table, dropped) + order_hint(table, dropped)
    return Draft(spec=spec, columns=columns, cautions=notes)


def survey(
    stored: pl.LazyFrame | pl.DataFrame, data: dict[str, Any], loss: str | None
) -> tuple[TaskTable, str]:
    """The rows that have a target and the columns that can be features, with the loss for them."""
    settings = data | {"missing_targets": "drop"}
    spec = {"kind": "regret", "data": settings, "loss": loss or "squared", "methods": ["auto"]}
    if loss is None:
        _, target, _ = roles.assigned(_names(stored), _data(spec))
        index = stored.collect_schema().names().index(target)
        if isinstance(stored, pl.DataFrame):
            loss = loss_for(stored.to_series(index))
        else:
            loss = loss_for(stored.select(pl.nth(index)).collect().to_series())
        spec["loss"] = loss
    parsed = RegretSpec.parse(spec)
    return task_table(stored.lazy(), parsed.data, parsed.classifies, parsed.counts), loss


def examples_for(sizes: Sequence[int] | np.ndarray) -> int:
    """Rows of a held-out task to adapt on, which leave most tasks as many to score on."""
    return min(SHOTS, int(np.median(sizes)) // 2)


def cautions(table: TaskTable, dropped: Collection[str] = ()) -> list[str]:
    """Sentences on what may mislead in a table, but for its `dropped` columns."""
    found = [text for name, text in table.cautions.items() if name not in dropped]
    if count := table.dropped_rows:
        found.append(f"Rows with no {table.target_column!r}, which are left out: {count:,}.")
    if len(table.names) == 1:
        found.append("The table has one task, so nothing shows how a new task would differ.")
    elif len(table.names) == len(table.targets):
        found.append(f"Every row has its own {table.task_column!r}, so no task can be adapted to.")
    return found


def order_hint(table: TaskTable, dropped: Collection[str] = ()) -> list[str]:
    """A suggestion to name the order, if there is none and a column looks like a time."""
    times = (c.name for c in table.features if c.dtype.is_temporal() or suspects.is_time(c.name))
    time = None if table.order is not None else next((n for n in times if _varies(table, n)), None)
    if time is None or time in dropped:
        return []
    return [f"If {time!r} puts each task's rows in order, name it as the order."]


def _varies(table: TaskTable, name: str) -> bool:
    """Whether it takes another value in most rows of the first tasks."""
    column = table.features[name].head(suspects.SAMPLE_ROWS)
    pairs = pl.DataFrame({"task": suspects.owners(table.offsets), "value": column})
    return column.dtype != pl.String and pairs.n_unique() > 0.9 * len(column) > len(table.names)


def _data(spec: dict[str, Any]) -> RegretData:
    return RegretSpec.parse(spec).data


def _names(stored: pl.LazyFrame | pl.DataFrame) -> list[str]:
    return [name for name in stored.collect_schema() if not name.startswith(WRITTEN)]


def _described(table: TaskTable, name: str, used: bool) -> DraftColumn:
    objection = table.unusable.get(name)
    reason = f"It {objection.cause}." if objection else table.cautions.get(name)
    return DraftColumn(name=name, used=used, usable=not objection, reason=reason)
