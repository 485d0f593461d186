"""The database's tables. docs/sql.md describes them column by column."""

import json
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlalchemy
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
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

from ftml.schemas import ADMIN, Plugin

REVISION = "0004"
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


class Tags(TypeDecorator[list[str]]):
    """A JSON list kept as text."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: list[str] | None, dialect: Dialect) -> str:
        return json.dumps(value or [], ensure_ascii=False)

    def process_result_value(self, value: str | None, dialect: Dialect) -> list[str]:
        return list(json.loads(value or "[]"))


@lru_cache
def _plugins(text: str) -> tuple[Plugin, ...]:
    return tuple(map(Plugin.model_validate, json.loads(text)))


Serial = BigInteger().with_variant(Integer, "sqlite")
_EMPTY = sqlalchemy.text("''")


def _parent(name: str, target: str, primary_key: bool = False) -> Column[Any]:
    key = ForeignKey(target, ondelete="CASCADE")
    return Column(name, key, nullable=False, primary_key=primary_key)


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _index(name: str, present: Column[Any], *columns: Any) -> None:
    """An index of only those rows that have a value in the column `present`."""
    index = Index(f"ix_{present.table.name}_{name}", *columns)

    # To name Postgres here would load its dialect, which takes 15 ms, in every process.
    @sqlalchemy.event.listens_for(index, "before_create")
    def restrict(_: Index, connection: sqlalchemy.Connection, **options: Any) -> None:
        index.dialect_options[connection.dialect.name]["where"] = present.is_not(None)


def fold(text: str) -> str:
    """Text as a search compares it. Neither database folds the case of every script."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def fold_tags(tags: list[str]) -> str:
    """Each tag between two tabs, so that a search can ask for a whole one."""
    return "".join(f"\t{fold(tag)}\t" for tag in tags)


def _folded(source: str, how: Callable[[Any], str] = fold) -> Column[Any]:
    """A copy of a column for searches, which an insert fills by itself."""

    def default(context: Any) -> str:
        return how(context.get_current_parameters().get(source) or "")

    return _required(f"folded_{source}", Text, default=default, server_default=_EMPTY)


def next_number(table: Table, column: str = "number") -> sqlalchemy.ScalarSelect[int]:
    """What puts a new row after all others. A time would not, since clocks get set back."""
    latest = sqlalchemy.func.max(table.alias().c[column])
    return sqlalchemy.select(sqlalchemy.func.coalesce(latest, 0) + 1).scalar_subquery()


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

people = Table(
    "people",
    metadata,
    Column("name", Text, primary_key=True),
    _required("role", Text),
    _required("token_hash", Text, unique=True),
    _required("created_at", Instant),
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
    _required("owner", Text, server_default=ADMIN),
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
    _required("owner", Text, server_default=ADMIN),
    _required("priority", Integer, server_default="0"),
    _required("slots", Integer, server_default="0"),
    _required("gpu_slots", Integer, server_default="0"),
    _required("served_order", BigInteger, server_default="0"),
    _required("seconds", Double, server_default="0"),
    Column("queue", Text),
    Column("waiting_since", Instant),
    Column("running_since", Instant),
    Column("boosted_at", Instant),
    _required("tags", Tags, server_default="[]"),
    _required("notes", Text, server_default=_EMPTY),
    _folded("name"),
    _folded("tags", fold_tags),
    _folded("notes"),
    Column("written_spec", Text),
    Column("test_dataset_id", ForeignKey("datasets.id"), index=True),
    Column("origin", JSON(none_as_null=True)),
    Index(None, "number", "id"),
    Index(None, "state", "number"),
    Index(None, "served_order"),
    Index(None, "owner", "served_order"),
)
# The order in which the experiments of one queue are served.
QUEUE_ORDER = (experiments.c.priority.desc(), *experiments.c["slots", "served_order", "number"])
_index("queue_order", experiments.c.queue, experiments.c.queue, *QUEUE_ORDER)
_index("urgent", experiments.c.queue, experiments.c.priority)
_index("waiting", experiments.c.waiting_since, *experiments.c["queue", "waiting_since"])
_index("running", experiments.c.running_since, *experiments.c["owner", "slots", "gpu_slots"])
_index("boosted", experiments.c.boosted_at, *experiments.c["owner", "boosted_at"])
KEPT = experiments.c.state != DELETING

points = Table(
    "points",
    metadata,
    _parent("experiment_id", "experiments.id", primary_key=True),
    Column("point", Integer, primary_key=True, autoincrement=False),
    _required("settings", JSON),
)

batches = Table(
    "batches",
    metadata,
    Column("id", Serial, primary_key=True),
    _parent("experiment_id", "experiments.id"),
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
    _required("earlier_seconds", Double, server_default="0"),
    Column("device", Text),
    Column("yielding_since", Instant),
    Column("study", Text),
    Column("stage", Integer),
    Column("trials", JSON(none_as_null=True)),
    Index(None, "state"),
    sqlite_autoincrement=True,
)
LONGEST_FIRST = (batches.c.cost.desc(), batches.c.id)
Index("ix_batches_longest", *batches.c["experiment_id", "state"], *LONGEST_FIRST)
_index("yielding", batches.c.yielding_since, batches.c.yielding_since)

trials = Table(
    "trials",
    metadata,
    _parent("experiment_id", "experiments.id", primary_key=True),
    Column("point", Integer, primary_key=True, autoincrement=False),
    Column("method", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    _required("state", Text),
    _required("settings", JSON),
    Column("value", Double),
    _required("steps", JSON),
    Column("error", Text),
    _required("metric", Text),
    Column("notes", Text),
    _required("chosen", Boolean, default=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Serial, primary_key=True),
    _parent("experiment_id", "experiments.id"),
    _parent("batch_id", "batches.id"),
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
    Column("hardware", Text),
    Column("resolved", JSON(none_as_null=True)),
    Index(None, "experiment_id", "id"),
    Index(None, "batch_id"),
    Index(None, "state", "id"),
    Index(None, "method", "id"),
    sqlite_autoincrement=True,
)

metrics = Table(
    "metrics",
    metadata,
    _parent("run_id", "runs.id", primary_key=True),
    Column("name", Text, primary_key=True),
    _required("value", Double),
    Index(None, "name", "value", "run_id"),
    sqlite_with_rowid=False,
)

curves = Table(
    "curves",
    metadata,
    Column("id", Serial, primary_key=True),
    _parent("batch_id", "batches.id"),
    _required("method", Text),
    _required("metric", Text),
    _required("dtype", Text),
    _required("seeds", LargeBinary),
    _required("x", LargeBinary),
    _required("y", LargeBinary),
    Column("moments", LargeBinary),
    Index(None, "batch_id", "metric"),
    sqlite_autoincrement=True,
)

logs = Table(
    "logs",
    metadata,
    _parent("experiment_id", "experiments.id", primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    _required("time", Instant),
    _required("source", Text),
    Column("batch", BigInteger),
    _required("text", Text),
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

COUNTED_EVENTS = ("retries", "splits", "abandoned", "restarts")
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
