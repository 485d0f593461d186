"""CSV and its relatives, read a block at a time so that memory follows the table, not the text.

Polars parses the blocks. A file that it cannot take as it stands (stray quotes, ragged
lines) first goes through the `csv` module, which tidies it or names the line at fault.
"""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from ftml.data import limits
from ftml.data.datasets import ReadOptions
from ftml.data.tables import cells
from ftml.data.tables.headers import HEAD_ROWS, Header, find_header, usual_width
from ftml.data.tables.margins import trimmed
from ftml.data.tables.parsing import Irregular, Parser, occurrences
from ftml.errors import InputError

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

BLOCK_CHARACTERS = 1 << 22
UNCOUNTED_BLOCKS = 6
HEAD_CHARACTERS = 1 << 18
# In order of preference: a comma is the likeliest to be inside a cell.
SEPARATORS = {"tab": "\t", ";": ";", "|": "|", ",": ",", "space": " "}
NOT_A_TABLE = "is not a table in text, Parquet or .xlsx"
_DOCUMENTS = {
    "JSON": rb"""\{\s*"|\[\s*(?:\{\s*"|\[\s*[-"\d]|"[^"]*"\s*[,\]])""",
    "HTML or XML": rb"(?i)<(?:!doctype|\?xml|html|table)\b",
    "a PDF": rb"%PDF-",
    "rich text": rb"\{\\rtf",
}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a]")
_MEASURE = re.compile(r"\W{0,2}\d[\d.,]* ?[^\d,;|\t]{0,4}")


def read_delimited(
    opener: Opener, options: ReadOptions, notes: list[str], as_text: bool
) -> cells.Reading:
    _refuse_other_kinds(opener, options)
    with _text(opener, options) as text:
        head = _lines(text, HEAD_CHARACTERS).split("\n")[:HEAD_ROWS]
    if "\0" in head[0]:
        raise InputError("", f"{NOT_A_TABLE}; for UTF-16 give --encoding")
    separator = options.separator or _likeliest_separator(head)
    options = options.model_copy(update={"separator": separator})
    header = find_header(_head_rows(head, separator), options.header_row, notes)
    literal = options.model_copy(update={"missing": ""})
    file = _File(opener, options, SEPARATORS[separator], header)
    for blocks in (file.blocks, file.tidied_blocks):
        with suppress(Irregular):
            parser = Parser(literal if as_text else options, SEPARATORS[separator], header.names)
            written = trimmed(parser.read(blocks, as_text), options, notes)
            if as_text:
                return cells.Reading(written, written)
            table = cells.typed(parser.with_numbers(written), options, notes, parser.mark)
            return cells.Reading(table, written)
    raise InputError("", NOT_A_TABLE)


def _refuse_other_kinds(opener: Opener, options: ReadOptions) -> None:
    with opener() as stream:
        start = stream.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    for kind, pattern in _DOCUMENTS.items():
        if re.match(pattern, start):
            raise InputError("", f"{NOT_A_TABLE}, but {kind}")
    marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    wide = marked or options.encoding.startswith(("utf-16", "utf-32"))
    if not wide and len(_CONTROL.findall(start)) > 2 + len(start) // 100:
        raise InputError("", NOT_A_TABLE)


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
    most = limits.MAX_LINE_BYTES
    lines, start = text.read(characters) + text.readline(most + 1), 0
    while len(lines) - start > most:
        if not (start := lines.rfind("\n", start, start + most + 1) + 1):
            limits.check(len(lines), most, "characters in a line")
    return lines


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
    """The one that splits the most lines into the same number of cells, and then most numbers."""

    def agreement(separator: str) -> int:
        if not any(SEPARATORS[separator] in line for line in head):
            return 0
        rows = _head_rows(head[:200], separator)
        width = usual_width(rows)
        return sum(len(row) == width for row in rows) if width > 1 else 0

    scores = {separator: agreement(separator) for separator in SEPARATORS if separator != "space"}
    if not (most := max(scores.values())):
        return ","
    best = [separator for separator, score in scores.items() if score == most]
    if len(best) == 1:
        return best[0]

    def numbers(separator: str) -> int:
        rows = _head_rows(head[:200], separator)
        return sum(bool(_MEASURE.fullmatch(cell.strip())) for row in rows for cell in row)

    if not numbers(likeliest := max(best, key=numbers)):
        choices = " or ".join(map(repr, best))
        raise InputError("separator", f"may have {choices} between its cells; give --separator")
    return likeliest


@dataclass(frozen=True)
class _File:
    opener: Opener
    options: ReadOptions
    separator: str
    header: Header

    def blocks(self) -> Iterator[bytes]:
        """The lines below the header, never cut inside quotes."""
        if self.separator == " ":
            raise Irregular
        with _text(self.opener, self.options) as text:
            list(itertools.islice(_records(text, self.separator), self.header.rows))
            for count, block in enumerate(iter(lambda: _lines(text, BLOCK_CHARACTERS), "")):
                if count == UNCOUNTED_BLOCKS:
                    self._check_size()
                if '"' in block:
                    block += self._rest_of_quote(text) if block.count('"') % 2 else ""
                    if f'{self.separator} "' in block:
                        raise Irregular
                yield self._without_blank_lines(block).encode()

    def _check_size(self) -> None:
        """Counting lines is far quicker than parsing them, so a huge file is refused early."""
        lines = -self.header.rows
        with self.opener() as stream:
            while piece := stream.read(1 << 20):
                lines += occurrences(piece, "\n") or occurrences(piece, "\r")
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
                raise Irregular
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
