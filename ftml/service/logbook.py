"""Each experiment's log: what happened to it, and what its computing processes printed."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from ftml.schemas import Log, LogEntry
from ftml.service.context import Service
from ftml.service.db import cached
from ftml.service.db.database import now
from ftml.service.db.schema import KEPT, experiments, logs
from ftml.service.errors import NotFound
from ftml.service.queries import LogQuery, Serial, cut_page, read_cursor

# Past this, the oldest entries are dropped.
MAX_BYTES = 1_000_000
# What an entry counts for beside its text.
ENTRY_BYTES = 50
MAX_LINE_LENGTH = 4000
ENTRY_LENGTH = 16_000

_OWNED = logs.c.experiment_id == sa.bindparam("id")
_END = sa.select(sa.func.max(logs.c.position)).where(_OWNED)
_INSERT = logs.insert()
_ENTRIES = sa.select(*logs.c["position", "time", "source", "batch", "text"]).where(_OWNED)
_STATE = sa.select(experiments.c.state).where(experiments.c.id == sa.bindparam("id"), KEPT)


def write(
    connection: sa.Connection,
    experiment_id: str,
    text: str,
    batch: int | None = None,
    source: Literal["ftml", "output"] = "ftml",
    time: datetime | None = None,
) -> None:
    """Add text that is fit to store. The experiment's lock keeps positions in commit order."""
    end = (cached.scalar(connection, _END, {"id": experiment_id}) or 0) + _size(text)
    entry = {"position": end, "time": time or now(connection), "source": source, "batch": batch}
    cached.run(connection, _INSERT, entry | {"experiment_id": experiment_id, "text": text})
    if end > MAX_BYTES:
        # An entry's position is its end, so the first that is left may start before the limit.
        first = sa.select(sa.func.min(logs.c.position)).where(_OWNED)
        straddling = first.where(logs.c.position >= end - MAX_BYTES).scalar_subquery()
        old = logs.delete().where(_OWNED, logs.c.position <= straddling, logs.c.position < end)
        connection.execute(old, {"id": experiment_id})


def cut(text: str) -> list[str]:
    """Output as entries of whole lines, so that dropping one loses little."""
    entries: list[list[str]] = []
    length = ENTRY_LENGTH
    for line in text.split("\n"):
        if length >= ENTRY_LENGTH:
            entries.append([])
            length = 0
        rest = len(line) - MAX_LINE_LENGTH
        entries[-1].append(line[:MAX_LINE_LENGTH] + f" [and {rest:,} more characters]" * (rest > 0))
        length += len(entries[-1][-1]) + 1
    return ["\n".join(lines) for lines in entries]


def page(service: Service, experiment_id: str, query: LogQuery) -> Log:
    """Oldest first."""
    after = read_cursor(query.cursor, Serial)[0] if query.cursor else query.after
    later = _ENTRIES.where(logs.c.position > after).order_by(logs.c.position)
    with service.database.read() as connection:
        state = connection.scalar(_STATE, {"id": experiment_id})
        rows = connection.execute(later.limit(query.limit + 1), {"id": experiment_id}).all()
    if state is None:
        raise NotFound("experiment", experiment_id)
    dropped = bool(rows) and rows[0].position - _size(rows[0].text) > after
    rows, cursor = cut_page(rows, query.limit, lambda row: (row.position,))
    items = [LogEntry(**row._asdict()) for row in rows]
    return Log(items=items, next_cursor=cursor, dropped=dropped, state=state)


def _size(text: str) -> int:
    return len(text.encode()) + ENTRY_BYTES
