"""The usual names for the queue's columns, and the moments of large curves."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("curves", sa.Column("moments", sa.LargeBinary()))

    # SQLite cannot rename an index, so those that are named after a column are made again.
    for name in ("turn", "owner_turn", "in_turn", "relieved"):
        op.drop_index(f"ix_experiments_{name}", "experiments")
    for old, new in {"turn": "served_order", "line": "queue", "relieved_at": "boosted_at"}.items():
        op.execute(f"ALTER TABLE experiments RENAME COLUMN {old} TO {new}")
    indexes = {
        "served_order": "(served_order)",
        "owner_served_order": "(owner, served_order)",
        "queue_order": (
            "(queue, priority DESC, slots, served_order, number) WHERE queue IS NOT NULL"
        ),
        "boosted": "(owner, boosted_at) WHERE boosted_at IS NOT NULL",
    }
    for name, definition in indexes.items():
        op.execute(f"CREATE INDEX ix_experiments_{name} ON experiments {definition}")
