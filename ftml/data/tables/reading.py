"""Reading a table from text, Parquet or a workbook, with the same result from each."""

import codecs
import io
import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from typing import NamedTuple

import polars as pl

from ftml.data import archives, limits
from ftml.data.datasets import ReadOptions
from ftml.data.tables import cells, workbooks
from ftml.data.tables.column_types import canonical, refuse_nested
from ftml.data.tables.delimited import TextTable
from ftml.data.tables.headers import UNNAMED, column_names
from ftml.data.tables.margins import trimmed
from ftml.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".parquet", ".xlsx")
PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_IGNORE_ZONES = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
_ZONES = threading.Lock()
NOT_A_TABLE = "is not a table in text, Parquet or .xlsx"
_DOCUMENTS = {
    "JSON": rb"""\{\s*"|\[\s*(?:\{\s*"|\[\s*[-"\d]|"[^"]*"\s*[,\]])""",
    "HTML or XML": rb"(?i)<(?:!doctype|\?xml|html|table)\b",
    "a PDF": rb"%PDF-",
    "rich text": rb"\{\\rtf",
}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a]")


class Reading(NamedTuple):
    """A file's table, beside the cells that it was typed from."""

    table: pl.DataFrame
    written: pl.DataFrame
    """The same cells before they were typed. Numbers that may be names are still text here."""


def read_table(
    path: Path | str,
    options: ReadOptions | None = None,
    notes: list[str] | None = None,
    as_text: bool = False,
) -> pl.DataFrame:
    """The table in a file, whose kind is told from its content and never from its name.

    Args:
        path: Delimited text, Parquet or .xlsx, which may be compressed or in an archive.
        options: They settle what the file leaves open, such as its decimal mark.
        notes: What was decided on the way is appended to it.
        as_text: Whether to give the same rows with their text as it was written.

    Raises:
        InputError: The file is no table, is over a limit, or can be read in two ways.

    Example:
        >>> _ = Path("doses.csv").write_text("patient;dose\\nann;1,5\\nbob;2\\n")
        >>> read_table("doses.csv").rows()
        [('ann', 1.5), ('bob', 2.0)]
    """
    notes = [] if notes is None else notes
    return read_file(Path(path), options or ReadOptions(), notes, as_text).table


def read_file(path: Path, options: ReadOptions, notes: list[str], as_text: bool = False) -> Reading:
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


def _read(path: Path, options: ReadOptions, notes: list[str], as_text: bool) -> Reading:
    if archives.first_bytes(path).startswith(b"PAR1\x15"):
        written = _read_parquet(path)
    elif workbooks.is_workbook(path):
        written = workbooks.read_workbook(path, options, notes)
    else:
        return _read_text(path, options, notes, as_text)
    if as_text:
        columns = [c if c.dtype == pl.String else canonical(c) for c in written]
        return Reading(pl.DataFrame(columns), written)
    return Reading(cells.typed(written, options, notes), written)


def _read_text(path: Path, options: ReadOptions, notes: list[str], as_text: bool) -> Reading:
    _require_text(path, options.encoding)
    text = TextTable(partial(_decoded, path, options.encoding), options, notes)
    plain = path if options.encoding == "utf-8" and not archives.may_be_compressed(path) else None
    frame, mark = text.read(plain, as_text)
    written = trimmed(frame, options, notes)
    return Reading(written if as_text else cells.typed(written, text.options, notes, mark), written)


def _require_text(path: Path, encoding: str) -> None:
    with archives.decompressed(path, limits.MAX_TEXT_BYTES) as stream:
        start = stream.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("", "is an .xls file or has a password; save it as plain .xlsx or CSV")
    for kind, pattern in _DOCUMENTS.items():
        if re.match(pattern, start):
            raise InputError("", f"{NOT_A_TABLE}, but {kind}")
    marked = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if marked or encoding.startswith(("utf-16", "utf-32")):
        return
    if len(_CONTROL.findall(start)) > 2 + len(start) // 100:
        raise InputError("", NOT_A_TABLE)
    if b"\0" in start.partition(b"\n")[0]:
        raise InputError("", f"{NOT_A_TABLE}; for UTF-16 give --encoding")


@contextmanager
def _decoded(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    try:
        with archives.decompressed(path, limits.MAX_TEXT_BYTES) as stream:
            yield io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding)
    except UnicodeError:
        raise InputError(
            "encoding",
            f"is not {encoding} text; give its encoding, such as --encoding cp1252 "
            "(Excel's CSV on Windows) or --encoding utf-16 (Excel's Unicode text)",
        ) from None


def _read_parquet(path: Path) -> pl.DataFrame:
    try:
        with _any_time_zone():
            table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            schema = table.collect_schema()
            names = column_names(schema.names())
            limits.check_shape(table.select(pl.len()).collect().item(), len(names))
            for name, dtype in schema.items():
                refuse_nested(name, dtype)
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
                raise InputError("", f"holds several tables, such as {found}; give one of them")
            with destination.open("wb") as file:
                copyfileobj(stream, file)
    if not found:
        raise InputError("", f"holds no file that ends in {', '.join(TABLE_SUFFIXES)}")
    return destination
