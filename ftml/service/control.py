"""What a user may do to an experiment: cancel, retry and delete it."""

import contextlib
from datetime import timedelta

import sqlalchemy as sa

from ftml.service import transitions
from ftml.service.context import Service
from ftml.service.database import now
from ftml.service.errors import Conflict, NotFound, StoreOutage
from ftml.service.placement import ACTIVE
from ftml.service.purging import purge
from ftml.service.store import experiment_key
from ftml.service.tables import DELETING, Row, batches, experiments, garbage, runs

# Well within a proxy's patience. The reconciler removes whatever is left after this.
PURGE_SECONDS = 20


def cancel(service: Service, experiment_id: str) -> None:
    """Stop what is unfinished, keeping results and checkpoints. Workers notice by themselves."""
    with service.database.write() as connection:
        if _lock(connection, experiment_id) not in ACTIVE:
            return
        for table in (batches, runs):
            active = (table.c.experiment_id == experiment_id) & table.c.state.in_(ACTIVE)
            connection.execute(table.update().where(active), {"state": "cancelled"})
        connection.execute(
            experiments.update().filter_by(id=experiment_id),
            {"state": "cancelled", "finished_at": now(connection)},
        )


def retry(service: Service, experiment_id: str) -> None:
    """Resume what was cancelled or ran out of time, and start other failed runs afresh."""
    with service.database.write() as connection:
        state = _lock(connection, experiment_id)
        if state not in ("failed", "cancelled"):
            raise Conflict(
                "", f"only a failed or cancelled experiment can be retried: it is {state}"
            )
        owned = batches.select().filter_by(experiment_id=experiment_id)
        incomplete = owned.where((batches.c.state != "done") | (batches.c.failed > 0))
        for batch in connection.execute(incomplete).all():
            _retry_batch(connection, batch)
        connection.execute(
            experiments.update().filter_by(id=experiment_id),
            {"state": "queued", "error": None, "finished_at": None},
        )
        transitions.settle(connection, experiment_id)


def _retry_batch(connection: sa.Connection, batch: Row) -> None:
    failed = (runs.c.batch_id == batch.id) & (runs.c.state == "failed")
    if batch.state == "stopped":
        connection.execute(
            runs.update().where(failed, runs.c.error == batch.error),
            {"state": "queued", "error": None, "finished_at": None},
        )
    if batch.state != "done":
        transitions.requeue(connection, batch.id, failures=0, seconds=0.0, error=None)
    members = transitions.members(connection, failed)
    transitions.start_afresh(connection, batch, transitions.rectangles(members))


def delete(service: Service, experiment_id: str) -> None:
    """The experiment is gone at once. Its files and then its rows follow, in short steps."""
    key = experiment_key(experiment_id)

    def hide() -> None:
        with service.database.write() as connection:
            _lock(connection, experiment_id)
            active = (batches.c.experiment_id == experiment_id) & batches.c.state.in_(ACTIVE)
            connection.execute(batches.update().where(active), {"state": "cancelled"})
            connection.execute(
                experiments.update().filter_by(id=experiment_id),
                {"state": DELETING, "dataset_id": None, "idempotency_key": None},
            )
            # The reconciler looks again later, in case this process dies or a worker was mid-write.
            due_at = now(connection) + timedelta(seconds=service.settings.lease_seconds)
            connection.execute(garbage.insert(), {"key": key, "due_at": due_at})

    service.database.making_room(hide)
    with contextlib.suppress(StoreOutage):
        service.store.remove(key)
    purge(service.database, experiment_id, PURGE_SECONDS)


def _lock(connection: sa.Connection, experiment_id: str) -> str:
    state = transitions.lock_experiment(connection, experiment_id)
    if state is None or state == DELETING:
        raise NotFound("experiment", experiment_id)
    return state
