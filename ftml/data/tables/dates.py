"""Dates and times in text. The order of day and month is never guessed."""

import re

import polars as pl

from ftml.errors import InputError

_NUMERIC = re.compile(r"\d{1,2}([-/.])\d{1,2}\1(\d{4}|\d\d)\b")
_UNAMBIGUOUS_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d-%b-%y", "%d %b %y", "%d-%b-%Y", "%d %B %Y", "%d%b%Y", "%B %d, %Y", "%B %d %Y"),
)
_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f%#z", "%H:%M%#z")
_LIKE_A_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d\d"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4}"
)


def looks_like_date(cell: str) -> bool:
    return _LIKE_A_DATE.match(cell) is not None


def as_dates(text: pl.Series, order: str | None) -> pl.Series | None:
    """The column as moments in UTC, or None unless every cell is one."""
    distinct = text.drop_nulls()
    if distinct.is_empty() or not looks_like_date(distinct[0]):
        return None
    distinct = distinct.unique(maintain_order=True)
    if not distinct.str.contains(f"^(?:{_LIKE_A_DATE.pattern})").all():
        return None
    numeric = next(filter(None, map(_NUMERIC.match, distinct.head(1000))), None)
    days = {"": list(_UNAMBIGUOUS_DAYS)}
    if numeric:
        gap, year = numeric[1], "%Y" if len(numeric[2]) == 4 else "%y"
        fields = {"day-first": ["%d", "%m", year], "month-first": ["%m", "%d", year]}
        days = {o: [gap.join(f), *days[""]] for o, f in fields.items() if order in (None, o)}
    readings = [m for formats in days.values() if (m := _parsed(distinct, formats)) is not None]
    if not readings:
        return None
    if not readings[0].equals(readings[-1]):
        example = distinct.filter(readings[0] != readings[-1])[0]
        raise InputError(
            "date_order",
            f"{example!r} in the column {text.name!r} may start with the day or the month; "
            "give --date-order day-first or --date-order month-first",
        )
    return text.replace_strict(distinct, readings[0], default=None, return_dtype=pl.Datetime("us"))


def _parsed(text: pl.Series, days: list[str]) -> pl.Series | None:
    """Every cell by the first format that fits it."""
    text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(?:Z|UTC)$", "")
    moments = pl.Series(text.name, dtype=pl.Datetime("us")).extend_constant(None, len(text))
    # A failed parse is slow, so formats are tried on one cell that is still unread.
    while moments.has_nulls():
        unread = text.filter(moments.is_null()).head(1)
        clocks = [f" {clock}" for clock in _CLOCKS] if ":" in unread[0] else [""]
        formats = (day + clock for day in days for clock in clocks)
        fitting = next((f for f in formats if _moments(unread, f).count()), None)
        if fitting is None:
            return None
        before = moments.null_count()
        moments = moments.fill_null(_moments(text, fitting))
        if moments.null_count() == before:
            return None
    return moments


def _moments(text: pl.Series, pattern: str) -> pl.Series:
    moments = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    moments = moments.dt.replace_time_zone(None)
    # %Y would take the 01 of 01/02/03 for the year 1.
    return moments.set(~moments.dt.year().is_between(100, 9999).fill_null(True), None)
