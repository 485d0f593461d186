"""From a table to its mixed model, and to a measure of how well that predicts a new task."""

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
    """Fit a mixed model to a table of many small tasks.

    The model learns what the tasks share and how much they differ, so it needs only a few rows of
    a new task. A row's score is

        f(x, task) = a(x) β + z(x) b_task + drift_task(time)

    where a holds linear terms, curves and interactions, and b are the task's random effects (Laird
    and Ware, 1982). The marginal likelihood chooses the parts and their variances, so there is
    nothing to tune. Every column that has no role is a feature, except ids and free text.

    Args:
        table: The path of a table, a Polars or pandas frame, or a mapping of columns.
        task: The column that says which task a row belongs to.
        target: The column to predict.
        order: A column of numbers or dates that puts a task's rows in order. A task may then drift.
        weight: A column of positive numbers. A row of weight 2 is as precise as the mean of two.
        groups: Up to four columns that group the tasks, such as the school of a class.
        drop: Columns that are not features.
        loss: "squared", "poisson" or "logistic". By default it follows from the target's values.
        linear: Whether to fit the classical linear mixed model by REML, which has no curves, drift
            or transformation of the target.
        assess: Whether to test it on held-out tasks for `model.assessment`, by more fits.
        **options: Settings for a file that is ambiguous, such as `separator=";"`.

    Returns:
        The model, which knows every task of the table.

    Raises:
        InputError: If a column is missing or cannot be used. The message names it.

    Warns:
        UserWarning: For each column that was left out or may mislead.

    Example:
        >>> import ftml
        >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
        >>> model = ftml.fit(sales, task="shop", target="sold")
        >>> new_shop = {"shop": "c", "price": 1, "sold": 7.2}
        >>> model.adapt(new_shop).predict({"shop": "c", "price": 2}).round()
        array([6.])
    """
    notes: list[str] = []
    if unknown := sorted(options.keys() - ReadOptions.model_fields):
        raise InputError(unknown[0], "is not an argument of `fit`")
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
    """The model with its `assessment`, from more fits to parts of its table."""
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
    table, loss = first_settings.survey(frame, data, loss)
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
