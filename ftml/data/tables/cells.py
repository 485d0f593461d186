"""Giving a column of text the one type that all its cells have."""

from collections.abc import Sequence
from itertools import chain

import polars as pl

from ftml.data.datasets import ReadOptions
from ftml.data.distinct import FEW_CELLS, distinct
from ftml.data.tables import numbers
from ftml.data.tables.column_types import canonical
from ftml.data.tables.dates import as_dates, looks_like_date
from ftml.data.tables.parallel import in_threads

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# These may be categories, so they are missing only among numbers, dates and booleans.
PLACEHOLDERS = (
    *("None", "none", "na", "n.a.", "N.A.", "NAN", "Null", "NaT", "missing", "?", ".", "-", "--"),
    *("–", "—", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
MAX_NOTES = 10


def typed(
    frame: pl.DataFrame, options: ReadOptions, notes: list[str], parsed_with: str = ""
) -> pl.DataFrame:
    """The frame with its text typed and its other columns canonical. Decisions go to `notes`.

    `parsed_with` is the decimal mark by which the frame's numbers were read from text, if any.

    Example:
        >>> typed(pl.DataFrame({"x": ["12%", "NA"]}), ReadOptions(), [])["x"].to_list()
        [0.12, None]
    """
    cells = frame.get_columns()
    readings = in_threads(lambda c: _readings(c, options, parsed_with), cells, frame.height)
    marks = {mark for found in readings if len(found) == 1 for mark in found} - {""}
    columns = [
        found[numbers.settled_mark(text, marks, options)] if len(found) > 1 else found.popitem()[1]
        for text, found in zip(cells, readings, strict=True)
    ]
    if "comma" in marks:
        notes.append("Commas in numbers were read as decimal marks.")
    if options.missing is None:
        notes += [*filter(None, map(_word_taken_for_gap, cells, columns))][:MAX_NOTES]
    else:
        columns = [_without_sentinels(column, options) for column in columns]
    return pl.DataFrame(columns)


def _readings(column: pl.Series, options: ReadOptions, parsed_with: str) -> dict[str, pl.Series]:
    """The column under each decimal mark that fits it; under "" if the mark makes no difference."""
    if column.dtype != pl.String:
        values = canonical(column)
        # 3,0 was parsed only because it shows its mark, whereas 3.000 may have been parsed too.
        shows_mark = (column if parsed_with == "comma" else values).dtype.is_float()
        return {parsed_with if shows_mark and values.count() else "": values}
    spellings, codes = distinct(column) if len(column) > FEW_CELLS else (column, slice(None))
    text = stripped(spellings, options)
    found = _other_types(text, options) or {"": tidied(text)}
    found = {mark: canonical(read) for mark, read in found.items()}
    return {mark: column if read is spellings else read[codes] for mark, read in found.items()}


def _other_types(text: pl.Series, options: ReadOptions) -> dict[str, pl.Series]:
    """The first cell says which type the whole column may have."""
    gaps = placeholders(options)
    first = next((cell for cell in chain(text[:1], text) if cell and cell not in gaps), "")
    if first.lower() in ("true", "false"):
        lowered = blanked(text, gaps).str.to_lowercase()
        return {"": lowered == "true"} if lowered.is_in(["true", "false"]).all() else {}
    dates = as_dates(blanked(text, gaps), options.date_order) if looks_like_date(first) else None
    if dates is None and numbers.looks_like_number(first):
        return numbers.readings(blanked(text, gaps), options.decimal)
    return {} if dates is None else {"": dates}


def _word_taken_for_gap(written: pl.Series, read: pl.Series) -> str | None:
    if read.dtype != pl.String or read.count() == written.count():
        return None
    word = next(filter(None, written.filter(read.is_null()).str.strip_chars()), None)
    return word and (
        f"{word!r} in the text column {read.name!r} was read as missing. If it is a value, give "
        "--missing with the spellings that do mean no value, or `--missing ,` if there is none."
    )


def _without_sentinels(column: pl.Series, options: ReadOptions) -> pl.Series:
    """A number such as −999 means "missing" by its value, however it is spelled or stored."""
    if not column.dtype.is_numeric():
        return column
    sentinels = numbers.spelled_numbers(pl.Series(missing_spellings(options)), "point").drop_nulls()
    absent = column.cast(pl.Float64).is_in(sentinels.to_list()).fill_null(False)
    return canonical(column.set(absent, None))


def missing_spellings(options: ReadOptions) -> list[str]:
    """The cells that mean no value in a column of any type."""
    return ["", *map(str.strip, MISSING if options.missing is None else options.missing.split(","))]


def placeholders(options: ReadOptions) -> Sequence[str]:
    """The further cells that mean no value among numbers, dates and booleans."""
    return PLACEHOLDERS if options.missing is None else ()


def stripped(text: pl.Series, options: ReadOptions) -> pl.Series:
    """The cells without the spaces around them, and with null where they mean no value."""
    return blanked(text, missing_spellings(options))


def blanked(text: pl.Series, spellings: Sequence[str]) -> pl.Series:
    """The cells without the spaces around them, and with null in place of these spellings."""
    if len(text) <= FEW_CELLS:
        cells = set(text.to_list()) - {None}
        if cells.isdisjoint(spellings) and all(cell == cell.strip() for cell in cells):
            return text
    text = text.str.strip_chars()
    return text.set(text.is_in(spellings).fill_null(False), None)


def tidied(text: pl.Series) -> pl.Series:
    """Text that looks the same is made the same: composed accents, plain spaces, no NUL."""
    odd = text if len(text) <= FEW_CELLS else text.filter(text.str.contains("[^ -~]")).head(1)
    if (joined := "".join(filter(None, odd.to_list()))).isascii() and joined.isprintable():
        return text
    visible = text.str.replace_all(r"[\x00\u200b\ufeff]", "").str.replace_all(r"\p{Zs}", " ")
    return visible.str.normalize("NFC")
