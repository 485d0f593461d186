"""CSV and its relatives: finding the separator, and giving Polars a file that it reads rightly.

Most files are parsed where they lie. One that is compressed, is not UTF-8 or has blank lines is
copied first. The `csv` module tidies one with stray quotes or ragged lines, or names the bad line.
"""

import csv
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from io import StringIO, TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl

from ftml.data.datasets import ReadOptions
from ftml.data.tables.headers import HEAD_ROWS, find_header, usual_width
from ftml.data.tables.parsing import Parser, blocks
from ftml.errors import InputError

SAMPLE_ROWS = 200
# In order of preference: a comma is the likeliest to be inside a cell.
SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
_MEASURE = re.compile(r"\s*\W{0,2}\d[\d.,]* ?[^\d,;|\t]{0,4}\s*")

Opener = Callable[[], AbstractContextManager[TextIOWrapper]]


class TextTable:
    """A text file, with the separator and the header that its first lines show."""

    def __init__(self, opener: Opener, options: ReadOptions, notes: list[str]) -> None:
        with opener() as text:
            head = "".join(islice(blocks(text), 2)).split("\n", HEAD_ROWS)[:HEAD_ROWS]
            self._line_feeds = text.newlines in ("\n", "\r\n")
        name = options.separator or _likeliest_separator(head[:SAMPLE_ROWS])
        self.options, self._gap = options.model_copy(update={"separator": name}), SEPARATORS[name]
        # A first line that is full, and as wide as a late one, is no title. A few rows then do.
        first, late = (line.split(self._gap) for line in (head[0], head[len(head) // 2]))
        titled = options.header_row or len(first) != len(late) or not all(map(str.strip, first))
        rows = _first_rows(head if titled else head[: 30 + len(head) // 8], self._gap)
        self._names, above = find_header(rows, options.header_row, notes)
        list(islice(header := _rows(head, self._gap), above))
        self._open, self._skipped = opener, header.line_num
        self._sample = [row for row in rows[above:][:SAMPLE_ROWS] if len(row) >= len(self._names)]

    def read(self, plain: Path | None, as_text: bool) -> tuple[pl.DataFrame, str]:
        """The cells and their decimal mark. `plain` is the file's path, if it is plain UTF-8."""
        parser = Parser(self._names, self._gap, [] if as_text else self._sample, self.options)
        with suppress(csv.Error, pl.exceptions.PolarsError):
            if plain and self._line_feeds:
                return parser.parse(plain, self._skipped), parser.mark
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", prefix="ftml-") as copy:
            copy.write("\n")  # Lest the data's first bytes pass for a compressed file's.
            blank = re.compile(rf"\n[\n {self._gap}]*(?=\n)")
            copy.writelines(blank.sub("", f"\n{block}")[1:] for block in self._body())
            copy.flush()
            with suppress(csv.Error, pl.exceptions.PolarsError):
                return parser.parse(Path(copy.name), 1), parser.mark
            copy.truncate(copy.seek(1))
            csv.writer(copy, delimiter=self._gap, lineterminator="\n").writerows(self._tidy_rows())
            copy.flush()
            return parser.parse(Path(copy.name), 1, tidy=True), parser.mark

    def _body(self) -> Iterator[str]:
        with self._open() as text:
            list(islice(text, self._skipped))
            yield from blocks(text)

    def _tidy_rows(self) -> Iterator[list[str]]:
        lines: Iterable[str] = chain.from_iterable(map(StringIO, self._body()))
        if self._gap == " ":  # A space at the end of a short line would pass for a last cell.
            lines = (line.rstrip(" \n") + "\n" for line in lines)
        # The blank line that is added at the end is swallowed if a quote is still open.
        rows, width = _rows(chain(lines, ["\n"]), self._gap), len(self._names)
        line = following = self._skipped + 1
        try:
            for row in rows:
                line, following = following, self._skipped + rows.line_num + 1
                if any(row[width:]) or (len(row) < width and any(row)):
                    raise InputError("", self._ragged(line, row))
                if any(row):
                    yield row[:width]
        except csv.Error:
            line, row = following, ['"']
        if row:
            raise InputError("", f"a quote that opens on line {line} is never closed")

    def _ragged(self, line: int, row: list[str]) -> str:
        if any("\n" in cell for cell in row):
            return f"a quote that opens on line {line} is never closed, or closes on a later row"
        return (
            f"line {line} ({self._gap.join(row)[:40]!r}) has {len(row)} cells, but the header "
            f"has {len(self._names)}; correct the line, or give --separator or --header-row"
        )


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _first_rows(head: list[str], separator: str) -> list[list[str]]:
    """A quote that is left open ends them, and is refused when the rest is read."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(_rows([line.strip(" ") + "\n" for line in head], separator))
    if not rows:
        raise InputError("", "the first line is not a row of a table: it has too long a cell")
    return rows


def _likeliest_separator(head: list[str]) -> str:
    """The one that splits the most lines into the same number of cells, and then most numbers."""
    present = [name for name, gap in SEPARATORS.items() if gap != " " and gap in "".join(head)]
    tables = {name: _first_rows(head, SEPARATORS[name]) for name in present if present != [","]}
    widths = {name: width for name in tables if (width := usual_width(tables[name])) > 1}
    agreeing = {name: sum(len(row) == widths[name] for row in tables[name]) for name in widths}
    best = [name for name in agreeing if agreeing[name] == max(agreeing.values())]
    if len(best) < 2:
        return best[0] if best else ","
    numbers = {name: sum(map(bool, map(_MEASURE.fullmatch, chain(*tables[name])))) for name in best}
    if not any(numbers.values()):
        choices = " or ".join(map(repr, best))
        raise InputError("separator", f"may have {choices} between its cells; give --separator")
    return max(best, key=numbers.__getitem__)
