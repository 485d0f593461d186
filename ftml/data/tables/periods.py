"""pandas's periods, such as the month 2024-01, which Parquet holds as counts from 1970."""

import json
import re

import polars as pl

from ftml.errors import InputError

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_IN_MONTHS = {"Y": 12, "A": 12, "Q": 3, "M": 1}
_DAY = 86_400_000_000
_IN_MICROSECONDS = {
    "D": _DAY,
    **dict.fromkeys(("h", "H"), 3_600_000_000),
    **dict.fromkeys(("min", "T"), 60_000_000),
    **dict.fromkeys(("s", "S"), 1_000_000),
    **dict.fromkeys(("ms", "L"), 1_000),
    **dict.fromkeys(("us", "U"), 1),
}


def from_extension(column: pl.Series) -> pl.Series:
    """A period as the moment at which it starts. Any other extension type is what it stores."""
    dtype, stored = column.dtype, column.ext.storage()
    assert isinstance(dtype, pl.BaseExtension)
    if dtype.ext_name() != "pandas.period":
        return stored
    try:
        frequency = json.loads(dtype.ext_metadata() or "")["freq"]
        unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
        return (
            stored.to_frame().select(_start(pl.first(), unit, end).alias(column.name)).to_series()
        )
    except (KeyError, TypeError, ValueError, pl.exceptions.PolarsError):
        cause = f"the column {column.name!r} holds periods that cannot be read as dates"
        raise InputError("", f"{cause}; convert them with pandas's to_timestamp") from None


def _start(count: pl.Expr, unit: str, end: str) -> pl.Expr:
    """`end` is the last month of a year, or the last day of a week."""
    if unit in _IN_MONTHS:
        months = count * _IN_MONTHS[unit] - (11 - _MONTHS.index(end or "DEC"))
        return pl.date(1970 + months // 12, months % 12 + 1, 1)
    if unit == "W":
        return (7 * count - 10 + (_WEEKDAYS.index(end or "SUN") + 1) % 7).cast(pl.Date)
    return (count * _IN_MICROSECONDS[unit]).cast(pl.Datetime("us"))
