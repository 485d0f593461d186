"""One process's connections to the database, the store and the broker."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING

from sqlalchemy.exc import DBAPIError

from ftml.service.db.database import Database
from ftml.service.db.migration import require_schema
from ftml.service.outages import OutageTracker
from ftml.service.settings import Settings

if TYPE_CHECKING:
    from ftml.service.queue.broker import Broker
    from ftml.service.store import Store


class Service:
    """The store and the broker load on first use, so that reading a status starts quickly."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.outages = OutageTracker()
        # Set as the API shuts down, so that requests which wait are answered and not cut off.
        self.stopping = threading.Event()

    @cached_property
    def store(self) -> "Store":
        from ftml.service.store import Store

        return Store(self.settings, self.database)

    @cached_property
    def broker(self) -> "Broker":
        from ftml.service.queue.broker import Broker

        return Broker(self.settings)


def open_service(settings: Settings | None = None, upgrade: bool = False) -> Service:
    """The service, with its schema checked. `upgrade` allows a shared database's to change."""
    service = Service(settings or Settings.from_environment())
    try:
        require_schema(service.database, upgrade)
    except DBAPIError as error:
        cause = service.settings.redact(str(error.orig)).splitlines()[0]
        raise ConnectionError(f"cannot use the database: {cause}") from None
    if service.database.file:
        service.database.file.keep_reserve()
    return service
