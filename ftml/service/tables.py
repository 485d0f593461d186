"""The database's tables. docs/sql.md describes them column by column."""

import json
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from ftml.schemas import Plugin

REVISION = "0002"
# The state of an experiment that is gone for every reader, while its rows are removed.
DELETING = "deleting"

Row = sqlalchemy.Row[*tuple[Any, ...]]


class Instant(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, and Postgres answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


class PluginList(TypeDecorator[tuple[Plugin, ...]]):
    """JSON kept as text, which Postgres can compare and group. None at all is null."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: tuple[Plugin, ...] | None, dialect: Dialect) -> str | None:
        return json.dumps([plugin.model_dump() for plugin in value]) if value else None

    def process_result_value(self, value: str | None, dialect: Dialect) -> tuple[Plugin, ...]:
        return _plugins(value) if value else ()


@lru_cache
def _plugins(text: str) -> tuple[Plugin, ...]:
    return tuple(map(Plugin.model_validate, json.loads(text)))


Serial = BigInteger().with_variant(Integer, "sqlite")


def _owner(name: str, target: str, primary_key: bool = False) -> Column[Any]:
    key = ForeignKey(target, ondelete="CASCADE")
    return Column(name, key, nullable=False, primary_key=primary_key)


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def next_number(table: Table) -> sqlalchemy.ScalarSelect[int]:
    """What puts a new row after all others. A time would not, since clocks get set back."""
    latest = sqlalchemy.func.max(table.alias().c.number)
    return sqlalchemy.select(sqlalchemy.func.coalesce(latest, 0) + 1).scalar_subquery()


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Serial, primary_key=True),
    _required("name", Text),
    _required("hash", Text),
    _required("size", BigInteger),
    _required("info", JSON),
    _required("created_at", Instant),
    _required("number", BigInteger, server_default="0"),
    UniqueConstraint("name", "hash"),
    sqlite_autoincrement=True,
)

experiments = Table(
    "experiments",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text),
    _required("kind", Text),
    _required("state", Text),
    _required("device", Text),
    Column("dataset_id", ForeignKey("datasets.id"), index=True),
    Column("idempotency_key", Text, unique=True),
    _required("request_hash", Text),
    Column("error", Text),
    _required("created_at", Instant),
    Column("started_at", Instant),
    Column("served_at", Instant),
    Column("finished_at", Instant),
    _required("methods", JSON),
    _required("spec", JSON),
    _required("number", BigInteger, server_default="0"),
    Column("plugins", PluginList),
    Index(None, "number", "id"),
    Index(None, "state", "number"),
)
KEPT = experiments.c.state != DELETING

points = Table(
    "points",
    metadata,
    _owner("experiment_id", "experiments.id", primary_key=True),
    Column("point", Integer, primary_key=True, autoincrement=False),
    _required("settings", JSON),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Serial, primary_key=True),
    _owner("experiment_id", "experiments.id"),
    _required("point", Integer),
    _required("state", Text),
    _required("cost", Double),
    _required("runs", Integer),
    _required("succeeded", Integer, default=0),
    _required("failed", Integer, default=0),
    _required("fraction", Double, default=0.0),
    _required("seconds", Double, default=0.0),
    _required("attempt", Integer, default=0),
    _required("failures", Integer, default=0),
    _required("saves", Integer, default=0),
    Column("worker_id", Text),
    Column("lease_until", Instant),
    Column("checkpoint", Text),
    Column("error", Text),
    _required("queued_at", Instant),
    _required("spec", JSON),
    Column("checkpoint_crc", BigInteger),
    Column("plugins", PluginList),
    Index(None, "experiment_id", "state", "cost"),
    Index(None, "state"),
    sqlite_autoincrement=True,
)

runs = Table(
    "runs",
    metadata,
    Column("id", Serial, primary_key=True),
    _owner("experiment_id", "experiments.id"),
    _owner("batch_id", "batches.id"),
    _required("point", Integer),
    _required("method", Text),
    _required("seed", Integer),
    _required("state", Text),
    Column("error", Text),
    Column("notes", Text),
    Column("device", Text),
    Column("versions", JSON(none_as_null=True)),
    Column("started_at", Instant),
    Column("finished_at", Instant),
    Column("model_file", Text),
    Column("model_start", BigInteger),
    Column("model_size", BigInteger),
    Column("model_crc", BigInteger),
    Index(None, "experiment_id", "id"),
    Index(None, "batch_id"),
    Index(None, "state", "id"),
    Index(None, "method", "id"),
    sqlite_autoincrement=True,
)

metrics = Table(
    "metrics",
    metadata,
    _owner("run_id", "runs.id", primary_key=True),
    Column("name", Text, primary_key=True),
    _required("value", Double),
    Index(None, "name", "value", "run_id"),
    sqlite_with_rowid=False,
)

curves = Table(
    "curves",
    metadata,
    Column("id", Serial, primary_key=True),
    _owner("batch_id", "batches.id"),
    _required("method", Text),
    _required("metric", Text),
    _required("dtype", Text),
    _required("seeds", LargeBinary),
    _required("x", LargeBinary),
    _required("y", LargeBinary),
    Index(None, "batch_id", "metric"),
    sqlite_autoincrement=True,
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    _required("host", Text),
    _required("pid", Integer),
    _required("device", Text),
    Column("batch_bytes", BigInteger),
    _required("versions", JSON),
    Column("plugins", PluginList),
    Column("plugin_failures", JSON),
    _required("started_at", Instant),
    _required("seen_at", Instant),
    _required("lease_until", Instant),
    Column("trouble", Text),
    Column("memory_bytes", BigInteger),
)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    _required("value", BigInteger),
)

garbage = Table(
    "garbage",
    metadata,
    Column("id", Serial, primary_key=True),
    _required("key", Text),
    _required("due_at", Instant),
)

stores = Table("stores", metadata, Column("id", Text, primary_key=True))
