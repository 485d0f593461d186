"""The few types that a stored column may have, and how every other type of Polars becomes one."""

import math

import numpy as np
import polars as pl

from ftml.data.datasets import ColumnType
from ftml.data.tables.periods import from_extension
from ftml.errors import InputError

LARGEST_EXACT = 2**53
# The years 1 to 9999, in days since 1970.
CALENDAR = range(-719_162, 2_932_897)


def canonical(column: pl.Series) -> pl.Series:
    """The column as Int64, Float64, Boolean, Date, Datetime or String, with NaN as missing.

    Equal values get equal types, so a table has one content hash however it was saved.
    """
    if isinstance(dtype := column.dtype, pl.BaseExtension):
        return canonical(from_extension(column))
    if not column.count():
        return pl.Series(column.name, dtype=pl.Float64).extend_constant(None, len(column))
    if dtype.is_integer():
        fitted = column.cast(pl.Int64, strict=False)
        return fitted if fitted.count() == column.count() else column.cast(pl.String)
    if dtype.is_numeric():
        numbers = column.cast(pl.Float64)
        numbers = numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers
        first_is_whole = all(value.is_integer() for value in numbers.head(8).to_list() if value)
        return numbers.cast(pl.Int64) if first_is_whole and _is_whole(numbers) else numbers
    refuse_nested(column.name, dtype)
    if isinstance(dtype, pl.Duration | pl.Time):
        microseconds = column.cast(pl.Duration("us"), strict=False).to_physical().cast(pl.Float64)
        if microseconds.count() < column.count():
            raise InputError("", f"the column {column.name!r} has a duration of over 290,000 years")
        return canonical(pl.Series(column.name, microseconds.to_numpy() / 1e6))
    if dtype.is_temporal() and not in_calendar(column):
        raise InputError("", f"the column {column.name!r} has a date outside the years 1 to 9999")
    if isinstance(dtype, pl.Datetime):
        moments = column.dt.epoch("us").cast(pl.Datetime("us"))  # In UTC, whatever its zone.
        return moments.dt.date() if (moments.dt.truncate("1d") == moments).all() else moments
    return column if isinstance(dtype, pl.Boolean | pl.Date | pl.String) else column.cast(pl.String)


def in_calendar(moments: pl.Series, calendar: range = CALENDAR) -> bool:
    """Whether every date or moment lies within these days."""
    days = moments.cast(pl.Date, strict=False).cast(pl.Int32)
    return days.count() == moments.count() and days.min() in calendar and days.max() in calendar


def column_type(dtype: pl.DataType) -> ColumnType:
    """The name that users see for a stored column's type."""
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "number"
    return "boolean" if dtype == pl.Boolean else "date" if dtype.is_temporal() else "text"


def refuse_nested(name: str, dtype: pl.DataType) -> None:
    """Refuse a column of lists, structures, bytes or Python objects."""
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise InputError("", f"the column {name!r} holds {dtype}, not numbers, dates or text")


def _is_whole(numbers: pl.Series) -> bool:
    values = numbers.to_numpy()
    return not ((values > np.floor(values)) | (np.abs(values) >= LARGEST_EXACT)).any()
