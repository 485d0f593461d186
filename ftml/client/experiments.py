"""The client's calls that start, follow and steer experiments."""

import itertools
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ftml.client.connection import AnyPath, Which, given
from ftml.client.datasets import Datasets
from ftml.client.transport import PATIENCE_SECONDS, ApiError
from ftml.errors import InputError
from ftml.schemas import (
    FINISHED,
    Experiment,
    Log,
    LogEntry,
    Page,
    State,
    Storage,
)

STREAM_SECONDS = 30
LOG_SECONDS = 0.5


class Experiments(Datasets):
    def submit(
        self,
        spec: Mapping[str, Any] | AnyPath,
        idempotency_key: str | None = None,
        data: Any = None,
    ) -> Experiment:
        """Queue an experiment, and return without waiting for it.

        Args:
            spec: The experiment, as a mapping or as the path of a YAML or JSON file.
            idempotency_key: Submitting again with the same key gives the same experiment, so that a
                submission is safe to repeat.
            data: A frame or files, to upload first under the name in the spec's `data.dataset`.

        Raises:
            InputError: The spec is not valid. Its `faults` name each field and cause.

        Example:
            >>> import ftml
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 6}
            >>> client = ftml.Client()
            >>> experiment = client.submit(spec | {"name": "trial run"})
            >>> experiment.progress.total
            6
            >>> client.wait(experiment).state
            'succeeded'
        """
        from ftml.specs.text import spec_file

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
            answer = self._send("POST", "/v1/experiments", content=content, headers=given(headers))
        return self._known(answer)

    def experiment(self, id: Which) -> Experiment:
        """Give an experiment's present state, progress and spec.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> ftml.Client().experiment("demo").progress.succeeded
            40
        """
        return Experiment.model_validate_json(self._get(self._path(id)))

    def experiments(
        self,
        state: State | None = None,
        name: str | None = None,
        limit: int | None = None,
        **filters: str | None,
    ) -> list[Experiment]:
        """List experiments, newest first.

        Args:
            state: Only those in this state.
            name: Only those whose name contains this text, or whose id starts with it.
            limit: The most to return. Default: all.
            **filters: `search` takes words from the name, tags or notes. The others are `tag`,
                `owner` and `dataset`.

        Example:
            >>> import ftml
            >>> [found.name for found in ftml.Client().experiments("succeeded", "demo", 1)]
            ['demo']
        """
        query = {"state": state, "name": name, "limit": min(limit or 1000, 1000), **filters}
        pages = self._pages(Page[Experiment], "/v1/experiments", **query)
        return list(itertools.islice((item for page in pages for item in page.items), limit))

    def watch(
        self, id: Which, timeout: float | None = None, every: float | None = None
    ) -> Iterator[Experiment]:
        """Yield the experiment each time that it changes, until it ends.

        If the server restarts meanwhile, this waits for it to come back.

        Args:
            id: The experiment, its id or its name.
            timeout: The most seconds to wait. Default: no limit.
            every: Also yield after so many seconds if nothing has changed.

        Raises:
            TimeoutError: The experiment has not ended within `timeout`.

        Example:
            >>> import ftml
            >>> for latest in ftml.Client().watch("demo"):
            ...     print(f"{latest.progress.fraction:.0%}")
            100%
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
        """Wait until the experiment has succeeded, failed or been cancelled, and return it.

        Args:
            id: The experiment, its id or its name.
            timeout: The most seconds to wait. Default: no limit.

        Raises:
            TimeoutError: The experiment has not ended within `timeout`.

        Example:
            >>> import ftml
            >>> ftml.Client().wait("demo", timeout=60).state
            'succeeded'
        """
        return next(found for found in self.watch(id, timeout) if found.state in FINISHED)

    def edit(self, id: Which, **changes: Any) -> Experiment:
        """Change how an experiment is described, or its place in the queue.

        Args:
            id: The experiment, its id or its name.
            **changes: Any of `name`, `tags`, `notes` and `priority`. New tags replace the old ones.

        Example:
            >>> import ftml
            >>> ftml.Client().edit("demo", tags=["first"], notes="It works.").tags
            ['first']
        """
        body = {"content": json.dumps(changes), "headers": {"Content-Type": "application/json"}}
        return self._known(self._send("PATCH", self._path(id, unique=True), **body))

    def pause(self, id: Which) -> Experiment:
        """Save an experiment's progress and free its workers, until `resume`.

        A paused experiment has not ended, so `wait` goes on waiting for it.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> spec = client.experiment("demo").spec | {"name": "long", "seeds": 500}
            >>> client.pause(experiment := client.submit(spec)).state
            'paused'
            >>> client.delete(experiment)
        """
        return self._known(self._send("POST", f"{self._path(id, unique=True)}/pause"))

    def resume(self, id: Which) -> Experiment:
        """Queue a paused experiment again. Its results are those of an unbroken run.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> spec = client.experiment("demo").spec | {"name": "long", "seeds": 500}
            >>> experiment = client.pause(client.submit(spec))
            >>> client.resume(experiment).state in ("queued", "running")
            True
            >>> client.delete(experiment)
        """
        return self._known(self._send("POST", f"{self._path(id, unique=True)}/resume"))

    def logs(self, id: Which, follow: bool = False) -> Iterator[LogEntry]:
        """Yield the entries of an experiment's log, oldest first.

        Args:
            id: The experiment, its id or its name.
            follow: Keep yielding new entries until the experiment has ended.

        Example:
            >>> import ftml
            >>> [entry.text for entry in ftml.Client().logs("demo")][-1]
            'the experiment succeeded'
        """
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
        """Give the bytes that an experiment's models, checkpoints, curves and log take.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> ftml.Client().storage("demo").curves > 0
            True
        """
        return Storage.model_validate_json(self._get(f"{self._path(id)}/storage"))

    def storages(self, **filters: str | None) -> list[Storage]:
        """Give what `storage` does for every experiment, newest first.

        Args:
            **filters: Those of `experiments`.

        Example:
            >>> import ftml
            >>> [used.name for used in ftml.Client().storages(name="demo")][-1]
            'demo'
        """
        return self._items(Page[Storage], "/v1/storage", **filters)

    def drop_models(self, id: Which) -> None:
        """Remove an experiment's models to free space. Its results and curves stay.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 2}
            >>> experiment = client.wait(client.submit(spec))
            >>> client.drop_models(experiment)
            >>> client.storage(experiment).models
            0
        """
        self._send("DELETE", f"{self._path(id, unique=True)}/models")

    def cancel(self, id: Which) -> Experiment:
        """Stop an experiment's unfinished runs. What has finished is kept, and `retry` goes on.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> spec = client.experiment("demo").spec | {"name": "long", "seeds": 500}
            >>> client.cancel(experiment := client.submit(spec)).state
            'cancelled'
            >>> client.delete(experiment)
        """
        return Experiment.model_validate_json(
            self._send("POST", f"{self._path(id, unique=True)}/cancel")
        )

    def retry(self, id: Which) -> Experiment:
        """Queue again the runs that failed or were cancelled. Those that succeeded are kept.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> spec = client.experiment("demo").spec | {"name": "long", "seeds": 500}
            >>> experiment = client.cancel(client.submit(spec))
            >>> client.retry(experiment).progress.cancelled
            0
            >>> client.delete(experiment)
        """
        return Experiment.model_validate_json(
            self._send("POST", f"{self._path(id, unique=True)}/retry")
        )

    def delete(self, id: Which) -> None:
        """Stop an experiment, and remove it with its results, curves, log and models.

        Args:
            id: The experiment, its id or its name.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
            >>> spec = {"kind": "regret", "data": data, "methods": ["fal"], "seeds": 2}
            >>> client.delete(client.submit(spec | {"name": "mistake"}))
            >>> client.experiments(name="mistake")
            []
        """
        self._send("DELETE", self._path(id, unique=True))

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
