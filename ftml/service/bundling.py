"""A stored experiment as a bundle."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import IO

import sqlalchemy as sa

from ftml.results import bundle
from ftml.results.bundle import BundleHeader, DataRecord, Machine, RunRecord, TrialRecord
from ftml.schemas import FINISHED, Experiment
from ftml.service import experiments, runs
from ftml.service.context import Service
from ftml.service.db.schema import Row, batches, datasets, metrics, trials
from ftml.service.db.schema import runs as run_rows
from ftml.service.errors import Conflict
from ftml.service.results import StoredResults
from ftml.specs.written import pins

READ_BYTES = 16_000_000

_COPIED = RunRecord.model_fields.keys() - {"metrics", "machine", "model_size"}
_OWN = {"data", "machines"}


def write(service: Service, experiment_id: str, file: IO[bytes]) -> None:
    """Checkpoints, logs and the curves of runs that did not succeed stay behind."""
    experiment = _ended(service, experiment_id)
    owned = run_rows.c.experiment_id == experiment_id
    values: dict[int, dict[str, float]] = defaultdict(dict)
    with service.database.read() as connection:
        with_plugins = sa.select(run_rows, batches.c.plugins).join(batches).where(owned)
        rows = connection.execute(with_plugins.order_by(run_rows.c.id)).all()
        for run_id, name, value in connection.execute(metrics.select().join(run_rows).where(owned)):
            values[run_id][name] = value
        ended = trials.select().filter_by(experiment_id=experiment_id)
        tried = connection.execute(ended.where(trials.c.state != "running")).mappings().all()
        data = [_data(connection, pin["dataset"], pin["hash"]) for pin in pins(experiment.spec)]
    machines = {repr(_machine(row)): _machine(row) for row in rows}
    places = {key: place for place, key in enumerate(machines)}
    header = BundleHeader(
        **{name: getattr(experiment, name) for name in BundleHeader.model_fields.keys() - _OWN},
        data=data,
        machines=[Machine.model_validate(own) for own in machines.values()],
    )
    records = (
        RunRecord.model_validate(
            {name: getattr(row, name) for name in _COPIED}
            | {"metrics": values[row.id], "machine": places[repr(_machine(row))]}
        )
        for row in rows
    )
    bundle.write(
        file,
        header,
        zip(records, _models(service, rows), strict=True),
        (TrialRecord(**{name: row[name] for name in TrialRecord.model_fields}) for row in tried),
        StoredResults(service, experiment_id).seed_curves(),
        {own.info.hash: service.store.dataset(own.info.hash, verify=True) for own in data},
    )
    if _ended(service, experiment_id).finished_at != experiment.finished_at:
        raise Conflict("", "the experiment changed while it was being bundled; try again")


def _ended(service: Service, experiment_id: str) -> Experiment:
    experiment = experiments.get(service, experiment_id)
    if experiment.state not in FINISHED:
        cause = f"it is {experiment.state}; wait for its end, or cancel it"
        raise Conflict("", f"only an experiment that has ended can be bundled: {cause}")
    return experiment


def _data(connection: sa.Connection, name: str, content_hash: str) -> DataRecord:
    info = connection.scalar(sa.select(datasets.c.info).filter_by(name=name, hash=content_hash))
    if info is None:
        raise Conflict("", f"the data set {name!r} has been deleted; upload it again")
    return DataRecord.model_validate({"name": name, "info": info})


def _machine(run: Row) -> dict[str, object]:
    found = {"device": run.device, "hardware": run.hardware, "versions": run.versions or {}}
    return found | {"plugins": list(run.plugins)}


def _models(service: Service, rows: Sequence[Row]) -> Iterator[bytes | None]:
    """Small models lie side by side in the store, and are fetched many at a time."""

    @lru_cache(4)
    def block(key: str, number: int) -> bytes:
        return service.store.read(key, number * READ_BYTES, (number + 1) * READ_BYTES)

    for run in rows:
        if run.model_file is None:
            yield None
            continue
        number, start = divmod(run.model_start, READ_BYTES)
        if start + run.model_size <= READ_BYTES:
            content = block(run.model_file, number)[start : start + run.model_size]
        else:
            end = run.model_start + run.model_size
            content = service.store.read(run.model_file, run.model_start, end)
        yield runs.intact_model(run, content)
