"""Numbers as people spell them. The decimal mark is never guessed."""

import re

import polars as pl

from ftml.data.datasets import ReadOptions
from ftml.errors import InputError

# A quick first test, which every number passes.
looks_like_number = re.compile(r"(?i)\W*(?:\d[\W\de]*|(?:inf|infinity|nan)\W*)").fullmatch
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}(?:(?:[{0}]\d{{3}})+|(?:,\d\d)+,\d{{3}})(?:[{1}]\d*)?$"
_CURRENCIES = "$€£¥₹"
# The characters that may part thousands, and the decimal mark.
_MARKS = {"point": (", '’", "."), "comma": (". '’", ",")}


def readings(text: pl.Series, decimal: str | None) -> dict[str, pl.Series]:
    """The numbers under each decimal mark that reads all the cells, or under "" if both agree."""
    if is_code(text):
        return {}
    if text.str.contains(r"^[+-]?[0-9]+$").all():
        integers = text.cast(pl.Int64, strict=False)
        return {"": integers} if integers.count() == text.count() else {}
    found = as_numbers(text, decimal)
    if found and text.str.contains_any([*_CURRENCIES, *"%％"]).any():
        if text.str.extract(f"([{_CURRENCIES}])").drop_nulls().n_unique() > 1:
            return {}
        refuse_some_percentages(text)
    agree = len(found) > 1 and found["point"].equals(found["comma"])
    return {"": found["point"]} if agree else found


def as_numbers(text: pl.Series, decimal: str | None = None) -> dict[str, pl.Series]:
    """The column under each decimal mark that fits it. Its first cells rule out most at once."""
    probe, marks = text.drop_nulls().head(64), [decimal] if decimal else ["point", "comma"]
    likely = [mark for mark in marks if len(probe) and not spelled_numbers(probe, mark).has_nulls()]
    found = {mark: spelled_numbers(text, mark) for mark in likely}
    return {mark: numbers for mark, numbers in found.items() if numbers.count() == text.count()}


def spelled_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Numbers such as 1,234.5, −3, (3), $4 and 12%, with null where a cell is none."""
    if mark == "point" and (plain := text.cast(pl.Float64, strict=False)).count() == text.count():
        return plain
    bare, (groups, point) = text, _MARKS[mark]
    if decorated := text.str.contains(r"[^0-9.,-]|-$").any():
        bare = (
            text.str.normalize("NFKC")
            .str.replace(r"^\((.*)\)$|^(.*\d)-$", "-$1$2")
            .str.replace("^[−–]", "-")
            .str.replace(rf"^([+-]?)[{_CURRENCIES}]\s?|\s?[{_CURRENCIES}%]$", "$1")
        )
    fits = bare.str.contains(f"{_GROUPED.format(groups, point)}|^[^{groups}]*$")
    digits = bare.str.replace_many(dict.fromkeys(groups, "") | {point: "."})
    numbers = digits.cast(pl.Float64, strict=False)
    if decorated and (percent := text.str.contains(r"%\)?$")).any():
        # Moving the exponent rounds once, so 12.3% is the very number 0.123.
        hundredths = (digits + "e-2").cast(pl.Float64, strict=False).fill_null(numbers / 100)
        numbers = hundredths.zip_with(percent, numbers)
    return numbers.set(~fits.fill_null(True), None)


def settled_mark(text: pl.Series, marks: set[str], options: ReadOptions) -> str:
    """The decimal mark of a column such as 1,234, from the marks that the other columns use."""
    text = text.str.normalize("NFKC")
    example = text.filter(text.str.contains(r"\d[.,]\d{3}"))[0].strip()
    if "." in example and "comma" not in marks and options.separator != ";":
        return "point"
    if len(marks) == 1:
        return next(iter(marks))
    cause = f"{example!r} in the column {text.name!r} may hold a decimal mark or a thousands"
    raise InputError("decimal", f"{cause} separator; give --decimal point or --decimal comma")


def refuse_some_percentages(numbers: pl.Series) -> None:
    """Among percentages, a bare 50 may be 50% or fifty times the whole. Only 0 is both."""
    marked = numbers.str.contains("[%％]")
    if marked.any() and len(bare := numbers.filter(~marked & numbers.str.contains("[1-9]"))):
        raise InputError(
            "",
            f"the column {numbers.name!r} has {numbers.filter(marked)[0][:40]!r}, but also "
            f"{bare[0][:40]!r} with no % sign; write the sign in all its cells, or in none",
        )


def is_code(text: pl.Series) -> bool:
    """Whether digits such as 007 name something rather than count it."""
    return text.str.contains(r"^\s*0\d+\s*$").any()
