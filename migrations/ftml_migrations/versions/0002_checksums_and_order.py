"""Checksums of stored files, an order that needs no clock, plug-ins, and what troubles a worker."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("batches", sa.Column("checkpoint_crc", sa.BigInteger()))
    op.add_column("runs", sa.Column("model_crc", sa.BigInteger()))
    op.add_column("workers", sa.Column("trouble", sa.Text()))
    op.add_column("workers", sa.Column("memory_bytes", sa.BigInteger()))
    for table in ("experiments", "batches", "workers"):
        op.add_column(table, sa.Column("plugins", sa.Text()))
    op.add_column("workers", sa.Column("plugin_failures", sa.JSON()))
    for table in ("datasets", "experiments"):
        _number(table)
    op.drop_index("ix_experiments_created_at_id", "experiments")
    op.drop_index("ix_experiments_state_created_at", "experiments")
    op.create_index("ix_experiments_number_id", "experiments", ["number", "id"])
    op.create_index("ix_experiments_state_number", "experiments", ["state", "number"])
    op.execute("INSERT INTO counters VALUES ('restarts', 0)")


def _number(table: str) -> None:
    """Number the rows in the order that they had."""
    op.add_column(table, sa.Column("number", sa.BigInteger(), nullable=False, server_default="0"))
    op.execute(
        f"UPDATE {table} SET number = ranked.place FROM "
        f"(SELECT id, row_number() OVER (ORDER BY created_at, id) AS place FROM {table}) AS ranked "
        f"WHERE ranked.id = {table}.id"
    )
