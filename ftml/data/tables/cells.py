"""From columns of text to numbers, dates and booleans, as people spell them."""

import re
from collections.abc import Sequence

import polars as pl

from ftml.data.datasets import ReadOptions
from ftml.data.tables.column_types import canonical
from ftml.data.tables.dates import as_dates, looks_like_date
from ftml.errors import InputError

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
# These may be categories, so they are missing only among numbers, dates and booleans.
PLACEHOLDERS = (
    *("None", "none", "na", "n.a.", "N.A.", "NAN", "Null", "NaT", "missing", "?", ".", "-", "--"),
    *("–", "—", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
)
PROBE_ROWS = 64
REPEAT_ROWS = 30_000
MAX_NOTES = 10

SWAPPED_MARKS = {",": ".", ".": ","}
ZERO_PADDED = r"^\s*0\d+\s*$"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:{mark}\d*)?$"
_CURRENCY = "[$€£¥₹]"
_TAKEN_FOR_GAP = (
    "{!r} in the text column {!r} was read as missing. If it is a value, give --missing with the "
    "spellings that do mean no value, or `--missing ,` if there is none."
)
_LIKE_A_NUMBER = re.compile(r"(?i)\W*(?:\d[\W\de]*|(?:inf|infinity|nan)\W*)")


def typed(
    frame: pl.DataFrame, options: ReadOptions, notes: list[str], parsed_with: str = ""
) -> pl.DataFrame:
    """Give each text column the one type that all its cells have, and make the others canonical.

    Args:
        frame: The table, in which any column may still be text.
        options: They settle the decimal mark, the order of dates and the spellings of a gap.
        notes: What was decided is appended to it.
        parsed_with: The decimal mark by which the frame's numbers were read from text, if any.

    Raises:
        InputError: A column can be read in two ways.

    Example:
        >>> typed(pl.DataFrame({"x": ["12%", "NA"]}), ReadOptions(), [])["x"].to_list()
        [0.12, None]
    """
    readings, gaps = {}, list[str]()
    for column in frame:
        if column.dtype == pl.String:
            readings[column.name] = _readings(column, options, gaps)
        else:
            values = canonical(column)
            shows_mark = values.dtype.is_float() and values.count()
            readings[column.name] = {parsed_with if shows_mark else "": values}
    marks = {mark for found in readings.values() if len(found) == 1 for mark in found} - {""}
    columns = [
        found[_settled_mark(frame[name], marks, options)] if len(found) > 1 else found.popitem()[1]
        for name, found in readings.items()
    ]
    if options.missing:
        columns = [_without_sentinels(column, options) for column in columns]
    if "comma" in marks:
        notes.append("Commas in numbers were read as decimal marks.")
    notes += gaps[:MAX_NOTES]
    return pl.DataFrame(columns)


def _readings(column: pl.Series, options: ReadOptions, notes: list[str]) -> dict[str, pl.Series]:
    """The column under each decimal mark that fits it; under "" if the mark makes no difference."""
    head = column.head(REPEAT_ROWS)
    if len(head) > PROBE_ROWS and head.n_unique() < 0.9 * len(head):  # Read each spelling once.
        found = _readings(distinct := column.unique(maintain_order=True), options, notes)
        if "" in found and found[""].equals(distinct, check_dtypes=True):
            return {"": column}
        return {
            m: column.replace_strict(distinct, v, return_dtype=v.dtype) for m, v in found.items()
        }
    text = stripped(column, options)
    values = blanked(text, PLACEHOLDERS) if options.missing is None else text
    if values.count() and (found := _other_types(values, options)):
        return {mark: canonical(read) for mark, read in found.items()}
    if options.missing is None and column.count() > text.count() > 0:
        words = column.filter(text.is_null()).str.strip_chars()
        notes += (
            _TAKEN_FOR_GAP.format(word, column.name) for word in words.filter(words != "")[:1]
        )
    return {"": canonical(tidied(text))}


def _other_types(text: pl.Series, options: ReadOptions) -> dict[str, pl.Series]:
    """The first cell says which type the whole column may have."""
    first = text[0] or text.drop_nulls()[0]
    if first.lower() in ("true", "false"):
        lowered = text.str.to_lowercase()
        return {"": lowered == "true"} if lowered.is_in(["true", "false"]).all() else {}
    if looks_like_date(first) and (moments := as_dates(text, options.date_order)) is not None:
        return {"": moments}
    if not looks_like_number(first) or is_code(text):
        return {}
    if text.str.contains(r"^[+-]?[0-9]+$").all():
        integers = text.cast(pl.Int64, strict=False)
        return {"": integers} if integers.count() == text.count() else {}
    found = as_numbers(text, [options.decimal] if options.decimal else ["point", "comma"])
    if not found or text.str.extract(f"({_CURRENCY})").drop_nulls().n_unique() > 1:
        return {}
    refuse_some_percentages(text)
    same = len(found) > 1 and found["point"].equals(found["comma"])
    return {"": found["point"]} if same else found


def looks_like_number(cell: str) -> bool:
    """A quick first test, which every number passes."""
    return _LIKE_A_NUMBER.fullmatch(cell) is not None


def as_numbers(text: pl.Series, marks: Sequence[str]) -> dict[str, pl.Series]:
    """The column as numbers, under each of these decimal marks that reads all its cells."""
    probe = text.drop_nulls().head(PROBE_ROWS)
    if probe.is_empty() or not all(map(looks_like_number, probe)):
        return {}
    likely = [mark for mark in marks if not spelled_numbers(probe, mark).has_nulls()]
    found = {mark: spelled_numbers(text, mark) for mark in likely}
    return {mark: numbers for mark, numbers in found.items() if numbers.count() == text.count()}


def spelled_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Numbers such as 1,234.5, −3, (3), $4 and 12%, with null where a cell is none."""
    if mark == "point" and (plain := text.cast(pl.Float64, strict=False)).count() == text.count():
        return plain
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
        digits = digits.str.replace_many(SWAPPED_MARKS)
    number = digits.cast(pl.Float64, strict=False)
    # Moving the exponent rounds once, so 12.3% is the very number 0.123.
    hundredth = (digits + "e-2").cast(pl.Float64, strict=False).fill_null(number / 100)
    value = pl.when(cell.str.contains(r"%\)?$")).then(hundredth).otherwise(number)
    return text.to_frame().lazy().select(value.alias(text.name)).collect().to_series()


def _settled_mark(text: pl.Series, marks: set[str], options: ReadOptions) -> str:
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


def refuse_some_percentages(numbers: pl.Series) -> None:
    """Among percentages, a bare 50 may be 50% or fifty times the whole. Only 0 is both."""
    marked = numbers.str.contains("[%％]")
    if marked.any() and len(bare := numbers.filter(~marked & numbers.str.contains("[1-9]"))):
        raise InputError(
            "",
            f"the column {numbers.name!r} has {numbers.filter(marked)[0][:40]!r}, but also "
            f"{bare[0][:40]!r} with no % sign; write the sign in all its cells, or in none",
        )


def _without_sentinels(column: pl.Series, options: ReadOptions) -> pl.Series:
    """A number such as −999 means "missing" by its value, however it is spelled or stored."""
    if not column.dtype.is_numeric():
        return column
    sentinels = spelled_numbers(pl.Series(missing_spellings(options)), "point").drop_nulls()
    absent = column.cast(pl.Float64).is_in(sentinels.to_list()).fill_null(False)
    return canonical(column.set(absent, None))


def missing_spellings(options: ReadOptions) -> list[str]:
    """The cells that mean no value in a column of any type."""
    if options.missing is None:
        return ["", *MISSING]
    return ["", *(spelling.strip() for spelling in options.missing.split(","))]


def stripped(text: pl.Series, options: ReadOptions) -> pl.Series:
    """The cells without the spaces around them, and with null where they mean no value."""
    return blanked(text.str.strip_chars(), missing_spellings(options))


def blanked(text: pl.Series, spellings: Sequence[str]) -> pl.Series:
    """The cells, with null in place of these spellings."""
    if len(text) <= PROBE_ROWS and set(spellings).isdisjoint(text.to_list()):
        return text  # Sooner than Polars has planned its query.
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
