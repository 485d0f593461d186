"""Reaching the experiments: at FTML_URL, or else in FTML_HOME.

Starting an API takes longer than most requests, so the commonest ones reach FTML_HOME without it.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ftml.cli.terminal import Update
from ftml.errors import InputError
from ftml.references import ambiguous, meant

if TYPE_CHECKING:
    from ftml.cli.stack import Stack
    from ftml.client import Client
    from ftml.results.figure import Format
    from ftml.results.text_table import ResultTable
    from ftml.schemas import Dataset, Experiment, State

MAX_MATCHES = 1000


def is_remote() -> bool:
    return bool(os.environ.get("FTML_URL"))


@contextmanager
def connect() -> Iterator["Client"]:
    """A client of FTML_URL, or of an embedded API with no workers."""
    with connect_with_workers(0) as (client, _):
        yield client


@contextmanager
def connect_with_workers(workers: int | None) -> Iterator[tuple["Client", "Stack | None"]]:
    """A client of FTML_URL, or else of a new stack with so many workers (None: as many as fit)."""
    with ExitStack() as exits:
        stack = url = token = None
        if not is_remote():
            from ftml.cli.stack import embedded_stack

            stack = exits.enter_context(embedded_stack(workers))
            url, token = stack.url, stack.credentials.token
        from ftml.client import Client

        yield exits.enter_context(Client(url, token)), stack


def list_experiments(
    limit: int, state: "State | None" = None, **filters: str | None
) -> "list[Experiment]":
    """Newest first. `filters` are those of `GET /v1/experiments`."""
    given = {field: text for field, text in filters.items() if text is not None}
    if not all(re.fullmatch(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,200}", t) for t in given.values()):
        return []
    if is_remote():
        with connect() as client:
            return client.experiments(state, limit=limit, **given)
    from ftml.service.settings import Settings

    settings = Settings.from_environment()
    if not (settings.database_url or any(settings.home.glob("*"))):
        return []  # Nothing is stored yet, and looking is no reason to create a database.
    from ftml.service import experiments
    from ftml.service.context import open_service
    from ftml.service.queries import ExperimentQuery

    query = ExperimentQuery.model_validate({"state": state, "limit": limit, **given})
    return experiments.page(open_service(settings), query).items


def add_dataset(
    name: str, files: Sequence[Path], options: Mapping[str, Any], update: Update
) -> "Dataset":
    if is_remote():
        with connect() as client:
            return client.add_dataset(name, files, options, lambda sent, size: update(sent / size))
    from ftml.data.datasets import ReadOptions
    from ftml.service import datasets
    from ftml.service.context import open_service

    service = open_service()
    service.store.require_there()
    return datasets.add(service, name, files, ReadOptions.parse(options))


def table(id: str, **view: Any) -> "ResultTable":
    if is_remote():
        with connect() as client:
            return client.table(id, **view)
    from ftml.service import reports
    from ftml.service.context import open_service

    return reports.table(open_service(), id, **view)


def export(file: IO[bytes], id: str, content: str, format: str, **filters: Any) -> None:
    if is_remote():
        with connect() as client:
            return client.export_to(file, id, content, format, **filters)
    from ftml.service import exports
    from ftml.service.context import open_service

    query = exports.ExportQuery.parse(content=content, format=format, **filters)
    return exports.write(open_service(), id, query, file)


def figure(id: str, format: "Format", kind: str | None, other: str | None, **view: Any) -> bytes:
    """A server draws it, since loading the chart library takes ten times as long as drawing."""
    if is_remote():
        with connect() as client:
            return client.figure_file(id, format, kind, other=other, **view)
    from ftml.results.views import FigureView
    from ftml.service import reports
    from ftml.service.context import open_service

    drawn = reports.figure(open_service(), id, FigureView.parse(kind=kind, **view), other)
    return drawn.render(format)


def find(reference: str | None, unique: bool = False) -> "Experiment":
    """The experiment with this id, name or start of an id. With no reference, the `newest`.

    Of several with one name, the caller's newest is meant, unless the match must be `unique`.
    """
    if reference is None:
        if (last := newest()) is None:
            raise InputError("", "there is no experiment yet")
        return last
    found = list_experiments(MAX_MATCHES, name=reference)
    named = [e for e in found if e.id == reference] or [e for e in found if e.name == reference]
    if named:
        return meant(reference, named, _caller, unique)
    found = [e for e in found if e.id.startswith(reference)]
    if len(found) > 1:
        raise ambiguous(reference, found)
    if not found:
        raise InputError("", f"there is no experiment {reference!r}")
    return found[0]


def newest() -> "Experiment | None":
    """The caller's newest experiment, or anyone's if they have none."""
    return next(iter(list_experiments(1, owner=_caller()) or list_experiments(1)), None)


def _caller() -> str:
    from ftml.schemas import ADMIN

    if not is_remote():
        return ADMIN
    with connect() as client:
        return client.me().name
