"""Names that look like numbers. As measures 1.10 is 1.1 and 1E1 is 10, but not as tasks or classes.

An upload does not say which column holds the tasks. So where reading a column as numbers joins
two spellings, the stored table has a second column with the cells as they were written.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from ftml.data import cells

# No column's own name holds a control character.
WRITTEN = "\x1f"
MAX_NOTES = 3


def spellings(
    frame: pl.DataFrame, parts: Sequence[pl.DataFrame], notes: list[str]
) -> list[pl.Series]:
    """The second columns for `frame`, from its `parts` as they were written."""
    spelled = {column.name for part in parts for column in part if column.dtype == pl.String}
    found: list[pl.Series] = []
    for column in frame:
        if column.name not in spelled or not may_be_names(column):
            continue
        text = pl.concat(part[column.name].cast(pl.String) for part in parts)
        # Tidying the text is slow, and can only join spellings.
        if text.n_unique() == (numbers := column.n_unique()):
            continue
        text = text.str.strip_chars().set(column.is_null(), None)
        if text.n_unique() == numbers:
            continue
        found.append(text.rename(WRITTEN + column.name))
        if len(found) <= MAX_NOTES:
            twin = column.filter(text.is_first_distinct() & ~column.is_first_distinct())[0]
            one, other = text.filter(column == twin).unique(maintain_order=True).head(2)
            notes.append(
                f"The column {column.name!r} has {one[:40]!r} and {other[:40]!r}, "
                "which are one number, but differ as tasks or classes."
            )
    return found


def may_be_names(column: pl.Series) -> bool:
    """Numbers that repeat. One may be negative, as the −1 that stands for no group is."""
    least: Any = column.min() if column.dtype.is_numeric() else None
    if least is None or (least < 0 and _has_other_negatives(column, least)):
        return False
    if len(column) <= cells.REPEAT_ROWS:
        return column.drop_nulls().n_unique() < column.count()
    return bool(column.to_frame().select(2 * pl.first().approx_n_unique() <= column.count()).item())


def _has_other_negatives(column: pl.Series, least: float) -> bool:
    parts = column.head(cells.PROBE_ROWS), column
    return any(part.is_between(least, 0, closed="none").any() for part in parts)
