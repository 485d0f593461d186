"""Which of the store, the broker and the database is out of use, in words that anyone may read."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from ftml.service.db.database import OUTAGES
from ftml.service.errors import StoreOutage

FULL = "is full"
READ_ONLY = "is read-only"
MEMORY_SECONDS = 15

# The drivers have no error classes in common, and their own words may hold paths and hosts.
_CONDITIONS = {
    FULL: "no space|quota|disk is full|diskfull|storagefull|maxmemory|misconf|file too large",
    READ_ONLY: "read.?only",
    "has a certificate that cannot be verified": "certificate",
    "has no connection to spare": "too many clients|connection slots|max_client_conn|max number",
    "refuses access": "denied|permission|forbidden|authentication|password",
    "is locked by another process": "database is locked",
    "is not there": "is not there",
}


def condition(error: BaseException) -> str:
    """What an error says of the part that raised it."""
    text = f"{type(error).__name__} {getattr(error, 'orig', error)}".lower()
    found = (state for state, words in _CONDITIONS.items() if re.search(words, text))
    return next(found, "cannot be reached")


class Outage(NamedTuple):
    part: str
    state: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if isinstance(error, OUTAGES):
            return cls("database", condition(error))
        return cls("store" if isinstance(error, StoreOutage) else "broker", condition(error))

    @classmethod
    def parse(cls, sentence: str) -> Self:
        return cls(*sentence.removeprefix("the ").split(" ", 1))

    def __str__(self) -> str:
        return f"the {self.part} {self.state}"


class OutageTracker:
    """What stops each activity of this process, for as long as it keeps failing."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Outage, float]] = {}

    @contextmanager
    def watching(self, activity: str) -> Iterator[None]:
        try:
            yield
        except (*OUTAGES, StoreOutage, ConnectionError) as error:
            self._latest[activity] = Outage.of(error), time.monotonic() + MEMORY_SECONDS
            raise
        self.forget(activity)

    def forget(self, activity: str) -> None:
        self._latest.pop(activity, None)

    def current(self) -> list[Outage]:
        """The store's first, since only the worker that writes to it can know."""
        noted = [found for found, until in self._latest.copy().values() if time.monotonic() < until]
        return sorted(noted, key=lambda outage: outage.part != "store")
