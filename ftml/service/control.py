"""What a user may do to an experiment: edit, pause, cancel, retry and delete it."""

import contextlib
from datetime import timedelta
from itertools import chain
from typing import Any

import sqlalchemy as sa

from ftml import plugins
from ftml.errors import InputError
from ftml.schemas import ADMIN, Changes, Plugin
from ftml.service import extension, logbook, studies, transitions
from ftml.service.context import Service
from ftml.service.db.database import now
from ftml.service.db.schema import (
    DELETING,
    Row,
    batches,
    experiments,
    fold,
    fold_tags,
    garbage,
    runs,
)
from ftml.service.errors import Conflict, StoreOutage
from ftml.service.purging import purge
from ftml.service.queue import matching
from ftml.service.queue.matching import Needs
from ftml.service.queue.placement import ACTIVE, UNENDED
from ftml.service.store import experiment_key
from ftml.specs import parse_spec

# Well within a proxy's patience. The reconciler removes whatever is left after this.
PURGE_SECONDS = 20


def edit(service: Service, experiment_id: str, changes: Changes, by: str = ADMIN) -> None:
    """A new name or priority goes into the stored spec too, so that a copy of it has them."""
    values = changes.model_dump(exclude_unset=True)
    in_spec = {field: values[field] for field in ("name", "priority") if field in values}
    if "tags" in values:
        values["tags"] = list({fold(tag): tag for tag in changes.tags}.values())
        values["folded_tags"] = fold_tags(values["tags"])
    values |= {f"folded_{f}": fold(values[f] or "") for f in ("name", "notes") if f in values}
    with service.database.write() as connection:
        transitions.lock_existing(connection, experiment_id)
        if in_spec:
            spec = sa.select(experiments.c.spec).filter_by(id=experiment_id)
            values["spec"] = connection.execute(spec).scalar_one() | in_spec
        if "priority" in values:
            logbook.write(connection, experiment_id, f"{by} set its priority to {changes.priority}")
        if values:
            transitions.set_experiment(connection, experiment_id, **values)


def pause(service: Service, experiment_id: str, by: str = ADMIN) -> None:
    """Take the experiment out of the queue. Its workers notice by themselves, save and move on."""
    with service.database.write() as connection:
        state = transitions.lock_existing(connection, experiment_id)
        if state not in UNENDED:
            raise Conflict("", f"only a queued or running experiment can be paused: it is {state}")
        if state != "paused":
            _set_state(connection, experiment_id, f"{by} paused it", state="paused")


def resume(service: Service, experiment_id: str, by: str = ADMIN) -> None:
    with service.database.write() as connection:
        state = transitions.lock_existing(connection, experiment_id)
        if state not in UNENDED:
            advice = "; retry it" * (state != "succeeded")
            raise Conflict("", f"only a paused experiment can be resumed: it is {state}{advice}")
        if state == "paused":
            _set_state(connection, experiment_id, f"{by} resumed it", state="queued")


def _set_state(connection: sa.Connection, experiment_id: str, entry: str, **values: Any) -> None:
    transitions.set_experiment(connection, experiment_id, **values)
    logbook.write(connection, experiment_id, entry)
    transitions.propagate(connection, experiment_id)


def cancel(service: Service, experiment_id: str, by: str = ADMIN) -> None:
    """Stop what is unfinished, keeping results and checkpoints. Workers notice by themselves."""
    with service.database.write() as connection:
        if transitions.lock_existing(connection, experiment_id) not in UNENDED:
            return
        for table in (batches, runs):
            unended = table.c.state.in_((*ACTIVE, studies.WAITING))
            active = (table.c.experiment_id == experiment_id) & unended
            connection.execute(table.update().where(active), {"state": "cancelled"})
        ending = {"state": "cancelled", "finished_at": now(connection)}
        _set_state(connection, experiment_id, f"{by} cancelled it", **ending)


def retry(service: Service, experiment_id: str, by: str = ADMIN) -> None:
    """Resume what was cancelled or ran out of time, and start other failed runs afresh.

    Where a plug-in has changed, every run of it that has not succeeded starts afresh, and so do
    its trials if none has been chosen.
    """
    owned = batches.select().filter_by(experiment_id=experiment_id)
    incomplete = owned.where(
        (batches.c.state != "done") | (batches.c.failed > 0) | studies.UNDECIDED
    )
    changed = _changed_code(service, incomplete)
    imported = extension.plan_undone(service, experiment_id)
    with service.database.write() as connection:
        state = transitions.lock_existing(connection, experiment_id)
        if state not in ("failed", "cancelled"):
            raise Conflict(
                "", f"only a failed or cancelled experiment can be retried: it is {state}"
            )
        for batch in connection.execute(incomplete.where(~extension.UNDONE)).all():
            if batch.id in changed:
                _retry_with(connection, batch, changed[batch.id])
            else:
                _retry_batch(connection, batch)
        extension.queue_undone(connection, experiment_id, imported)
        studies.hold_back(connection, experiment_id)
        if changed:
            _record_change(connection, experiment_id, {*chain(*changed.values())})
        afresh = {"state": "queued", "error": None, "finished_at": None}
        _set_state(connection, experiment_id, f"{by} retried it", **afresh)


def _changed_code(service: Service, incomplete: sa.Select[Any]) -> dict[int, Needs]:
    """By batch, its plug-ins as they are now. Importing them is too slow to do under a lock."""
    with service.database.read() as connection:
        found = connection.execute(incomplete.where(batches.c.plugins.is_not(None))).all()
    try:
        with plugins.answerable():
            present = [plugins.used_by(parse_spec(batch.spec)) for batch in found]
        plugins.require_unchanged(chain(*present))
    except InputError as error:
        raise Conflict("", f"the server's plug-ins cannot go on with it: {error}") from None
    pairs = zip(found, present, strict=True)
    return {batch.id: own for batch, own in pairs if not matching.covers(own, batch.plugins)}


def _retry_with(connection: sa.Connection, batch: Row, needs: Needs) -> None:
    transitions.set_batch(connection, batch.id, state="done", fraction=1.0, checkpoint=None)
    transitions.discard(connection, batch.checkpoint)
    left = (runs.c.batch_id == batch.id) & (runs.c.state != "succeeded")
    groups = transitions.rectangles(transitions.members(connection, left))
    transitions.start_afresh(connection, batch, groups, plugins=needs)


def _record_change(connection: sa.Connection, experiment_id: str, present: set[Plugin]) -> None:
    """A mean may now mix two versions of the code, so the runs of the earlier one say so."""
    owned = batches.c.experiment_id == experiment_id
    all_needs = connection.scalars(sa.select(batches.c.plugins).where(owned).distinct()).all()
    names = {(plugin.role, plugin.name) for plugin in present}
    for needs in all_needs:
        for old in needs:
            if (old.role, old.name) not in names or matching.covers([*present], [old]):
                continue
            note = f"Some runs used earlier code of {old.title} ({old.edition}) than those retried."
            theirs = runs.c.batch_id.in_(
                sa.select(batches.c.id).where(owned).filter_by(plugins=needs)
            )
            unnoted = ~sa.func.coalesce(runs.c.notes, "").contains(note, autoescape=True)
            notes = sa.literal(note) + sa.func.coalesce("\n" + runs.c.notes, "")
            connection.execute(runs.update().where(theirs, unnoted).values(notes=notes))
    used = plugins.ordered(chain(*all_needs))
    connection.execute(experiments.update().filter_by(id=experiment_id), {"plugins": used})


def _retry_batch(connection: sa.Connection, batch: Row) -> None:
    failed = (runs.c.batch_id == batch.id) & (runs.c.state == "failed")
    if batch.state == "stopped":
        connection.execute(
            runs.update().where(failed, runs.c.error == batch.error),
            {"state": "queued", "error": None, "finished_at": None},
        )
    if batch.state != "done":
        cleared = {"failures": 0, "earlier_seconds": batch.seconds, "error": None}
        transitions.requeue(connection, batch.id, **cleared)
    if not batch.trials:
        members = transitions.members(connection, failed)
        transitions.start_afresh(connection, batch, transitions.rectangles(members))


def delete(service: Service, experiment_id: str, if_ended: bool = False) -> None:
    """The experiment is gone at once. Its files and then its rows follow, in short steps."""
    key = experiment_key(experiment_id)

    def hide() -> None:
        with service.database.write() as connection:
            state = transitions.lock_existing(connection, experiment_id)
            if if_ended and state in UNENDED:
                raise Conflict("", f"the experiment has not ended: it is {state}")
            active = (batches.c.experiment_id == experiment_id) & batches.c.state.in_(ACTIVE)
            connection.execute(batches.update().where(active), {"state": "cancelled"})
            cleared = dict.fromkeys(("dataset_id", "test_dataset_id", "idempotency_key"))
            transitions.set_experiment(connection, experiment_id, state=DELETING, **cleared)
            transitions.refresh_experiment(connection, experiment_id, now(connection))
            # The reconciler looks again later, in case this process dies or a worker was mid-write.
            due_at = now(connection) + timedelta(seconds=service.settings.lease_seconds)
            connection.execute(garbage.insert(), {"key": key, "due_at": due_at})

    service.database.making_room(hide)
    with contextlib.suppress(StoreOutage):
        service.store.remove(key)
    purge(service.database, experiment_id, PURGE_SECONDS)
