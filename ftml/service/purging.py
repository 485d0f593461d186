"""Removing a deleted experiment's rows, in steps so short that no other writer waits long."""

import itertools
import time

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError

from ftml.service import transitions
from ftml.service.db.database import Database
from ftml.service.db.schema import DELETING, batches, curves, experiments, metrics, runs

# On a slow disk a step shrinks, to as little as a fifth of these runs. On a full one, further.
STEP_RUNS = 10_000
STEP_SECONDS = 0.08
# A step also removes this many bytes of curves for each of those runs.
CURVE_BYTES = 500


def purge(database: Database, experiment_id: str, seconds: float) -> bool:
    """Work for about this long, and say whether all is gone. Any process can go on from there."""
    deadline = time.monotonic() + seconds
    most = size = STEP_RUNS
    while True:
        try:
            with database.write() as connection:
                started = time.monotonic()
                if transitions.lock_experiment(connection, experiment_id) != DELETING:
                    return True
                if not _step(connection, experiment_id, size):
                    connection.execute(experiments.delete().filter_by(id=experiment_id))
                    return True
        except OperationalError as error:
            if not (database.file and database.file.give_room(error.orig)):
                raise
            most = size = max(size // 2, 100)
            continue
        if database.file:
            held = time.monotonic() - started
            size = min(most, max(STEP_RUNS // 5, int(size * min(STEP_SECONDS / held, 2))))
            database.file.let_others_write(held)
        if time.monotonic() > deadline:
            return False


def _step(connection: sa.Connection, experiment_id: str, size: int) -> bool:
    """Remove some of the curves, else of the metrics, else of the runs. False if none is left."""
    owned = sa.select(batches.c.id).filter_by(experiment_id=experiment_id)
    sizes = sa.select(curves.c.id, sa.func.length(curves.c.y)).where(curves.c.batch_id.in_(owned))
    if found := connection.execute(sizes.limit(size // 10)).all():
        starts = itertools.accumulate((length for _, length in found), initial=0)
        ids = [row.id for row, at in zip(found, starts, strict=False) if at < size * CURVE_BYTES]
        connection.execute(curves.delete().where(curves.c.id.in_(ids)))
        return True
    some = sa.select(runs.c.id).filter_by(experiment_id=experiment_id).order_by(runs.c.id)
    theirs = metrics.c.run_id.in_(some.limit(size))
    # Many runs' metrics lie all over the index of values, but those of one name lie together.
    are_many = connection.scalar(some.offset(size // 20).limit(1)) is not None
    if are_many and (name := connection.scalar(sa.select(metrics.c.name).where(theirs).limit(1))):
        # Through an expression, or that index would be scanned across all experiments.
        connection.execute(metrics.delete().where(theirs, metrics.c.name + "" == name))
        return True
    connection.execute(metrics.delete().where(theirs))
    return connection.execute(runs.delete().where(runs.c.id.in_(some.limit(size)))).rowcount == size
