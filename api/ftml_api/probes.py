"""The checks behind /readyz."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

import sqlalchemy as sa

from ftml.schemas import Readiness
from ftml.service import placement, tables
from ftml.service.context import Service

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
        with service.database.read() as connection:
            self._mark = connection.scalar(sa.select(tables.stores.c.id))

    def readiness(self) -> Readiness:
        with self._lock:
            for name, check in self._checks.items():
                if name not in self._latest or self._latest[name].done():
                    self._latest[name] = _begin(name, check)
            begun = dict(self._latest)
        wait(begun.values(), TIMEOUT_SECONDS)
        checks = {name: f.result() if f.done() else "does not answer" for name, f in begun.items()}
        workers = self._workers if checks["database"] == "ok" else 0
        return Readiness(ready=set(checks.values()) == {"ok"}, checks=checks, workers=workers)

    def _database(self) -> str:
        with self._service.database.read() as connection:
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
            self._workers = len(placement.live_workers(connection))
        return "ok" if revision == tables.REVISION else "has another version's schema"

    def _broker(self) -> str:
        self._service.broker.check()
        return "ok"

    def _store(self) -> str:
        return "ok" if self._service.store.exists(f"stores/{self._mark}") else "is not there"


def _begin(name: str, check: Callable[[], str]) -> Future[str]:
    future: Future[str] = Future()

    def run() -> None:
        try:
            future.set_result(check())
        except Exception as error:
            log.warning("not ready", extra={"part": name, "cause": error})
            future.set_result("cannot be reached")

    threading.Thread(target=run, daemon=True).start()
    return future
