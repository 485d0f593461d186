"""Parsing delimited text with Polars, and noticing what Polars passes over in silence.

To save time and memory, a column is parsed as numbers if it loses nothing by it. Every other column
stays text, for `cells` to type.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, AnyStr

import numpy as np
import polars as pl

from ftml.data import limits
from ftml.data.datasets import ReadOptions
from ftml.data.distinct import distinct
from ftml.data.tables import cells, names
from ftml.data.tables.parallel import in_threads

BLOCK_CHARACTERS = 1 << 17
_WHOLE = r"[+-]?(?:[1-9][0-9]{0,17}|0)"
_COMMA = r"[+-]?(?:(?:[1-9][0-9]{0,14}|0)(?:,[0-9]*)?|,[0-9]+)(?:[eE][+-]?[0-9]+)?"
_POINT = _COMMA.replace(",[", r"\.[")
_SHOWS_MARK = re.compile(r"(?m)^(?![+-]?[1-9]\d{0,2}[.,]\d{3}$).*[.,]")

Scan = Callable[[set[str]], pl.LazyFrame]


class Parser:
    """For a file with these columns, whose first `rows` show which of them hold plain numbers."""

    def __init__(self, columns: list[str], gap: str, rows: list[list[str]], options: ReadOptions):
        self._columns, self._gap = columns, gap
        missing = {*cells.missing_spellings(options), *cells.placeholders(options)}
        tops = dict(zip(columns, zip(*rows, strict=False), strict=False))
        texts = {n: "\n".join([*(c for c in tops[n] if c not in missing), ""]) for n in tops}

        def fitting(pattern: str, among: set[str]) -> set[str]:
            matches = re.compile(f"(?:{pattern}\n)++").fullmatch
            return {name for name in among if matches(texts[name])}

        integers = fitting(_WHOLE, {*texts})
        marked = {name for name in texts.keys() - integers if _SHOWS_MARK.search(texts[name])}
        self.mark = options.decimal or ("comma" if fitting(_COMMA, marked) else "point")
        # Where commas may be decimal marks, a column of only 1.234 and the like has two readings.
        settled = options.decimal or (self.mark == "point" and gap != ";")
        fraction = _POINT if self.mark == "point" else _COMMA
        floats = fitting(fraction, {*texts} - integers if settled else marked)
        self._patterns = dict.fromkeys(floats, fraction) | dict.fromkeys(integers, _WHOLE)
        # Short positive numbers may well be names, such as 1.1 and 1.10, so their text is read.
        self._short = fitting("[0-9.,]{1,12}", floats)
        # Polars takes one word for a column's gaps, at little cost.
        usual = max(cells.missing_spellings(options)[1:], key=set().union(*rows).__contains__)
        self._words = {n: max(missing.intersection(tops[n]), default="") or usual for n in tops}

    def parse(self, path: Path, skip: int, tidy: bool = False) -> pl.DataFrame:
        """The rows after `skip` lines. A sign that the file is not `tidy` raises `csv.Error`."""
        counts = self._count(path, skip, tidy)
        frame = self._checked(partial(self._scan, path, skip), counts["codes"] + counts["points"])
        whole = frame.height == counts["lines"]
        if whole and frame[:, -1].has_nulls():  # Polars pads a short line with nulls.
            gaps = counts["gaps"] - _matches(frame, f"[{self._gap}]")
            hidden = (self.mark, self._gap) == ("comma", ",")
            whole = gaps == frame.height * (frame.width - 1) and not hidden
        if not (whole or tidy):
            raise csv.Error
        return frame

    def _checked(self, scan: Scan, spoilers: int) -> pl.DataFrame:
        """The table with those columns as numbers, unless a later cell shows that one is not."""
        # Polars reads 007 as 7, and beside decimal commas takes the thousand 1.234 for a fraction.
        spoiler = rf'[\x00-"{self._gap}]0[0-9]' + r"|\." * (self.mark == "comma")
        with suppress(pl.exceptions.PolarsError):
            frame = self._typed(scan, {*self._patterns})
            if not (spoilers and self._patterns) or spoilers == _matches(frame, spoiler):
                return frame
        fits = scan(set()).select(
            pl.col(n).str.contains(f"^(?: *{pattern}|{pl.escape_regex(self._words[n])}|)$").all()
            for n, pattern in self._patterns.items()
        )
        return self._typed(scan, {column.name for column in fits.collect() if column.item()})

    def _typed(self, scan: Scan, plain: set[str]) -> pl.DataFrame:
        frame = scan(plain - self._short).collect()
        if late := [c.name for c in frame if c.dtype == pl.Float64 and names.may_be_names(c)]:
            frame = frame.with_columns(scan(set()).select(late).collect())
        in_threads(partial(self._convert, frame), [*plain & self._short, *late], frame.height)
        return frame

    def _convert(self, frame: pl.DataFrame, name: str) -> None:
        """Replace the column's text, unless a cell is no number or a number has two spellings."""
        text, codes = distinct(frame[name])
        digits = text.str.replace(",", ".") if self.mark == "comma" else text
        values = digits.cast(pl.Float64, strict=False)
        gaps = ((text == "") | (text == self._words[name])).sum()
        if values.count() + gaps == text.count() and not names.repeats(values):
            frame.replace_column(frame.get_column_index(name), values[codes])

    def _scan(self, path: Path, skip: int, plain: set[str]) -> pl.LazyFrame:
        types = {name: pl.Int64 if self._patterns[name] == _WHOLE else pl.Float64 for name in plain}
        options: dict[str, Any] = {"glob": False, "truncate_ragged_lines": False}
        options |= {"has_header": False, "skip_lines": skip, "separator": self._gap}
        options |= {"null_values": {name: self._words[name] for name in plain} or ""}
        schema = dict.fromkeys(self._columns, pl.String) | types
        return pl.scan_csv(path, schema=schema, decimal_comma=self.mark == "comma", **options)

    def _count(self, path: Path, skip: int, tidy: bool) -> Counter[str]:
        """The lines, the separators, and the zeros and points that would spoil a number."""
        counts, gap = Counter[str](), self._gap
        blank, untidy = re.compile(rf"\n[\r {gap}]*\n".encode()), gap == " "
        with path.open("rb") as file:
            list(islice(file, skip))
            for block in (b"\n" + block for block in blocks(file)):
                octets = np.frombuffer(block, np.uint8)
                gaps, ends = octets == ord(gap), octets[:-1] == ord("\n")
                edges = gaps | (octets <= ord('"'))  # White space and quotes are the lowest bytes.
                codes = edges[:-2] & (octets[1:-1] == ord("0")) & (octets[2:] - ord("0") < 10)
                points = octets == ord(".") if self.mark == "comma" else False
                marks = {"gaps": gaps, "lines": ends, "codes": codes, "points": points}
                counts.update({name: np.count_nonzero(marks[name]) for name in marks})
                # Counting lines is far quicker than parsing them, so a huge file is refused early.
                limits.check_shape(counts["lines"], len(self._columns))
                if (bare := ends & edges[1:]).any():  # Only such a line can be blank.
                    bare[:-1] &= edges[2:] | ends[1:]
                    untidy |= bool(bare.any() and blank.search(block))
                untidy |= b'"' in block and b" " in block and f'{gap} "'.encode() in block
        if untidy and not tidy:
            raise csv.Error
        return counts


def _matches(frame: pl.DataFrame, pattern: str) -> int:
    """How often the pattern occurs in the frame's text, with each cell on a new line."""
    joined = ("\n" + column.str.join("\n") for column in frame if column.dtype == pl.String)
    return sum(text.str.count_matches(pattern).item() for text in joined)


def blocks(file: IO[AnyStr]) -> Iterator[AnyStr]:
    """Blocks of whole lines. Only the line that a read stops in can be over the limit."""
    most = limits.MAX_LINE_BYTES
    while block := file.read(min(BLOCK_CHARACTERS, most)) + file.readline(most + 1):
        end = "\n" if isinstance(block, str) else b"\n"
        block = block if block.endswith(end) else block + end
        limits.check(len(block) - block.rfind(end, 0, -1) - 2, most, "characters in a line")
        yield block
