"""Names that look like numbers. As measures 1.10 is 1.1 and 1E1 is 10, but not as tasks or classes.

An upload does not say which column holds the tasks. So where reading a column as numbers joins
two spellings, the stored table has a second column with the cells as they were written.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

# No column's own name holds a control character.
WRITTEN = "\x1f"
MAX_NOTES = 3
MAX_NEGATIVE_NAMES = 10


def spellings(
    frame: pl.DataFrame, parts: Sequence[pl.DataFrame], notes: list[str]
) -> list[pl.Series]:
    """The second columns for `frame`, from its `parts` as they were written."""
    spelled = {column.name for part in parts for column in part if column.dtype == pl.String}
    found: list[pl.Series] = []
    for column in (frame[name] for name in frame.columns if name in spelled):
        if not (column.dtype.is_numeric() and may_be_names(column)):
            continue
        text = pl.concat(part[column.name].cast(pl.String) for part in parts)
        if text.n_unique() == column.n_unique():
            continue
        # Neither a plus before a whole number nor a minus before zero is part of a name.
        text = text.str.strip_chars().str.replace(r"^\+(\d+)$|^-(0[.,]?0*)$", "$1$2")
        text = text.set(column.is_null(), None)
        if len(twins := column.filter(text.is_first_distinct() & ~column.is_first_distinct())):
            found.append(text.rename(WRITTEN + column.name))
            one, other = text.filter(column == twins[0]).unique(maintain_order=True).head(2)
            note = f"The column {column.name!r} has {one[:40]!r} and {other[:40]!r}, which are one"
            notes += [f"{note} number, but differ as tasks or classes."] * (len(found) <= MAX_NOTES)
    return found


def may_be_names(column: pl.Series) -> bool:
    """Numbers of which some repeat, unless many negative fractions mark them as measures."""
    if len({x for x in column.head(64).to_list() if x and x < 0 < x % 1}) > MAX_NEGATIVE_NAMES:
        return False
    values = column.to_numpy()
    fractions = set(values[(values < 0) & (values > np.floor(values))][:999])
    return len(fractions) <= MAX_NEGATIVE_NAMES and repeats(column)


def repeats(column: pl.Series) -> bool:
    """Whether some number occurs twice."""
    ordered = np.sort(column.to_numpy())
    return bool((ordered[1:] == ordered[:-1]).any())
