"""What experiments take in the store and the database, and dropping their models."""

import contextlib
from collections.abc import Sequence

import sqlalchemy as sa

from ftml.schemas import Page, Storage
from ftml.service import logbook, transitions
from ftml.service.context import Service
from ftml.service.db.schema import KEPT, Row, batches, curves, experiments, logs, runs
from ftml.service.errors import NotFound, StoreOutage
from ftml.service.experiments import select_page
from ftml.service.queries import ExperimentQuery
from ftml.service.store import experiment_key

_NAMED = sa.select(*experiments.c["id", "name", "owner", "number"]).where(KEPT)
_SIZES = (sa.func.coalesce(sa.func.length(blob), 0) for blob in curves.c["x", "y", "moments"])
_CURVES = (
    sa.select(sa.func.sum(sum(_SIZES, sa.literal(0))))
    .join_from(batches, curves)
    .where(batches.c.experiment_id == sa.bindparam("id"))
)
_LOGS = sa.select(sa.func.max(logs.c.position)).where(logs.c.experiment_id == sa.bindparam("id"))


def get(service: Service, experiment_id: str) -> Storage:
    with service.database.read() as connection:
        rows = connection.execute(_NAMED.filter_by(id=experiment_id)).all()
    if not rows:
        raise NotFound("experiment", experiment_id)
    return _measure(service, rows)[0]


def page(service: Service, query: ExperimentQuery) -> Page[Storage]:
    """Newest first."""
    with service.database.read() as connection:
        rows, cursor = select_page(connection, _NAMED, query)
    return Page(items=_measure(service, rows), next_cursor=cursor)


def _measure(service: Service, rows: Sequence[Row]) -> list[Storage]:
    with service.database.read() as connection:
        stored = [
            [connection.scalar(query, {"id": row.id}) or 0 for query in (_CURVES, _LOGS)]
            for row in rows
        ]
    measured = []
    for row, (curve_bytes, written) in zip(rows, stored, strict=True):
        files = service.store.sizes(experiment_key(row.id))
        checkpoints = sum(size for name, size in files.items() if name.endswith(".checkpoint"))
        parts = {
            "models": sum(files.values()) - checkpoints,
            "checkpoints": checkpoints,
            "curves": curve_bytes,
            "logs": min(written, logbook.MAX_BYTES),
        }
        named = {"experiment_id": row.id, "name": row.name, "owner": row.owner}
        measured.append(Storage(**named, **parts, total=sum(parts.values())))
    return measured


def drop_models(service: Service, experiment_id: str, by: str) -> None:
    """Remove the models of the runs that have ended. Their results and curves stay."""
    with_model = (runs.c.experiment_id == experiment_id) & runs.c.model_file.is_not(None)
    cleared = dict.fromkeys(("model_file", "model_start", "model_size", "model_crc"))

    def forget() -> Sequence[str]:
        with service.database.write() as connection:
            transitions.lock_existing(connection, experiment_id)
            files = sa.select(runs.c.model_file).where(with_model).distinct()
            if keys := connection.scalars(files).all():
                count = connection.execute(runs.update().where(with_model), cleared).rowcount
                logbook.write(connection, experiment_id, f"{by} dropped {count:,} of its models")
            # The reconciler removes the files if this process cannot.
            for key in keys:
                transitions.discard(connection, key)
        return keys

    keys = service.database.making_room(forget)
    with contextlib.suppress(StoreOutage):
        for key in keys:
            service.store.remove(key)
