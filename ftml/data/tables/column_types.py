"""The few types that a stored column may have, and how every other type of Polars becomes one."""

import math
from typing import Any

import numpy as np
import polars as pl

from ftml.data.datasets import ColumnType
from ftml.data.tables.periods import from_extension
from ftml.errors import InputError

LARGEST_EXACT = 2**53
PROBE_ROWS = 8


def canonical(column: pl.Series) -> pl.Series:
    """The column as Int64, Float64, Boolean, Date, Datetime or String, with NaN as missing.

    Equal values get equal types, so a table has one content hash however it was saved.
    """
    dtype = column.dtype
    if isinstance(dtype, pl.BaseExtension):
        return canonical(from_extension(column))
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=pl.Float64).extend_constant(None, len(column))
    refuse_nested(column.name, dtype)
    if dtype.is_integer():
        fitted = column.cast(pl.Int64, strict=False)
        return fitted if fitted.null_count() == column.null_count() else column.cast(pl.String)
    if dtype in (pl.Date, pl.Datetime) and not _in_calendar(column):
        raise InputError("", f"the column {column.name!r} has a date outside the years 1 to 9999")
    if isinstance(dtype, pl.Datetime):
        moments = column.dt.convert_time_zone("UTC") if dtype.time_zone else column
        moments = moments.dt.replace_time_zone(None).dt.cast_time_unit("us")
        return moments.dt.date() if (moments.dt.truncate("1d") == moments).all() else moments
    if dtype in (pl.Duration, pl.Time):
        microseconds = column.cast(pl.Duration("us"), strict=False).to_physical().cast(pl.Float64)
        if microseconds.count() < column.count():
            raise InputError("", f"the column {column.name!r} has a duration of over 290,000 years")
        return canonical(pl.Series(column.name, microseconds.to_numpy() / 1e6))
    if dtype.is_numeric():
        numbers = column if dtype == pl.Float64 else column.cast(pl.Float64)
        numbers = numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers
        probe = numbers.slice(0, PROBE_ROWS).to_list()
        whole = all(value is None or value.is_integer() for value in probe) and _is_whole(numbers)
        return numbers.cast(pl.Int64) if whole else numbers
    return column if dtype in (pl.Boolean, pl.Date) else column.cast(pl.String)


def column_type(dtype: pl.DataType) -> ColumnType:
    """The name that users see for a stored column's type."""
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "number"
    return "boolean" if dtype == pl.Boolean else "date" if dtype.is_temporal() else "text"


def magnitude(numbers: pl.Series) -> float:
    """The greatest absolute value, or 0 if there is none."""
    extremes: tuple[Any, Any] = numbers.min(), numbers.max()
    return float(max(abs(extreme or 0) for extreme in extremes))


def refuse_nested(name: str, dtype: pl.DataType) -> None:
    """Refuse a column of lists, structures, bytes or Python objects."""
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise InputError("", f"the column {name!r} holds {dtype}, not numbers, dates or text")


def _in_calendar(moments: pl.Series) -> bool:
    return moments.dt.year().is_between(1, 9999).sum() == moments.count()


def _is_whole(numbers: pl.Series) -> bool:
    values = numbers.to_numpy()
    return not ((values > np.floor(values)) | (np.abs(values) >= LARGEST_EXACT)).any()
