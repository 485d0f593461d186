import io
import itertools
import tarfile
import zipfile

import pytest

from ftml.data.tasks.grouping import load_task_table
from ftml.data.uploads import ingest_frame
from ftml.specs.regret import RegretData


@pytest.fixture
def saved(tmp_path):
    """Writes text or bytes to a new file."""
    numbers = itertools.count()

    def save(content, name="table.csv"):
        path = tmp_path / str(next(numbers)) / name
        path.parent.mkdir()
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def packed(saved):
    """Writes a mapping of names to texts as a .zip or .tar.* file."""

    def pack(files, name):
        buffer = io.BytesIO()
        if name.endswith(".zip"):
            with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
                for member, text in files.items():
                    archive.writestr(member, text)
        else:
            with tarfile.open(fileobj=buffer, mode=f"w:{name.rpartition('.')[2]}") as archive:
                for member, text in files.items():
                    entry = tarfile.TarInfo(member)
                    entry.size = len(text.encode())
                    archive.addfile(entry, io.BytesIO(text.encode()))
        return saved(buffer.getvalue(), name)

    return pack


@pytest.fixture
def tasks(saved):
    """Stores a mapping of columns, and loads it with `task` and `y` as task and target."""

    def load(columns, classify=False, **settings):
        path = saved(b"", "stored")
        ingest_frame(columns, path)
        settings = {"dataset": "d", "task_column": "task", "target_column": "y", **settings}
        return load_task_table(path, RegretData(**settings), classify)

    return load
