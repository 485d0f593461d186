"""One small table, and ways to save it."""

import io
from datetime import date

import openpyxl
import polars as pl

HEADER = ["shop", "day", "amount", "units", "open"]
ROWS = [
    ["Köln", date(2024, 1, 15), 1234.5, 12, True],
    ["Köln", date(2024, 2, 3), -0.1234567890123, 1500, False],
    ["Oslo", date(2024, 3, 28), None, 3, True],
    ["Oslo", date(2023, 12, 31), 8.25, 7, False],
]
EXPECTED = pl.DataFrame(ROWS, HEADER, orient="row")
CLEAN = EXPECTED.write_csv()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
