"""Writing Parquet."""

import os
import re
from pathlib import Path
from typing import IO, Any

import polars as pl


def sink(rows: pl.LazyFrame, file: Path | IO[bytes], **options: Any) -> None:
    """A full disk raises `OSError`. Polars itself reports it as a file out of specification."""
    try:
        rows.sink_parquet(file, **options)
    except pl.exceptions.ComputeError as error:
        if found := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise
