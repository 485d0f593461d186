"""Checking that a bundle's data is a stored data set within the limits of an upload."""

import math
from pathlib import Path

from ftml.data import limits
from ftml.data.datasets import DatasetInfo
from ftml.data.images.index import read_index
from ftml.errors import InputError


def check(path: Path, info: DatasetInfo) -> None:
    rows = _pictures(path) if info.format == "images" else _table(path, info)
    if (rows, path.stat().st_size) != (info.rows, info.size_bytes):
        raise InputError("", "is not of the size that its description gives")


def _table(path: Path, info: DatasetInfo) -> int:
    """Polars reads it in pieces, since a small file can stand for a very large table."""
    import polars as pl

    try:
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        schema = table.collect_schema()
        rows: int = table.select(pl.len()).collect().item()
        limits.check_shape(rows, len(info.columns))
        # After the columns that are described, it may keep how each was spelt.
        names = [column.name for column in info.columns]
        if schema.names()[: len(names)] != names or len(schema) > 2 * len(names):
            raise InputError("", "does not have the columns that its description gives")
        if any(kind.is_nested() or kind in (pl.Binary, pl.Object) for kind in schema.values()):
            raise InputError("", "has a column that is neither numbers, dates nor text")
        texts = pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String)
        sizes = table.select(texts.str.len_bytes().cast(pl.Int64).sum()).collect(engine="streaming")
        limits.check(sum(own.item() or 0 for own in sizes), limits.MAX_TEXT_BYTES, "bytes of text")
        table.select(pl.all().max()).collect(engine="streaming")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError("", f"is not a readable table ({str(error)[:200]})") from None
    return rows


def _pictures(path: Path) -> int:
    from pydantic import TypeAdapter, ValidationError
    from safetensors import SafetensorError, safe_open

    from ftml.data.images.storing import MAX_DECODED_BYTES, MAX_SIZE, MIN_SIZE

    index = read_index(path)
    try:
        index = TypeAdapter(type(index)).validate_python(vars(index))
        with safe_open(path, "numpy") as file:
            tensor = file.get_slice("pictures")
            found = tensor.get_dtype(), tensor.get_shape()
    except (SafetensorError, ValidationError):
        raise InputError("", "does not hold pictures") from None
    shape = [sum(index.counts), index.channels, index.size, index.size]
    is_even = len(index.classes) == len(index.counts) == len(index.splits)
    is_usual = index.channels in (1, 3) and MIN_SIZE <= index.size <= MAX_SIZE
    if found != ("U8", shape) or min(index.counts, default=0) < 1 or not (is_even and is_usual):
        raise InputError("", "does not hold the pictures that its index lists")
    limits.check(math.prod(shape), MAX_DECODED_BYTES, "bytes of pictures")
    return shape[0]
