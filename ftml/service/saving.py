"""Storing a batch's results. Its curves, ended runs and checkpoint commit in one transaction."""

import dataclasses
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pydantic_core
import sqlalchemy as sa

from ftml.errors import BadCheckpoint
from ftml.results import statistics
from ftml.runtime.progress import Assignment, CurveChunk, Outcome, TrialProgress
from ftml.service import studies, transitions
from ftml.service.context import Service
from ftml.service.db.database import insert_many, now, update_many
from ftml.service.db.schema import KEPT, Row, batches, curves, experiments, metrics, runs
from ftml.service.errors import StoreError
from ftml.service.partial_results import PartialResults
from ftml.service.queue import leases
from ftml.service.queue.leases import Claim, LostClaim
from ftml.service.store import experiment_key, is_intact

CURVE_COLUMNS = "batch_id, method, metric, dtype, moments, seeds, x, y"
# With fewer seeds, a chunk's moments would add much to its size. With fewer values, it reads fast.
MOMENTS_SEEDS, MOMENTS_CELLS = 16, 20_000

_ENDING = "state, error, notes, resolved, model_file, model_start, model_size, model_crc"


def save(
    service: Service, claim: Claim, results: PartialResults, provenance: Mapping[str, Any]
) -> Claim:
    """Store partial or final results, and give the claim as it then stands.

    Files are written first, under names that no other attempt uses. After an error that leaves it
    unknown whether the commit happened, the same call can be made again.
    """
    stem = f"{experiment_key(claim.experiment_id)}/{claim.batch_id}-{claim.attempt}-{claim.saves}"
    checkpoint = None if results.checkpoint is None else f"{stem}.checkpoint"
    crc = None if results.checkpoint is None else zlib.crc32(results.checkpoint)
    outcomes = [_checked(outcome) for outcome in results.outcomes]
    files = {checkpoint: results.checkpoint or b""} if checkpoint else {}
    if models := b"".join(outcome.model or b"" for outcome in outcomes):
        files[f"{stem}.models"] = models
    service.store.put_unlisted(files)
    # As much as can be is made ready before the transaction, which other writers wait for.
    chunks = [curve_row(claim.batch_id, chunk) for chunk in results.curves]
    endings = list(_endings(service, outcomes, f"{stem}.models"))
    try:
        with leases.fenced(service, claim) as (connection, batch):
            if batch.saves == claim.saves:
                insert_many(connection, curves, CURVE_COLUMNS, chunks)
                studies.store(connection, batch, [_storable(service, t) for t in results.trials])
                ended = _end_runs(connection, claim, outcomes, endings, provenance)
                _advance(connection, batch, ended, results.fraction, checkpoint, crc)
    except LostClaim:
        _remove_unused(service, claim, checkpoint)
        raise
    return dataclasses.replace(
        claim, checkpoint=checkpoint, checkpoint_crc=crc, saves=claim.saves + 1
    )


def load_checkpoint(service: Service, claim: Claim) -> bytes | None:
    """The claim's checkpoint, if it has one. Those of schema 0001 have no checksum."""
    if claim.checkpoint is None:
        return None
    try:
        content = service.store.read(claim.checkpoint)
    except StoreError as error:
        raise BadCheckpoint(str(error)) from None
    if not is_intact(content, claim.checkpoint_crc):
        raise BadCheckpoint(f"the stored file {claim.checkpoint} is damaged")
    return content


def load_assignment(service: Service, claim: Claim) -> Assignment | None:
    if not claim.spec.get("tune"):
        return None
    with service.database.read() as connection:
        return studies.assignment(connection, claim.batch_id)


def _checked(outcome: Outcome) -> Outcome:
    """SQLite would store NaN as NULL, so a metric that is not finite fails its run."""
    error = outcome.error
    if error is None and not all(map(math.isfinite, outcome.metrics.values())):
        error = "the run diverged: a final metric is not finite"
    if error is None:
        return outcome
    return Outcome(outcome.method, outcome.seed, notes=outcome.notes, error=error)


def _storable(service: Service, trial: TrialProgress) -> TrialProgress:
    return dataclasses.replace(trial, error=trial.error and leases.storable(service, trial.error))


def curve_row(batch_id: int, chunk: CurveChunk) -> tuple[Any, ...]:
    """The values of `CURVE_COLUMNS`. A large chunk's moments spare readers its seeds' values."""
    seeds, x, values = np.asarray(chunk.seeds, "<i4"), np.asarray(chunk.x, "<i8"), chunk.values
    moments = None
    if len(values) >= MOMENTS_SEEDS and values.size >= MOMENTS_CELLS:
        moments = np.array(statistics.moments(values)[1:], "<f8").tobytes()
    blobs = (moments, seeds.tobytes(), x.tobytes(), values.tobytes())
    return batch_id, chunk.method, chunk.metric, values.dtype.str, *blobs


def _endings(
    service: Service, outcomes: Sequence[Outcome], model_file: str
) -> Iterator[tuple[Any, ...]]:
    """Each outcome's values of `_ENDING`."""
    start = 0
    for outcome in outcomes:
        state, model = "succeeded" if outcome.error is None else "failed", outcome.model
        error = outcome.error and leases.storable(service, outcome.error)
        notes = "\n".join(outcome.notes).replace("\0", "") or None
        place = (model_file, start, len(model), zlib.crc32(model)) if model else (None,) * 4
        resolved = pydantic_core.to_json(outcome.resolved).decode() if outcome.resolved else None
        yield state, error, notes, resolved, *place
        start += len(model or b"")


def _end_runs(
    connection: sa.Connection,
    claim: Claim,
    outcomes: Sequence[Outcome],
    endings: Sequence[tuple[Any, ...]],
    provenance: Mapping[str, Any],
) -> list[str]:
    """The state of each run that ends. An outcome ends its run at every point that shares it."""
    if not outcomes:
        return []
    members = defaultdict(list)
    for run_id, method, seed in transitions.unfinished(connection, claim.batch_id):
        members[method, seed].append(run_id)
    run_ids = dict(members)
    rows: list[tuple[Any, ...]] = []
    values: list[tuple[int, str, float]] = []
    for outcome, ending in zip(outcomes, endings, strict=True):
        for run_id in run_ids.pop((outcome.method, outcome.seed)):
            rows.append((*ending, run_id))
            values += [(run_id, name, float(value)) for name, value in outcome.metrics.items()]
    update_many(connection, runs, _ENDING, rows, {**provenance, "finished_at": now(connection)})
    insert_many(connection, metrics, "run_id, name, value", values)
    if error := next((row[1] for row in rows if row[1]), None):
        transitions.note_error(connection, claim.experiment_id, error)
    return [row[0] for row in rows]


def _advance(
    connection: sa.Connection,
    batch: Row,
    ended: Sequence[str],
    fraction: float,
    checkpoint: str | None,
    crc: int | None,
) -> None:
    # Progress clears the failures, so a long batch outlives any number of pre-emptions.
    values = {
        "checkpoint": checkpoint,
        "checkpoint_crc": crc,
        "saves": batch.saves + 1,
        "failures": 0,
        "succeeded": batch.succeeded + ended.count("succeeded"),
        "failed": batch.failed + ended.count("failed"),
    }
    transitions.discard(connection, batch.checkpoint)
    if checkpoint is not None:
        transitions.set_batch(connection, batch.id, fraction=fraction, **values)
        return
    transitions.set_batch(connection, batch.id, state="done", fraction=1.0, **values)
    if values["succeeded"] + values["failed"] < batch.runs:
        transitions.fail(connection, batch, "the engine ended without a result for this run")
    else:
        transitions.propagate(connection, batch.experiment_id)


def _remove_unused(service: Service, claim: Claim, checkpoint: str | None) -> None:
    with service.database.read() as connection:
        exists = connection.scalar(
            sa.select(experiments.c.id).filter_by(id=claim.experiment_id).where(KEPT)
        )
        current = connection.scalar(sa.select(batches.c.checkpoint).filter_by(id=claim.batch_id))
    if not exists:
        service.store.remove(experiment_key(claim.experiment_id))
    elif checkpoint not in (None, current):
        service.store.remove(str(checkpoint))
