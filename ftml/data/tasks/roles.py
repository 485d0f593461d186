"""The columns that play a part of their own: task, target, split, order, weight and groups."""

import difflib
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.tasks.suitability import LARGEST_VALUE, non_number, rows_of
from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.specs.regret import RegretData

OPTIONAL = "split_column", "order_column", "weight_column", "group_columns"
SPLITS = {"train": "train", "validation": "dev", "dev": "dev", "test": "test"}


def assigned(columns: list[str], data: "RegretData") -> tuple[str, str, list[str]]:
    """The task column, the target column and the features. No column plays two parts."""
    task = _column(columns, "data.task_column", data.task_column)
    target = _column(columns, "data.target_column", data.target_column)
    parts = {task: "task_column"}
    for field in ("target_column", *OPTIONAL):
        given = getattr(data, field) or []
        for name in [given] if isinstance(given, str) else given:
            if _column(columns, f"data.{field}", name) in parts:
                raise InputError(f"data.{field}", f"must differ from `{parts[name]}`")
            parts[name] = field
    others = {_column(columns, "data.drop_columns", name) for name in data.drop_columns}
    others |= parts.keys() - {data.order_column}
    features = [name for name in columns if name not in others]
    if not features and data.scale == "none":
        raise InputError("data.drop_columns", "no column is left as a feature")
    return task, target, features


def _column(columns: list[str], field: str, name: str | None) -> str:
    if name is not None and name in columns:
        return name
    listed = ", ".join(columns[:12]) + (", …" if len(columns) > 12 else "")
    if name is None:
        raise InputError(field, f"is required for a table; its columns are {listed}")
    folded = {column.casefold(): column for column in columns}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    advice = f"did you mean {folded[nearest[0]]!r}?" if nearest else f"its columns are {listed}"
    raise InputError(field, f"the data set has no column {name!r}; {advice}")


def times(column: pl.Series) -> NDArray[np.float64]:
    """An order column as numbers. Dates count in days."""
    return conversion.days(column) if column.dtype.is_temporal() else conversion.numbers(column)


def checked_order(column: pl.Series, used: pl.Series) -> pl.Series:
    """The order column, which must have a finite number or a date in each `used` row."""
    if column.dtype == pl.String:
        cause = f"must hold numbers or dates, but {column.name!r} holds {non_number(column)}"
        raise InputError("data.order_column", f"{cause}; write a date in full, as in 2024-01-01")
    if (gaps := used & ~pl.Series(np.abs(times(column)) <= LARGEST_VALUE)).any():
        cause = f"{column.name!r} is missing or infinite in {rows_of(gaps)}"
        raise InputError("data.order_column", cause)
    return column


def checked_weights(column: pl.Series, used: pl.Series) -> pl.Series:
    """The weights as floats, which must be positive in each `used` row."""
    if column.dtype == pl.String or column.dtype.is_temporal():
        cause = f"must hold numbers, but {column.name!r} holds {non_number(column)}"
        raise InputError("data.weight_column", cause)
    weights = column.cast(pl.Float64)
    fine = weights.is_between(0, LARGEST_VALUE, closed="right").fill_null(False)
    if (bad := used & ~fine).any():
        cause = f"{column.name!r} is not a positive number in {rows_of(bad)}"
        raise InputError("data.weight_column", cause)
    return weights


def one_per_task(
    field: str, column: pl.Series, offsets: NDArray[np.int64], names: pl.Series
) -> pl.Series:
    """Each task's value as text, from rows grouped by task. Some of them may leave it empty."""
    cells = pl.DataFrame({"task": np.arange(len(names)).repeat(np.diff(offsets)), "value": column})
    distinct = cells.drop_nulls().unique(maintain_order=True).cast({"value": pl.String})
    if len(twice := distinct.filter(distinct["task"].is_duplicated())):
        one, other = twice["value"].str.head(40).head(2)
        task = names[twice["task"][0]]
        cause = f"the task {task!r} has both {one!r} and {other!r} in {column.name!r}"
        raise InputError(field, f"{cause}; a task has one value in all its rows")
    values = pl.Series(column.name, dtype=pl.String).extend_constant(None, len(names))
    return values.scatter(distinct["task"], distinct["value"])


def splits(values: pl.Series, names: pl.Series) -> list[str]:
    """Each task's split as train, dev or test, from the values that the table gives."""
    known = values.str.to_lowercase().replace_strict(SPLITS, default=None, return_dtype=pl.String)
    if known.has_nulls():
        at = known.is_null().arg_true()[0]
        value = "nothing" if values[at] is None else repr(values[at][:40])
        cause = f"the task {names[at]!r} has {value} in {values.name!r}"
        raise InputError("data.split_column", f"{cause}; write train, validation or test")
    if "train" not in known:
        raise InputError("data.split_column", f"no task has 'train' in {values.name!r}")
    return known.to_list()
