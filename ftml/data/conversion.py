"""A new table's column as the type that a model was fitted on, whatever type it was read as."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from types import NoneType
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data.datasets import ReadOptions
from ftml.data.distinct import FEW_CELLS as FEW_CELLS
from ftml.data.distinct import distinct
from ftml.data.tables import cells
from ftml.data.tables.column_types import canonical, refuse_nested
from ftml.data.tables.dates import as_dates, looks_like_date
from ftml.data.tables.numbers import spelled_numbers
from ftml.errors import InputError

Label = bool | int | float | str

MICROSECONDS_A_DAY = 86_400_000_000
_ISO_DAY = re.compile(r"[12]\d{3}-\d\d-\d\d")
_NUMBER_LIKE = re.compile(r"\W*\d[\W\deE]*")


def as_frame(table: Any) -> pl.DataFrame:
    """A Polars or pandas frame, a mapping of columns or a sequence of rows as mappings."""
    if isinstance(table, pl.DataFrame):
        return table
    try:
        if hasattr(table, "items"):
            return pl.DataFrame([series(str(name), values) for name, values in table.items()])
        if isinstance(table, list) and all(isinstance(row, dict) and not row for row in table):
            return pl.DataFrame(height=len(table))
        return pl.from_dicts(table, infer_schema_length=None, strict=False)
    except (pl.exceptions.PolarsError, OverflowError, TypeError, ValueError) as error:
        cause = f"expected a data frame, a mapping of columns or a list of rows ({error})"
        raise InputError("", cause) from None


def series(name: str, values: pl.Series | Iterable[Any]) -> pl.Series:
    """A column from a Polars or pandas series, an array, or any sequence of cells."""
    if isinstance(values, pl.Series):
        return values.rename(name)
    if hasattr(values, "isna"):
        # Polars' own conversion from pandas needs pyarrow.
        pandas: Any = values
        native = isinstance(pandas.dtype, np.dtype) and pandas.dtype != object
        values = pandas.to_numpy() if native else pandas.astype(object).to_numpy(na_value=None)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(name, values.astype("M8[us]") if values.dtype.kind == "M" else values)
    if isinstance(values, str):
        raise TypeError(f"the column {name!r} is one text, not a sequence of cells")
    values = list(values)
    if set(map(type, values)) - {NoneType} == {str}:
        return pl.Series(name, values, pl.String)
    plain = [cell.item() if isinstance(cell, np.generic) else cell for cell in values]
    plain = [None if cell != cell else cell for cell in plain]
    if any(isinstance(cell, str) for cell in plain):
        plain = [None if cell is None else str(cell) for cell in plain]
    return pl.Series(name, plain, strict=False)


def named(frame: pl.DataFrame, names: Sequence[str]) -> list[pl.Series]:
    """The columns of these names, or else of names that differ only in case and spacing."""
    with suppress(pl.exceptions.ColumnNotFoundError):
        return [frame.get_column(name) for name in names]
    columns = {column.name: column for column in frame}
    spare = {_folded(name): columns[name] for name in sorted(columns.keys() - set(names))}
    if absent := [name for name in names if name not in columns and _folded(name) not in spare]:
        nouns = "the column" if len(absent) == 1 else "the columns"
        raise InputError("", f"the table lacks {nouns} {', '.join(map(repr, absent[:20]))}")
    return [columns[name] if name in columns else spare[_folded(name)] for name in names]


def optional(frame: pl.DataFrame, name: str) -> pl.Series | None:
    """The column as `named` would find it, or None if the frame lacks it."""
    try:
        return named(frame, [name])[0]
    except InputError:
        return None


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def numbers(column: pl.Series) -> NDArray[np.float64]:
    """With NaN for a missing cell."""
    if column.dtype == pl.Float64:
        return column.to_numpy()
    if not (column.dtype.is_numeric() or column.dtype in (pl.Null, pl.Boolean)):
        column = _retyped(column)
        digits = column.dtype == pl.String and column.str.contains(r"^\d+$").all()
        if (column.dtype == pl.String and not digits) or column.dtype.is_temporal():
            cause = f"must hold numbers, not {_odd(column)}"
            raise InputError("", f"the column {column.name!r} {cause}")
    return column.cast(pl.Float64).to_numpy()


def days(column: pl.Series) -> NDArray[np.float64]:
    """Since 1970 in UTC, with NaN for a missing cell."""
    if column.dtype == pl.String and len(column) <= FEW_CELLS:
        with suppress(TypeError, ValueError):
            if all(map(_ISO_DAY.fullmatch, written := column.to_list())):
                return np.array(written, "M8[D]").astype(float)
    column = column if column.dtype in (pl.Date, pl.Datetime) else _retyped(column)
    if not column.count():
        return np.full(len(column), np.nan)
    if not column.dtype.is_temporal():
        raise InputError("", f"the column {column.name!r} must hold dates, such as 2024-12-31")
    if column.dtype == pl.Date:
        return column.cast(pl.Int32).cast(pl.Float64).to_numpy()
    return (column.dt.epoch("us") / MICROSECONDS_A_DAY).to_numpy()


def positions(column: pl.Series, names: pl.Series) -> NDArray[np.int64]:
    """The index of each cell among distinct `names` of its own type, or −1."""
    if len(column) + len(names) <= FEW_CELLS and column.dtype == names.dtype == pl.String:
        index = {name: place for place, name in enumerate(names.to_list())}
        return np.array([index.get(cell, -1) for cell in column.to_list()], np.int64)
    if len(names) == 1:
        same = column.is_null() if names.has_nulls() else column == names
        same = same.fill_null(False) if same.has_nulls() else same
        return same.to_numpy().astype(np.int64) - 1
    if column.dtype == names.dtype == pl.String and not names.has_nulls():
        found = column.cast(pl.Enum(names), strict=False).to_physical()
        return found.cast(pl.Int64).fill_null(-1).to_numpy()
    indices = pl.Series(np.arange(len(names)))
    return column.replace_strict(names, indices, default=-1, return_dtype=pl.Int64).to_numpy()


def codes(column: pl.Series, levels: Sequence[Any]) -> NDArray[np.int64]:
    """The index of each cell in `levels`, or −1.

    A small file may hold only the levels that look like numbers, booleans or dates, and be read
    so. A cell that matches no level as it is spelled is therefore matched by its value,
    or else without regard to case.
    """
    refuse_nested(column.name, column.dtype)
    text = column.cast(pl.String)
    index = {_spelling(level): code for code, level in enumerate(levels)}
    placeholders = [cell for cell in cells.PLACEHOLDERS if cell in index]
    if placeholders and column.dtype != pl.String:
        # Among numbers, a level such as "None" was read as a missing cell.
        index.setdefault(None, index[placeholders[0]])
    spellings, rows = distinct(text) if len(text) > FEW_CELLS else (text, slice(None))
    written = spellings.to_list()
    if not index.keys() >= set(written):
        by_value = {_value(cell): code for cell, code in reversed(index.items())}
        index = {cell: by_value.get(_value(cell), -1) for cell in {*written} - {*index}} | index
    return np.fromiter(map(index.__getitem__, written), np.int64, len(written))[rows]


def _spelling(level: Any) -> str | None:
    return None if level is None else str(level).lower() if isinstance(level, bool) else str(level)


@lru_cache(maxsize=4096)
def _value(cell: str | None) -> object:
    if cell is None or (cell := cell.strip()) in ("", *cells.MISSING):
        return None
    with suppress(InputError):
        if looks_like_date(cell) and (moments := as_dates(pl.Series([cell]), None)) is not None:
            return moments.cast(pl.Datetime)[0]
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if cell.isascii() and cell.isdecimal() and len(cell) < 100:
        return int(cell)
    for mark in ("point", "comma") if _NUMBER_LIKE.fullmatch(cell) else ():
        if (number := spelled_numbers(pl.Series([cell]), mark)[0]) is not None:
            return number
    return _folded(cell)


def _retyped(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        return column
    column = canonical(column)
    if column.dtype == pl.String:
        column = cells.blanked(column, cells.PLACEHOLDERS)
    return cells.typed(column.to_frame(), ReadOptions(), []).to_series()


def _odd(column: pl.Series) -> str:
    if column.dtype != pl.String:
        return "dates"
    odd = column.filter(spelled_numbers(column, "point").is_null()).drop_nulls()
    return repr((odd if len(odd) else column.drop_nulls())[0][:40])
