"""Rows of a sheet or text file that are not data: units, a repeated header, and totals."""

import math
import re

import polars as pl

from ftml.data.datasets import ReadOptions
from ftml.data.tables import cells, numbers

_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|totale?|sum|summe|gesamt)\W*", re.IGNORECASE)


def trimmed(frame: pl.DataFrame, options: ReadOptions, notes: list[str]) -> pl.DataFrame:
    """The rows of data, from columns whose text is not typed yet. Each cut is noted.

    The same rows are cut whether or not the parser has already read numbers and missing cells.
    """
    nothing = [*cells.missing_spellings(options), *cells.MISSING, *cells.PLACEHOLDERS]
    if frame.height < 3:
        return frame
    if frame.width > 1 and all(dtype == pl.String for dtype in frame.dtypes):
        named = (pl.col(name).str.strip_chars(" \ufeff") == name for name in frame.columns[:5])
        repeats = frame.select(pl.all_horizontal(named).fill_null(False)).to_series()
        if repeats.any() and not numbers.spelled_numbers(pl.Series(frame.columns), "point").count():
            notes.append(f"Rows that repeat the header were left out: {repeats.sum():,}.")
            frame = frame.filter(~repeats)
    if frame.height > 2 and _starts_with_units(frame.head(64), nothing):
        notes.append("The row below the header holds units or other words, and was left out.")
        frame = frame.slice(1)
    if frame.height > 2 and _ends_with_totals(frame, nothing):
        notes.append("The last row holds the totals of the others, and was left out.")
        frame = frame.head(-1)
    return frame


def _starts_with_units(head: pl.DataFrame, nothing: list[str]) -> bool:
    """Whether the first row has no number, shares no word with the rest, and is above numbers."""
    first = [cell.strip() if isinstance(cell, str) else cell for cell in head.row(0)]
    filled = {place: cell for place, cell in enumerate(first) if cell not in (None, *nothing)}
    if not all(isinstance(cell, str) and not re.match(r"\W?\d", cell) for cell in filled.values()):
        return False
    words = [(cell, head[1:, place]) for place, cell in filled.items()]
    above_numbers = sum(bool(_readings(below, nothing)) for _, below in words)
    # One word among numbers, in a row that is otherwise filled with text, is a mistyped cell.
    enough = above_numbers > 1 or above_numbers == len(words) == 1 < head.width
    return enough and not any(cell in below for cell, below in words)


def _ends_with_totals(frame: pl.DataFrame, nothing: list[str]) -> bool:
    if not any(isinstance(cell, str) and _TOTAL.fullmatch(cell.strip()) for cell in frame.row(-1)):
        return False
    return any(
        math.isclose(values[:-1].sum(), values[-1], rel_tol=1e-3)
        for column in frame
        for values in _readings(column, nothing)
        if values[-1] and values[:-1].count() > 1
    )


def _readings(column: pl.Series, nothing: list[str]) -> list[pl.Series]:
    """The column as numbers, under each decimal mark that fits it."""
    if column.dtype != pl.String:
        return [column] if column.dtype.is_numeric() else []
    return list(numbers.as_numbers(cells.blanked(column, nothing)).values())
