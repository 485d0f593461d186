"""Reading a table from text, Parquet or a workbook, with the same result from each."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from shutil import copyfileobj

import polars as pl

from ftml.data import archives, limits
from ftml.data.datasets import ReadOptions
from ftml.data.tables import cells, workbooks
from ftml.data.tables.delimited import read_delimited
from ftml.data.tables.headers import UNNAMED, column_names
from ftml.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".parquet", ".xlsx")
PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_IGNORE_ZONES = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_ZONES = threading.Lock()


def read_table(
    path: Path | str,
    options: ReadOptions | None = None,
    notes: list[str] | None = None,
    as_text: bool = False,
) -> pl.DataFrame:
    """The table in a file, whose kind is told from its content and never from its name.

    What was decided on the way is appended to `notes`. With `as_text`, it gives the same rows
    with their text as it was written.
    """
    notes = [] if notes is None else notes
    return read_file(Path(path), options or ReadOptions(), notes, as_text).table


def read_file(
    path: Path, options: ReadOptions, notes: list[str], as_text: bool = False
) -> cells.Reading:
    """What `read_table` gives, beside the cells that it was typed from."""
    with archives.blaming(path):
        if archives.is_archive(path) and not workbooks.is_workbook(path):
            with tempfile.TemporaryDirectory() as folder:
                read = _read(_only_table(path, Path(folder) / "table"), options, notes, as_text)
        else:
            read = _read(path, options, notes, as_text)
    # Separators at the ends of lines leave columns with neither a name nor a value.
    spare = [c.name for c in read.table if UNNAMED.fullmatch(c.name) and len(c) and not c.count()]
    return read._replace(table=read.table.drop(spare)) if spare else read


def _read(path: Path, options: ReadOptions, notes: list[str], as_text: bool) -> cells.Reading:
    start = archives.first_bytes(path)
    if (parquet := start.startswith(b"PAR1\x15")) or workbooks.is_workbook(path):
        frame = _read_parquet(path) if parquet else workbooks.read_workbook(path, options, notes)
        table = cells.untyped(frame) if as_text else cells.typed(frame, options, notes)
        return cells.Reading(table, frame)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("", "is an .xls file or has a password; save it as plain .xlsx or CSV")
    opener = partial(archives.decompressed, path, limits.MAX_TEXT_BYTES)
    return read_delimited(opener, options, notes, as_text)


def _read_parquet(path: Path) -> pl.DataFrame:
    try:
        with _any_time_zone():
            table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            schema = table.collect_schema()
            names = column_names(schema.names())
            limits.check_shape(table.select(pl.len()).collect().item(), len(names))
            for name, dtype in schema.items():
                cells.refuse_nested(name, dtype)
            frame = pl.DataFrame(list(map(_in_utc, table.collect())))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError("", f"is not a readable Parquet file ({str(error)[:200]})") from None
    frame.columns = names
    # A dictionary lets a small file repeat one long text without end.
    limits.check(sum(map(_text_bytes, frame)), limits.MAX_TEXT_BYTES, "bytes of text")
    return frame.drop(name for name in names if PANDAS_INDEX.fullmatch(name))


@contextmanager
def _any_time_zone() -> Iterator[None]:
    """Polars has no other way to open a file with a zone such as +05:30, or one unknown to it."""
    with _ZONES:
        ours = _IGNORE_ZONES not in os.environ
        os.environ.setdefault(_IGNORE_ZONES, "1")
        try:
            yield
        finally:
            if ours:
                del os.environ[_IGNORE_ZONES]


def _in_utc(column: pl.Series) -> pl.Series:
    """Parquet stores a moment in UTC, so its zone is only a label."""
    if isinstance(dtype := column.dtype, pl.Datetime) and dtype.time_zone:
        return column.to_physical().cast(pl.Datetime(dtype.time_unit))
    return column


def _text_bytes(column: pl.Series) -> int:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return 0
    lengths = column.str.len_bytes() if column.dtype == pl.String else column.cat.len_bytes()
    return int(lengths.cast(pl.Int64).sum())


def _only_table(archive: Path, destination: Path) -> Path:
    found = []
    for name, stream in archives.entries(archive, limits.MAX_TEXT_BYTES):
        if PurePosixPath(name).suffix.lower() in TABLE_SUFFIXES:
            found.append(name)
            if len(found) > 1:
                raise InputError("", f"holds several tables, such as {found}; upload one of them")
            with destination.open("wb") as file:
                copyfileobj(stream, file)
    if not found:
        raise InputError("", f"holds no file that ends in {', '.join(TABLE_SUFFIXES)}")
    return destination
