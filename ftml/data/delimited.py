"""CSV and its relatives, read a block at a time so that memory follows the table, not the text.

Polars parses the blocks. A file that it cannot take as it stands (stray quotes, ragged
lines) first goes through the `csv` module, which tidies it or names the line at fault.
"""

import csv
import io
import itertools
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import polars as pl

from ftml.data import cells, limits, names
from ftml.data.datasets import ReadOptions
from ftml.data.headers import HEAD_ROWS, Header, find_header, usual_width
from ftml.data.margins import trimmed
from ftml.errors import InputError

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

BLOCK_CHARACTERS = 1 << 22
UNCOUNTED_BLOCKS = 6
HEAD_CHARACTERS = 1 << 18
SAMPLE_CELLS = 20_000
LEAST_SAMPLE_ROWS = 50
# In order of preference: a comma is the likeliest to be inside a cell.
SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
_NOT_A_TABLE = "is not a table in text, Parquet or .xlsx"


class _Irregular(Exception):
    """The text needs tidying before Polars can read it."""


def read_delimited(
    opener: Opener, options: ReadOptions, notes: list[str], as_text: bool
) -> cells.Reading:
    with _text(opener, options) as text:
        head = _lines(text, HEAD_CHARACTERS).split("\n")[:HEAD_ROWS]
    if "\0" in head[0]:
        raise InputError("", f"{_NOT_A_TABLE}; for UTF-16 give --encoding")
    separator = options.separator or _likeliest_separator(head)
    options = options.model_copy(update={"separator": separator})
    header = find_header(_head_rows(head, separator), options.header_row, notes)
    parsing = options.model_copy(update={"missing": ""}) if as_text else options
    file = _File(opener, options, SEPARATORS[separator], header)
    for blocks in (file.blocks, file.tidied_blocks):
        with suppress(_Irregular):
            parser = _Parser(parsing, SEPARATORS[separator], header.names)
            written = trimmed(parser.read(blocks, as_text), options, notes)
            if as_text:
                return cells.Reading(written, written)
            table = cells.typed(parser.with_numbers(written), options, notes, parser.mark)
            return cells.Reading(table, written)
    raise InputError("", _NOT_A_TABLE)


@contextmanager
def _text(opener: Opener, options: ReadOptions) -> Iterator[IO[str]]:
    encoding = "utf-8-sig" if options.encoding == "utf-8" else options.encoding
    try:
        with opener() as stream:
            yield io.TextIOWrapper(stream, encoding)
    except UnicodeError:
        raise InputError(
            "encoding",
            f"is not {options.encoding} text; give its encoding, such as --encoding cp1252 "
            "(Excel's CSV on Windows) or --encoding utf-16 (Excel's Unicode text)",
        ) from None


def _lines(text: IO[str], characters: int) -> str:
    """About so many characters, up to the end of a line."""
    start, rest = text.read(characters), text.readline(limits.MAX_LINE_BYTES + 1)
    limits.check(len(rest), limits.MAX_LINE_BYTES, "characters in a line")
    return start + rest


def _count(content: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


def _records(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _head_rows(head: list[str], separator: str) -> list[list[str]]:
    rows = []
    try:
        for row in _records((line.strip(" ") + "\n" for line in head), SEPARATORS[separator]):
            rows.append(row)
    except csv.Error as error:
        if not rows:
            raise InputError("", f"the first line is not a row of a table: {error}") from None
    return rows


def _likeliest_separator(head: list[str]) -> Any:
    """The one that splits the most lines into the same number of cells."""

    def agreement(separator: str) -> int:
        if not any(SEPARATORS[separator] in line for line in head):
            return 0
        rows = _head_rows(head[:200], separator)
        width = usual_width(rows)
        return sum(len(row) == width for row in rows) if width > 1 else 0

    scores = {separator: agreement(separator) for separator in SEPARATORS if separator != "space"}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


@dataclass(frozen=True)
class _File:
    opener: Opener
    options: ReadOptions
    separator: str
    header: Header

    def blocks(self) -> Iterator[bytes]:
        """The lines below the header, never cut inside quotes."""
        if self.separator == " ":
            raise _Irregular
        with _text(self.opener, self.options) as text:
            list(itertools.islice(_records(text, self.separator), self.header.rows))
            for count, block in enumerate(iter(lambda: _lines(text, BLOCK_CHARACTERS), "")):
                if count == UNCOUNTED_BLOCKS:
                    self._check_size()
                if '"' in block:
                    block += self._rest_of_quote(text) if block.count('"') % 2 else ""
                    if f'{self.separator} "' in block:
                        raise _Irregular
                yield self._without_blank_lines(block).encode()

    def _check_size(self) -> None:
        """Counting lines is far quicker than parsing them, so a huge file is refused early."""
        lines = -self.header.rows
        with self.opener() as stream:
            while piece := stream.read(1 << 20):
                lines += _count(piece, "\n") or _count(piece, "\r")
                limits.check_shape(lines, len(self.header.names))

    def _without_blank_lines(self, block: str) -> str:
        blank = re.compile(rf"\n[\n {self.separator}]*(?=\n)")
        block = block if block.endswith("\n") else block + "\n"
        if not blank.search(block) and block[: block.index("\n")].strip(" " + self.separator):
            return block
        pieces = f"\n{block}".split('"')
        pieces[::2] = (blank.sub("", piece) for piece in pieces[::2])
        return '"'.join(pieces)[1:]

    @staticmethod
    def _rest_of_quote(text: IO[str]) -> str:
        rest = ""
        while rest.count('"') % 2 == 0:
            line = _lines(text, 0)
            rest += line
            if not line or len(rest) > csv.field_size_limit():
                raise _Irregular
        return rest

    def tidied_blocks(self) -> Iterator[bytes]:
        self._check_size()
        width, block = len(self.header.names), io.StringIO()
        writer = csv.writer(block, delimiter=self.separator, lineterminator="\n")
        for line, row in itertools.islice(self._numbered_rows(), self.header.rows, None):
            if not any(row):
                continue
            if len(row) < width or any(row[width:]):
                raise InputError("", self._ragged(line, row))
            writer.writerow(row[:width])
            if block.tell() > BLOCK_CHARACTERS:
                yield block.getvalue().encode()
                block.seek(0)
                block.truncate()
        yield block.getvalue().encode()

    def _numbered_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line's number, and then one blank row."""
        with _text(self.opener, self.options) as text:
            lines = (line.rstrip(" \n") + "\n" for line in iter(lambda: _lines(text, 0), ""))
            records = _records(itertools.chain(lines, ["\n"]), self.separator)
            start, following, row = 1, 1, []
            try:
                for row in records:
                    start, following = following, records.line_num + 1
                    yield start, row
            except csv.Error:
                start, row = following, ['"']
        # The blank line added at the end is swallowed if a quote is still open.
        if row:
            raise InputError("", f"a quote that opens on line {start} is never closed")

    def _ragged(self, line: int, row: list[str]) -> str:
        start = self.separator.join(row)[:40]
        if any("\n" in cell for cell in row):
            return f"a quote that opens on line {line} is never closed, or closes on a later row"
        return (
            f"line {line} ({start!r}) has {len(row)} cells, but the header has "
            f"{len(self.header.names)}; correct the line, or give --separator or --header-row"
        )


@dataclass
class _Parser:
    """Turns blocks into columns, and learns on the way which of them Polars can read as numbers."""

    options: ReadOptions
    separator: str
    columns: list[str]
    mark: str = "point"
    plain: set[str] = field(default_factory=set)
    """The columns whose first rows are bare numbers."""
    native: dict[str, type[pl.DataType]] = field(default_factory=dict)
    """Those of them that lose nothing by being parsed as this type. The rest are read as text."""

    def read(self, blocks: Callable[[], Iterator[bytes]], as_text: bool) -> pl.DataFrame:
        parts: list[pl.DataFrame] = []
        rows = 0
        with closing(_ahead(blocks())) as stream:
            for block in filter(None, stream):
                if not rows and not as_text:
                    self._sample(block)
                parts.append(self._parse_numbers(block))
                rows += parts[-1].height
                limits.check_shape(rows, len(self.columns))
        parts = parts or [self._parse(b"", {})]
        frame = pl.concat(parts, how="vertical_relaxed")
        late = [
            name
            for name, dtype in parts[0].schema.items()
            if dtype != pl.String and (name not in self.native or _loses_text(frame[name]))
        ]
        if not late:
            return frame
        return frame.with_columns(pl.concat(self._parse(b, {})[late] for b in _ahead(blocks())))

    def with_numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The plain columns that were read as text become numbers, if they are plain throughout."""
        found = []
        for text in (c for c in frame if c.dtype == pl.String and c.name in self.plain):
            text = cells.blanked(text, cells.missing_spellings(self.options))
            numbers = cells.bare_numbers(text, self.mark)
            exact = cells.magnitude(numbers) < cells.LARGEST_EXACT
            if exact and numbers.count() == text.count() and not cells.is_code(text):
                found.append(numbers)
        return frame.with_columns(found) if found else frame

    def _sample(self, block: bytes) -> None:
        rows = max(LEAST_SAMPLE_ROWS, SAMPLE_CELLS // len(self.columns))
        sample = self._parse(block, {}, rows)
        self.plain, self.mark = cells.plain_columns(sample, self.options)
        for text in (column for column in sample if column.name in self.plain):
            if text.cast(pl.UInt64, strict=False).count() == text.count():
                self.native[text.name] = pl.Int64
            elif not _loses_text(cells.bare_numbers(text, self.mark)):
                self.native[text.name] = pl.Float64

    def _parse_numbers(self, block: bytes) -> pl.DataFrame:
        """Parse a block, first removing from `native` the columns that it shows to be text."""
        try:
            part = self._parse(block, self.native)
        except _Irregular:
            text = self._parse(block, {})
            self._forget(name for name in self.native if not self._fits(text[name]))
            part = self._parse(block, self.native)
        # 007 would become 7. The search spares most blocks a second parse.
        first = part.row(0, named=True)
        whole = [name for name in self.native if not (first[name] or 0) % 1 > 0]
        edge = f'[\n "{self.separator}]'
        if (
            whole
            and pl.Series([b"\n" + block]).cast(pl.String).str.contains(f"{edge}0[0-9]+{edge}")[0]
        ):
            text = self._parse(block, {})
            self._forget(name for name in whole if cells.is_code(text[name]))
            part = part.with_columns(text[name] for name in whole if name not in self.native)
        return part

    def _fits(self, text: pl.Series) -> bool:
        if self.native[text.name] == pl.Int64:
            return text.cast(pl.Int64, strict=False).count() == text.count()
        return cells.bare_numbers(text, self.mark).count() == text.count()

    def _forget(self, columns: Iterable[str]) -> None:
        for name in list(columns):
            del self.native[name]

    def _parse(
        self, block: bytes, types: dict[str, type[pl.DataType]], rows: int | None = None
    ) -> pl.DataFrame:
        """The columns with these types, and the others as text."""
        schema = dict.fromkeys(self.columns, pl.String) | types
        # Polars' own decimal_comma would take the 1.234 that means a thousand for a fraction.
        pointed = self.mark == "comma" and b"." in block
        deferred = [name for name in types if pointed and types[name] == pl.Float64]
        # A line of its own comes first, lest the data's first bytes pass for a compressed file's.
        first_line = self.separator.join("0" * len(schema)).encode() + b"\n"
        try:
            part = pl.read_csv(
                first_line + block,
                skip_lines=1,
                has_header=False,
                separator=self.separator,
                schema=schema | dict.fromkeys(deferred, pl.String),
                null_values=cells.missing_spellings(self.options),
                n_rows=rows,
                decimal_comma=self.mark == "comma",
            )
            if deferred:
                part = part.with_columns(cells.pointed(pl.col(deferred)).cast(pl.Float64))
        except pl.exceptions.PolarsError:
            raise _Irregular from None
        if rows is None and part[self.columns[-1]].has_nulls():
            # Polars pads a short line in silence, so the separators outside quotes are counted.
            outside = b"".join(block.split(b'"')[::2])
            if _count(outside, self.separator) != part.height * (part.width - 1):
                raise _Irregular
        return part


def _loses_text(numbers: pl.Series) -> bool:
    """As floats, long ids lose their last digits, and names such as 1.10 their spelling."""
    if numbers.dtype != pl.Float64:
        return False
    return cells.magnitude(numbers) >= cells.LARGEST_EXACT or names.may_be_names(numbers)


def _ahead(blocks: Iterator[bytes]) -> Generator[bytes, None, None]:
    """The same blocks, each made in another thread while the one before it is parsed."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block
