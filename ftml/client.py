"""A typed client of the HTTP API."""

import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Self, TypeVar, overload
from urllib.parse import quote

import httpx

from ftml.errors import Fault, InputError
from ftml.results.figure import Figure, NothingToDraw
from ftml.results.table import Table
from ftml.schemas import (
    FINISHED,
    Curve,
    Dataset,
    Experiment,
    Log,
    LogEntry,
    NewPerson,
    Page,
    Person,
    Plugins,
    Results,
    Role,
    Run,
    State,
    Storage,
    Workers,
)
from ftml.transport import PATIENCE_SECONDS, ApiError, Transport

if TYPE_CHECKING:
    import polars as pl

    from ftml.results.comparison import Comparison

__all__ = ["ApiError", "Client"]

Item = TypeVar("Item")
AnyPage = TypeVar("AnyPage", bound="Page[Any]")
Content = Literal["results", "curves", "runs"]
AnyPath = str | os.PathLike[str]
Which = str | Experiment
"""An experiment, its id or its name."""
Filter = str | int | Sequence[str] | Experiment | None

STREAM_SECONDS = 30
LOG_SECONDS = 0.5


class Client:
    """Talks to the server at `url` with the bearer `token`. Default: FTML_URL and FTML_TOKEN.

    With no address, it finds the `ftml serve` of FTML_HOME. With no token, it sends the home's,
    but only to a server that proves to hold it already.

    An experiment may be given by its name. Of several with one name the newest is meant, but a
    call that would change it is refused.

    A refusal raises `ApiError`, and a server that cannot be reached raises `ConnectionError`.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._transport = Transport(url, token)
        self.url = self._transport.url
        self._ids: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def submit(
        self,
        spec: Mapping[str, Any] | AnyPath,
        idempotency_key: str | None = None,
        data: Any = None,
    ) -> Experiment:
        """Queue a spec, given as a mapping or a file. The same key gives the same experiment again.

        `data` is a frame or files, to upload first under the name in the spec's `data.dataset`.
        """
        from ftml.specs.files import spec_file

        with ExitStack() as stack:
            if isinstance(spec, Mapping):
                # NaN is sent as it is, so that the refusal names its field.
                kind, content = "json", json.dumps(spec).encode()
            else:
                kind, content = "yaml", Path(spec).read_bytes()
                spec = stack.enter_context(spec_file(Path(spec)))
            if data is not None:
                name = isinstance(spec.get("data"), Mapping) and spec["data"].get("dataset")
                if not isinstance(name, str):
                    raise InputError("data.dataset", "must give the name to upload `data` under")
                self.add_dataset(name, data)
            headers = {"Content-Type": f"application/{kind}", "Idempotency-Key": idempotency_key}
            answer = self._send("POST", "/v1/experiments", content=content, headers=_given(headers))
        return self._known(answer)

    def experiment(self, id: Which) -> Experiment:
        return Experiment.model_validate_json(self._get(self._path(id)))

    def experiments(
        self,
        state: State | None = None,
        name: str | None = None,
        limit: int | None = None,
        **filters: str | None,
    ) -> list[Experiment]:
        """Newest first. `name` is a part of the name, or the start of the id.

        `filters` are `search` (words of the name, tags or notes), `tag`, `owner` and `dataset`.
        """
        query = {"state": state, "name": name, "limit": min(limit or 1000, 1000), **filters}
        pages = self._pages(Page[Experiment], "/v1/experiments", **query)
        return list(itertools.islice((item for page in pages for item in page.items), limit))

    def watch(
        self, id: Which, timeout: float | None = None, every: float | None = None
    ) -> Iterator[Experiment]:
        """The experiment at each change, until it ends. A server's restart is waited out.

        With `every`, it is given again after so many seconds even if nothing has changed.
        """
        id = self._id(id)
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

    def wait(self, id: Which, timeout: float | None = None) -> Experiment:
        """The experiment once it has succeeded, failed or been cancelled."""
        return next(found for found in self.watch(id, timeout) if found.state in FINISHED)

    def edit(self, id: Which, **changes: Any) -> Experiment:
        """Change any of `name`, `tags`, `notes` and `priority`."""
        body = {"content": json.dumps(changes), "headers": {"Content-Type": "application/json"}}
        return self._known(self._send("PATCH", self._path(id, unique=True), **body))

    def pause(self, id: Which) -> Experiment:
        """Save it and free its workers. `wait` goes on waiting until it is resumed and ends."""
        return self._known(self._send("POST", f"{self._path(id, unique=True)}/pause"))

    def resume(self, id: Which) -> Experiment:
        return self._known(self._send("POST", f"{self._path(id, unique=True)}/resume"))

    def logs(self, id: Which, follow: bool = False) -> Iterator[LogEntry]:
        """Its log, oldest first. With `follow`, it goes on until the experiment has ended."""
        path, after, heard = f"{self._path(id)}/logs", 0, time.monotonic()
        while True:
            try:
                log = Log.model_validate_json(self._get(path, after=after))
            except (ConnectionError, ApiError) as error:
                refused = isinstance(error, ApiError) and error.status < 500
                if refused or not follow or time.monotonic() - heard > PATIENCE_SECONDS:
                    raise
                time.sleep(LOG_SECONDS)
                continue
            if log.dropped:
                gap = {"source": "ftml", "batch": None, "text": "[earlier entries were dropped]"}
                yield log.items[0].model_copy(update=gap | {"position": after})
            yield from log.items
            after, heard = log.items[-1].position if log.items else after, time.monotonic()
            if log.next_cursor is None:
                if not follow or log.state in FINISHED:
                    return
                time.sleep(LOG_SECONDS)

    def storage(self, id: Which) -> Storage:
        """The bytes that its models, checkpoints, curves and log take."""
        return Storage.model_validate_json(self._get(f"{self._path(id)}/storage"))

    def storages(self, **filters: str | None) -> list[Storage]:
        """The same for every experiment, newest first. `filters` are those of `experiments`."""
        return self._items(Page[Storage], "/v1/storage", **filters)

    def drop_models(self, id: Which) -> None:
        """Remove its models, and keep its results and curves."""
        self._send("DELETE", f"{self._path(id, unique=True)}/models")

    def cancel(self, id: Which) -> Experiment:
        return Experiment.model_validate_json(
            self._send("POST", f"{self._path(id, unique=True)}/cancel")
        )

    def retry(self, id: Which) -> Experiment:
        """Go on with the runs that failed or were cancelled."""
        return Experiment.model_validate_json(
            self._send("POST", f"{self._path(id, unique=True)}/retry")
        )

    def delete(self, id: Which) -> None:
        self._send("DELETE", self._path(id, unique=True))

    def results(self, id: Which, metric: str | None = None, method: str | None = None) -> Results:
        return self._results(f"{self._path(id)}/results", metric=metric, method=method)

    @overload
    def compare(self, id: Which, baseline: str, metric: str | None = None) -> Results: ...

    @overload
    def compare(
        self, id: Which, baseline: str | None = None, metric: str | None = None, *, other: Which
    ) -> "Comparison": ...

    def compare(
        self,
        id: Which,
        baseline: str | None = None,
        metric: str | None = None,
        *,
        other: Which | None = None,
    ) -> "Results | Comparison":
        """Each method minus the one labelled `baseline`, or minus its namesake in `other`."""
        path = f"{self._path(id)}/compare"
        if other is None:
            return self._results(path, baseline=baseline, metric=metric)
        from ftml.results.comparison import Comparison

        answer = self._get(f"{path}/{_segment(self._id(other))}", baseline=baseline, metric=metric)
        return Comparison.model_validate_json(answer)

    def curves(
        self,
        id: Which,
        metric: str | None = None,
        method: str | None = None,
        seed: int | None = None,
        max_points: int | None = None,
    ) -> list[Curve]:
        query = {"metric": metric, "method": method, "seed": seed, "max_points": max_points}
        return self._items(Page[Curve], f"{self._path(id)}/curves", **query)

    def runs(self, id: Which | None = None, **filters: str | float) -> list[Run]:
        """One experiment's runs, or all. `filters` are the parameters of `GET /v1/runs`."""
        id = None if id is None else self._id(id)
        return self._items(Page[Run], "/v1/runs", **{"experiment": id, "limit": 5000} | filters)

    def model(self, run_id: int) -> bytes:
        """The run's model file."""
        return self._get(f"/v1/runs/{run_id:d}/model")

    def table(
        self, id: Which, metric: str | None = None, baseline: str | None = None, **filters: Filter
    ) -> Table:
        """The ranked table of final results. `filters` are `method`, `point` and `other`."""
        answer = self._get(f"{self._path(id)}/table", metric=metric, baseline=baseline, **filters)
        return Table.model_validate_json(answer)

    def export(self, id: Which, content: str, format: str, **filters: Filter) -> bytes:
        """The bytes of a file.

        `results`, `curves` and `runs` are `csv` or `parquet`, the `table` is `md` or `tex`, and
        the `spec` is `json` as it is stored or `yaml` as it was written.
        """
        return self._get(f"{self._path(id)}/export", content=content, format=format, **filters)

    def export_to(
        self, file: BinaryIO, id: Which, content: str, format: str, **filters: Filter
    ) -> None:
        """Write what `export` gives into an open file, without holding it in memory."""
        query = self._query(filters | {"content": content, "format": format})
        with self._transport.open("GET", f"{self._path(id)}/export", params=query) as response:
            for chunk in response.iter_bytes():
                file.write(chunk)

    def frame(self, id: Which, content: Content = "results", **filters: Filter) -> "pl.DataFrame":
        """A Polars data frame. `filters` are the parameters of `GET .../export`."""
        import polars as pl

        return pl.read_parquet(self.export(id, content, "parquet", **filters))

    def figure(self, id: Which, kind: str | None = None, **options: Filter) -> Figure:
        """`curves`, `final` or `bounds`. `options` are the parameters of `GET .../figure`."""
        answer = self._get(f"{self._path(id)}/figure", kind=kind, **options)
        if not answer:
            raise NothingToDraw("no bounds" if kind == "bounds" else "nothing")
        return Figure(json.loads(answer))

    def add_dataset(
        self,
        name: str,
        files: Any,
        options: Mapping[str, Any] | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> Dataset:
        """Upload a Polars or pandas frame, or one or more files, which are streamed from disk.

        `on_progress` gets the bytes sent and their total.
        """
        fields = {key: str(value) for key, value in (options or {}).items() if value is not None}
        with ExitStack() as stack:
            paths = _paths(files) or [_saved(files, stack)]
            parts = [("file", (p.name, stack.enter_context(p.open("rb")))) for p in paths]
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

    def me(self) -> Person:
        """The name and role of this client's token."""
        return Person.model_validate_json(self._get("/v1/me"))

    def add_token(self, name: str, role: Role = "write") -> NewPerson:
        """Make a named token, which cannot be shown again."""
        body = json.dumps({"name": name, "role": role})
        headers = {"Content-Type": "application/json"}
        answer = self._send("POST", "/v1/tokens", content=body, headers=headers)
        return NewPerson.model_validate_json(answer)

    def tokens(self) -> list[Person]:
        return self._items(Page[Person], "/v1/tokens")

    def remove_token(self, name: str) -> None:
        self._send("DELETE", f"/v1/tokens/{_segment(name)}")

    def workers(self) -> Workers:
        return Workers.model_validate_json(self._get("/v1/workers", limit=10_000))

    def plugins(self) -> Plugins:
        """Those that the server accepts in a spec."""
        return Plugins.model_validate_json(self._get("/v1/plugins"))

    def _path(self, which: Which, unique: bool = False) -> str:
        return f"/v1/experiments/{_segment(self._id(which, unique))}"

    def _id(self, which: Which, unique: bool = False) -> str:
        """An id is looked up once, and a name each time, since a newer experiment may take it."""
        if isinstance(which, Experiment):
            return which.id
        if which in self._ids:
            return which
        if re.fullmatch("[0-9a-f]{12}", which):
            try:
                return self._known(self._get(f"/v1/experiments/{which}")).id
            except ApiError as error:
                if error.status != httpx.codes.NOT_FOUND:
                    raise
        is_name = which.isprintable() and 0 < len(which) <= 200
        named = [e.id for e in self.experiments(name=which) if e.name == which] if is_name else []
        if not named:
            raise ApiError(404, Fault("", f"there is no experiment {which!r:.80}"))
        if unique and len(named) > 1:
            ids = ", ".join(named[:5])
            raise InputError("", f"{which!r} fits {len(named)} experiments; give an id: {ids}")
        self._ids.add(named[0])
        return named[0]

    def _known(self, answer: bytes) -> Experiment:
        experiment = Experiment.model_validate_json(answer)
        self._ids.add(experiment.id)
        return experiment

    def _query(self, query: Mapping[str, Any]) -> dict[str, Any]:
        other = query.get("other")
        return _given({**query, "other": None if other is None else self._id(other)})

    def _events(self, id: str, seconds: float) -> Iterator[Experiment]:
        path = f"{self._path(id)}/events"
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
        return self._send("GET", path, params=self._query(query))

    def _send(self, method: str, path: str, **request: Any) -> bytes:
        with self._transport.open(method, path, **request) as response:
            return response.read()


def _segment(name: str) -> str:
    """A name as one step of a path. Even `..` must not lead elsewhere."""
    return quote(name, safe="").replace(".", "%2E")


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
