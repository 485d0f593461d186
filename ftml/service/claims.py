"""A worker's hold on a batch: claiming it, renewing the lease, and letting go.

Each claim has a new attempt number, and every later write is fenced by it. A worker that has lost
its batch, to a cancel or to another worker, can change nothing.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from ftml.service import placement, transitions
from ftml.service.context import Service
from ftml.service.database import now
from ftml.service.matching import Needs
from ftml.service.tables import Row, batches, experiments, runs

log = logging.getLogger(__name__)

MAX_ERROR_LENGTH = 2000


class LostClaim(Exception):
    """The batch was cancelled, deleted or given to another worker."""


@dataclass(frozen=True)
class Claim:
    experiment_id: str
    batch_id: int
    attempt: int
    spec: dict[str, Any]
    checkpoint: str | None
    checkpoint_crc: int | None
    saves: int
    seconds: float
    plugins: Needs

    @property
    def fields(self) -> dict[str, Any]:
        return {"experiment": self.experiment_id, "batch": self.batch_id, "attempt": self.attempt}


_LONGEST = (
    batches.select()
    .where(batches.c.experiment_id == sa.bindparam("id"), batches.c.state == "queued")
    .order_by(batches.c.cost.desc(), batches.c.id)
    .limit(1)
)
_NOW = sa.bindparam("now", type_=runs.c.started_at.type)
_START_RUNS = (
    runs.update()
    .where(transitions.UNFINISHED)
    .values(state="running", started_at=sa.func.coalesce(runs.c.started_at, _NOW))
)
_START_EXPERIMENT = (
    experiments.update()
    .where(experiments.c.id == sa.bindparam("experiment"))
    .values(started_at=sa.func.coalesce(experiments.c.started_at, _NOW))
    .values(state="running", served_at=_NOW)
)
_HELD = sa.and_(
    batches.c.id == sa.bindparam("batch"),
    batches.c.attempt == sa.bindparam("fence"),
    batches.c.state == "running",
)
_HELD_BATCH = batches.select().where(_HELD)
_RENEW = batches.update().where(_HELD)


def lease_end(service: Service, instant: datetime) -> datetime:
    return instant + timedelta(seconds=service.settings.lease_seconds)


def claim_next(service: Service, worker_id: str, device: str, plugins: Needs = ()) -> Claim | None:
    """The longest queued batch that the worker can take, of the experiment whose turn it is."""
    while True:
        with service.database.write() as connection:
            if (turn := placement.next_in_turn(connection, device, plugins)) is None:
                return None
            experiment, longest = turn.experiment, _LONGEST
            if experiment.plugins:
                needs = (batches.c.plugins == (needs or None) for needs in turn.needs)
                longest = longest.where(sa.or_(*needs))
            transitions.lock_experiment(connection, experiment.id)
            if batch := connection.execute(longest, {"id": experiment.id}).first():
                return _claim(service, connection, batch, worker_id)


def _claim(service: Service, connection: sa.Connection, batch: Row, worker_id: str) -> Claim:
    instant, attempt = now(connection), batch.attempt + 1
    transitions.set_batch(
        connection,
        batch.id,
        state="running",
        attempt=attempt,
        worker_id=worker_id,
        lease_until=lease_end(service, instant),
    )
    connection.execute(_START_RUNS, {"batch": batch.id, "now": instant})
    connection.execute(_START_EXPERIMENT, {"experiment": batch.experiment_id, "now": instant})
    return Claim(
        batch.experiment_id,
        batch.id,
        attempt,
        batch.spec,
        batch.checkpoint,
        batch.checkpoint_crc,
        batch.saves,
        batch.seconds,
        batch.plugins,
    )


def _held(claim: Claim) -> dict[str, Any]:
    return {"batch": claim.batch_id, "fence": claim.attempt}


@contextmanager
def holding(service: Service, claim: Claim) -> Iterator[tuple[sa.Connection, Row]]:
    """A transaction in which the claim is known to hold, and the batch's row."""
    with service.database.write() as connection:
        transitions.lock_experiment(connection, claim.experiment_id)
        batch = connection.execute(_HELD_BATCH, _held(claim)).first()
        if batch is None:
            raise LostClaim
        yield connection, batch


def renew(service: Service, claim: Claim, fraction: float | None, seconds: float) -> bool:
    """Extend the lease and record progress. False if the claim is lost."""
    with service.database.write() as connection:
        values = {"lease_until": lease_end(service, now(connection)), "seconds": seconds}
        if fraction is not None:
            values["fraction"] = fraction
        return connection.execute(_RENEW, values | _held(claim)).rowcount == 1


def is_wanted_elsewhere(service: Service, device: str, plugins: Needs = ()) -> bool:
    """Whether an experiment that this device could serve is waiting with no slot at all."""
    with service.database.read() as connection:
        turn = placement.next_in_turn(connection, device, plugins)
    return turn is not None and turn.experiment.running == 0


def hand_back(service: Service, claim: Claim) -> None:
    """Let any worker go on from the checkpoint. This counts as no failure."""
    with holding(service, claim) as (connection, batch):
        transitions.requeue(connection, batch.id)
        served = {"served_at": now(connection)}
        connection.execute(experiments.update().filter_by(id=batch.experiment_id), served)


def give_up(service: Service, claim: Claim, error: str, resumable: bool = False) -> None:
    with holding(service, claim) as (connection, batch):
        transitions.fail(connection, batch, storable(service, error), resumable)


def start_again(service: Service, claim: Claim, cause: str) -> None:
    """The checkpoint is of no use, so the unfinished runs start afresh. This is no failure."""
    with holding(service, claim) as (connection, batch):
        members = transitions.unfinished(connection, batch.id)
        _replace(connection, batch, transitions.rectangles(members), failures=0)
        transitions.settle(connection, batch.experiment_id)
        transitions.count_event(connection, "restarts")
    log.warning("starting again without the checkpoint", extra=claim.fields | {"cause": cause})


def report_outage(service: Service, claim: Claim, error: str) -> None:
    """The store or the database stayed out of use. No run is to blame, so the checkpoint stays."""
    with holding(service, claim) as (connection, batch):
        if batch.failures + 1 < service.settings.max_attempts:
            set_back(service, connection, batch, storable(service, error))
        else:
            error = storable(service, f"{error}; a retry goes on from here")
            transitions.fail(connection, batch, error, resumable=True)


def report_failure(service: Service, claim: Claim, error: str, raised: bool) -> None:
    """The attempt ended early: the engine `raised` an exception, or else its process died."""
    with holding(service, claim) as (connection, batch):
        set_back(service, connection, batch, storable(service, error), raised)


def set_back(
    service: Service, connection: sa.Connection, batch: Row, error: str, raised: bool = False
) -> None:
    """After a failed attempt: try again, or split the batch, until a lone run can be blamed.

    An exception is likely to come again, so with no checkpoint to lose it splits the batch at once,
    and fails a plug-in's lone run.
    """
    attempts, failures = service.settings.max_attempts, batch.failures + 1
    members = transitions.unfinished(connection, batch.id)
    exhausted = failures >= attempts
    hopeless = raised and batch.checkpoint is None
    if len(members) > 1 and (exhausted or hopeless):
        event = "splits"
        _replace(connection, batch, _split(members), 0 if raised else attempts - 1)
    elif exhausted or (hopeless and batch.plugins):
        event, (cause, *traceback) = "abandoned", error.partition("\nTraceback")
        tried = f" (attempt {failures} of {attempts})" if exhausted else ""
        transitions.fail(connection, batch, "".join([cause, tried, *traceback]))
    else:
        event = "retries"
        transitions.requeue(connection, batch.id, failures=failures, error=error)
    transitions.count_event(connection, event)
    fields = {"experiment": batch.experiment_id, "batch": batch.id, "attempt": batch.attempt}
    log.warning("attempt failed", extra=fields | {"cause": error, "counted_as": event})


def _replace(connection: sa.Connection, batch: Row, groups: list[list[Row]], failures: int) -> None:
    """End a batch, and give each group of its unfinished runs a new one."""
    transitions.set_batch(connection, batch.id, state="done", fraction=1.0, checkpoint=None)
    transitions.discard(connection, batch.checkpoint)
    transitions.start_afresh(connection, batch, groups, failures)


def _split(members: list[Row]) -> list[list[Row]]:
    groups = transitions.rectangles(members)
    if len(groups) > 1:
        return groups
    seeds = list(dict.fromkeys(run.seed for run in members))
    if len(seeds) == 1:
        return [members[: len(members) // 2], members[len(members) // 2 :]]
    first = set(seeds[: len(seeds) // 2])
    return [[run for run in members if (run.seed in first) == side] for side in (True, False)]


def storable(service: Service, text: str) -> str:
    """An error or note as any database can hold it, and anyone may read it."""
    text = service.settings.redact(text).replace("\0", "")[:MAX_ERROR_LENGTH]
    return text.encode(errors="backslashreplace").decode()
