"""The client's calls on data sets."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from ftml.client.connection import PATIENT, Connection, segment
from ftml.errors import InputError
from ftml.schemas import Dataset, Page


class Datasets(Connection):
    def add_dataset(
        self,
        name: str,
        files: Any,
        options: Mapping[str, Any] | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> Dataset:
        """Upload a data set. If the name exists already, this becomes its newest version.

        Args:
            name: The name that specs use in `data.dataset`.
            files: A path or a list of paths, which are streamed from disk, or a Polars or pandas
                frame.
            options: How to read the files, as `ftml data add` takes it, such as `{"separator":
                ";"}`.
            on_progress: It is called with the bytes sent so far, and their total.

        Example:
            >>> import ftml
            >>> import polars as pl
            >>> client = ftml.Client()
            >>> rows = pl.DataFrame({"shop": ["a", "a", "b"], "price": [1, 2, 3]})
            >>> client.add_dataset("three-rows", rows).info.rows
            3
            >>> client.delete_dataset("three-rows")
        """
        fields = {key: str(value) for key, value in (options or {}).items() if value is not None}
        with ExitStack() as stack:
            paths = _paths(files) or [_saved(files, stack)]
            parts = [("file", (p.name, stack.enter_context(p.open("rb")))) for p in paths]
            form = httpx.Request("POST", self.url, data={"name": name} | fields, files=parts)
            answer = self._send(
                "POST",
                "/v1/datasets",
                content=_FormBody(form, on_progress),
                headers=form.headers,
                timeout=PATIENT,
            )
        return Dataset.model_validate_json(answer)

    def datasets(self) -> list[Dataset]:
        """List the server's data sets.

        Example:
            >>> import ftml
            >>> import polars as pl
            >>> client = ftml.Client()
            >>> rows = pl.DataFrame({"shop": ["a", "a", "b"], "price": [1, 2, 3]})
            >>> added = client.add_dataset("prices", rows)
            >>> "prices" in [dataset.name for dataset in client.datasets()]
            True
        """
        return self._items(Page[Dataset], "/v1/datasets")

    def dataset(self, name: str) -> Dataset:
        """Describe a data set: its columns, its size and its versions.

        Args:
            name: The name that it was uploaded under.

        Example:
            >>> import ftml
            >>> import polars as pl
            >>> client = ftml.Client()
            >>> rows = pl.DataFrame({"shop": ["a", "a", "b"], "price": [1, 2, 3]})
            >>> added = client.add_dataset("prices", rows)
            >>> client.dataset("prices").info.rows
            3
        """
        return Dataset.model_validate_json(self._get(f"/v1/datasets/{segment(name)}"))

    def delete_dataset(self, name: str) -> None:
        """Remove a data set with all its versions. This is refused while an experiment uses it.

        Args:
            name: The name that it was uploaded under.

        Example:
            >>> import ftml
            >>> import polars as pl
            >>> client = ftml.Client()
            >>> rows = pl.DataFrame({"shop": ["a", "a", "b"], "price": [1, 2, 3]})
            >>> client.delete_dataset(client.add_dataset("prices", rows).name)
        """
        self._send("DELETE", f"/v1/datasets/{segment(name)}")


def _paths(data: Any) -> list[Path]:
    """None, unless the data is a path or a list of them."""
    files = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(files, Sequence) and all(isinstance(file, str | os.PathLike) for file in files):
        if not files:
            raise InputError("file", "is required")
        return list(map(Path, files))
    return []


def _saved(frame: Any, stack: ExitStack) -> Path:
    """As a Parquet file that lasts as long as `stack`."""
    from ftml.data.conversion import as_frame

    path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ftml-")), "frame.parquet")
    as_frame(frame).write_parquet(path)
    return path


@dataclass
class _FormBody:
    """A form's body, which reports its progress, and starts again each time that it is sent."""

    form: httpx.Request
    report: Callable[[int, int], None] | None

    def __iter__(self) -> Iterator[bytes]:
        assert isinstance(self.form.stream, httpx.SyncByteStream)
        sent, total = 0, int(self.form.headers["Content-Length"])
        for chunk in self.form.stream:
            yield chunk
            sent += len(chunk)
            if self.report:
                self.report(sent, total)
