"""From a spec to the rows of its batches and runs: planned first, and then queued under a lock."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from ftml import plugins
from ftml.errors import Fault, InputError
from ftml.runtime.admission import admit
from ftml.runtime.progress import Cost
from ftml.schemas import Plugin
from ftml.service import studies
from ftml.service.context import Service
from ftml.service.db.database import insert_many, now
from ftml.service.db.schema import batches, runs
from ftml.service.queue import placement
from ftml.service.queue.capacity import require_memory
from ftml.service.queue.planner import BatchPlan, Workload, plan
from ftml.specs import Spec
from ftml.specs.base import first_alike
from ftml.specs.sweep import Point
from ftml.tuning import rounds

Wanted = Mapping[tuple[int, str], Sequence[int]]
"""Seeds, by the number of a point and the label of a method."""

_INSERT = batches.insert()
_LAST_IDS = (
    sa.select(batches.c.id)
    .where(batches.c.experiment_id == sa.bindparam("experiment_id"))
    .order_by(batches.c.id.desc())
    .limit(sa.bindparam("count"))
)


class Prepared(NamedTuple):
    points: list[Point]
    plugins: tuple[Plugin, ...]
    """All that the batches need."""
    batches: list[dict[str, Any]]
    runs: list[tuple[int, int, str, int]]
    """Each one's place in `batches`, point, method and seed."""


def prepare(
    service: Service, spec: Spec, dataset: Path | None, only: Wanted | None = None
) -> Prepared:
    """Check and plan a spec's runs, or `only` some. Call it within `plugins.answerable()`."""
    sweep = spec.points()
    first = first_alike(sweep)
    # By the point that computes them and by their seeds: the points that each method's runs serve.
    served: dict[tuple[int, tuple[int, ...]], dict[str, list[int]]] = defaultdict(dict)
    for (point, label), source in first.items():
        if seeds := spec.seeds if only is None else only.get((point, label)):
            served[source, tuple(seeds)].setdefault(label, []).append(point)
    parts = [(own, part) for key, own in served.items() for part in _work(sweep, key, own, dataset)]
    plans = _plan(service, spec, [part for _, part in parts])

    points_of = {(p.point, m, s): own[m] for own, p in parts for m in p.methods for s in p.seeds}
    order = {method.label: index for index, method in enumerate(spec.methods)}
    tuned = {(part.point, part.methods[0]): part.cost for _, part in parts}
    for (point, label), cost in tuned.items():
        if label in sweep[point][1].ranges:
            plans += _trials(point, sweep[point][1].subset([label], spec.seeds), cost)
    members = [
        (place, point, label, seed)
        for place, batch in enumerate(plans)
        for label in (batch.methods if batch.trials is None else ())
        for seed in batch.seeds
        for point in points_of[batch.point, label, seed]
    ]
    members.sort(key=lambda run: (run[1], order[run[2]]))
    rows = [_row(sweep[batch.point][1], batch) for batch in plans]
    for place, *_ in members:
        rows[place]["runs"] += 1
    used = plugins.ordered(plugin for row in rows for plugin in row["plugins"] or ())
    plugins.require_unchanged(used)
    return Prepared([point for point, _ in sweep], used, rows, members)


def queue(connection: sa.Connection, experiment_id: str, prepared: Prepared) -> None:
    """Under the experiment's lock, and before it is settled. No method is tuned a second time."""
    rows = dict(enumerate(prepared.batches))
    if any(row["trials"] for row in prepared.batches):
        begun = studies.begun(connection, experiment_id)
        rows = {
            place: row
            for place, row in rows.items()
            if not (row["trials"] and (row["point"], row["study"]) in begun)
        }
    if not rows:
        return
    owner, instant = {"experiment_id": experiment_id}, {"queued_at": now(connection)}
    connection.execute(_INSERT, [row | owner | instant for row in rows.values()])
    ids = sorted(connection.scalars(_LAST_IDS, owner | {"count": len(rows)}))
    batch_ids = dict(zip(rows, ids, strict=True))
    members = [(experiment_id, batch_ids[place], *run, "queued") for place, *run in prepared.runs]
    insert_many(connection, runs, "experiment_id, batch_id, point, method, seed, state", members)


def _work(
    sweep: Sequence[tuple[Point, Spec]],
    key: tuple[int, tuple[int, ...]],
    served: Mapping[str, Sequence[int]],
    dataset: Path | None,
) -> list[Workload]:
    """A tuned method waits for its own trials, and a plug-in must bring no other down."""
    number, seeds = key
    point, spec = sweep[number]
    methods = [method for method in spec.methods if method.label in served]
    any_plugin = plugins.any_defined()
    separate = [
        m.label for m in methods if m.label in spec.ranges or (any_plugin and plugins.used_by(m))
    ]
    rest = [method.label for method in methods if method.label not in separate]
    try:
        # The whole is checked first, so that a fault names its method's place in the spec.
        whole, work = admit(spec, dataset), []
        for labels in filter(None, [rest, *([label] for label in separate)]):
            is_whole = len(labels) == len(spec.methods)
            cost = whole if is_whole else admit(spec.subset(labels, seeds), dataset)
            if not 0 <= cost.seconds_per_seed < math.inf:
                cause = f"the `work` of {labels[0]!r} is negative or not finite"
                raise InputError("methods", cause)
            copies = max(len(served[label]) for label in labels)
            work.append(Workload(number, labels, seeds, cost, copies))
    except InputError as error:
        raise _at_point(error, point) from None
    return work


def _at_point(error: InputError, point: Point) -> InputError:
    if not point:
        return error
    where = ", ".join(f"{path} = {value!r:.80}" for path, value in point.items())
    first, *more = (Fault(field, f"{cause} (at {where})") for field, cause in error.faults)
    return InputError(*first, *more)


def _plan(service: Service, spec: Spec, work: Sequence[Workload]) -> list[BatchPlan]:
    with service.database.read() as connection:
        live = [(placement.device_kind(w.device), w) for w in placement.live_workers(connection)]
    kinds = placement.eligible_kinds(spec.kind, spec.device, {kind for kind, _ in live})
    slots = [worker for kind, worker in live if kind in kinds]
    peak = max((own.cost.peak_bytes for own in work), default=0)
    at_once = sum(len(own.seeds) for own in work)
    if spec.tune:
        at_once *= spec.tune.at_once
    require_memory(service, slots, peak, at_once)
    usual = service.settings.batch_megabytes * 10**6
    batch_bytes = min((worker.batch_bytes or usual for worker in slots), default=usual)
    return plan(work, max(1, len(slots)), batch_bytes, kinds == {"cuda"})


def _trials(point: int, spec: Spec, cost: Cost) -> list[BatchPlan]:
    """Their batches depend on no worker, and so neither do their results."""
    labels = [spec.methods[0].label]
    return [
        BatchPlan(point, labels, [0], rounds.seconds(spec, cost, len(numbers)), own[0][0], numbers)
        for own in rounds.stages(spec, cost)
        for numbers in own
    ]


def _row(at: Spec, batch: BatchPlan) -> dict[str, Any]:
    spec = at.subset(batch.methods, batch.seeds)
    row = {
        "point": batch.point,
        "state": "queued",
        "cost": batch.seconds,
        "runs": 0,
        "spec": spec.model_dump(mode="json"),
        "plugins": plugins.used_by(spec) if plugins.any_defined() else None,
        "study": None,
        "stage": None,
        "trials": batch.trials and list(batch.trials),
    }
    if spec.tune and spec.ranges:
        stage = spec.tune.trials if batch.stage is None else batch.stage
        row |= {"state": studies.WAITING, "study": batch.methods[0], "stage": stage}
    return row
