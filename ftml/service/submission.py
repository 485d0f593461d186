"""From a submitted spec to queued batches, in one transaction."""

import hashlib
import logging
import math
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from ftml import plugins
from ftml.admission import admit
from ftml.errors import Fault, InputError
from ftml.progress import Cost
from ftml.schemas import ADMIN
from ftml.service import datasets, placement, transitions
from ftml.service.capacity import require_memory
from ftml.service.context import Service
from ftml.service.database import insert_many, now
from ftml.service.errors import Conflict
from ftml.service.planner import Plan, plan
from ftml.service.tables import batches, experiments, next_number, points, runs
from ftml.specs import Spec, parse_spec

log = logging.getLogger(__name__)

_INSERT = experiments.insert().values(number=next_number(experiments))
_BATCH_IDS = sa.select(batches.c.id).where(batches.c.experiment_id == sa.bindparam("experiment_id"))


@plugins.answerable()
def submit(
    service: Service, document: Any, idempotency_key: str | None = None, owner: str = ADMIN
) -> str:
    """Queue a spec and give the experiment's id. The caller then wakes the workers."""
    spec = parse_spec(document)
    request_hash = hashlib.sha256(spec.model_dump_json().encode()).hexdigest()
    if earlier := _earlier(service, idempotency_key, request_hash):
        return earlier
    dataset_id, path = None, None
    if spec.data.dataset is not None:
        dataset_id, content_hash = datasets.resolve(service, spec.data.dataset, spec.data.hash)
        spec, path = spec.pinned(content_hash), service.store.dataset(content_hash)
    sweep = spec.points()
    costs = []
    for point, point_spec in sweep:
        try:
            costs.append(admit(point_spec, path))
        except InputError as error:
            raise _at_point(error, point) from None
        except Exception:
            # Hashing a large file is slow, so here it is done only to explain a failure.
            if spec.data.hash is not None:
                service.store.dataset(spec.data.hash, verify=True)
            raise
    row = {
        "id": secrets.token_hex(6),
        "name": spec.name,
        "owner": owner,
        "kind": spec.kind,
        "state": "queued",
        "device": spec.device,
        "dataset_id": dataset_id,
        "idempotency_key": idempotency_key,
        "request_hash": request_hash,
        "methods": [method.label for method in spec.methods],
        "spec": spec.model_dump(mode="json"),
    }
    used = plugins.any_defined() and plugins.ordered(
        p for _, at in sweep for p in plugins.used_by(at)
    )
    if used:
        plugins.require_unchanged(used)
    plans = _plan_apart(service, spec, sweep, path) if used else _plan(service, spec, costs)
    try:
        _insert(service, row | {"plugins": used or None}, sweep, plans)
    except IntegrityError:
        if earlier := _earlier(service, idempotency_key, request_hash):
            return earlier
        raise Conflict("data.dataset", "the data set was deleted during the submission") from None
    log.info("experiment queued", extra={"experiment": row["id"]})
    return str(row["id"])


def _earlier(service: Service, idempotency_key: str | None, request_hash: str) -> str | None:
    if idempotency_key is None:
        return None
    query = sa.select(experiments.c.id, experiments.c.request_hash)
    with service.database.read() as connection:
        found = connection.execute(query.filter_by(idempotency_key=idempotency_key)).first()
    if found and found.request_hash != request_hash:
        raise InputError("Idempotency-Key", f"was used for another spec, in experiment {found.id}")
    return found.id if found else None


def _at_point(error: InputError, point: dict[str, Any]) -> InputError:
    if not point:
        return error
    where = ", ".join(f"{path} = {value!r:.80}" for path, value in point.items())
    first, *more = (Fault(field, f"{cause} (at {where})") for field, cause in error.faults)
    return InputError(*first, *more)


def _plan_apart(
    service: Service, spec: Spec, sweep: Sequence[tuple[Any, Spec]], dataset: Path | None
) -> list[Plan]:
    """A plug-in's method shares a batch with no other, so that it can bring no other down."""
    methods = (method for _, at in sweep for method in at.methods)
    apart = dict.fromkeys(method.label for method in methods if plugins.used_by(method))
    rest = [method.label for method in spec.methods if method.label not in apart]
    plans = []
    for labels in filter(None, [rest, *([label] for label in apart)]):
        costs = [admit(at.subset(labels, spec.seeds), dataset) for _, at in sweep]
        if not all(0 <= cost.seconds_per_seed < math.inf for cost in costs):
            raise InputError("methods", f"the `work` of {labels[0]!r} is negative or not finite")
        plans += _plan(service, spec.subset(labels, spec.seeds), costs)
    return sorted(plans, key=lambda batch: batch.point)


def _plan(service: Service, spec: Spec, costs: Sequence[Cost]) -> list[Plan]:
    with service.database.read() as connection:
        live = [(placement.device_kind(w.device), w) for w in placement.live_workers(connection)]
    kinds = placement.takers(spec.kind, spec.device, {kind for kind, _ in live})
    slots = [worker for kind, worker in live if kind in kinds]
    peak = max(cost.peak_bytes for cost in costs)
    require_memory(service, slots, peak, len(costs) * len(spec.seeds))
    usual = service.settings.batch_megabytes * 10**6
    batch_bytes = min((worker.batch_bytes or usual for worker in slots), default=usual)
    labels = [method.label for method in spec.methods]
    return plan(costs, labels, spec.seeds, max(1, len(slots)), batch_bytes, kinds == {"cuda"})


def _insert(
    service: Service,
    experiment: dict[str, Any],
    sweep: Sequence[tuple[dict[str, Any], Spec]],
    plans: Sequence[Plan],
) -> None:
    owner = {"experiment_id": experiment["id"]}
    specs = [sweep[batch.point][1].subset(batch.methods, batch.seeds) for batch in plans]
    batch_rows = [
        {
            "point": batch.point,
            "cost": batch.seconds,
            "runs": len(batch.methods) * len(batch.seeds),
            "spec": spec.model_dump(mode="json"),
            "plugins": experiment["plugins"] and plugins.used_by(spec),
        }
        for batch, spec in zip(plans, specs, strict=True)
    ]
    with service.database.write() as connection:
        instant = now(connection)
        connection.execute(_INSERT, experiment | {"created_at": instant})
        connection.execute(
            points.insert(),
            [owner | {"point": i, "settings": point} for i, (point, _) in enumerate(sweep)],
        )
        queued = owner | {"state": "queued", "queued_at": instant}
        connection.execute(batches.insert(), [row | queued for row in batch_rows])
        batch_ids = sorted(connection.scalars(_BATCH_IDS, owner))
        order = {label: index for index, label in enumerate(experiment["methods"])}
        run_rows = [
            (experiment["id"], batch_id, batch.point, method, seed, "queued")
            for batch_id, batch in zip(batch_ids, plans, strict=True)
            for method in batch.methods
            for seed in batch.seeds
        ]
        run_rows.sort(key=lambda run: (run[2], order[run[3]]))
        insert_many(
            connection, runs, "experiment_id, batch_id, point, method, seed, state", run_rows
        )
        transitions.settle(connection, experiment["id"])
