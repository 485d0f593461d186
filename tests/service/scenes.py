"""Specs, and a hand-driven worker whose numbers a test can predict."""

import secrets

import numpy as np
import sqlalchemy as sa

from ftml.runtime.progress import CurveChunk, Outcome
from ftml.service import curves, experiments, runs, saving
from ftml.service.db import schema
from ftml.service.db.database import now
from ftml.service.partial_results import PartialResults
from ftml.service.queries import CurveQuery, RunQuery
from ftml.service.queue import leases
from ftml.service.queue.reconciler import reconcile

PROVENANCE = {"device": "cpu", "versions": {"ftml": "test"}}


def spec(**changes):
    return {
        "kind": "regret",
        "data": {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4},
        "methods": ["single_task", "fal"],
        "seeds": 3,
    } | changes


def claim(service, device="cpu"):
    return leases.claim_next(service, "by-hand", device)


def value(method, seed, x=0):
    return len(method) * (seed + 1) ** 2 + x / 8


def labels(held):
    return [method["label"] for method in held.spec["methods"]]


def chunks(held, x):
    seeds, x = held.spec["seeds"], np.array(x)
    return [
        CurveChunk(label, "regret", seeds, x, np.float32([value(label, s, x) for s in seeds]))
        for label in labels(held)
    ]


def outcomes(held, failing=()):
    return [
        Outcome(label, seed, error="diverged")
        if (label, seed) in failing
        else Outcome(label, seed, {"score": value(label, seed)}, model=f"{label}{seed}".encode())
        for label in labels(held)
        for seed in held.spec["seeds"]
    ]


def advance(service, held, x, ended=()):
    """Store the curves at `x` with a checkpoint."""
    results = PartialResults(0.5, chunks(held, x), ended, f"after {x[-1]}".encode())
    return saving.save(service, held, results, PROVENANCE)


def finish(service, held, x=(1, 2, 3), failing=()):
    results = PartialResults(1.0, chunks(held, x), outcomes(held, failing), None)
    return saving.save(service, held, results, PROVENANCE)


def drain(service, **options):
    while held := claim(service):
        finish(service, held, **options)


def expire_leases(service):
    with service.database.write() as connection:
        connection.execute(schema.batches.update(), {"lease_until": now(connection)})
    reconcile(service)


def all_runs(service, experiment):
    return runs.page(service, RunQuery(experiment=experiment, limit=10_000)).items


def assert_whole(service, experiment, x=(1, 2, 3)):
    assert experiments.get(service, experiment).state == "succeeded"
    every = all_runs(service, experiment)
    for run in every:
        assert run.metrics == {"score": value(run.method, run.seed)}
        assert runs.model(service, run.id) == f"{run.method}{run.seed}".encode()
    found = list(curves.seed_curves(service, experiment, CurveQuery()))
    assert sum(len(curve.seeds) for curve in found) == len(every)
    for curve in found:
        expected = [[value(curve.method, seed, at) for at in x] for seed in curve.seeds]
        assert curve.values.tolist() == expected


def refusal(response, status=422):
    """The fields and causes of a problem document."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document["status"] == status
    assert document["title"]
    return {e["field"]: e["cause"] for e in document["errors"]} or {"": document["detail"]}


def copy_experiment(service, experiment, times):
    """Queue so many more like a queued one, far sooner than submitting each would."""
    original = schema.experiments.select().filter_by(id=experiment)
    with service.database.write() as connection:
        row = connection.execute(original).one()._asdict()
        number = connection.scalar(sa.select(schema.next_number(schema.experiments)))
        ids = [secrets.token_hex(6) for _ in range(times)]
        copies = [row | {"id": id, "number": number + place} for place, id in enumerate(ids)]
        connection.execute(schema.experiments.insert(), copies)
        new = schema.experiments.alias()
        for table in (schema.points, schema.batches, schema.runs):
            same = [own for own in table.c if own.name not in ("id", "experiment_id", "batch_id")]
            rows = sa.select(new.c.id, *same).join_from(table, new, new.c.number >= number)
            names = ["experiment_id", *(own.name for own in same)]
            if table is schema.runs:
                # Each point is one batch.
                batch = schema.batches.c
                at_point = (batch.experiment_id == new.c.id) & (batch.point == table.c.point)
                rows, names = rows.join(schema.batches, at_point), [*names, "batch_id"]
                rows = rows.add_columns(batch.id)
            rows = rows.where(table.c.experiment_id == experiment)
            connection.execute(table.insert().from_select(names, rows))
    return ids
