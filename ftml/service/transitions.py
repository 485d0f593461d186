"""The changes of state that users, workers and the reconciler have in common.

Every change starts with `lock_experiment`, so an experiment's changes happen one after another.
These hold at each commit:

- A run belongs to one batch. Until it ends, it is in that batch's state, and queued if the batch
  is waiting for trials. A batch of trials has no runs, and is done only once all have ended.
- A batch's `runs`, `succeeded` and `failed` count the runs that belong to it.
- A batch's curves and ended runs are exactly those that precede its checkpoint.
- A curve's row counts only while its run belongs to the curve's batch, so moving a run to a new
  batch starts it afresh.
- A batch's `plugins` never change, so they are the code that made its checkpoint and its runs.
- An experiment has ended exactly when none of its batches is queued or running.
- An experiment's `slots` counts its running batches. It has a `queue` exactly when one of its
  batches is queued and it is not paused. `propagate` sees to both, and so ends every change.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ftml.service import logbook, studies
from ftml.service.db import cached
from ftml.service.db.database import now
from ftml.service.db.schema import (
    DELETING,
    LONGEST_FIRST,
    Row,
    batches,
    counters,
    experiments,
    garbage,
    next_number,
    runs,
)
from ftml.service.errors import NotFound
from ftml.service.queue import backlog
from ftml.service.queue.matching import Needs
from ftml.service.queue.placement import ACTIVE, UNENDED

_LOCK = (
    sa.select(experiments.c.state).where(experiments.c.id == sa.bindparam("id")).with_for_update()
)
# Building a statement takes longer than running it, so those that every batch needs are built once.
_BATCH = sa.bindparam("batch", type_=batches.c.id.type)
# Written as negations, so that neither database prefers the index on state.
UNFINISHED = sa.and_(
    runs.c.batch_id == _BATCH, runs.c.state != "succeeded", runs.c.state != "failed"
)
_SET_BATCH = batches.update().where(batches.c.id == _BATCH)
_MEMBERS = sa.select(*runs.c["id", "method", "seed"]).order_by(runs.c.id)
_UNFINISHED_MEMBERS = _MEMBERS.where(UNFINISHED)
_COUNTS = (
    sa.select(runs.c.state, sa.func.count()).where(runs.c.batch_id == _BATCH).group_by(runs.c.state)
)
_OWNED = batches.c.experiment_id == sa.bindparam("experiment")
_ANY_FAILED = sa.select(sa.exists().where(_OWNED, batches.c.failed > 0))
# The orders keep Postgres to the index of an experiment's batches.
_QUEUED, _RUNNING = (
    sa.select(*batches.c["id", "device"])
    .where(_OWNED, batches.c.state == state)
    .order_by(*LONGEST_FIRST)
    for state in ACTIVE
)
_HELD = _RUNNING.subquery()
_SLOTS = sa.select(
    sa.func.count().label("running"),
    sa.func.count(sa.case((_HELD.c.device == "cuda", 1))).label("on_gpus"),
).subquery()
_QUEUE_STATE = sa.select(
    *experiments.c["id", "state", "owner", "kind", "device", "plugins", "slots", "seconds"],
    *experiments.c["started_at", "waiting_since", "running_since"],
    _QUEUED.with_only_columns(batches.c.id).limit(1).label("queued"),
    *_SLOTS.c,
    next_number(experiments, "served_order").label("next_served_order"),
).join_from(experiments, _SLOTS, experiments.c.id == sa.bindparam("experiment"))
_BLANK = dict.fromkeys(
    ("error", "notes", "device", "hardware", "resolved", "versions", "started_at", "finished_at")
)
_SET_EXPERIMENT = experiments.update().where(experiments.c.id == sa.bindparam("experiment"))


def lock_experiment(connection: sa.Connection, experiment_id: str) -> str | None:
    """Hold the experiment until the transaction ends, and give its state if it exists."""
    state: str | None = cached.scalar(connection, _LOCK, {"id": experiment_id})
    return state


def lock_existing(connection: sa.Connection, experiment_id: str) -> str:
    state = lock_experiment(connection, experiment_id)
    if state is None or state == DELETING:
        raise NotFound("experiment", experiment_id)
    return state


def set_experiment(connection: sa.Connection, experiment_id: str, **values: Any) -> None:
    cached.run(connection, _SET_EXPERIMENT, values | {"experiment": experiment_id})


def set_batch(connection: sa.Connection, batch_id: int, **values: Any) -> None:
    cached.run(connection, _SET_BATCH, values | {"batch": batch_id})


def unfinished(connection: sa.Connection, batch_id: int) -> list[Row]:
    return list(cached.run(connection, _UNFINISHED_MEMBERS, {"batch": batch_id}))


def members(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> list[Row]:
    return list(connection.execute(_MEMBERS.where(condition)).all())


def count_event(connection: sa.Connection, name: str) -> None:
    query = counters.update().where(counters.c.name == name).values(value=counters.c.value + 1)
    connection.execute(query)


def discard(connection: sa.Connection, key: str | None) -> None:
    """Have the reconciler remove a stored file, if this transaction commits."""
    if key is not None:
        connection.execute(garbage.insert(), {"key": key, "due_at": now(connection)})


def recount(connection: sa.Connection, batch_id: int) -> int:
    """Bring a batch's counts up to date, and give the number of its runs."""
    counts = dict(connection.execute(_COUNTS, {"batch": batch_id}).all())
    ended = {state: counts.get(state, 0) for state in ("succeeded", "failed")}
    set_batch(connection, batch_id, runs=sum(counts.values()), **ended)
    return sum(counts.values())


def note_error(connection: sa.Connection, experiment_id: str, error: str) -> None:
    first = (experiments.c.id == experiment_id) & experiments.c.error.is_(None)
    connection.execute(experiments.update().where(first), {"error": error})


def propagate(connection: sa.Connection, experiment_id: str) -> None:
    """Follow up any change of an experiment's batches or state."""
    studies.advance(connection, experiment_id)
    refresh_experiment(connection, experiment_id, now(connection))


def refresh_experiment(
    connection: sa.Connection, experiment_id: str, instant: datetime, keeps_place: bool = False
) -> None:
    """Bring an experiment's place in the queue and its times up to date, or end it.

    Taking or leaving a slot sends it behind its equals, unless it `keeps_place`.
    """
    which = {"experiment": experiment_id}
    (row,) = cached.run(connection, _QUEUE_STATE, which)
    is_waiting = row.queued is not None and row.state in ACTIVE
    values = {
        "queue": backlog.queue_key(connection, row) if is_waiting else None,
        "slots": row.running,
        "gpu_slots": row.on_gpus,
        "waiting_since": (row.waiting_since or instant) if is_waiting and not row.running else None,
        "running_since": (row.running_since or instant) if row.running else None,
    }
    if row.running != row.slots:
        values |= {"served_at": instant, "started_at": row.started_at or instant}
        values |= {} if keeps_place else {"served_order": row.next_served_order}
    if row.running_since and not row.running:
        values["seconds"] = row.seconds + max(0, (instant - row.running_since).total_seconds())
    if row.running and row.state == "queued":
        values["state"] = "running"
    elif row.state in UNENDED and row.queued is None and not row.running:
        state = "failed" if cached.scalar(connection, _ANY_FAILED, which) else "succeeded"
        values |= {"state": state, "finished_at": instant}
        logbook.write(connection, experiment_id, f"the experiment {state}", time=instant)
    set_experiment(connection, experiment_id, **values)


def reopen(connection: sa.Connection, experiment_id: str) -> None:
    """Go on with an experiment that has been given more to do. One that is paused stays so."""
    if lock_experiment(connection, experiment_id) not in UNENDED:
        set_experiment(connection, experiment_id, state="queued", finished_at=None)
    propagate(connection, experiment_id)


def requeue(connection: sa.Connection, batch_id: int, **values: Any) -> None:
    """Queue a batch again, to go on from its checkpoint."""
    set_batch(connection, batch_id, state="queued", queued_at=now(connection), **values)
    connection.execute(runs.update().where(UNFINISHED), {"batch": batch_id, "state": "queued"})


def fail(connection: sa.Connection, batch: Row, error: str, resumable: bool = False) -> None:
    """End a batch, failing its unfinished runs. A retry resumes it or starts them afresh."""
    connection.execute(
        runs.update().where(UNFINISHED),
        {"batch": batch.id, "state": "failed", "error": error, "finished_at": now(connection)},
    )
    set_batch(connection, batch.id, state="stopped", error=error)
    if not resumable:
        ended = {"fraction": 0.0} if batch.trials else {"state": "done", "fraction": 1.0}
        set_batch(connection, batch.id, checkpoint=None, **ended)
        discard(connection, batch.checkpoint)
    recount(connection, batch.id)
    note_error(connection, batch.experiment_id, error)
    logbook.write(connection, batch.experiment_id, f"failed: {error}", batch.id)
    propagate(connection, batch.experiment_id)


def rectangles(chosen: Sequence[Row]) -> list[list[Row]]:
    """Runs in groups that each hold every pair of their methods and seeds."""
    by_method = defaultdict(list)
    for run in chosen:
        by_method[run.method].append(run)
    groups: dict[frozenset[int], list[Row]] = defaultdict(list)
    for group in by_method.values():
        groups[frozenset(run.seed for run in group)] += group
    return list(groups.values())


def start_afresh(
    connection: sa.Connection,
    batch: Row,
    groups: Sequence[Sequence[Row]],
    failures: int = 0,
    plugins: Needs = (),
) -> None:
    """Move each group of a batch's runs to a new batch. Those of several start with `failures`.

    The new batches need `plugins`, or else what the old one did.
    """
    if batch.trials:
        afresh = {"fraction": 0.0, "failures": 0, "plugins": plugins or batch.plugins}
        requeue(connection, batch.id, **afresh)
        return
    cost_per_run = batch.cost / batch.runs
    for group in groups:
        labels = {run.method for run in group}
        methods = [method for method in batch.spec["methods"] if method["label"] in labels]
        seeds = list(dict.fromkeys(run.seed for run in group))
        row = {
            "experiment_id": batch.experiment_id,
            "point": batch.point,
            "state": "queued",
            "cost": cost_per_run * len(group),
            "runs": len(group),
            "failures": failures if len(group) > 1 else 0,
            "queued_at": now(connection),
            "spec": batch.spec | {"methods": methods, "seeds": seeds},
            "plugins": plugins or batch.plugins,
            "study": batch.study,
            "stage": batch.stage,
        }
        new_id = connection.execute(batches.insert(), row).inserted_primary_key[0]  # type: ignore[index]
        connection.execute(
            runs.update().where(runs.c.id.in_([run.id for run in group])),
            _BLANK | {"batch_id": new_id, "state": "queued"},
        )
    if left := recount(connection, batch.id):
        set_batch(connection, batch.id, cost=cost_per_run * left)
    else:
        connection.execute(batches.delete().where(batches.c.id == batch.id))
