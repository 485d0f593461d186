"""The embedded broker: a kombu transport on one SQLite table.

kombu's own SQL transport takes the write lock and builds an ORM query on every poll, which is too
slow to repeat often enough for a quick start. Here a consumer sleeps until the file is written to.
"""

import json
import math
import select
import sqlite3
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual

from ftml.service.db import notifications
from ftml.service.db.sqlite_file import SqliteFile

POLL_SECONDS = 0.02


class Channel(virtual.Channel):
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        given = connection.client.transport_options
        file = SqliteFile(Path(given["path"]), given["lease_seconds"])
        self._path, self._host_lock, self._file = file.path, file.host_lock, file.connect()
        self._file.execute("PRAGMA synchronous = NORMAL")
        self._file.execute("PRAGMA wal_autocheckpoint = 1000")
        self._file.execute("CREATE TABLE IF NOT EXISTS messages (queue TEXT, body TEXT)")

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        self._host_lock.check()
        self._file.execute("INSERT INTO messages VALUES (?, ?)", (queue, json.dumps(message)))
        notifications.notify(self._path)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        self._host_lock.check()
        oldest = "SELECT rowid, body FROM messages WHERE queue = ? LIMIT 1"
        while found := self._file.execute(oldest, (queue,)).fetchall():
            take = "DELETE FROM messages WHERE rowid = ? AND body = ?"
            if self._file.execute(take, found[0]).rowcount:
                return json.loads(found[0][1])
        raise Empty

    def _size(self, queue: str) -> int:
        count = self._file.execute("SELECT count(*) FROM messages WHERE queue = ?", (queue,))
        return int(count.fetchall()[0][0])

    def _purge(self, queue: str) -> int:
        return self._file.execute("DELETE FROM messages WHERE queue = ?", (queue,)).rowcount

    def close(self) -> None:
        super().close()
        self._file.close()


class SqliteTransport(virtual.Transport):
    Channel = Channel
    driver_type = "sql"
    driver_name = "sqlite3"
    connection_errors = (sqlite3.OperationalError,)
    client: Any
    cycle: Any

    @cached_property
    def _listener(self) -> notifications.Listener | None:
        return notifications.Listener.on(Path(self.client.transport_options["path"]))

    def drain_events(self, connection: Any, timeout: float | None = None, **_: Any) -> None:
        """Deliver one message, or raise `TimeoutError` if none comes in time."""
        deadline, poll = (
            time.monotonic() + (math.inf if timeout is None else timeout),
            select.poll(),
        )
        if listener := self._listener:
            poll.register(listener.descriptor, select.POLLIN)
        while True:
            if listener:
                listener.clear()
            with suppress(Empty):
                self.cycle.get(self._deliver, timeout=timeout)
                return
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            poll.poll(1000 * min(left, 2 if listener else POLL_SECONDS))
