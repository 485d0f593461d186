"""Reading a table from text, Parquet or a workbook, with the same result from each."""

import tempfile
from functools import partial
from pathlib import Path, PurePosixPath
from shutil import copyfileobj

import polars as pl

from ftml.data import archives, cells, limits, workbooks
from ftml.data.datasets import ReadOptions
from ftml.data.delimited import read_delimited
from ftml.data.headers import UNNAMED, column_names
from ftml.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".data", ".parquet", ".xlsx")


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
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        schema = table.collect_schema()
        names = column_names(schema.names())
        limits.check_shape(table.select(pl.len()).collect().item(), len(names))
        for name, dtype in schema.items():
            cells.refuse_nested(name, dtype)
        frame = table.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError("", f"is not a readable Parquet file ({str(error)[:200]})") from None
    frame.columns = names
    # A dictionary lets a small file repeat one long text without end.
    text = frame.select(pl.selectors.string().str.len_bytes().cast(pl.Int64).sum())
    limits.check(sum(column[0] for column in text), limits.MAX_TEXT_BYTES, "bytes of text")
    # pandas saves its index under this name.
    return frame.drop("__index_level_0__", strict=False)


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
