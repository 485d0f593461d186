"""People, a fair queue, logs, tags and notes, tuning's trials, and what a run records."""

import unicodedata
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _add_people()
    _add_queue()
    _add_descriptions()
    _add_tuning()
    op.create_table(
        "logs",
        _experiment_id(),
        sa.Column("position", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("batch", sa.BigInteger()),
        sa.Column("text", sa.Text(), nullable=False),
    )
    _add("experiments", written_spec=sa.Text(), origin=sa.JSON())
    _add("runs", hardware=sa.Text(), resolved=sa.JSON())
    # Alembic would copy a whole SQLite table to add a foreign key.
    serial = "INTEGER" if op.get_bind().dialect.name == "sqlite" else "BIGINT"
    op.execute(
        f"ALTER TABLE experiments ADD COLUMN test_dataset_id {serial} "
        "CONSTRAINT fk_experiments_test_dataset_id REFERENCES datasets (id)"
    )
    op.create_index("ix_experiments_test_dataset_id", "experiments", ["test_dataset_id"])


def _add_people() -> None:
    op.create_table(
        "people",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("token_hash", sa.Text(), nullable=False, unique=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    for table in ("experiments", "datasets"):
        _add_required(table, "admin", owner=sa.Text())


def _add_queue() -> None:
    instant = sa.DateTime(timezone=True)
    _add_required("experiments", "0", priority=sa.Integer())
    _add_required("experiments", "0", slots=sa.Integer(), gpu_slots=sa.Integer())
    _add_required("experiments", "0", turn=sa.BigInteger(), seconds=sa.Double())
    _add("experiments", line=sa.Text(), waiting_since=instant, running_since=instant)
    _add("experiments", relieved_at=instant)
    _add_required("batches", "0", earlier_seconds=sa.Double())
    _add("batches", device=sa.Text(), yielding_since=instant)
    op.drop_index("ix_batches_experiment_id_state_cost", "batches")
    op.create_index(
        "ix_batches_longest", "batches", ["experiment_id", "state", sa.text("cost DESC"), "id"]
    )
    op.create_index("ix_experiments_turn", "experiments", ["turn"])
    op.create_index("ix_experiments_owner_turn", "experiments", ["owner", "turn"])
    in_turn = sa.text("priority DESC"), "slots", "turn", "number"
    _index("experiments", "in_turn", "line", ["line", *in_turn])
    _index("experiments", "urgent", "line", ["priority"])
    _index("experiments", "waiting", "waiting_since", ["line", "waiting_since"])
    _index("experiments", "running", "running_since", ["owner", "slots", "gpu_slots"])
    _index("experiments", "relieved", "relieved_at", ["owner", "relieved_at"])
    _index("batches", "yielding", "yielding_since", ["yielding_since"])

    # An unfinished experiment waits in a line of its own until it next changes.
    owned = "FROM batches WHERE experiment_id = experiments.id AND state"
    op.execute(f"UPDATE experiments SET slots = (SELECT count(*) {owned} = 'running')")
    op.execute("UPDATE experiments SET running_since = started_at WHERE slots > 0")
    op.execute(f"UPDATE experiments SET line = id WHERE EXISTS (SELECT 1 {owned} = 'queued')")
    op.execute(
        "UPDATE experiments SET waiting_since = created_at WHERE line IS NOT NULL AND slots = 0"
    )
    took = "extract(epoch FROM finished_at - started_at)"
    if op.get_bind().dialect.name == "sqlite":
        took = "86400 * (julianday(finished_at) - julianday(started_at))"
    op.execute(f"UPDATE experiments SET seconds = {took} WHERE finished_at > started_at")


def _add_descriptions() -> None:
    _add_required("experiments", "[]", tags=sa.Text())
    for column in ("notes", "folded_name", "folded_tags", "folded_notes"):
        _add_required("experiments", "", **{column: sa.Text()})
    connection = op.get_bind()
    named = connection.execute(sa.text("SELECT id, name FROM experiments WHERE name IS NOT NULL"))
    if rows := [{"id": id, "name": _fold(name)} for id, name in named]:
        update = sa.text("UPDATE experiments SET folded_name = :name WHERE id = :id")
        connection.execute(update, rows)


def _add_tuning() -> None:
    _add("batches", study=sa.Text(), stage=sa.Integer(), trials=sa.JSON())
    op.create_table(
        "trials",
        _experiment_id(),
        sa.Column("point", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("method", sa.Text(), primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("steps", sa.JSON(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("notes", sa.Text()),
        sa.Column("chosen", sa.Boolean(), nullable=False),
    )


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def _experiment_id() -> sa.Column[str]:
    key = sa.ForeignKey("experiments.id", ondelete="CASCADE")
    return sa.Column("experiment_id", sa.Text(), key, primary_key=True)


def _add(table: str, **kinds: sa.types.TypeEngine[Any]) -> None:
    for name, kind in kinds.items():
        op.add_column(table, sa.Column(name, kind))


def _add_required(table: str, default: str, **kinds: sa.types.TypeEngine[Any]) -> None:
    for name, kind in kinds.items():
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))


def _index(table: str, name: str, present: str, columns: list[str | sa.TextClause]) -> None:
    """An index of only those rows that have a value in the column `present`."""
    where = sa.text(f"{present} IS NOT NULL")
    op.create_index(
        f"ix_{table}_{name}", table, columns, sqlite_where=where, postgresql_where=where
    )
