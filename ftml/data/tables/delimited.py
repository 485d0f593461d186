"""CSV and its relatives: finding the separator, and giving Polars a file that it reads rightly.

Most files are parsed where they lie. One that is compressed, is not UTF-8 or has blank lines is
copied first. One with stray quotes or ragged lines goes through the `csv` module, which tidies it
or names the line at fault.
"""

import csv
import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, AnyStr

import numpy as np
import polars as pl

from ftml.data import limits
from ftml.data.datasets import ReadOptions
from ftml.data.tables.headers import HEAD_ROWS, find_header, usual_width
from ftml.errors import InputError

BLOCK_CHARACTERS = 1 << 18
HEAD_CHARACTERS = 1 << 18
SAMPLE_ROWS = 200
# In order of preference: a comma is the likeliest to be inside a cell.
SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
_MEASURE = re.compile(r"\W{0,2}\d[\d.,]* ?[^\d,;|\t]{0,4}")

Opener = Callable[[], AbstractContextManager[io.TextIOWrapper]]


class TextTable:
    """A text file, with the separator and the header that its first lines show."""

    def __init__(self, opener: Opener, options: ReadOptions, notes: list[str]) -> None:
        with opener() as text:
            head = next(_blocks(text, HEAD_CHARACTERS), "").split("\n")[:HEAD_ROWS]
            self._line_feeds = text.newlines in ("\n", "\r\n")
        name = options.separator or _likeliest_separator(head[:SAMPLE_ROWS])
        self.options = options.model_copy(update={"separator": name})
        self.separator = SEPARATORS[name]
        rows = _first_rows(head, self.separator)
        self.names, above = find_header(rows, options.header_row, notes)
        self.first_rows = [row for row in rows[above:][:SAMPLE_ROWS] if len(row) >= len(self.names)]
        list(itertools.islice(header := _rows(head, self.separator), above))
        self._open, self._skipped = opener, header.line_num

    def read(
        self, parse: Callable[["CsvSource"], pl.DataFrame], plain: Path | None
    ) -> pl.DataFrame:
        """Parse ever tidier forms of the file. `plain` is its path, if it is plain UTF-8."""
        irregular = csv.Error, pl.exceptions.PolarsError
        if plain and self._line_feeds:
            with suppress(*irregular), plain.open("rb") as file:
                list(itertools.islice(file, self._skipped))
                return parse(CsvSource(self, plain, self._skipped, _blocks(file, BLOCK_CHARACTERS)))
        blank = re.compile(rf"\n[\n {self.separator}]*(?=\n)")
        with suppress(*irregular), self._body() as blocks:
            return self._copied(parse, (blank.sub("", f"\n{b}")[1:] for b in blocks), tidy=False)
        with self._body() as blocks:
            return self._copied(parse, self._tidied(blocks), tidy=True)

    @contextmanager
    def _body(self) -> Iterator[Iterator[str]]:
        with self._open() as text:
            list(itertools.islice(text, self._skipped))
            yield _blocks(text, BLOCK_CHARACTERS)

    def _copied(
        self, parse: Callable[["CsvSource"], pl.DataFrame], blocks: Iterable[str], tidy: bool
    ) -> pl.DataFrame:
        with tempfile.NamedTemporaryFile(prefix="ftml-") as copy:
            copy.write(b"\n")  # Lest the data's first bytes pass for a compressed file's.
            written = (piece for piece in map(str.encode, blocks) if copy.write(piece))
            source = CsvSource(self, Path(copy.name), 1, written, tidy)
            copy.flush()
            return parse(source)

    def _tidied(self, blocks: Iterable[str]) -> Iterator[str]:
        lines: Iterable[str] = itertools.chain.from_iterable(map(io.StringIO, blocks))
        if self.separator == " ":  # A space at the end of a short line would pass for a last cell.
            lines = (line.rstrip(" \n") + "\n" for line in lines)
        # The blank line that is added at the end is swallowed if a quote is still open.
        rows, width = _rows(itertools.chain(lines, ["\n"]), self.separator), len(self.names)
        writer = csv.writer(tidy := io.StringIO(), delimiter=self.separator, lineterminator="\n")
        line = following = self._skipped + 1
        try:
            for row in rows:
                line, following = following, self._skipped + rows.line_num + 1
                if any(row[width:]) or (len(row) < width and any(row)):
                    raise InputError("", self._ragged(line, row))
                if any(row):
                    writer.writerow(row[:width])
                if tidy.tell() > BLOCK_CHARACTERS or not row:
                    yield tidy.getvalue()
                    tidy.truncate(tidy.seek(0))
        except csv.Error:
            line, row = following, ['"']
        if row:
            raise InputError("", f"a quote that opens on line {line} is never closed")

    def _ragged(self, line: int, row: list[str]) -> str:
        if any("\n" in cell for cell in row):
            return f"a quote that opens on line {line} is never closed, or closes on a later row"
        return (
            f"line {line} ({self.separator.join(row)[:40]!r}) has {len(row)} cells, but the header "
            f"has {len(self.names)}; correct the line, or give --separator or --header-row"
        )


class CsvSource:
    """A file for Polars to scan, with counts of its bytes that show what Polars passes over.

    Unless the file is known to be `tidy`, a sign that it is not raises `csv.Error`.
    """

    def __init__(
        self, table: TextTable, path: Path, skip: int, blocks: Iterable[bytes], tidy: bool = False
    ) -> None:
        self._path, self._skip, self._tidy = path, skip, tidy
        self._names, self._gap, self._counts = table.names, table.separator, Counter[str]()
        blank, untidy = re.compile(rf"\n[\r {self._gap}]*\n".encode()), self._gap == " "
        for block in (b"\n" + block for block in blocks):
            octets = np.frombuffer(block, np.uint8)
            gaps, ends = octets == ord(self._gap), octets == ord("\n")
            edges = gaps | (octets <= ord('"'))  # White space and quotes are the lowest bytes.
            codes = edges[:-2] & (octets[1:-1] == ord("0")) & (octets[2:] - ord("0") < 10)
            marks = {"gaps": gaps, "lines": ends[1:], "codes": codes, "points": octets == ord(".")}
            self._counts.update({name: np.count_nonzero(marks[name]) for name in marks})
            if (ends[:-1] & edges[1:] & (octets[1:] != ord('"'))).any():
                untidy = untidy or bool(blank.search(block))
            if b'"' in block and b" " in block:
                untidy = untidy or f'{self._gap} "'.encode() in block
            # Counting lines is far quicker than parsing them, so a huge file is refused early.
            limits.check_shape(self._counts["lines"], len(self._names))
        if untidy and not tidy:
            raise csv.Error

    def scan(self, types: Mapping[str, Any], **options: Any) -> pl.LazyFrame:
        """The rows, with these types and otherwise as text."""
        options |= {"has_header": False, "skip_lines": self._skip, "truncate_ragged_lines": False}
        schema = {name: types.get(name, pl.String) for name in self._names}
        return pl.scan_csv(self._path, glob=False, separator=self._gap, schema=schema, **options)

    def text(self) -> pl.DataFrame:
        """Every cell as it is written, or null if it is empty."""
        return self.checked(self.scan({}, null_values="").collect(), decimal_comma=False)

    def checked(self, frame: pl.DataFrame, decimal_comma: bool) -> pl.DataFrame:
        """The frame, unless Polars padded a short line in silence. Too few separators show that."""
        height, width = frame.shape
        whole = height == self._counts["lines"]
        if whole and frame[:, -1].has_nulls():
            if decimal_comma and self._gap == ",":
                self.text()  # Commas inside numbers can be told from separators only as text.
                return frame
            whole = self._outside("gaps", f"[{self._gap}]", frame) == height * (width - 1)
        if not (whole or self._tidy):
            raise csv.Error
        return frame

    def may_be_misread(self, frame: pl.DataFrame, decimal_comma: bool) -> bool:
        """Whether a cell such as 007, or a point beside decimal commas, was parsed as a number."""
        codes = self._outside("codes", rf'(?:^|[\x00-"{self._gap}])0[0-9]', frame)
        return bool(codes or (decimal_comma and self._outside("points", r"\.", frame)))

    def _outside(self, counted: str, pattern: str, frame: pl.DataFrame) -> int:
        """How many of the file's matches are not inside the frame's columns of text."""
        texts = [column for column in frame if column.dtype == pl.String and self._counts[counted]]
        inside = pl.concat(texts).str.count_matches(pattern).sum() if texts else 0
        return self._counts[counted] - int(inside)


def _blocks(file: IO[AnyStr], size: int) -> Iterator[AnyStr]:
    """Blocks of about this size, each of which ends with a whole line."""
    most = limits.MAX_LINE_BYTES
    while block := file.read(size) + file.readline(most + 1):
        start, end = 0, "\n" if isinstance(block, str) else b"\n"
        while len(block) - start > most:
            if not (start := block.rfind(end, start, start + most + 1) + 1):
                limits.check(len(block), most, "characters in a line")
        yield block if block.endswith(end) else block + end


def _rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _first_rows(head: list[str], separator: str) -> list[list[str]]:
    """A quote that is left open ends them, and is refused when the rest is read."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(_rows((line.strip(" ") + "\n" for line in head), separator))
    if not rows:
        raise InputError("", "the first line is not a row of a table: it has too long a cell")
    return rows


def _likeliest_separator(head: list[str]) -> str:
    """The one that splits the most lines into the same number of cells, and then most numbers."""
    present = [name for name, gap in SEPARATORS.items() if gap != " " and gap in "".join(head)]
    if present == [","]:
        return ","
    tables = {name: _first_rows(head, SEPARATORS[name]) for name in present}
    widths = {name: width for name in tables if (width := usual_width(tables[name])) > 1}
    agreeing = {name: sum(len(row) == widths[name] for row in tables[name]) for name in widths}
    best = [name for name in agreeing if agreeing[name] == max(agreeing.values())]
    if len(best) < 2:
        return best[0] if best else ","
    cells = {name: map(str.strip, itertools.chain(*tables[name])) for name in best}
    numbers = {name: sum(map(bool, map(_MEASURE.fullmatch, cells[name]))) for name in best}
    if not any(numbers.values()):
        choices = " or ".join(map(repr, best))
        raise InputError("separator", f"may have {choices} between its cells; give --separator")
    return max(best, key=numbers.__getitem__)
