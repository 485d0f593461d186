"""From a submitted spec to queued batches, in one transaction."""

import hashlib
import logging
import secrets
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from ftml import plugins
from ftml.errors import InputError
from ftml.schemas import ADMIN
from ftml.service import datasets, transitions
from ftml.service.context import Service
from ftml.service.db.database import now
from ftml.service.db.schema import experiments, next_number, points
from ftml.service.errors import Conflict
from ftml.service.queue import batching
from ftml.specs import FewshotSpec, parse_spec
from ftml.specs.written import require_honest_labels

log = logging.getLogger(__name__)

_INSERT = experiments.insert().values(number=next_number(experiments))
_INSERT_POINTS = points.insert()


@plugins.answerable()
def submit(
    service: Service,
    document: Any,
    idempotency_key: str | None = None,
    owner: str = ADMIN,
    written: str | None = None,
) -> str:
    """Queue a spec and give the experiment's id. The caller then wakes the workers.

    `written` is the text that the document was read from.
    """
    spec = parse_spec(document)
    require_honest_labels(spec)
    request_hash = hashlib.sha256(spec.model_dump_json().encode()).hexdigest()
    if earlier := _earlier(service, idempotency_key, request_hash):
        return earlier
    dataset_id, path = None, None
    if spec.data.dataset is not None:
        dataset_id, content_hash = datasets.resolve(service, spec.data.dataset, spec.data.hash)
        spec, path = spec.pinned(content_hash), service.store.dataset(content_hash)
    test_dataset_id = None
    if isinstance(spec, FewshotSpec) and (other := spec.test_data) and other.dataset:
        test_dataset_id, test_hash = datasets.resolve(service, other.dataset, other.hash)
        spec = spec.with_test_hash(test_hash)
        service.store.dataset(test_hash)
    try:
        prepared = batching.prepare(service, spec, path)
    except InputError:
        raise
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
        "test_dataset_id": test_dataset_id,
        "idempotency_key": idempotency_key,
        "request_hash": request_hash,
        "methods": [method.label for method in spec.methods],
        "spec": spec.model_dump(mode="json"),
        "written_spec": written,
        "priority": spec.priority,
        "plugins": prepared.plugins or None,
    }
    try:
        _insert(service, row, prepared)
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


def _insert(service: Service, experiment: dict[str, Any], prepared: batching.Prepared) -> None:
    owner = {"experiment_id": experiment["id"]}
    with service.database.write() as connection:
        connection.execute(_INSERT, experiment | {"created_at": now(connection)})
        connection.execute(
            _INSERT_POINTS,
            [owner | {"point": i, "settings": point} for i, point in enumerate(prepared.points)],
        )
        batching.queue(connection, experiment["id"], prepared)
        transitions.propagate(connection, experiment["id"])
