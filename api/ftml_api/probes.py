"""The checks behind /readyz."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

import sqlalchemy as sa

from ftml.schemas import Readiness, Worker
from ftml.service.context import Service
from ftml.service.db import schema
from ftml.service.outages import FULL, READ_ONLY, Outage, condition
from ftml.service.queue import workers

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 4


class Probes:
    """Each part is tried in a thread. One that hangs is reported, and not tried twice at once."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._checks = {"database": self._database, "broker": self._broker, "store": self._store}
        self._latest: dict[str, Future[str]] = {}
        self._lock = threading.Lock()
        self._workers = 0
        self._reported: list[Outage] = []

    def readiness(self) -> Readiness:
        with self._lock:
            for name, check in self._checks.items():
                if name not in self._latest or self._latest[name].done():
                    self._latest[name] = _begin(name, check)
            begun = dict(self._latest)
        wait(begun.values(), TIMEOUT_SECONDS)
        checks = {name: f.result() if f.done() else "does not answer" for name, f in begun.items()}
        for part, state in self._reported if checks["database"] == "ok" else ():
            checks[part] = state if checks[part] == "ok" else checks[part]
        live = self._workers if checks["database"] == "ok" else 0
        return Readiness(ready=set(checks.values()) == {"ok"}, checks=checks, workers=live)

    def _database(self) -> str:
        database = self._service.database
        with database.read() as connection:
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
            if revision != schema.REVISION:
                return "has another version's schema"
            live = workers.describe(connection)
            self._workers, self._reported = len(live), self._reports(live)
            if database.is_sqlite:
                return FULL if database.is_full() else "ok"
            is_read_only = connection.scalar(sa.text("SHOW transaction_read_only")) == "on"
        return READ_ONLY if is_read_only else "ok"

    def _reports(self, live: list[Worker]) -> list[Outage]:
        """What a small probe can miss: a store with room for it, and none for real work.

        One host's broken mount is no reason to take the API out of service, so every busy worker
        must agree.
        """
        own = [t for t in self._service.outages.current() if t == Outage("database", FULL)]
        busy = {worker.trouble for worker in live if worker.state == "busy"}
        shared = [Outage.parse(text) for text in busy if text] if None not in busy else []
        return own + [outage for outage in shared if outage.part == "store"]

    def _broker(self) -> str:
        self._service.broker.check()
        return "ok"

    def _store(self) -> str:
        self._service.store.check()
        return "ok"


def _begin(name: str, check: Callable[[], str]) -> Future[str]:
    future: Future[str] = Future()

    def run() -> None:
        try:
            future.set_result(check())
        except Exception as error:
            log.warning("not ready", extra={"part": name, "cause": error})
            future.set_result(condition(error))

    threading.Thread(target=run, daemon=True).start()
    return future
