"""Names that look like numbers. As a measure 1.10 is 1.1, but as a task or class it is another.

An upload does not say which column holds the tasks. So where reading a column as numbers joins
two spellings, the stored table has a second column with the cells as they were written.
"""

from collections.abc import Callable

import polars as pl

from ftml.data import cells

# No column's own name holds a control character.
WRITTEN = "\x1f"
MAX_NOTES = 3


def spellings(
    frame: pl.DataFrame, as_text: Callable[[], list[pl.DataFrame]], notes: list[str]
) -> list[pl.Series]:
    """The second columns for `frame`. `as_text` reads its parts again, if that is needed."""
    doubtful = [column for column in frame if _may_be_names(column)]
    parts, found = as_text() if doubtful else [], list[pl.Series]()
    for column in doubtful:
        if all(part[column.name].dtype != pl.String for part in parts):
            continue
        text = pl.concat(part[column.name].cast(pl.String) for part in parts).str.strip_chars()
        text = text.set(column.is_null(), None)
        if text.n_unique() == column.n_unique():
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


def _may_be_names(column: pl.Series) -> bool:
    """Fractions, none negative, that repeat. A whole number such as 007 is read as text anyway."""
    if not column.dtype.is_float() or not column.count() or (column < 0).any():
        return False
    if len(column) <= cells.REPEAT_ROWS:
        return column.drop_nulls().n_unique() < column.count()
    return bool(column.to_frame().select(2 * pl.first().approx_n_unique() <= column.count()).item())
