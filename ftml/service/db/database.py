"""Transactions, the clock and bulk reads and writes, alike on SQLite and Postgres."""

import functools
import secrets
import sqlite3
import threading
import weakref
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from os import environ
from pathlib import Path
from typing import Any, TypeVar, cast

import pydantic_core
import sqlalchemy as sa
from sqlalchemy.exc import (
    ArgumentError,
    DBAPIError,
    InterfaceError,
    InternalError,
    OperationalError,
)

from ftml.errors import InputError
from ftml.service import private
from ftml.service.db.sqlite_file import BUSY_SECONDS, SqliteFile
from ftml.service.settings import Settings

Result = TypeVar("Result")

OUTAGES = (OperationalError, InterfaceError, InternalError, sa.exc.TimeoutError)
_ADVISORY_LOCK = 0x66746D6C
_POSTGRES_OPTIONS = {
    # A database host that vanishes sends no reset, and TCP alone would wait hours for it.
    "connect_timeout": 5,
    "keepalives_idle": 20,
    "keepalives_interval": 10,
    "tcp_user_timeout": 60_000,
    # Behind a pooler, the next transaction runs in another session.
    "prepare_threshold": None,
    # A SQL_ASCII database would otherwise answer in bytes.
    "client_encoding": "utf8",
}
_EVICT = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE application_name = :name AND xact_start IS NOT NULL AND pid <> pg_backend_pid()"
)
_FLUSHING = ContextVar("flushing", default=True)


class Database:
    """One process's pool of connections. `read` and `write` give transactions."""

    def __init__(self, settings: Settings) -> None:
        self._url = _url(settings)
        self.client = secrets.token_hex(4)
        self.file: SqliteFile | None = None
        if self._url.drivername == "sqlite":
            self.file = SqliteFile(Path(str(self._url.database)), settings.lease_seconds)
        self.is_sqlite = self.file is not None
        self._writing = threading.Lock()
        # A frozen client must not hold its locks for long past its lease. And a table can grow a
        # hundredfold in one commit; until it is next analysed, the planner would scan all of it for
        # what an index finds at once. These last one transaction, so no pooler passes them on.
        idle_milliseconds = int(1000 * min(max(settings.lease_seconds, 10), 3600))
        self._postgres_preamble = (
            f"SET LOCAL idle_in_transaction_session_timeout = {idle_milliseconds};"
            "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
        )
        self.engine = self._engine(idle_connections=5)

    def _engine(self, idle_connections: int) -> sa.Engine:
        options: dict[str, Any] = {
            "connect_args": _POSTGRES_OPTIONS | {"application_name": f"ftml {self.client}"}
        }
        engine = sa.create_engine(
            self._url,
            pool_size=idle_connections,
            pool_use_lifo=True,
            hide_parameters=True,
            **({"creator": self.file.connect} if self.file else options),
        )
        # Closing a SQLite file writes to it, so that must come before its lease ends.
        weakref.finalize(self, engine.dispose)
        return engine

    def keep_one_connection(self) -> None:
        """For a worker, of which there may be hundreds. Any more are closed after use."""
        if not self.is_sqlite:
            self.engine.dispose()
            self.engine = self._engine(idle_connections=1)

    def read(self) -> sa.Connection:
        """For a `with` block: a transaction whose queries all see one state of the database."""
        if self.file:
            return self._begin_on_sqlite(self.file, writing=False)
        return self._begin_on_postgres(isolation_level="REPEATABLE READ")

    @contextmanager
    def write(self, alone: bool = False) -> Iterator[sa.Connection]:
        """A transaction that commits. Those that are `alone` exclude one another.

        SQLite's writers always do: one that read before taking the lock could lose an update.
        """
        if file := self.file:
            with self._writer_lock(), self._begin_on_sqlite(file, writing=True) as connection:
                yield connection
                file.host_lock.check()
                connection.commit()
                file.after_commit(_driver(connection))
            return
        with self._begin_on_postgres() as connection:
            if alone:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield connection
            connection.commit()

    def _begin_on_sqlite(self, file: SqliteFile, writing: bool) -> sa.Connection:
        file.host_lock.check()
        connection = self.engine.connect()
        try:
            connection.begin()
            if not writing:
                _driver(connection).execute("BEGIN")
                return connection
            if file.has_log:
                _set_flushing(connection, _FLUSHING.get())
            file.begin_writing(_driver(connection))
        except BaseException as error:
            connection.close()
            if isinstance(error, sqlite3.Error):
                raise DBAPIError.instance("BEGIN", None, error, sqlite3.Error) from error
            raise
        return connection

    def _begin_on_postgres(self, **options: Any) -> sa.Connection:
        """A connection that died in the pool is replaced."""
        retried = False
        while True:
            connection = self.engine.connect()
            try:
                connection.execution_options(**options).exec_driver_sql(self._postgres_preamble)
            except BaseException as error:
                connection.close()
                if retried or not getattr(error, "connection_invalidated", False):
                    raise
                retried = True
            else:
                return connection

    @contextmanager
    def _writer_lock(self) -> Iterator[None]:
        """SQLite's writers wait here, where they hold none of the connections that readers need."""
        if not self._writing.acquire(timeout=BUSY_SECONDS):
            raise sa.exc.TimeoutError("the database is locked")
        try:
            yield
        finally:
            self._writing.release()

    @contextmanager
    def unflushed(self) -> Iterator[None]:
        """In this block, SQLite commits without waiting for the disk, so that work can start.

        A power cut could undo such a commit, so `flush` before anything is done that rests on it.
        """
        before = _FLUSHING.set(False)
        try:
            yield
        finally:
            _FLUSHING.reset(before)

    def flush(self) -> None:
        if self.file and self.file.has_log:
            try:
                self.file.flush_log()
            except OSError as error:
                raise OperationalError("fsync", None, error) from error

    def is_full(self) -> bool:
        """Only SQLite's disk can be seen from here."""
        return self.file is not None and self.file.is_full()

    def making_room(self, step: Callable[[], Result]) -> Result:
        """Take a step towards freeing space. On a full disk, it may draw on SQLite's reserve."""
        while True:
            try:
                return step()
            except OperationalError as error:
                if not (self.file and self.file.give_room(error.orig)):
                    raise

    def evict(self, client: str) -> None:
        """End another client's transactions. No timeout ends one that stalls inside a COPY."""
        if not self.is_sqlite:
            with self.write() as connection:
                connection.execute(_EVICT, {"name": f"ftml {client}"})


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def _set_flushing(connection: sa.Connection, flushing: bool) -> None:
    if connection.info.get("flushing", True) != flushing:
        connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if flushing else 'NORMAL'}")
        connection.info["flushing"] = flushing


def now(connection: sa.Connection) -> datetime:
    """The database's clock, which every host agrees on. SQLite's is this machine's."""
    if connection.dialect.name == "sqlite":
        return datetime.now(UTC)
    instant: datetime = connection.exec_driver_sql("SELECT clock_timestamp()").scalar_one()
    return instant.astimezone(UTC)


def read_columns(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], parameters: Mapping[str, Any]
) -> list[list[Any]]:
    """The result of a query as a list for each column, which is twice as quick to get as rows.

    The database packs each column, which may hold integers, text, or floats that are never null.
    """
    packed = connection.execute(_packed(query, connection.dialect.name), parameters).one()
    return [_unpacked(column) for column in packed]


def _unpacked(column: str | bytes | list[float] | None) -> list[Any]:
    if isinstance(column, str):
        return cast(list[Any], pydantic_core.from_json(column))
    return array("d", column or b"").tolist()


@functools.lru_cache(16)
def _packed(query: sa.Select[*tuple[Any, ...]], dialect: str) -> sa.Select[*tuple[Any, ...]]:
    as_json, as_floats = (
        (sa.func.json_group_array, sa.func.pack_floats)
        if dialect == "sqlite"
        else (sa.func.json_agg, sa.func.array_agg)
    )
    return sa.select(
        *(
            as_floats(own) if isinstance(own.type, sa.Float) else sa.cast(as_json(own), sa.Text)
            for own in query.subquery().c
        )
    )


def insert_many(
    connection: sa.Connection, table: sa.Table, columns: str, rows: Sequence[tuple[Any, ...]]
) -> None:
    """Insert tuples of numbers, text and bytes by the driver's fastest route."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        # A statement of many rows is slower, since SQLite journals each page that it changes.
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


def update_many(
    connection: sa.Connection,
    table: sa.Table,
    columns: str,
    rows: Sequence[tuple[Any, ...]],
    common: Mapping[str, Any],
) -> None:
    """Each tuple has numbers and text for `columns`, and then an id. `common` is encoded once."""
    dialect, shared = connection.dialect, []
    for name, value in common.items():
        encode = table.c[name].type.dialect_impl(dialect).bind_processor(dialect)
        shared.append(encode(value) if encode else value)
    mark = "?" if dialect.name == "sqlite" else "%s"
    settings = ", ".join(f"{name} = {mark}" for name in (*common, *columns.split(", ")))
    statement = f"UPDATE {table.name} SET {settings} WHERE id = {mark}"
    connection.exec_driver_sql(statement, [(*shared, *row) for row in rows])


def _url(settings: Settings) -> sa.URL:
    if not settings.database_url:
        private.make_home(settings.home)
        return sa.URL.create("sqlite", database=str(settings.home / "ftml.sqlite"))
    try:
        url = sa.make_url(settings.database_url)
    except (ArgumentError, ValueError):
        raise InputError("FTML_DATABASE_URL", "is not a URL") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return _verifying(url.set(drivername="postgresql+psycopg"))
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise InputError("FTML_DATABASE_URL", "must be postgresql://... or sqlite:///PATH")


def _verifying(url: sa.URL) -> sa.URL:
    """Naming an authority asks for verified TLS, and verified TLS trusts the system's by default.

    Left to itself, libpq would fall back to plain text in the first case, and fail in the second.
    """
    mode = url.query.get("sslmode", environ.get("PGSSLMODE"))
    authority = url.query.get("sslrootcert", environ.get("PGSSLROOTCERT"))
    if authority and not mode:
        return url.update_query_dict({"sslmode": "verify-full"})
    if mode == "verify-full" and not authority:
        import ssl

        system = ssl.get_default_verify_paths().cafile
        if system and not Path("~/.postgresql/root.crt").expanduser().exists():
            return url.update_query_dict({"sslrootcert": system})
    return url
