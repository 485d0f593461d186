"""Writing a file that takes a while to make."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import IO


@contextmanager
def drafted(path: str | PathLike[str] | None) -> Iterator[IO[bytes]]:
    """An earlier file is kept until the block has made the new one whole. None is stdout."""
    with tempfile.TemporaryFile(prefix="ftml-") as draft:
        yield draft
        draft.seek(0)
        with nullcontext(sys.stdout.buffer) if path is None else Path(path).open("wb") as file:
            shutil.copyfileobj(draft, file)
