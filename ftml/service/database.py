"""Transactions, the clock and bulk inserts, alike on SQLite and Postgres."""

import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, InterfaceError, InternalError, OperationalError

from ftml.errors import InputError
from ftml.service.settings import Settings

BUSY_SECONDS = 60
_USUAL_CACHE = "PRAGMA cache_size = -16000"
OUTAGES = (OperationalError, InterfaceError, InternalError, sa.exc.TimeoutError)
_ADVISORY_LOCK = 0x66746D6C
# A database host that vanishes sends no reset, and TCP alone would wait hours for it.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "tcp_user_timeout": 60_000,
}
_EVICT = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE application_name = :name AND xact_start IS NOT NULL AND pid <> pg_backend_pid()"
)


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.is_sqlite = url.drivername == "sqlite"
        # A frozen client must not hold its locks for long past its lease.
        self._idle_milliseconds = int(1000 * min(max(settings.lease_seconds, 10), 3600))
        self.client = secrets.token_hex(4)
        postgres = _POSTGRES_TIMEOUTS | {"application_name": f"ftml {self.client}"}
        self.engine = sa.create_engine(
            url,
            connect_args={"timeout": BUSY_SECONDS} if self.is_sqlite else postgres,
            pool_pre_ping=not self.is_sqlite,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "connect", self._configure)

    def _configure(self, connection: Any, _record: object) -> None:
        if self.is_sqlite:
            connection.isolation_level = None
            use_write_ahead_log(connection)
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute(_USUAL_CACHE)
            connection.execute("PRAGMA secure_delete = FAST")
        else:
            connection.execute(
                f"SET idle_in_transaction_session_timeout = {self._idle_milliseconds}"
            )
            # A table can grow a hundredfold in one commit, and until it is next analysed the
            # planner would scan all of it for what an index finds at once.
            connection.execute("SET enable_seqscan = off; SET jit = off")
            connection.commit()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction whose queries all see one state of the database."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self, alone: bool = False) -> Iterator[sa.Connection]:
        """A transaction that commits. Those that are `alone` exclude one another.

        SQLite's writers always do: one that read before taking the lock could lose an update.
        """
        with self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            elif alone:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield connection

    @contextmanager
    def large_write(self) -> Iterator[sa.Connection]:
        """A write all over an index. With room for its pages, SQLite lets others in sooner."""
        with self.write() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA cache_size = -128000")
            try:
                yield connection
            finally:
                if self.is_sqlite:
                    connection.exec_driver_sql(_USUAL_CACHE)

    def evict(self, client: str) -> None:
        """End another client's transactions. No timeout ends one that stalls inside a COPY."""
        if not self.is_sqlite:
            with self.write() as connection:
                connection.execute(_EVICT, {"name": f"ftml {client}"})


def use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Let readers go on beside a writer, in a file that shrinks when rows are deleted."""
    deadline = time.monotonic() + BUSY_SECONDS
    while connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
        try:
            connection.execute("PRAGMA page_size = 16384")
            connection.execute("PRAGMA auto_vacuum = FULL")
            if connection.execute("PRAGMA journal_mode = WAL").fetchone()[0] != "wal":
                raise InputError("FTML_HOME", "SQLite needs a folder on a local disk")
        except sqlite3.OperationalError as error:
            # SQLite does not wait for this lock, which two first starts contend for.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    connection.execute("PRAGMA journal_size_limit = 33554432")


def now(connection: sa.Connection) -> datetime:
    """The database's clock, which every host agrees on. SQLite's is this machine's."""
    if connection.dialect.name == "sqlite":
        return datetime.now(UTC)
    instant: datetime = connection.exec_driver_sql("SELECT clock_timestamp()").scalar_one()
    return instant.astimezone(UTC)


def insert_many(
    connection: sa.Connection, table: sa.Table, columns: str, rows: Sequence[tuple[Any, ...]]
) -> None:
    """Insert tuples of numbers, text and bytes by the driver's fastest route."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        marks = ", ".join("?" * len(rows[0]))
        statement = f"INSERT INTO {table.name} ({columns}) VALUES ({marks})"
        connection.exec_driver_sql(statement, list(rows))
        return
    import psycopg

    statement = f"COPY {table.name} ({columns}) FROM STDIN (FORMAT BINARY)"
    kinds = [table.c[name].type.compile(connection.dialect) for name in columns.split(", ")]
    try:
        with connection.connection.cursor() as cursor, cursor.copy(statement) as copy:  # type: ignore[attr-defined]
            copy.set_types([kind.lower() for kind in kinds])
            for row in rows:
                copy.write_row(row)
    except (psycopg.OperationalError, psycopg.InternalError) as error:
        connection.invalidate()
        raise OperationalError(statement, None, error) from error


def _url(settings: Settings) -> sa.URL:
    if not settings.database_url:
        settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        return sa.URL.create("sqlite", database=str(settings.home / "ftml.sqlite"))
    try:
        url = sa.make_url(settings.database_url)
    except (ArgumentError, ValueError):
        raise InputError("FTML_DATABASE_URL", "is not a URL") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise InputError("FTML_DATABASE_URL", "must be postgresql://... or sqlite:///PATH")
