"""Names that look like numbers. As measures 1.10 is 1.1 and 1E1 is 10, but not as tasks or classes.

An upload does not say which column holds the tasks. So where reading a column as numbers joins
two spellings, the stored table has a second column with the cells as they were written.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ftml.data.tables import cells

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
        text = text.str.strip_chars().str.replace(r"^\+(\d+)$", "$1").set(column.is_null(), None)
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
    """Numbers of which some repeat. Codes such as −1 and −999.9 may be among them."""
    if not column.dtype.is_numeric() or _has_negative_fractions(column):
        return False
    ordered = np.sort(column.drop_nulls().to_numpy())
    return bool((ordered[1:] == ordered[:-1]).any())


def _has_negative_fractions(column: pl.Series) -> bool:
    """Several different ones mark a measure, such as a longitude."""
    for part in column.head(cells.PROBE_ROWS), column:
        values = part.to_numpy()
        fractions = values[(values < 0) & (values > np.floor(values))]
        if (fractions != fractions[:1]).any():
            return True
    return False
