"""Tuning in the service. A study is the trials of one method at one point, and then its runs.

All its batches are made at submission, each with a `stage`: the number of trials that precede it.
A batch is `waiting` until the batches of those trials are done. Workers propose and choose, so
nothing here needs Optuna, or even reads a spec.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, fields

import sqlalchemy as sa

from ftml.runtime.progress import Assignment, TrialProgress
from ftml.service.db import cached
from ftml.service.db.database import now
from ftml.service.db.schema import Row, batches, runs, trials

WAITING = "waiting"

_CHOSEN = sa.exists().where(
    trials.c.chosen,
    trials.c.experiment_id == batches.c.experiment_id,
    trials.c.point == batches.c.point,
    trials.c.method == batches.c.study,
)
UNDECIDED = batches.c.trials.is_not(None) & ~_CHOSEN
"""The batches of trials among which none has been chosen yet."""

_OWNED = batches.c.experiment_id == sa.bindparam("experiment")
_NEXT_STAGES = (
    sa.select(batches.c.point, batches.c.study, sa.func.min(batches.c.stage))
    .where(_OWNED, batches.c.state == WAITING)
    .group_by(batches.c.point, batches.c.study)
)
_UNFINISHED = sa.select(*batches.c["point", "study", "stage", "state", "error"]).where(
    _OWNED,
    batches.c.state.in_(("queued", "running", "stopped", "cancelled")),
    batches.c.trials.is_not(None),
)
_TRIAL = [field.name for field in fields(TrialProgress)]


def advance(connection: sa.Connection, experiment_id: str) -> None:
    """Queue the batches whose earlier trials are done. If those cannot go on, the runs fail."""
    which = {"experiment": experiment_id}
    if not (stages := cached.run(connection, _NEXT_STAGES, which)):
        return
    unfinished = defaultdict(list)
    for batch in connection.execute(_UNFINISHED, which):
        unfinished[batch.point, batch.study].append(batch)
    for point, study, stage in stages:
        own = {"experiment_id": experiment_id, "point": point, "study": study, "state": WAITING}
        before = [batch for batch in unfinished[point, study] if batch.stage < stage]
        if not before:
            queued = {"state": "queued", "queued_at": now(connection)}
            connection.execute(batches.update().filter_by(**own, stage=stage).values(queued))
        elif not any(batch.state in ("queued", "running") for batch in before):
            _stop(connection, own, f"tuning stopped: {before[0].error or 'it was cancelled'}")


def _stop(connection: sa.Connection, own: dict[str, object], error: str) -> None:
    """As a batch is left by a failure from which a retry goes on."""
    theirs = runs.c.batch_id.in_(sa.select(batches.c.id).filter_by(**own))
    failed = {"state": "failed", "error": error, "finished_at": now(connection)}
    connection.execute(runs.update().where(theirs).values(failed))
    stopped = {"state": "stopped", "error": error, "failed": batches.c.runs - batches.c.succeeded}
    connection.execute(batches.update().filter_by(**own).values(stopped))


def hold_back(connection: sa.Connection, experiment_id: str) -> None:
    """After a retry has queued every batch. `advance` then lets those go that need not wait."""
    queued = batches.update().filter_by(experiment_id=experiment_id, state="queued")
    connection.execute(queued.where(batches.c.study.is_not(None)).values(state=WAITING))


def begun(connection: sa.Connection, experiment_id: str) -> set[tuple[int, str]]:
    """The points and labels that have their trials' batches, or have chosen without them."""
    own = {"experiment_id": experiment_id}
    planned = sa.select(batches.c.point, batches.c.study).filter_by(**own)
    chosen = sa.select(trials.c.point, trials.c.method).filter_by(**own, chosen=True)
    found = connection.execute(planned.where(batches.c.trials.is_not(None)).union(chosen))
    return {(point, label) for point, label in found}


def assignment(connection: sa.Connection, batch_id: int) -> Assignment | None:
    """None for a batch that has no part in a study."""
    query = sa.select(*batches.c["experiment_id", "point", "study", "stage", "trials"])
    batch = connection.execute(query.filter_by(id=batch_id)).first()
    if batch is None or batch.study is None:
        return None
    earlier = trials.select().where(_of(batch), trials.c.number < batch.stage)
    found = connection.execute(earlier.order_by(trials.c.number))
    return Assignment(batch.trials or (), [trial_of(row) for row in found])


def trial_of(row: Row) -> TrialProgress:
    values = {name: getattr(row, name) for name in _TRIAL}
    values["notes"] = row.notes.split("\n") if row.notes else []
    return TrialProgress(**values)


def store(connection: sa.Connection, batch: Row, reported: Sequence[TrialProgress]) -> None:
    """Once one is chosen, the other points that share the study's runs get its trials too."""
    if not reported:
        return
    numbers = [trial.number for trial in reported]
    connection.execute(trials.delete().where(_of(batch), trials.c.number.in_(numbers)))
    place = {"experiment_id": batch.experiment_id, "point": batch.point}
    rows = [asdict(own) | place | {"notes": "\n".join(own.notes) or None} for own in reported]
    connection.execute(trials.insert(), rows)
    if not any(trial.chosen for trial in reported):
        return
    own = {"experiment_id": batch.experiment_id, "method": batch.study}
    listed = sa.select(trials.c.point).filter_by(**own)
    sharing = sa.select(runs.c.point).filter_by(batch_id=batch.id).distinct()
    for point in connection.scalars(sharing.where(runs.c.point.not_in(listed))).all():
        copies = (sa.literal(point) if column.name == "point" else column for column in trials.c)
        copied = sa.select(*copies).where(_of(batch))
        connection.execute(trials.insert().from_select(list(trials.c), copied))


def _of(batch: Row) -> sa.ColumnElement[bool]:
    column = trials.c
    return sa.and_(
        column.experiment_id == batch.experiment_id,
        column.point == batch.point,
        column.method == batch.study,
    )
