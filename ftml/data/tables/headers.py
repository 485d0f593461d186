"""Finding the row that names the columns, among the first rows of a text file or a sheet."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from ftml.data import limits
from ftml.errors import InputError

HEAD_ROWS = 1100
MAX_CAPTIONS = 10
MAX_NAME_LENGTH = 200
UNNAMED = re.compile(r"column_\d+")
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")

Rows = Sequence[Sequence[str]]


def find_header(rows: Rows, chosen: int | None, notes: list[str]) -> tuple[list[str], int]:
    """The columns' names, and the number of rows before the data.

    The header is row `chosen`, or else the first row that is not much emptier than the table.
    """
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    if not any(filled):
        raise InputError("", "is empty")
    if chosen == 0:
        return column_names([""] * usual_width(rows)), 0
    if chosen is None:
        index = _past_captions(rows, _first_full_row(rows, filled))
        _refuse_data(rows, index)
    elif chosen > len(rows) or not filled[index := chosen - 1]:
        raise InputError("header_row", f"row {chosen} is empty")
    if any(filled[:index]):
        notes.append(f"Row {index + 1} was read as the header, and the text above it left out.")
    named = max(number for number, cell in enumerate(rows[index], 1) if cell.strip())
    width = max(named, usual_width(rows[index:]))
    return column_names(rows[index][:width]), index + 1


def usual_width(rows: Rows) -> int:
    """The number of cells that most rows have."""
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def column_names(cells: Sequence[str]) -> list[str]:
    """Names with tidy white space. A column without one is called column_N."""
    limits.check_shape(0, len(cells))
    names = [
        " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", unicodedata.normalize("NFC", cell)).split())
        or f"column_{number}"
        for number, cell in enumerate(cells, 1)
    ]
    for name, count in Counter(names).items():
        limits.check(len(name), MAX_NAME_LENGTH, "characters in a column's name")
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise InputError("", f"the column name {name!r} reads as a pattern; rename it")
        if count > 1:
            raise InputError("", f"{count} columns are named {name!r}; rename all but one")
    return names


def _first_full_row(rows: Rows, filled: Sequence[int]) -> int:
    width = usual_width(rows)
    fullest = max(count for row, count in zip(rows, filled, strict=True) if len(row) == width)
    for index, row in enumerate(rows):
        comment = bool(row) and row[0].startswith("#") and len(row) != width
        # pandas and R leave the name of the first column blank.
        unnamed_first = len(row) == 2 and not row[0] and filled[index] == 1
        if (2 * filled[index] > fullest or (unnamed_first and width == 2)) and not comment:
            return index
    return next(index for index, count in enumerate(filled) if count)


def _past_captions(rows: Rows, index: int) -> int:
    """In a narrow table, a line such as `Exported,2024-01-31` is nearly as full as the header."""

    def named(row: Sequence[str]) -> int:
        return sum(map(bool, map(str.strip, row[1:])))

    def has_number(row: Sequence[str]) -> bool:
        return any(_NUMBER.fullmatch(cell.strip()) for cell in row)

    for later in range(index + 1, min(index + MAX_CAPTIONS, len(rows) - 1)):
        if named(rows[later]) > named(rows[index]):
            is_header = not has_number(rows[later]) and has_number(rows[later + 1])
            return later if is_header else index
    return index


def _refuse_data(rows: Rows, index: int) -> None:
    """A first row with a number above every column of numbers is no header, unless it counts up."""
    below = next((row for row in rows[index + 1 :] if any(row)), rows[index])
    pairs = zip(rows[index], below, strict=False)
    above = [name.strip() for name, cell in pairs if _NUMBER.fullmatch(cell.strip())]
    if not above or not all(map(_NUMBER.fullmatch, above)):
        return
    counts_up = len(above) > 2 and all(
        a.isdecimal() and b.isdecimal() and float(a) + 1 == float(b)
        for a, b in itertools.pairwise(above)
    )
    if not counts_up:
        raise InputError(
            "header_row",
            f"row {index + 1} looks like data, not names of columns; give --header-row 0 if the "
            "file has no header, or else the header's row",
        )
