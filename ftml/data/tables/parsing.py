"""From blocks of delimited text to columns.

Polars reads a column as numbers only where that loses nothing. The others stay text for `cells`.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from ftml.data import limits
from ftml.data.datasets import ReadOptions
from ftml.data.tables import cells, names

SAMPLE_CELLS = 20_000
LEAST_SAMPLE_ROWS = 50

_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Irregular(Exception):
    """The text needs tidying before Polars can read it."""


def occurrences(content: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord(character)))


@dataclass
class Parser:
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
                part = self._parse_numbers(block)
                parts.append(part if as_text else self._with_missing_words(part, block))
                rows += parts[-1].height
                limits.check_shape(rows, len(self.columns))
        parts = parts or [self._parse(b"", {})]
        frame = pl.concat(parts, how="vertical_relaxed")
        # A column that only later rows showed to need its text is read again.
        numbers = [name for name, dtype in parts[0].schema.items() if dtype != pl.String]
        late = [name for name in numbers if name not in self.native or _loses_digits(frame[name])]
        floats = (frame[n] for n in numbers if n not in late and self.native[n] == pl.Float64)
        if doubtful := list(filter(names.may_be_names, floats)):
            late += self._spelled_two_ways(doubtful, blocks())
        if not late:
            return frame
        return frame.with_columns(pl.concat(self._parse(b, {})[late] for b in _ahead(blocks())))

    def _spelled_two_ways(self, columns: list[pl.Series], blocks: Iterator[bytes]) -> list[str]:
        """Those in which a number has two spellings. Of the text, only a few hashes are held."""
        repeats = {column.name: column.is_duplicated() for column in columns}
        hashes: dict[str, list[pl.Series]] = {name: [] for name in repeats}
        start = 0
        for block in _ahead(blocks):
            text = self._parse(block, {})
            for name, repeated in repeats.items():
                hashes[name].append(text[name].filter(repeated.slice(start, len(text))).hash())
            start += len(text)
        return [
            column.name
            for column in columns
            if pl.concat(hashes[column.name]).n_unique()
            > column.filter(repeats[column.name]).n_unique()
        ]

    def with_numbers(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The plain columns that were read as text become numbers, if they are plain throughout."""
        found = []
        for text in (c for c in frame if c.dtype == pl.String and c.name in self.plain):
            numbers = _bare_numbers(text, self.mark)
            if numbers.count() < text.count() or cells.magnitude(numbers) >= cells.LARGEST_EXACT:
                continue
            if not cells.is_code(text.filter(numbers == numbers.floor())):
                found.append(numbers)
        return frame.with_columns(found) if found else frame

    def _sample(self, block: bytes) -> None:
        """Int64 takes no 7.0 or 1E1, so a column of names that it can read has lost no spelling."""
        rows = max(LEAST_SAMPLE_ROWS, SAMPLE_CELLS // len(self.columns))
        sample = self._parse(block, {}, rows)
        self.plain, self.mark = _plain_columns(sample, self.options)
        for text in (column for column in sample if column.name in self.plain):
            if text.cast(pl.Int64, strict=False).count() == text.count():
                self.native[text.name] = pl.Int64
                continue
            numbers = _bare_numbers(text, self.mark)
            if not (_loses_digits(numbers) or names.may_be_names(numbers)):
                self.native[text.name] = pl.Float64

    def _parse_numbers(self, block: bytes) -> pl.DataFrame:
        """Parse a block, first removing from `native` the columns that it shows to be text."""
        try:
            part = self._parse(block, self.native)
        except Irregular:
            text = self._parse(block, {})
            self._forget(name for name in self.native if not self._fits(text[name]))
            part = self._parse(block, self.native)
        # 007 would become 7. The search spares most blocks a second parse.
        first = part.row(0, named=True)
        whole = [name for name in self.native if not (first[name] or 0) % 1 > 0]
        if whole and self._has_padded_digits(block):
            text = self._parse(block, {})
            self._forget(name for name in whole if cells.is_code(text[name]))
            part = part.with_columns(text[name] for name in whole if name not in self.native)
        return part

    def _with_missing_words(self, part: pl.DataFrame, block: bytes) -> pl.DataFrame:
        """In a column of text NA may be a value, so it is kept for `cells` to tell the user of."""
        gaps = [c.name for c in part if c.name not in self.plain and c.has_nulls()]
        if not gaps or self.options.missing is not None:
            return part
        if not pl.Series([block]).cast(pl.String).str.contains_any(list(cells.MISSING)).any():
            return part
        literal = replace(self, options=self.options.model_copy(update={"missing": ""}))
        return part.with_columns(literal._parse(block, {})[gaps])

    def _has_padded_digits(self, block: bytes) -> bool:
        edge, text = f'[\n "{self.separator}]', pl.Series([b"\n" + block]).cast(pl.String)
        return text.str.contains(f"{edge}0[0-9]+{edge}").any()

    def _fits(self, text: pl.Series) -> bool:
        if self.native[text.name] == pl.Int64:
            return text.cast(pl.Int64, strict=False).count() == text.count()
        return _bare_numbers(text, self.mark).count() == text.count()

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
            raise Irregular from None
        if rows is None and part[self.columns[-1]].has_nulls():
            # Polars pads a short line in silence, so the separators outside quotes are counted.
            outside = b"".join(block.split(b'"')[::2])
            if occurrences(outside, self.separator) != part.height * (part.width - 1):
                raise Irregular
        return part


def _loses_digits(numbers: pl.Series) -> bool:
    """As floats, long ids lose their last digits."""
    return numbers.dtype == pl.Float64 and cells.magnitude(numbers) >= cells.LARGEST_EXACT


def _ahead(blocks: Iterator[bytes]) -> Generator[bytes, None, None]:
    """The same blocks, each made in another thread while the one before it is parsed."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield block


def _plain_columns(sample: pl.DataFrame, options: ReadOptions) -> tuple[set[str], str]:
    """The text columns that hold bare numbers with one meaning, and their decimal mark."""
    # All cells go in one series: a query for each column would take seconds on a wide table.
    cell = pl.first().str.strip_chars()
    tests = {
        "filled": cell.is_not_null(),
        "point": cell.cast(pl.Float64, strict=False).is_not_null(),
        "comma": cells.pointed(cell).cast(pl.Float64, strict=False).is_not_null(),
        "padded": cell.str.contains(cells.ZERO_PADDED),
        "marked": cell.str.contains("[.,]"),
        "doubtful": cell.str.contains(_EITHER_WAY),
    }
    stacked = pl.concat(sample.get_columns(), rechunk=True).to_frame().lazy()
    passed = stacked.select(**tests).fill_null(False).collect()
    count = {test.name: test.to_numpy().reshape(sample.shape[::-1]).sum(axis=1) for test in passed}
    columns = np.array(sample.columns, dtype=object)
    uncoded = (count["filled"] > 0) & (count["padded"] == 0)
    found = {m: set(columns[uncoded & (count[m] == count["filled"])]) for m in ("point", "comma")}
    doubtful = set(columns[(count["marked"] > 0) & (count["marked"] == count["doubtful"])])
    points, commas = found["point"] - doubtful, found["comma"] - doubtful
    if options.decimal:
        return found[options.decimal], options.decimal
    if commas - points or (options.separator == ";" and not points - commas):
        return commas, "comma"
    return points if options.separator == ";" else found["point"], "point"


def _bare_numbers(text: pl.Series, mark: str) -> pl.Series:
    """The cells that the CSV parser would read as numbers, with null for the others."""
    if mark == "comma":
        text = text.to_frame().select(cells.pointed(pl.first())).to_series()
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.count() == text.count():
        return numbers
    return text.str.strip_chars_start(" \t").cast(pl.Float64, strict=False)
