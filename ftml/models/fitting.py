"""From a table to `auto`'s model, and to a measure of how well it predicts a new task."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion, uploads
from ftml.data.datasets import ReadOptions
from ftml.data.features import FENCE, Category, Encoding, Number
from ftml.data.tasks.grouping import TaskTable, usable
from ftml.data.tasks.suitability import is_category
from ftml.data.tasks.suspects import is_time
from ftml.data.tasks.targets import LossName
from ftml.errors import Fault, InputError
from ftml.models import fingerprints, first_settings
from ftml.models.mixed import fitting as mixed
from ftml.models.mixed.autocorrelation import order_among
from ftml.models.mixed.observations import ColumnRoles
from ftml.models.mixed_model import MixedModel, levels, table_columns, table_rows
from ftml.models.task_index import TaskIndex
from ftml.models.validation import cross_validate

Indices = NDArray[np.integer]

_SETTING = re.compile(r"(?:^data\.|`)(task|target|order|weight|group|drop)_columns?\b`?")


def fit(
    table: Any,
    task: str,
    target: str,
    order: str | None = None,
    *,
    weight: str | None = None,
    groups: Sequence[str] | str = (),
    drop: Sequence[str] | str = (),
    loss: LossName | None = None,
    linear: bool = False,
    assess: bool = True,
    **options: str | int,
) -> MixedModel:
    """Fit a mixed model to all the tasks of a table: a file, a frame or a mapping of columns.

    Every other column is a feature, but for ids and those in `drop`. `order` names the column that
    orders a task's rows, `weight` one of row weights, and `groups` those above the task. The `loss`
    is told from the target unless given. A `linear` model has no curves, drift or transformed
    target. With `assess`, further fits on some of the tasks give `model.assessment`. `options` are
    those of `ftml data add`. What was left out or is in doubt comes as warnings.

    >>> model = ftml.fit("visits.csv", task="patient", target="score", order="day")
    >>> print(model.assessment)
    """
    notes: list[str] = []
    if isinstance(table, str | os.PathLike):
        settings = ReadOptions.parse({key: str(value) for key, value in options.items()})
        frame = uploads.of_files([Path(table)], settings, notes)
    elif options:
        raise InputError(next(iter(options)), "is only for files")
    else:
        frame = uploads.of_frame(table, notes)
    with named_as("{}"):
        tasks, chosen = prepare(frame, notes, task, target, order, weight, groups, drop, loss)
    model = fit_table(tasks, None, chosen, linear)
    for note in notes + (model.notes or first_settings.order_hint(tasks)):
        warnings.warn(note, stacklevel=2)
    return assessed(model, tasks, linear) if assess else model


def assessed(model: MixedModel, table: TaskTable, linear: bool) -> MixedModel:
    found = cross_validate(table, lambda rows: fit_table(table, rows, model.loss, linear))
    return replace(model, assessment=found)


def prepare(
    frame: pl.DataFrame,
    notes: list[str],
    task: str,
    target: str,
    order: str | None,
    weight: str | None,
    groups: Sequence[str] | str,
    drop: Sequence[str] | str,
    loss: str | None,
) -> tuple[TaskTable, str]:
    """The tasks and the loss. Ids are left out, and a column that could be mended is refused."""
    if loss not in (None, "squared", "poisson", "logistic"):
        raise InputError("loss", "must be 'squared', 'poisson' or 'logistic'")
    data: dict[str, Any] = {"dataset": "table", "task_column": task, "target_column": target}
    data |= {"order_column": order, "weight_column": weight}
    for key, names in {"group_columns": groups, "drop_columns": drop}.items():
        data[key] = [names] if isinstance(names, str) else list(names)
    table, loss = first_settings.survey(frame.lazy(), data, loss)
    ids = {name: objection for name, objection in table.unusable.items() if not objection.remedy}
    table = usable(replace(table, unusable={n: o for n, o in table.unusable.items() if o.remedy}))
    notes += [f"The column {name!r} {why.cause}, and was left out." for name, why in ids.items()]
    notes += first_settings.cautions(table)
    return table, loss


@contextmanager
def named_as(pattern: str) -> Iterator[None]:
    """Refusals name the caller's arguments, such as `--task`, and not the fields of a spec."""

    def renamed(text: str, quote: str) -> str:
        return _SETTING.sub(lambda found: quote + pattern.format(found[1]) + quote, text)

    try:
        yield
    except InputError as error:
        first, *more = (Fault(renamed(f.field, ""), renamed(f.cause, "`")) for f in error.faults)
        raise InputError(*first, *more) from None


def fit_table(
    table: TaskTable, rows: Indices | None, loss: str, linear: bool = False
) -> MixedModel:
    """The model of these rows of a table, or of all. No other row is read."""
    chosen = None if rows is None else np.sort(rows)
    encoding, order = _encoding(table, chosen), None if table.order is None else table.order.name
    names = [column.name for column in encoding.columns]
    groups = () if table.groups is None else table.groups.columns
    columns = ColumnRoles(
        levels(encoding),
        names.index(order) if order else None,
        tuple(names.index(name) for name in groups if name in names),
    )
    present = np.bincount(table.owners[slice(None) if rows is None else rows]) > 0
    numbers = table_rows(encoding, table, chosen, present.cumsum() - 1)
    family: Literal["classes", "poisson", "gaussian"] = (
        "classes" if encoding.classes else "poisson" if loss == "poisson" else "gaussian"
    )
    assert numbers.y is not None
    if order is None and not linear:
        columns = replace(columns, order=order_among(_times(encoding), numbers, columns))
    return MixedModel(
        loss,
        encoding,
        TaskIndex(table.task_column, list(compress(table.names, present))),
        mixed.fit(numbers, columns, family, len(encoding.classes or ()), linear),
        fingerprints.of(numbers.task, numbers.x, numbers.y),
        None if table.weights is None else table.weights.name,
        order_found=order is None and columns.order is not None,
    )


def _times(encoding: Encoding) -> list[int]:
    return [
        place
        for place, column in enumerate(encoding.columns)
        if column.type == "date" or (column.type != "category" and is_time(column.name))
    ]


def _encoding(table: TaskTable, rows: Indices | None) -> Encoding:
    """Names, categories and classes alone, since the mixed model scales its own numbers."""
    columns: list[Number | Category] = []
    groups = () if table.groups is None else table.groups.columns
    for whole in table_columns(table):
        column = whole if rows is None else whole[rows]
        orders = table.order is not None and column.name == table.order.name
        if column.head(100).n_unique() < 2 and column.n_unique() < 2 and not orders:
            continue
        if orders or not (is_category(column) or column.name in groups):
            columns.append(_number(column, orders))
        else:
            columns.append(Category.fit(column))
    classes = table.classes
    if classes and rows is not None:
        seen = list(compress(classes, np.bincount(table.targets[rows].astype(np.int64))))
        classes = seen if len(seen) > 1 else classes
    return Encoding(
        scale="none",
        columns=columns,
        task_column=table.task_column,
        target_column=table.target_column,
        classes=classes,
        counts=table.counts,
    )


def _number(column: pl.Series, orders: bool) -> Number:
    """Its bounds only say what is far enough to warn of, which the future of a time is not."""
    if column.dtype.is_temporal():
        return Number(name=column.name, type="date")
    if orders or is_time(column.name):
        return Number(name=column.name)
    values = conversion.numbers(column)
    least, greatest = float(np.nanmin(values)), float(np.nanmax(values))
    reach = FENCE * (greatest - least)
    return Number(name=column.name, bounds=(least - reach, greatest + reach))
