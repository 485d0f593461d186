"""Which columns cannot be features. Each is named, so that none is used or dropped in silence."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any, NamedTuple

import polars as pl

from ftml.data.tables.dates import looks_like_date
from ftml.data.tables.numbers import looks_like_number, spelled_numbers
from ftml.errors import Fault

MAX_CATEGORIES = 1_000
LARGEST_VALUE = 1e150
# Fewer distinct values than this prove nothing about a column.
FEW = 20
# From 1954 to 2064, as a spreadsheet counts days.
SERIAL_DAYS = 20_000, 60_000

_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid)$|^id[\W_])|[a-z]I[dD]$")
_INDEX_NAME = re.compile(r"(?i)index|idx|row|rownames?|unnamed: 0")
_DAY_NAME = re.compile(r"(?i:(?:^|[\W_])(?:date|day)(?:$|[\W_]))|[a-z](?:Date|Day)$")
_CODE = r"^0\d|^\d{19,}$"


class Objection(NamedTuple):
    """Why a column cannot be a feature, and what to do about it short of dropping it."""

    cause: str
    remedy: str = ""
    """Empty for an id or free text, which can only be dropped."""

    def fault(self, name: str) -> Fault:
        """The objection as a refusal of the column with this name."""
        advice = f"{self.remedy}, or " * bool(self.remedy) + "add it to `drop_columns`"
        return Fault("data.drop_columns", f"the column {name!r} {self.cause}; {advice}")


ID = Objection("looks like an id or a row number")


def objection(column: pl.Series, used: pl.Series, scale: str, orders: bool) -> Objection | None:
    """To the column in the rows marked `used`. One that `orders` the rows may also count them."""
    if not orders and column.dtype.is_integer() and _is_id(column, scale):
        return ID
    return _unusable(column, used, scale)


def is_category(column: pl.Series) -> bool:
    """Text, or integers under a name such as `region_id`, whose size means nothing."""
    coded = column.dtype.is_integer() and _ID_NAME.search(column.name) is not None
    return coded or column.dtype == pl.String


def remarks(column: pl.Series) -> Iterator[str]:
    """What an uploader should know about a column, though it can be used as it is."""
    if column.dtype == pl.String:
        yield from _remarks_on_text(column)
    elif _may_be_serial_dates(column):
        first = column.drop_nulls()[0]
        yield (
            f"The column {column.name!r} was read as numbers, but may hold a spreadsheet's serial "
            f"dates, in which {first} is {date(1899, 12, 30) + timedelta(int(first))}. If so, "
            "format its cells as dates and save it again."
        )


def _may_be_serial_dates(column: pl.Series) -> bool:
    named = _DAY_NAME.search(column.name) and column.dtype.is_numeric() and column.count()
    return bool(named and column.is_between(*SERIAL_DAYS).all())


def _remarks_on_text(column: pl.Series) -> Iterator[str]:
    head = column.head(MAX_CATEGORIES)
    counts, most = Counter(head.to_list()), 0.7 * head.count()
    del counts[None]
    may_be = sum(count for cell, count in counts.items() if looks_like_number(cell)) > most
    if may_be and any(spelled_numbers(head, mark).count() > most for mark in ("point", "comma")):
        yield f"The column {column.name!r} is text because of {non_number(column)}."
    alike = defaultdict(list)
    for cell in sorted(counts if len(head) == len(column) else _categories(column)):
        alike[unicodedata.normalize("NFKC", cell).lower().rstrip(".")].append(cell[:40])
    for one, other, *_ in [twins for twins in alike.values() if len(twins) > 1][:1]:
        yield f"The column {column.name!r} has {one!r} and {other!r}, which count as different."


def _categories(text: pl.Series) -> list[str]:
    """The distinct cells, or none if there are too many, as the first rows mostly show."""
    if text.head(10 * MAX_CATEGORIES).n_unique() > MAX_CATEGORIES + 1:
        return []
    distinct = text.unique().drop_nulls()
    return distinct.to_list() if len(distinct) <= MAX_CATEGORIES else []


def rows_of(mask: pl.Series) -> str:
    """The first few rows where `mask` holds, counted from 1 below the header."""
    rows = mask.arg_true() + 1
    more = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return f"row{'s' * (len(rows) > 1)} {', '.join(map(str, rows.head(3)))}{more}"


def non_number(column: pl.Series) -> str:
    """The first cell of a column that is no number, and where it is."""
    if column.dtype != pl.String:
        return "dates"
    odd = min((_not_numbers(column, mark) for mark in ("point", "comma")), key=pl.Series.sum)
    coded = column.str.contains(_CODE)
    return _first(column, odd if odd.any() else coded if coded.any() else column.is_not_null())


def _not_numbers(text: pl.Series, mark: str) -> pl.Series:
    return spelled_numbers(text, mark).is_null() & text.is_not_null()


def _first(text: pl.Series, mask: pl.Series) -> str:
    row = mask.arg_true()[0]
    return f"{text[row][:40]!r} in row {row + 1}"


def _unusable(column: pl.Series, used: pl.Series, scale: str) -> Objection | None:
    large = column.dtype.is_float() and _magnitude(column) > LARGEST_VALUE
    if large and (wild := used & (column.abs() > LARGEST_VALUE)).any():
        return Objection(f"is infinite or too large in {rows_of(wild)}", "correct it")
    if scale == "auto":
        return _unusable_text(column) if column.dtype == pl.String else None
    unscaled, remedy = "which `scale: none` cannot take", "use `scale: auto`"
    if column.dtype == pl.String or column.dtype.is_temporal():
        return Objection(f"holds {non_number(column)}, {unscaled}", remedy)
    if column.has_nulls() and (gaps := used & column.is_null()).any():
        return Objection(f"is missing in {rows_of(gaps)}, {unscaled}", remedy)
    return None


def _magnitude(numbers: pl.Series) -> float:
    extremes: tuple[Any, Any] = numbers.min(), numbers.max()
    return float(max(abs(extreme or 0) for extreme in extremes))


def _is_id(column: pl.Series, scale: str) -> bool:
    """Distinct integers prove little, as prices are so too. They must be named or count rows."""
    if column.count() < FEW:
        return False
    if is_category(column) or _INDEX_NAME.fullmatch(column.name):
        distinct = column.n_unique() - column.has_nulls()
        many = scale == "auto" and is_category(column) and distinct > MAX_CATEGORIES
        return many or 2 * distinct > column.count()
    if column.has_nulls():
        return False
    # The columns of a file with no header are unnamed too, so there it takes more than the name.
    if column.name == "column_1" and (column.diff() > 0).all():
        return True
    # Row numbers fill a range, in whatever order the rows have since been sorted.
    if scale != "auto" or column.head(10 * FEW).n_unique() < min(10 * FEW, len(column)):
        return False
    least, greatest = column.min(), column.max()
    fills = isinstance(least, int) and greatest == least + len(column) - 1
    return fills and column.n_unique() == len(column)


def _unusable_text(column: pl.Series) -> Objection | None:
    if column.n_unique() - column.has_nulls() < FEW:
        return None
    distinct = column.unique(maintain_order=True).drop_nulls()
    sample = distinct.head(MAX_CATEGORIES)
    numbers = max(spelled_numbers(sample, mark).count() for mark in ("point", "comma"))
    mend = "correct it, read it again with --missing if it means no value"
    if 0.8 * len(sample) < numbers and not sample.str.contains(_CODE).any():
        return Objection(f"holds numbers, but also {non_number(column)}", mend)
    units = sample.str.extract(r"^[+-]?[\d.,]*\d ?([^\d.,].{0,11})$")
    if units.count() == len(sample) and units.n_unique() == 1:
        return Objection(f"holds numbers with the unit {units[0]!r}", "remove the unit from them")
    if len(list(filter(looks_like_date, sample))) > 0.8 * len(sample):
        odd = [cell for cell in sample if not looks_like_date(cell)][:1]
        if odd:
            return Objection(f"holds dates, but also {_first(column, column == odd[0])}", mend)
        return Objection("holds dates that cannot all be read", "write them as 2024-12-31")
    if len(distinct) > min(MAX_CATEGORIES, column.count() / 2):
        return Objection(
            f"has {len(distinct):,} different values in {column.count():,} rows, so it is an id or "
            "free text rather than a category"
        )
    return None
