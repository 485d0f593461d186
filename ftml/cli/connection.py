"""Reaching the experiments: at FTML_URL, or else in FTML_HOME."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.client import Client
    from ftml.schemas import Experiment, State

MAX_MATCHES = 1000


def is_remote() -> bool:
    return bool(os.environ.get("FTML_URL"))


@contextmanager
def connect(workers: int | None = 0) -> Iterator["Client"]:
    """A client of FTML_URL, or of an embedded stack with so many workers (None: one per core)."""
    with ExitStack() as stack:
        url = None
        if not is_remote():
            from ftml.cli.stack import embedded_stack

            url = stack.enter_context(embedded_stack(workers=workers))
        from ftml.client import Client

        yield stack.enter_context(Client(url))


def list_experiments(
    limit: int, state: "State | None" = None, name: str | None = None
) -> "list[Experiment]":
    """Newest first. FTML_HOME is read directly, as starting the API takes longer than reading."""
    if name is not None and not (name.isprintable() and 0 < len(name) <= 200):
        return []
    if is_remote():
        with connect() as client:
            return client.experiments(state, name, limit)
    from ftml.service.settings import Settings

    settings = Settings.from_environment()
    if not (settings.database_url or any(settings.home.glob("*"))):
        return []  # Nothing is stored yet, and looking is no reason to create a database.
    from ftml.service import experiments
    from ftml.service.context import open_service
    from ftml.service.queries import ExperimentQuery

    query = ExperimentQuery(state=state, name=name, limit=limit)
    return experiments.page(open_service(settings), query).items


def find(reference: str | None, unique: bool = False) -> "Experiment":
    """The experiment with this id, name or start of an id. With no reference, the newest.

    Of several with one name, the newest is meant, unless the match must be `unique`.
    """
    found = list_experiments(1 if reference is None else MAX_MATCHES, name=reference)
    if reference is not None:
        named = [e for e in found if e.id == reference] or [e for e in found if e.name == reference]
        found = named or [e for e in found if e.id.startswith(reference)]
        if len(found) > 1 and (unique or not named):
            ids = ", ".join(experiment.id for experiment in found[:5])
            raise InputError("", f"{reference!r} fits {len(found)} experiments; give an id: {ids}")
    if not found:
        which = "yet" if reference is None else repr(reference)
        raise InputError("", f"there is no experiment {which}")
    return found[0]
