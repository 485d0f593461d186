"""Choosing the reader for uploaded files, and writing what it reads as the canonical file."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import polars as pl

from ftml.data import archives, limits, miniwiki
from ftml.data.conversion import as_frame
from ftml.data.datasets import ColumnInfo, DatasetInfo, ReadOptions
from ftml.data.images.index import FULL_WHITE, PICTURE_SUFFIXES
from ftml.data.tables import names, parquet, workbooks
from ftml.data.tables.cells import MISSING, stripped, typed
from ftml.data.tables.column_types import column_type
from ftml.data.tables.headers import column_names
from ftml.data.tables.numbers import is_code, refuse_some_percentages
from ftml.data.tables.reading import TABLE_SUFFIXES, read_file, read_table
from ftml.data.tasks import suitability
from ftml.errors import InputError

Format = Literal["table", "miniwiki", "images"]

ROW_GROUP = 1 << 16
PICTURES_TO_TELL = 5
MAX_REMARKS = 10


def ingest(
    files: Sequence[Path], destination: Path, options: ReadOptions | None = None
) -> DatasetInfo:
    """Read uploaded files, and write them as the one file that a data set is stored as.

    Args:
        files: The parts of one table, archives of images, or Mini-Wiki and its word vectors.
        destination: Where to write the table as Parquet, or the images as safetensors.
        options: They settle what the files leave open.

    Returns:
        What was read, with the stored file's content hash.

    Raises:
        InputError: A file cannot be read, is over a limit, or can be read in two ways.

    Example:
        >>> _ = Path("doses.csv").write_text("patient,dose\\nann,1.5\\nbob,2\\n")
        >>> info = ingest([Path("doses.csv")], Path("stored"))
        >>> info.rows, [column.type for column in info.columns]
        (2, ['text', 'number'])
    """
    if not files:
        raise InputError("file", "is required")
    options = options or ReadOptions()
    kind = _likeliest_format(files) if options.format == "auto" else options.format
    notes: list[str] = []
    if kind == "table":
        return _store_table(of_files(files, options, notes), "table", destination, notes)
    if kind == "miniwiki":
        return _store_table(miniwiki.read_miniwiki(files, notes), "miniwiki", destination, notes)
    return _store_pictures(files, destination, options.image_size)


def ingest_frame(table: Any, destination: Path) -> DatasetInfo:
    """Store a table that is in memory, as `ingest` stores one from files.

    Args:
        table: A Polars or pandas frame, a mapping of columns, or a list of rows as mappings.
        destination: Where to write it as Parquet.

    Example:
        >>> ingest_frame({"patient": ["ann", "bob"], "dose": [1.5, 2]}, Path("stored")).rows
        2
    """
    notes: list[str] = []
    return _store_table(of_frame(table, notes), "table", destination, notes)


def of_files(files: Sequence[Path], options: ReadOptions, notes: list[str]) -> pl.DataFrame:
    """The files' table as it is stored, with its types and the spellings of names such as 1.10."""
    frame, written = _read_tables(files, options, notes)
    _require_target(frame, files[0])
    notes += _remarks(frame)
    return frame.hstack(written)


def of_frame(table: Any, notes: list[str]) -> pl.DataFrame:
    """A table from memory as it is stored, as `of_files` gives one from files."""
    frame = as_frame(table).clone()
    if frame.is_empty():
        raise InputError("data", "has no rows")
    limits.check_shape(*frame.shape)
    frame.columns = column_names(frame.columns)
    read = typed(frame, ReadOptions(), notes)
    _check_gaps(read, [frame], ReadOptions())
    written = names.spellings(read, [frame], notes)
    notes += _remarks(read)
    return read.hstack(written)


def _remarks(frame: pl.DataFrame) -> Iterator[str]:
    remarks = itertools.chain.from_iterable(map(suitability.remarks, frame))
    return itertools.islice(remarks, MAX_REMARKS)


def _likeliest_format(files: Sequence[Path]) -> Format:
    pictures = tables = 0
    for path in files:
        with archives.blaming(path):
            if not archives.is_archive(path) or workbooks.is_workbook(path):
                continue
            for name, _ in archives.entries(path):
                if miniwiki.TASK_FILE.search(name):
                    return "miniwiki"
                suffix = PurePosixPath(name).suffix.lower()
                pictures += suffix in PICTURE_SUFFIXES
                tables += suffix in TABLE_SUFFIXES
                if pictures == PICTURES_TO_TELL:
                    return "images"
    return "images" if pictures > tables else "table"


def _read_tables(
    files: Sequence[Path], options: ReadOptions, notes: list[str]
) -> tuple[pl.DataFrame, list[pl.Series]]:
    """The table, and the spellings of its names."""
    if len(files) == 1:
        frame, written = read_file(files[0], options, notes)
        _require_table(frame, files[0])
        _check_gaps(frame, [written], options)
        return frame, names.spellings(frame, [written], notes)
    frame = _stacked(files, options, notes)
    # A name may repeat only across the files, so no one of them knows which text to keep.
    parts = [read_table(path, options, as_text=True) for path in files]
    for name in (column.name for column in frame if column.dtype.is_numeric()):
        if texts := [part[name] for part in parts if part[name].dtype == pl.String]:
            refuse_some_percentages(stripped(pl.concat(texts), options))
    _check_gaps(frame, parts, options)
    return frame, names.spellings(frame, parts, notes)


def _check_gaps(frame: pl.DataFrame, written: Sequence[pl.DataFrame], options: ReadOptions) -> None:
    for column in frame if options.missing is None else ():
        if column.dtype == pl.String and column.has_nulls():
            text = pl.concat(part[column.name].cast(pl.String) for part in written)
            _refuse_na_beside_gaps(text)


def _refuse_na_beside_gaps(written: pl.Series) -> None:
    """In text, NA may be a region or a grade, which must not join the cells that have no value."""
    text = written.str.strip_chars().fill_null("")
    spellings = set(text.filter(text.is_in(["", *MISSING])).unique())
    if "NA" in spellings and (others := sorted(spellings - {"NA"})):
        other = repr(others[0]) if others[0] else "empty cells"
        raise InputError(
            "missing",
            f"the text column {written.name!r} has both 'NA' and {other}, so 'NA' may be a value; "
            "give --missing with every spelling that means no value (`--missing ,` for none), or "
            "replace 'NA' in the table",
        )


def _require_table(table: pl.DataFrame, path: Path) -> None:
    if table.is_empty():
        raise InputError("file", f"{path.name}: has no rows below its header")
    if table.width < 2:
        raise InputError(
            "file",
            f"{path.name}: is not a table of tasks and targets, as it has only one column; if its "
            "cells are separated by spaces, give --separator space",
        )


def _require_target(table: pl.DataFrame, path: Path) -> None:
    """Prose with a comma in each line has columns, but none that could be predicted."""
    filled = [column for column in table if column.count()]
    words = all(column.dtype == pl.String for column in filled) and not any(map(is_code, filled))
    if words and all(column.drop_nulls().is_unique().all() for column in filled):
        cause = "is not a table of tasks and targets, as it has no number and no repeated value"
        raise InputError("file", f"{path.name}: {cause}")


def _stacked(files: Sequence[Path], options: ReadOptions, notes: list[str]) -> pl.DataFrame:
    """Several files with the same columns are the parts of one table."""
    parts: list[pl.DataFrame] = []
    types: dict[str, str] = {}
    for path in files:
        part = read_table(path, options, notes)
        _require_table(part, path)
        with archives.blaming(path):
            if parts and (odd := sorted(set(part.columns) ^ set(parts[0].columns))):
                raise InputError("", f"differs from {files[0].name} in the column {odd[0]!r}")
            for column in filter(pl.Series.count, part):
                kind = column_type(column.dtype).replace("integer", "number")
                if types.setdefault(column.name, kind) != kind:
                    cause = f"has the type {kind}, but {types[column.name]} in an earlier file"
                    raise InputError("", f"the column {column.name!r} {cause}")
            parts.append(part)
            limits.check_shape(sum(map(len, parts)), part.width)
    filled = [
        part.select(c.name for c in part if c.count() or c.name not in types) for part in parts
    ]
    return pl.concat(filled, how="diagonal_relaxed").select(parts[0].columns)


def _store_table(
    frame: pl.DataFrame, kind: Format, destination: Path, notes: list[str]
) -> DatasetInfo:
    parquet.sink(
        frame.lazy(),
        destination,
        # Numbers barely compress, and trying takes four times as long.
        compression="uncompressed",
        statistics=False,
        row_group_size=ROW_GROUP,
        metadata={"ftml": kind},
    )
    columns = [_described(column) for column in frame if not column.name.startswith(names.WRITTEN)]
    return _info(destination, kind, frame.height, columns, list(dict.fromkeys(notes)))


def _described(column: pl.Series) -> ColumnInfo:
    first = column[0] if column[0] is not None else column.first(ignore_nulls=True)
    return ColumnInfo(
        name=column.name,
        type=column_type(column.dtype),
        missing=column.null_count(),
        example=None if first is None else str(first)[:60].replace("\0", " "),
    )


def _store_pictures(files: Sequence[Path], destination: Path, size: int | None) -> DatasetInfo:
    from ftml.data.images.storing import store_pictures

    index = store_pictures(archives.members(files), destination, size)
    splits = ", ".join(f"{count:,} {split}" for split, count in Counter(index.splits).items())
    colour = "grey" if index.channels == 1 else "colour"
    notes = [f"Layout {index.layout}, {index.size}×{index.size} {colour}. Classes: {splits}."]
    if index.white != FULL_WHITE:
        notes.append(
            f"The 16-bit pictures use {index.white.bit_length()} bits, and were scaled so."
        )
    if index.ignored:
        notes.append(f"Other files left out: {index.ignored:,}.")
    return _info(destination, "images", sum(index.counts), [], notes)


def _info(
    stored: Path, kind: Format, rows: int, columns: list[ColumnInfo], notes: list[str]
) -> DatasetInfo:
    with stored.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    size = stored.stat().st_size
    return DatasetInfo(
        format=kind, hash=digest, size_bytes=size, rows=rows, columns=columns, notes=notes
    )
