"""Dates and times in text. The order of day and month is never guessed."""

import re

import polars as pl

from ftml.data.tables.column_types import CALENDAR, in_calendar
from ftml.errors import InputError

_DAYS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"),
    *("%d-%b-%y", "%d %b %y", "%d-%b-%Y", "%d %B %Y", "%d%b%Y", "%B %d, %Y", "%B %d %Y"),
]
_ORDERS = {"day-first": ["%d", "%m"], "month-first": ["%m", "%d"]}
_CLOCKS = (" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z", " %H:%M%#z")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d)?")
_FOUR_DIGIT_YEARS = range(-354_285, CALENDAR.stop)
_NUMERIC = re.compile(r"\d\d?([-/.])\d\d?\1(\d{4}|\d\d)\b")
_LIKE_A_DATE = (
    r"^(?:\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d\d"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4})"
)
# Whether a cell starts as a date does. It may still be none, as 2024-02-30 is.
looks_like_date = re.compile(_LIKE_A_DATE).match


def as_dates(text: pl.Series, order: str | None) -> pl.Series | None:
    """The column as moments in UTC, or None unless every cell is one."""
    if iso := _ISO.fullmatch(text[0] or ""):  # The usual case takes one call.
        kind, clock = (pl.Datetime("us"), f"{iso[1]}%H:%M:%S") if iso[1] else (pl.Date(), "")
        read = text.str.strptime(kind, f"%Y-%m-%d{clock}", strict=False, cache=False)
        if read.count() == text.count() and in_calendar(read, _FOUR_DIGIT_YEARS):
            return read
    head = text.drop_nulls().head(1000)
    if head.is_empty() or not text.str.contains(_LIKE_A_DATE).all():
        return None
    choices = [_DAYS]
    if numeric := next(filter(None, map(_NUMERIC.match, head)), None):
        gap, year = numeric[1], "%Y" if len(numeric[2]) == 4 else "%y"
        choices = [[gap.join([*_ORDERS[o], year]), *_DAYS] for o in ([order] if order else _ORDERS)]
    readings = [moments for forms in choices if (moments := _parsed(text, forms)) is not None]
    if len(readings) > 1 and not readings[0].equals(readings[1]):
        raise InputError(
            "date_order",
            f"{text.filter(readings[0] != readings[1])[0]!r} in the column {text.name!r} may start "
            "with the day or the month; give --date-order day-first or --date-order month-first",
        )
    return readings[0] if readings else None


def _parsed(text: pl.Series, days: list[str]) -> pl.Series | None:
    """Every cell by the first format that fits it."""
    text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" ?(?:Z|UTC)$", "")
    moments = pl.Series(text.name, dtype=pl.Datetime("us")).extend_constant(None, len(text))
    # A failed parse is slow, so formats are tried on one cell that is still unread.
    while moments.count() < text.count():
        unread = text.filter(moments.is_null()).drop_nulls().head(1)
        formats = (day + clock for day in days for clock in (_CLOCKS if ":" in unread[0] else [""]))
        if not (fitting := next((f for f in formats if _moments(unread, f).count()), None)):
            return None
        moments = moments.fill_null(_moments(text, fitting))
    return moments


def _moments(text: pl.Series, pattern: str) -> pl.Series:
    moments = pl.first().str.to_datetime(pattern, time_unit="us", strict=False)
    # %Y would take the 01 of 01/02/03 for the year 1.
    dated = pl.when(moments.dt.year().is_between(100, 9999)).then(moments)
    return text.to_frame().select(dated.dt.replace_time_zone(None)).to_series()
