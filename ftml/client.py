"""A typed client of the HTTP API."""

import itertools
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Self, TypeVar
from urllib.parse import quote

import httpx

from ftml.results.figure import Figure, NothingToDraw
from ftml.results.ranking import Table
from ftml.schemas import (
    FINISHED,
    Curve,
    Dataset,
    Experiment,
    Page,
    Plugins,
    Results,
    Run,
    State,
    Workers,
)
from ftml.transport import PATIENCE_SECONDS, ApiError, Transport

if TYPE_CHECKING:
    import polars as pl

__all__ = ["ApiError", "Client"]

Item = TypeVar("Item")
AnyPage = TypeVar("AnyPage", bound="Page[Any]")
Content = Literal["results", "curves", "runs"]

STREAM_SECONDS = 30


class Client:
    """Talks to the server at `url` with the bearer `token`. Default: FTML_URL and FTML_TOKEN.

    With no address, it finds the `ftml serve` of FTML_HOME. With no token, it sends the home's,
    but only to a server that proves to hold it already.

    A refusal raises `ApiError`, and a server that cannot be reached raises `ConnectionError`.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._transport = Transport(url, token)
        self.url = self._transport.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(self, spec: Mapping[str, Any], idempotency_key: str | None = None) -> Experiment:
        """Queue a spec. The same key gives the same experiment again."""
        headers = {"Content-Type": "application/json"}
        if idempotency_key is not None:
            headers["Idempotency-Key"] = idempotency_key
        # NaN is sent as it is, so that the refusal names its field.
        answer = self._send("POST", "/v1/experiments", content=json.dumps(spec), headers=headers)
        return Experiment.model_validate_json(answer)

    def experiment(self, id: str) -> Experiment:
        return Experiment.model_validate_json(self._get(_experiment(id)))

    def experiments(
        self, state: State | None = None, name: str | None = None, limit: int | None = None
    ) -> list[Experiment]:
        """Newest first. `name` is a part of the name, or the start of the id."""
        size = min(limit or 1000, 1000)
        pages = self._pages(Page[Experiment], "/v1/experiments", state=state, name=name, limit=size)
        return list(itertools.islice((item for page in pages for item in page.items), limit))

    def watch(
        self, id: str, timeout: float | None = None, every: float | None = None
    ) -> Iterator[Experiment]:
        """The experiment at each change, until it ends. A server's restart is waited out.

        With `every`, it is given again after so many seconds even if nothing has changed.
        """
        heard = start = time.monotonic()
        longest = min(every or STREAM_SECONDS, STREAM_SECONDS)
        while True:
            left = longest if timeout is None else start + timeout - time.monotonic()
            try:
                for experiment in self._events(id, max(0, min(left, longest))):
                    yield experiment
                    if experiment.state in FINISHED:
                        return
                    heard = time.monotonic()
            except (ConnectionError, ApiError) as error:
                refused = isinstance(error, ApiError) and error.status < 500
                if refused or time.monotonic() - heard > PATIENCE_SECONDS:
                    raise
                time.sleep(0.5)
            if timeout is not None and time.monotonic() - start >= timeout:
                raise TimeoutError(f"experiment {id} has not ended after {timeout:g} s")

    def wait(self, id: str, timeout: float | None = None) -> Experiment:
        """The experiment once it has succeeded, failed or been cancelled."""
        return next(found for found in self.watch(id, timeout) if found.state in FINISHED)

    def cancel(self, id: str) -> Experiment:
        return Experiment.model_validate_json(self._send("POST", f"{_experiment(id)}/cancel"))

    def retry(self, id: str) -> Experiment:
        """Go on with the runs that failed or were cancelled."""
        return Experiment.model_validate_json(self._send("POST", f"{_experiment(id)}/retry"))

    def delete(self, id: str) -> None:
        self._send("DELETE", _experiment(id))

    def results(self, id: str, metric: str | None = None, method: str | None = None) -> Results:
        return self._results(f"{_experiment(id)}/results", metric=metric, method=method)

    def compare(self, id: str, baseline: str, metric: str | None = None) -> Results:
        """Each method minus the one labelled `baseline`, paired by seed."""
        return self._results(f"{_experiment(id)}/compare", baseline=baseline, metric=metric)

    def curves(
        self,
        id: str,
        metric: str | None = None,
        method: str | None = None,
        seed: int | None = None,
        max_points: int | None = None,
    ) -> list[Curve]:
        query = {"metric": metric, "method": method, "seed": seed, "max_points": max_points}
        return self._items(Page[Curve], f"{_experiment(id)}/curves", **query)

    def runs(self, id: str | None = None, **filters: str | float) -> list[Run]:
        """One experiment's runs, or all. `filters` are the parameters of `GET /v1/runs`."""
        return self._items(Page[Run], "/v1/runs", **{"experiment": id, "limit": 5000} | filters)

    def model(self, run_id: int) -> bytes:
        """The run's model file."""
        return self._get(f"/v1/runs/{run_id:d}/model")

    def table(self, id: str, metric: str | None = None, baseline: str | None = None) -> Table:
        """The ranked table of final results."""
        answer = self._get(f"{_experiment(id)}/table", metric=metric, baseline=baseline)
        return Table.model_validate_json(answer)

    def export(self, id: str, content: str, format: str, **filters: str | int | None) -> bytes:
        """The bytes of a file.

        `results`, `curves` and `runs` are `csv` or `parquet`, the `table` is `md` or `tex`, and
        the `spec` is `json`.
        """
        return self._get(f"{_experiment(id)}/export", content=content, format=format, **filters)

    def export_to(
        self, file: BinaryIO, id: str, content: str, format: str, **filters: str | int | None
    ) -> None:
        """Write what `export` gives into an open file, without holding it in memory."""
        query = _given(filters | {"content": content, "format": format})
        with self._transport.open("GET", f"{_experiment(id)}/export", params=query) as response:
            for chunk in response.iter_bytes():
                file.write(chunk)

    def frame(self, id: str, content: Content = "results", **filters: str | int) -> "pl.DataFrame":
        """A Polars data frame. `filters` are `metric`, `method`, `baseline` and `max_points`."""
        import polars as pl

        return pl.read_parquet(self.export(id, content, "parquet", **filters))

    def figure(self, id: str, kind: str | None = None, **options: str | int | None) -> Figure:
        """`curves`, `final` or `bounds`. `options` are the parameters of `GET .../figure`."""
        answer = self._get(f"{_experiment(id)}/figure", kind=kind, **options)
        if not answer:
            raise NothingToDraw("no bounds" if kind == "bounds" else "nothing")
        return Figure(json.loads(answer))

    def add_dataset(
        self,
        name: str,
        files: Sequence[str | os.PathLike[str]],
        options: Mapping[str, Any] | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> Dataset:
        """Upload files, streamed from disk. `on_progress` gets the bytes sent and their total."""
        fields = {key: str(value) for key, value in (options or {}).items() if value is not None}
        with ExitStack() as stack:
            parts = [
                ("file", (p.name, stack.enter_context(p.open("rb")))) for p in map(Path, files)
            ]
            form = httpx.Request("POST", self.url, data={"name": name} | fields, files=parts)
            answer = self._send(
                "POST",
                "/v1/datasets",
                content=_Upload(form, on_progress),
                headers=form.headers,
                timeout=httpx.Timeout(600, connect=10, read=None),
            )
        return Dataset.model_validate_json(answer)

    def datasets(self) -> list[Dataset]:
        return self._items(Page[Dataset], "/v1/datasets")

    def dataset(self, name: str) -> Dataset:
        return Dataset.model_validate_json(self._get(f"/v1/datasets/{_segment(name)}"))

    def delete_dataset(self, name: str) -> None:
        self._send("DELETE", f"/v1/datasets/{_segment(name)}")

    def workers(self) -> Workers:
        return Workers.model_validate_json(self._get("/v1/workers", limit=10_000))

    def plugins(self) -> Plugins:
        """Those that the server accepts in a spec."""
        return Plugins.model_validate_json(self._get("/v1/plugins"))

    def _events(self, id: str, seconds: float) -> Iterator[Experiment]:
        path = f"{_experiment(id)}/events"
        with self._transport.open(
            "GET", path, params={"seconds": seconds}, timeout=seconds + 15
        ) as response:
            # Not iter_lines(), which also splits at U+2028 and the like inside a name.
            rest = b""
            for chunk in response.iter_bytes():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:"):
                        yield Experiment.model_validate_json(line.removeprefix(b"data:"))

    def _results(self, path: str, **query: Any) -> Results:
        first, *rest = self._pages(Results, path, **query)
        items = [item for page in (first, *rest) for item in page.items]
        return Results(items=items, tallies=first.tallies)

    def _items(self, model: type[Page[Item]], path: str, **query: Any) -> list[Item]:
        return [item for page in self._pages(model, path, **query) for item in page.items]

    def _pages(self, model: type[AnyPage], path: str, **query: Any) -> Iterator[AnyPage]:
        while True:
            page = model.model_validate_json(self._get(path, **query))
            yield page
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def _get(self, path: str, **query: Any) -> bytes:
        return self._send("GET", path, params=_given(query))

    def _send(self, method: str, path: str, **request: Any) -> bytes:
        with self._transport.open(method, path, **request) as response:
            return response.read()


def _segment(name: str) -> str:
    """A name as one step of a path. Even `..` must not lead elsewhere."""
    return quote(name, safe="").replace(".", "%2E")


def _experiment(id: str) -> str:
    return f"/v1/experiments/{_segment(id)}"


def _given(query: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value is not None}


@dataclass
class _Upload:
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
