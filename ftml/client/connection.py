"""What every part of the client shares: requests, pages, and finding an experiment by name."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, Self, TypeVar
from urllib.parse import quote

import httpx

from ftml.client.transport import ApiError, Transport
from ftml.errors import Fault
from ftml.references import meant
from ftml.schemas import Experiment, Page, Person

Item = TypeVar("Item")
AnyPage = TypeVar("AnyPage", bound="Page[Any]")
AnyPath = str | os.PathLike[str]
Which = str | Experiment
"""An experiment, its id or its name."""
Filter = str | int | Sequence[str] | Experiment | None

PATIENT = httpx.Timeout(600, connect=10, read=None)


class Connection:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._transport = Transport(url, token)
        self.url = self._transport.url
        self._ids: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections to the server. Leaving a `with` block does so too.

        Example:
            >>> import ftml
            >>> client = ftml.Client()
            >>> client.close()
        """
        self._transport.close()

    def me(self) -> Person:
        """Give the name and role of this client's token.

        Example:
            >>> import ftml
            >>> ftml.Client().me().role
            'admin'
        """
        return Person.model_validate_json(self._get("/v1/me"))

    def _path(self, which: Which, unique: bool = False) -> str:
        return f"/v1/experiments/{segment(self._id(which, unique))}"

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
        found = self._items(Page[Experiment], "/v1/experiments", name=which) if is_name else []
        named = [experiment for experiment in found if experiment.name == which]
        if not named:
            raise ApiError(404, Fault("", f"there is no experiment {which!r:.80}"))
        chosen = meant(which, named, lambda: self.me().name, unique)
        self._ids.add(chosen.id)
        return chosen.id

    def _known(self, answer: bytes) -> Experiment:
        experiment = Experiment.model_validate_json(answer)
        self._ids.add(experiment.id)
        return experiment

    def _query(self, query: Mapping[str, Any]) -> dict[str, Any]:
        other = query.get("other")
        return given({**query, "other": None if other is None else self._id(other)})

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

    def _download(self, file: IO[bytes], path: str, query: Mapping[str, Any]) -> None:
        with self._transport.open("GET", path, params=query, timeout=PATIENT) as response:
            for chunk in response.iter_bytes():
                file.write(chunk)

    def _send(self, method: str, path: str, **request: Any) -> bytes:
        with self._transport.open(method, path, **request) as response:
            return response.read()


def segment(name: str) -> str:
    """A name as one step of a path. Even `..` must not lead elsewhere."""
    return quote(name, safe="").replace(".", "%2E")


def given(query: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value is not None}
