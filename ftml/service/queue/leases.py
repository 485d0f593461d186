"""A worker's lease on a batch: claiming the batch, renewing the lease, and releasing it.

`claim_next` starts a lease, and the worker's heartbeat calls `renew` until the batch ends. If the
lease runs out, `reconciler` gives the batch to another worker.

Each claim has a new attempt number, which is its fencing token: every later write checks it, in
`fenced`. So a worker that has lost its batch, to a cancel or to another worker, can change nothing.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, Literal

import sqlalchemy as sa

from ftml.service import logbook, transitions
from ftml.service.context import Service
from ftml.service.db import cached
from ftml.service.db.database import now
from ftml.service.db.schema import DELETING, LONGEST_FIRST, Row, batches, runs
from ftml.service.masking import mask
from ftml.service.queue import fair_share
from ftml.service.queue.matching import Needs
from ftml.service.queue.placement import device_kind

log = logging.getLogger(__name__)

MAX_ERROR_LENGTH = 2000


class LostClaim(Exception):
    """The batch was cancelled, deleted or given to another worker."""


@dataclass(frozen=True)
class Claim:
    """One attempt at one batch, and the checkpoint that it starts from."""

    experiment_id: str
    batch_id: int
    attempt: int
    spec: dict[str, Any]
    checkpoint: str | None
    checkpoint_crc: int | None
    saves: int
    seconds: float
    plugins: Needs
    earlier_seconds: float = 0
    """The part of `seconds` that came before a retry."""
    is_boosted: bool = False
    """It went first because of its long wait, so not even urgent work preempts its time slice."""

    @property
    def fields(self) -> dict[str, Any]:
        return {"experiment": self.experiment_id, "batch": self.batch_id, "attempt": self.attempt}


_LONGEST = (
    batches.select()
    .where(batches.c.experiment_id == sa.bindparam("id"), batches.c.state == "queued")
    .order_by(*LONGEST_FIRST)
    .limit(1)
)
_NOW = sa.bindparam("now", type_=runs.c.started_at.type)
_START_RUNS = (
    runs.update()
    .where(transitions.UNFINISHED)
    .values(state="running", started_at=sa.func.coalesce(runs.c.started_at, _NOW))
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
    """The longest queued batch that the worker can take, of the next experiment in order."""
    while True:
        with service.database.write() as connection:
            if not (candidates := fair_share.ranked(service, connection, device, plugins)):
                return None
            if claim := _take(service, connection, candidates, worker_id, device):
                return claim


def _take(
    service: Service,
    connection: sa.Connection,
    candidates: Sequence[fair_share.Candidate],
    worker_id: str,
    device: str,
) -> Claim | None:
    chosen = candidates[0]
    longest = _longest_needing(*chosen.needs) if chosen.head.plugins else _LONGEST
    if (experiment := fair_share.lock(connection, chosen)) is None:
        return None
    if (batch := cached.first(connection, longest, {"id": experiment.id})) is None:
        transitions.propagate(connection, experiment.id)
        return None
    instant, attempt = now(connection), batch.attempt + 1
    transitions.set_batch(
        connection,
        batch.id,
        state="running",
        attempt=attempt,
        worker_id=worker_id,
        lease_until=lease_end(service, instant),
        device=device_kind(device),
        yielding_since=None,
    )
    cached.run(connection, _START_RUNS, {"batch": batch.id, "now": instant})
    transitions.refresh_experiment(connection, experiment.id, instant)
    if chosen.is_boost:
        transitions.set_experiment(connection, experiment.id, boosted_at=instant)
    start = "goes on from its checkpoint" if batch.checkpoint else "starts"
    logbook.write(connection, experiment.id, f"{start} on {worker_id}", batch.id, time=instant)
    top = max(other.head.priority for other in candidates if other.head.owner == chosen.head.owner)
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
        batch.earlier_seconds,
        is_boosted=experiment.priority < top,
    )


@lru_cache
def _longest_needing(*needs: Needs) -> cached.Statement:
    return _LONGEST.where(sa.or_(*(batches.c.plugins == (own or None) for own in needs)))


def _held(claim: Claim) -> dict[str, Any]:
    return {"batch": claim.batch_id, "fence": claim.attempt}


@contextmanager
def fenced(service: Service, claim: Claim) -> Iterator[tuple[sa.Connection, Row]]:
    """A transaction in which the claim is known to hold, and the batch's row."""
    with service.database.write() as connection:
        transitions.lock_experiment(connection, claim.experiment_id)
        batch = cached.first(connection, _HELD_BATCH, _held(claim))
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


def reason_to_stop(
    service: Service,
    claim: Claim,
    device: str,
    plugins: Needs = (),
    may_yield: bool = True,
    slice_over: bool = False,
) -> Literal["paused", "wanted"] | None:
    """Whether the batch should save and stop, because it is paused or another needs its worker.

    It `may_yield` once it has saved in this attempt. Before that, it might never advance.
    """
    with service.database.read() as connection:
        own = fair_share.running_experiment(connection, claim.experiment_id, device)
        if own and own.state == "paused":
            return "paused"
        if not (own and may_yield) or own.top_priority is None:
            return None
        if not slice_over and (claim.is_boosted or own.top_priority <= own.priority):
            return None
        candidates = fair_share.ranked(service, connection, device, plugins)
        if not (
            candidates and fair_share.preemptor(service, connection, own, candidates, slice_over)
        ):
            return None
    with service.database.write() as connection:
        connection.execute(_RENEW, {"yielding_since": now(connection)} | _held(claim))
    return "wanted"


def release(service: Service, claim: Claim, cause: str = "its worker is stopping") -> None:
    """Let any worker go on from the checkpoint. This counts as no failure."""
    with fenced(service, claim) as (connection, batch):
        transitions.requeue(connection, batch.id)
        logbook.write(connection, batch.experiment_id, f"steps aside, since {cause}", batch.id)
        transitions.refresh_experiment(connection, batch.experiment_id, now(connection))


def record_output(service: Service, claim: Claim, text: str) -> None:
    """Add what the batch printed to the log. That is true even of a claim that is lost."""
    entries = logbook.cut(mask(service.settings, text))
    with service.database.write() as connection:
        if transitions.lock_experiment(connection, claim.experiment_id) not in (None, DELETING):
            for entry in entries:
                logbook.write(connection, claim.experiment_id, entry, claim.batch_id, "output")


def fail(service: Service, claim: Claim, error: str, resumable: bool = False) -> None:
    with fenced(service, claim) as (connection, batch):
        transitions.fail(connection, batch, storable(service, error), resumable)


def start_again(service: Service, claim: Claim, cause: str) -> None:
    """The checkpoint is of no use, so the unfinished runs start afresh. This is no failure."""
    with fenced(service, claim) as (connection, batch):
        members = transitions.unfinished(connection, batch.id)
        _replace(connection, batch, transitions.rectangles(members), failures=0)
        text = storable(service, f"starts again from the beginning: {cause}")
        logbook.write(connection, batch.experiment_id, text, batch.id)
        transitions.propagate(connection, batch.experiment_id)
        transitions.count_event(connection, "restarts")
    log.warning("starting again without the checkpoint", extra=claim.fields | {"cause": cause})


def report_outage(service: Service, claim: Claim, error: str) -> None:
    """The store or the database stayed out of use. No run is to blame, so the checkpoint stays."""
    with fenced(service, claim) as (connection, batch):
        if batch.failures + 1 < service.settings.max_attempts:
            retry_or_split(service, connection, batch, storable(service, error))
        else:
            error = storable(service, f"{error}; a retry goes on from here")
            transitions.fail(connection, batch, error, resumable=True)


def report_failure(service: Service, claim: Claim, error: str, raised: bool) -> None:
    """The attempt ended early: the engine `raised` an exception, or else its process died."""
    with fenced(service, claim) as (connection, batch):
        retry_or_split(service, connection, batch, storable(service, error), raised)


def retry_or_split(
    service: Service, connection: sa.Connection, batch: Row, error: str, raised: bool = False
) -> None:
    """After a failed attempt: try again, or split the batch, until a lone run can be blamed.

    An exception is likely to come again, so with no checkpoint to lose it splits the batch at once,
    and fails a plug-in's lone run.
    """
    attempts, failures = service.settings.max_attempts, batch.failures + 1
    members = transitions.unfinished(connection, batch.id)
    exhausted = failures >= attempts
    will_recur = raised and batch.checkpoint is None
    if len(members) > 1 and (exhausted or will_recur):
        event = "splits"
        _replace(connection, batch, _split(members), 0 if raised else attempts - 1)
    elif exhausted or (will_recur and batch.plugins):
        event, (cause, *traceback) = "abandoned", error.partition("\nTraceback")
        tried = f" (attempt {failures} of {attempts})" if exhausted else ""
        transitions.fail(connection, batch, "".join([cause, tried, *traceback]))
    else:
        event = "retries"
        transitions.requeue(connection, batch.id, failures=failures, error=error)
    if event != "abandoned":
        outcome = "is split" if event == "splits" else "will be tried again"
        logbook.write(connection, batch.experiment_id, f"{outcome}, after: {error}", batch.id)
        transitions.refresh_experiment(
            connection, batch.experiment_id, now(connection), keeps_place=True
        )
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
    return mask(service.settings, text)[:MAX_ERROR_LENGTH]
