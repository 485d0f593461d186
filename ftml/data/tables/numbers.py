"""Letting Polars parse as numbers the columns of a text file that lose nothing by it.

This only saves time and memory. Every other column stays text, for `cells` to type.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl

from ftml.data.tables import cells, names
from ftml.data.tables.column_types import LARGEST_EXACT, magnitude
from ftml.data.tables.delimited import CsvSource, TextTable

# These are matched with a column's first cells, each on a line of its own.
_WHOLE = re.compile(r"(?:[+-]?(?:[1-9]\d{0,17}|0)\n)+")
_FLOATS = r"(?:(?!0\d)[+-]?(?:\d+(?:{0}\d*)?|{0}\d+)(?:[eE][+-]?\d+)?\n)+"
_PLAIN = {"point": re.compile(_FLOATS.format(r"\.")), "comma": re.compile(_FLOATS.format(","))}
_SHOWS_MARK = re.compile(r"(?m)^(?![+-]?[1-9]\d{0,2}[.,]\d{3}$).*[.,]")


class PlainNumbers:
    """The columns whose first cells are plain numbers, and their decimal mark."""

    def __init__(self, table: TextTable) -> None:
        decimal, missing = table.options.decimal, set(cells.missing_spellings(table.options))
        tops = dict(zip(table.names, zip(*table.first_rows, strict=False), strict=False))
        texts = {n: "\n".join([*(c for c in tops[n] if c not in missing), ""]) for n in tops}
        integers = {name for name in texts if _WHOLE.fullmatch(texts[name])}
        marked = {name for name in texts.keys() - integers if _SHOWS_MARK.search(texts[name])}
        commas = any(_PLAIN["comma"].fullmatch(texts[name]) for name in marked)
        self.mark = decimal or ("comma" if commas else "point")
        # Where commas may be decimal marks, a column of only 1.234 and the like has two readings.
        others = marked if not decimal and (commas or table.separator == ";") else texts
        floats = {name for name in others if _PLAIN[self.mark].fullmatch(texts[name])}
        self._types = dict.fromkeys(floats, pl.Float64) | dict.fromkeys(integers, pl.Int64)
        self._words = [word for word in missing if not cells.looks_like_number(word)]
        # Polars takes one word for a gap in each column, at little cost.
        found = {name: set(self._words).intersection(tops[name]) - {""} for name in self._types}
        self._gaps = {name: min(words) for name, words in found.items() if words}

    def read(self, source: CsvSource) -> pl.DataFrame:
        """The table with those columns as numbers, unless a later cell shows that one is not."""
        text, late, comma = source.scan({}), set[str](), self.mark == "comma"
        numeric = pl.col(list(self._types))
        options: dict[str, Any] = {"decimal_comma": comma, "null_values": self._gaps or None}
        try:
            frame = source.scan(self._types, **options).collect()
        except pl.exceptions.PolarsError:
            filled = text.select((~pl.all().is_in(self._words)).sum()).collect()
            frame = source.scan(self._types, **options, ignore_errors=True).collect()
            late |= {count.name for count in filled if count.item() > frame[count.name].count()}
        # Polars reads 007 as 7, and beside decimal commas takes the thousand 1.234 for a fraction.
        if source.may_be_misread(frame, comma):
            spoilt = text.select(numeric.str.contains(cells.ZERO_PADDED + r"|\." * comma).any())
            late |= {found.name for found in spoilt.collect() if found.item()}
        floats = [column for column in frame if column.dtype == pl.Float64]
        late |= {column.name for column in floats if magnitude(column) >= LARGEST_EXACT}
        # Names such as 1.1 and 1.10 need their text. To find them, only its hashes are held.
        if watched := [column for column in floats if names.may_be_names(column)]:
            hashes = text.select(pl.col([column.name for column in watched]).hash()).collect()
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                spelled_once = pool.map(lambda c: c[hashes[c.name].arg_unique()], watched)
                late |= {column.name for column in spelled_once if names.has_repeats(column)}
        frame = frame.with_columns(text.select(sorted(late)).collect()) if late else frame
        return source.checked(frame, comma)
