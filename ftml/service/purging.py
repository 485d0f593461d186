"""Removing a deleted experiment's rows, in steps so short that no other writer waits long."""

import itertools
import time

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError

from ftml.service import transitions
from ftml.service.database import Database
from ftml.service.tables import DELETING, batches, curves, experiments, metrics, runs

STEP_RUNS = 10_000
# A step also removes this many bytes of curves for each of those runs.
CURVE_BYTES = 500


def purge(database: Database, experiment_id: str) -> None:
    """Several processes may do this at once, and another can go on from where one died."""
    size = STEP_RUNS
    while True:
        started = time.monotonic()
        try:
            with database.write() as connection:
                if transitions.lock_experiment(connection, experiment_id) != DELETING:
                    return
                if not _step(connection, experiment_id, size):
                    connection.execute(experiments.delete().filter_by(id=experiment_id))
                    return
        except OperationalError as error:
            if not (database.file and database.file.give_room(error.orig)):
                raise
            size = max(size // 2, 100)
        if database.file:
            database.file.let_others_write(time.monotonic() - started)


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
