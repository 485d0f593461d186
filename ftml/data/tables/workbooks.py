"""One sheet of an .xlsx workbook."""

import logging
import re
import zipfile
from pathlib import Path

import fastexcel
import polars as pl

from ftml.data import archives, limits
from ftml.data.datasets import ReadOptions
from ftml.data.tables.headers import HEAD_ROWS, find_header
from ftml.data.tables.margins import trimmed
from ftml.errors import InputError

_ADDRESS = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]{0,7})(\d{1,12})""")

# The reader warns of every empty column, which the description of the upload shows anyway.
logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)


def is_workbook(path: Path) -> bool:
    """Whether the file's content is an .xlsx workbook, whatever its name."""
    if not archives.is_zip(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()


def read_workbook(path: Path, options: ReadOptions, notes: list[str]) -> pl.DataFrame:
    """The rows of data in the chosen sheet, or else in the only one that holds a table."""
    _check_extent(path)
    try:
        book = fastexcel.read_excel(path.read_bytes())
        name, text = _choose_sheet(book, options.sheet)
        head = [[cell or "" for cell in row] for row in text.head(HEAD_ROWS).iter_rows()]
        names, above = find_header(head, options.header_row, notes)
        body = book.load_sheet(
            name, header_row=None, skip_rows=above, schema_sample_rows=None
        ).to_polars()
        if any(body.dtypes[i] == pl.String for i in range(body.width)):
            numbers = book.load_sheet(name, header_row=None, skip_rows=above, dtypes="float")
            body = pl.DataFrame(map(_with_all_digits, body, numbers.to_polars()))
    except (fastexcel.FastExcelError, pl.exceptions.PanicException) as error:
        raise InputError("", f"is not a readable workbook ({str(error)[:200]})") from None
    body.columns = names
    filled = text.slice(above).select(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    return trimmed(body.filter(filled.to_series()), options, notes)


def _with_all_digits(column: pl.Series, numbers: pl.Series) -> pl.Series:
    """In a column that also holds text, the reader spells numbers to nine decimals only."""
    if column.dtype != pl.String:
        return column
    rounded = (column.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, column)


def _choose_sheet(book: fastexcel.ExcelReader, chosen: str | None) -> tuple[str, pl.DataFrame]:
    """The sheet that was asked for, or else the only visible one that holds a table."""
    if chosen is not None and chosen not in book.sheet_names:
        raise InputError("sheet", f"has no sheet {chosen!r}, only {book.sheet_names}")
    tables = {}
    for name in book.sheet_names if chosen is None else [chosen]:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        if chosen or (sheet.visible == "visible" and sheet.height > 0):
            tables[name] = sheet
    tables = {
        name: sheet for name, sheet in tables.items() if min(sheet.width, sheet.height) > 1
    } or tables
    if not tables:
        raise InputError("", "has no sheet with rows")
    if len(tables) > 1:
        raise InputError("sheet", f"has tables in the sheets {list(tables)}; give --sheet")
    [(name, sheet)] = tables.items()
    return name, sheet.to_polars()


def _check_extent(path: Path) -> None:
    """The reader allocates every cell up to the farthest one, however few are filled."""
    total = 0
    for _, stream in archives.entries(path, limits.MAX_WORKBOOK_BYTES):
        rows, columns, tail = 0, 0, b""
        while piece := stream.read(1 << 22):
            if addresses := _ADDRESS.findall(tail + piece):
                letters, numbers = map(set, zip(*addresses, strict=True))
                rows = max(rows, *map(int, numbers))
                columns = max(columns, *map(_column_number, letters))
                limits.check(total + rows * columns, limits.MAX_WORKBOOK_CELLS, "cells")
            tail = piece[-64:]
        total += rows * columns


def _column_number(letters: bytes) -> int:
    return sum(26**place * (letter - 64) for place, letter in enumerate(letters.upper()[::-1]))
