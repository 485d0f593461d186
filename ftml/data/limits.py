"""How large a table or an archive may be."""

from ftml.errors import InputError

MAX_ROWS = 20_000_000
MAX_COLUMNS = 12_000
MAX_CELLS = 200_000_000
MAX_TEXT_BYTES = 4_000_000_000
MAX_LINE_BYTES = 1_000_000
MAX_WORKBOOK_BYTES = 500_000_000
MAX_WORKBOOK_CELLS = 20_000_000
MAX_MEMBERS = 500_000
MAX_MEMBER_BYTES = 100_000_000
MAX_ARCHIVE_BYTES = 20_000_000_000
# A compressed file may expand to FREE_BYTES, or to MAX_EXPANSION times its size if that is more.
FREE_BYTES = 200_000_000
MAX_EXPANSION = 200


def check(amount: int, limit: int, noun: str) -> None:
    """Refuse an amount that is over its limit, which the message calls so many `noun`."""
    if amount > limit:
        raise InputError("", f"has more than the limit of {limit:,} {noun}")


def check_shape(rows: int, columns: int) -> None:
    """Refuse a table with too many rows, columns or cells."""
    check(columns, MAX_COLUMNS, "columns")
    check(rows, MAX_ROWS, "rows")
    check(rows * columns, MAX_CELLS, "cells")
