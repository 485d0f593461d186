"""From columns of text to numbers, dates and booleans, as people spell them."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ftml.data.datasets import ColumnType, ReadOptions
from ftml.data.tables.dates import as_dates
from ftml.data.tables.periods import from_extension
from ftml.errors import InputError

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# These may be categories, so they are missing only among numbers, dates and booleans.
PLACEHOLDERS = (
    *("None", "none", "na", "n.a.", "N.A.", "NAN", "Null", "NaT", "missing", "?", ".", "-", "--"),
    *("–", "—", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
LARGEST_EXACT = 2**53
PROBE_ROWS = 64
REPEAT_ROWS = 30_000
MAX_NOTES = 10

ZERO_PADDED = r"^\s*0\d+\s*$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:{mark}\d*)?$"
_CURRENCY = "[$€£¥₹]"
# Any letter but those of 1e5, nan and infinity.
_WORDY = "(?i)[b-dghj-mo-su-xz]"


class Reading(NamedTuple):
    table: pl.DataFrame
    written: pl.DataFrame
    """The same cells before they were typed. Numbers that may be names are still text here."""


def column_type(dtype: pl.DataType) -> ColumnType:
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "number"
    return "boolean" if dtype == pl.Boolean else "date" if dtype.is_temporal() else "text"


def missing_spellings(options: ReadOptions) -> list[str]:
    if options.missing is None:
        return ["", *MISSING]
    return ["", *(spelling.strip() for spelling in options.missing.split(","))]


def magnitude(numbers: pl.Series) -> float:
    """The greatest absolute value, or 0 if there is none."""
    extremes: tuple[Any, Any] = numbers.min(), numbers.max()
    return float(max(abs(extreme or 0) for extreme in extremes))


def pointed(text: pl.Expr) -> pl.Expr:
    """Decimal commas as points. A cell that had a point is spoilt, so that it is no number."""
    return text.str.replace(".", "x", literal=True).str.replace(",", ".", literal=True)


def typed(
    frame: pl.DataFrame, options: ReadOptions, notes: list[str], parsed_with: str = ""
) -> pl.DataFrame:
    """Give each text column the one type that all its cells have, and make the others canonical.

    `parsed_with` is the decimal mark by which the frame's numbers were read from text.
    """
    columns = {column.name: column for column in frame}
    undecided: dict[str, dict[str, pl.Series]] = {}
    spellings: dict[str, pl.Series] = {}
    marks: set[str] = set()
    blanked_words: list[tuple[str, str]] = []
    for name, column in columns.items():
        if column.dtype != pl.String:
            columns[name] = canonical(column)
            marks.add(parsed_with if columns[name].dtype.is_float() and column.count() else "")
            continue
        distinct = spellings[name] = _distinct(column)
        text = stripped(distinct, options)
        values = blanked(text, PLACEHOLDERS) if options.missing is None else text
        if readings := _number_readings(values, options):
            refuse_some_percentages(values)
        if len(readings) > 1:
            undecided[name] = readings
        elif readings:
            [(mark, columns[name])] = readings.items()
            marks.add(mark)
        else:
            other = _as_booleans(values)
            other = as_dates(values, options.date_order) if other is None else other
            columns[name] = canonical(tidied(text) if other is None else other)
            if other is None and options.missing is None and text.has_nulls() and text.count():
                words = distinct.filter(text.is_null()).str.strip_chars()
                blanked_words += ((name, word) for word in words.filter(words != "").head(1))
    marks.discard("")
    for name, readings in undecided.items():
        mark = _settle(columns[name], marks, options)
        columns[name] = readings[mark]
    for name, distinct in spellings.items():
        columns[name] = _spread(frame[name], distinct, columns[name])
    if options.missing:
        columns = {name: _without_sentinels(column, options) for name, column in columns.items()}
    if "comma" in marks:
        notes.append("Commas in numbers were read as decimal marks.")
    notes += (
        f"{word!r} in the text column {name!r} was read as missing. If it is a value, give "
        "--missing with the spellings that do mean no value, or `--missing ,` if there is none."
        for name, word in blanked_words[:MAX_NOTES]
    )
    return pl.DataFrame(columns)


def refuse_some_percentages(numbers: pl.Series) -> None:
    """Among percentages, a bare 50 may be 50% or fifty times the whole. Only 0 is both."""
    marked = numbers.str.contains("[%％]")
    if marked.any() and len(bare := numbers.filter(~marked & numbers.str.contains("[1-9]"))):
        raise InputError(
            "",
            f"the column {numbers.name!r} has {numbers.filter(marked)[0][:40]!r}, but also "
            f"{bare[0][:40]!r} with no % sign; write the sign in all its cells, or in none",
        )


def refuse_na_beside_gaps(written: pl.Series) -> None:
    """In text, NA may be a region or a grade, which must not join the cells that have no value."""
    text = written.str.strip_chars().fill_null("")
    spellings = set(text.filter(text.is_in(["", *MISSING])).unique())
    if "NA" in spellings and (others := sorted(spellings - {"NA"})):
        other = repr(others[0]) if others[0] else "empty cells"
        raise InputError(
            "missing",
            f"the text column {written.name!r} has both 'NA' and {other}, so 'NA' may be a value; "
            "give --missing with every spelling that means no value (`--missing ,` for none), or "
            "replace 'NA' in the table",
        )


def untyped(frame: pl.DataFrame) -> pl.DataFrame:
    """Text columns as they were written, and the others canonical."""
    return pl.DataFrame([c if c.dtype == pl.String else canonical(c) for c in frame])


def stripped(text: pl.Series, options: ReadOptions) -> pl.Series:
    return blanked(text.str.strip_chars(), missing_spellings(options))


def _without_sentinels(column: pl.Series, options: ReadOptions) -> pl.Series:
    """A number such as −999 means "missing" by its value, however it is spelled or stored."""
    if not column.dtype.is_numeric():
        return column
    sentinels = spelled_numbers(pl.Series(missing_spellings(options)), "point").drop_nulls()
    absent = column.cast(pl.Float64).is_in(sentinels.to_list()).fill_null(False)
    return canonical(column.set(absent, None))


def _distinct(text: pl.Series) -> pl.Series:
    """The cells to read: each spelling once, unless few are repeated."""
    head = text.head(REPEAT_ROWS)
    return text.unique(maintain_order=True) if 2 * head.n_unique() < len(head) else text


def _spread(text: pl.Series, distinct: pl.Series, values: pl.Series) -> pl.Series:
    if len(distinct) == len(text):
        return values
    if values.dtype == pl.String and values.equals(distinct):
        return text
    return text.replace_strict(distinct, values, return_dtype=values.dtype)


def canonical(column: pl.Series) -> pl.Series:
    """The column as Int64, Float64, Boolean, Date, Datetime or String, with NaN as missing.

    Equal values get equal types, so a table has one content hash however it was saved.
    """
    dtype = column.dtype
    if isinstance(dtype, pl.BaseExtension):
        return canonical(from_extension(column))
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=pl.Float64).extend_constant(None, len(column))
    refuse_nested(column.name, dtype)
    if dtype.is_integer():
        fitted = column.cast(pl.Int64, strict=False)
        return fitted if fitted.null_count() == column.null_count() else column.cast(pl.String)
    if dtype in (pl.Date, pl.Datetime) and not _in_calendar(column):
        raise InputError("", f"the column {column.name!r} has a date outside the years 1 to 9999")
    if isinstance(dtype, pl.Datetime):
        moments = column.dt.convert_time_zone("UTC") if dtype.time_zone else column
        moments = moments.dt.replace_time_zone(None).dt.cast_time_unit("us")
        return moments.dt.date() if (moments.dt.truncate("1d") == moments).all() else moments
    if dtype in (pl.Duration, pl.Time):
        microseconds = column.cast(pl.Duration("us"), strict=False).to_physical().cast(pl.Float64)
        if microseconds.count() < column.count():
            raise InputError("", f"the column {column.name!r} has a duration of over 290,000 years")
        return canonical(pl.Series(column.name, microseconds.to_numpy() / 1e6))
    if dtype.is_numeric():
        numbers = column if dtype == pl.Float64 else column.cast(pl.Float64)
        numbers = numbers.fill_nan(None) if math.isnan(numbers.sum()) else numbers
        probe = numbers.slice(0, PROBE_ROWS).to_list()
        whole = all(value is None or value.is_integer() for value in probe) and _is_whole(numbers)
        return numbers.cast(pl.Int64) if whole else numbers
    return column if dtype in (pl.Boolean, pl.Date) else column.cast(pl.String)


def refuse_nested(name: str, dtype: pl.DataType) -> None:
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise InputError("", f"the column {name!r} holds {dtype}, not numbers, dates or text")


def blanked(text: pl.Series, spellings: list[str] | tuple[str, ...]) -> pl.Series:
    blank = text.is_in(spellings)
    return text.set(blank.fill_null(False), None) if blank.any() else text


def tidied(text: pl.Series) -> pl.Series:
    """Text that looks the same is made the same: composed accents, plain spaces, no NUL."""
    if not text.str.contains(r"[^ -~]").any():
        return text
    visible = text.str.replace_all(r"[\x00\u200b\ufeff]", "").str.replace_all(r"\p{Zs}", " ")
    return visible.str.normalize("NFC")


def is_code(text: pl.Series) -> bool:
    """Whether digits such as 007 name something rather than count it."""
    return text.str.contains(ZERO_PADDED).any()


def _in_calendar(moments: pl.Series) -> bool:
    return moments.dt.year().is_between(1, 9999).sum() == moments.count()


def _is_whole(numbers: pl.Series) -> bool:
    values = numbers.to_numpy()
    return not ((values > np.floor(values)) | (np.abs(values) >= LARGEST_EXACT)).any()


def _as_booleans(text: pl.Series) -> pl.Series | None:
    for part in (text.drop_nulls().head(PROBE_ROWS), text):
        lowered = part.str.to_lowercase()
        if not lowered.is_in(["true", "false"]).all():
            return None
    return lowered == "true" if text.count() else None


def _number_readings(text: pl.Series, options: ReadOptions) -> dict[str, pl.Series]:
    """The column under each decimal mark that fits it; under "" if the mark makes no difference."""
    probe = text.drop_nulls().head(PROBE_ROWS)
    if probe.is_empty() or not probe.str.contains(r"(?i)\d|inf|nan").all():
        return {}
    marks = [options.decimal] if options.decimal else ["point", "comma"]
    marks = [mark for mark in marks if spelled_numbers(probe, mark).null_count() == 0]
    if not marks or is_code(text):
        return {}
    if text.str.extract(f"({_CURRENCY})").drop_nulls().n_unique() > 1:
        return {}
    if text.str.contains(r"^[+-]?[0-9]+$").all():
        integers = text.cast(pl.Int64, strict=False)
        return {"": canonical(integers)} if integers.count() == text.count() else {}
    readings = {mark: spelled_numbers(text, mark) for mark in marks}
    readings = {mark: n for mark, n in readings.items() if n.count() == text.count()}
    if len(readings) > 1 and readings["point"].equals(readings["comma"]):
        readings = {"": readings["point"]}
    return {mark: canonical(numbers) for mark, numbers in readings.items()}


def spelled_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Numbers such as 1,234.5, −3, (3), $4 and 12%, with null where a cell is none."""
    if mark == "point" and (plain := text.cast(pl.Float64, strict=False)).count() == text.count():
        return plain
    if text.str.contains(_WORDY).all():
        return pl.Series(text.name, dtype=pl.Float64).extend_constant(None, len(text))
    group, point = (r"[,\s'’]", r"\.") if mark == "point" else (r"[.\s'’]", ",")
    cell = pl.first()
    bare = (
        cell.str.normalize("NFKC")
        .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-$1$2")
        .str.replace("^[−–]", "-")
        .str.replace(rf"^([+-]?){_CURRENCY}\s?|\s?(?:{_CURRENCY}|%)$", "$1")
    )
    grouped = bare.str.contains(_GROUPED.format(group=group, mark=point))
    digits = pl.when(grouped).then(bare.str.replace_all(group, "")).otherwise(bare)
    if mark == "comma":
        digits = pointed(digits)
    number = digits.cast(pl.Float64, strict=False)
    # Moving the exponent rounds once, so 12.3% is the very number 0.123.
    hundredth = (digits + "e-2").cast(pl.Float64, strict=False).fill_null(number / 100)
    value = pl.when(cell.str.contains(r"%\)?$")).then(hundredth).otherwise(number)
    return text.to_frame().lazy().select(value.alias(text.name)).collect().to_series()


def _settle(text: pl.Series, marks: set[str], options: ReadOptions) -> str:
    """The decimal mark of a column such as 1,234, from the marks that the other columns use."""
    text = text.str.normalize("NFKC")
    example = text.filter(text.str.contains(r"\d[.,]\d{3}"))[0].strip()
    if "." in example and "comma" not in marks and options.separator != ";":
        return "point"
    if len(marks) == 1:
        return next(iter(marks))
    raise InputError(
        "decimal",
        f"{example!r} in the column {text.name!r} may hold a decimal mark or a thousands "
        "separator; give --decimal point or --decimal comma",
    )
