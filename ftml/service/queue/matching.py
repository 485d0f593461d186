"""Which workers have the plug-ins that a batch needs, in the code that the server accepted."""

from collections.abc import Sequence

import sqlalchemy as sa

from ftml.schemas import Experiment, Plugin
from ftml.service.db.schema import Row, batches

Needs = tuple[Plugin, ...]

_QUEUED = (
    sa.select(batches.c.plugins)
    .where(batches.c.experiment_id == sa.bindparam("id"), batches.c.state == "queued")
    .distinct()
    .order_by(batches.c.plugins)
)


def queued_needs(connection: sa.Connection, experiment: Row | Experiment) -> Sequence[Needs]:
    """What the queued batches of an experiment that has some need. Most need nothing."""
    return connection.scalars(_QUEUED, {"id": experiment.id}).all() if experiment.plugins else [()]


def covers(has: Sequence[Plugin], needs: Sequence[Plugin]) -> bool:
    return all(any(own.is_same_code(needed) for own in has) for needed in needs)


def able(workers: Sequence[Row], needs: Needs) -> list[Row]:
    """One that is starting has yet to say what it has, so it may be."""
    return [w for w in workers if w.batch_bytes is None or covers(w.plugins, needs)]


def why_unable(workers: Sequence[Row], needs: Needs) -> str:
    absent = next((plugin for plugin in needs if not able(workers, (plugin,))), None)
    if absent is None:
        return f"no one worker has all of {', '.join(plugin.title for plugin in needs)}"
    wanted = f"{absent.title} ({absent.edition})"
    for worker in workers:
        for own in worker.plugins:
            if (own.role, own.name) == (absent.role, absent.name):
                return (
                    f"the batch needs the plug-in code of {wanted}, and the worker {worker.id} has "
                    f"other code ({own.edition}); restart the server and its workers with the same "
                    "code, and if that is newer, cancel and retry"
                )
    failures = [failure for worker in workers for failure in worker.plugin_failures or ()]
    advice = failures[0] if failures else "install it for a worker, and restart that"
    return f"no live worker has the plug-in with {wanted}; {advice}"
