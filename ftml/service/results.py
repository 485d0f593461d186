"""A stored experiment's results, as tables, figures and comparisons read them."""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from ftml.results.finals import Finals
from ftml.results.statistics import SeedCurves
from ftml.schemas import Curve, Results, Trial
from ftml.service import curves, trials
from ftml.service.context import Service
from ftml.service.db import cached
from ftml.service.db.database import read_columns
from ftml.service.db.schema import experiments, metrics, runs
from ftml.service.experiments import layout
from ftml.service.queries import CurveQuery

_OWNED = runs.c.experiment_id == sa.bindparam("id")
_SPEC = sa.select(*experiments.c["spec", "name"]).where(experiments.c.id == sa.bindparam("id"))
_RUNS = sa.select(*runs.c["id", "point", "method", "seed", "state", "error", "notes"]).where(_OWNED)
_FINALS = metrics.select().where(metrics.c.run_id.in_(sa.select(runs.c.id).where(_OWNED)))
# One look-up for each run. A join might scan the index on name across all experiments.
_VALUE = sa.select(metrics.c.value).where(
    metrics.c.run_id == runs.c.id, metrics.c.name == sa.bindparam("metric")
)
_FINALS_NAMED = sa.select(runs.c.id, _VALUE.scalar_subquery()).where(_OWNED)
_NAMES = sa.select(metrics.c.name).join(runs).where(_OWNED).distinct()
# Postgres cannot compare JSON.
_MACHINES = (
    sa.select(sa.cast(runs.c.versions, sa.Text), runs.c.hardware)
    .where(_OWNED, runs.c.versions.is_not(None))
    .distinct()
)
_MODELS = (
    sa.select(runs.c.point, runs.c.method, sa.func.min(runs.c.id))
    .where(_OWNED, runs.c.model_file.is_not(None))
    .group_by(runs.c.point, runs.c.method)
)


class StoredResults:
    """The `ResultSource` of an experiment in the database."""

    def __init__(self, service: Service, experiment_id: str) -> None:
        self.id, self._service, self._which = experiment_id, service, {"id": experiment_id}
        with service.database.read() as connection:
            self.methods, self.points = layout(connection, experiment_id)
            ((spec, name),) = cached.run(connection, _SPEC, self._which)
        self.document: dict[str, Any] = spec | {"name": name}

    def final_metrics(self) -> list[str]:
        with self._service.database.read() as connection:
            return sorted(connection.scalars(_NAMES, self._which))

    def curve_metrics(self) -> list[str]:
        return curves.curve_metrics(self._service, self.id)

    def finals(self, metric: str | None = None) -> Finals:
        found, owners = Finals(self.document, self.methods, self.points), {}
        with self._service.database.read() as connection:
            for run in sorted(zip(*read_columns(connection, _RUNS, self._which), strict=True)):
                run_id, point, method, seed, state, error, notes = run
                group = found.runs[point, method]
                group.total += 1
                if state == "succeeded":
                    group.succeeded.add(seed)
                elif state == "failed":
                    group.errors[seed] = error
                if notes:
                    group.notes[notes] = None
                owners[run_id] = group.values, seed
            for run_id, name, value in self._values(connection, metric):
                values, seed = owners[run_id]
                values[name][seed] = value
        return found

    def _values(self, connection: sa.Connection, metric: str | None) -> Iterator[tuple[Any, ...]]:
        """A run's id, a name and a value, for this final metric or for all."""
        if metric is None:
            return zip(*read_columns(connection, _FINALS, self._which), strict=True)
        rows = connection.execute(_FINALS_NAMED, self._which | {"metric": metric}).all()
        return ((run_id, metric, value) for run_id, value in rows if value is not None)

    def mean_curves(
        self, metric: str, point: int | None, max_points: int | None
    ) -> Iterator[Curve]:
        query = CurveQuery(metric=metric, point=point, max_points=max_points)
        return (curve.plain() for curve in curves.mean_curves(self._service, self.id, query))

    def seed_curves(self) -> Iterator[SeedCurves]:
        return curves.seed_curves(self._service, self.id, CurveQuery())

    def trials(self, *, point: int | None = None, chosen: bool | None = None) -> list[Trial]:
        return list(trials.every(self._service, self.id, point, chosen))

    def machines(self) -> list[dict[str, str]]:
        with self._service.database.read() as connection:
            found = connection.execute(_MACHINES, self._which).all()
        return [json.loads(text) | ({"hardware": own} if own else {}) for text, own in found]

    def model_runs(self) -> dict[tuple[int, str], int]:
        """By point and method, the first run that has a model."""
        with self._service.database.read() as connection:
            found = connection.execute(_MODELS, self._which)
            return {(point, method): run_id for point, method, run_id in found}


def results(
    service: Service, experiment_id: str, metric: str | None = None, method: str | None = None
) -> Results:
    return StoredResults(service, experiment_id).finals(metric).results([method] if method else [])


def compare(
    service: Service,
    experiment_id: str,
    baseline: str,
    metric: str | None = None,
    method: str | None = None,
) -> Results:
    """Method minus baseline, over the seeds at which both succeeded."""
    return (
        StoredResults(service, experiment_id)
        .finals(metric)
        .minus(baseline, [method] if method else [])
    )
