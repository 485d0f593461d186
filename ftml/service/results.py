"""Final metrics over seeds: each method's means, and its paired differences from a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from ftml.results.statistics import summarise
from ftml.schemas import Result, Results, Tally
from ftml.service.context import Service
from ftml.service.experiments import Layout, layout
from ftml.service.tables import metrics, runs

MAX_NOTES = 5

Group = tuple[int, str]

_OWNED = runs.c.experiment_id == sa.bindparam("id")
_RUNS = (
    sa.select(*runs.c["id", "point", "method", "seed", "state", "error", "notes"])
    .where(_OWNED)
    .order_by(runs.c.id)
)
_FINALS = metrics.select().where(metrics.c.run_id.in_(sa.select(runs.c.id).where(_OWNED)))
# Through an expression, or the index on name would be scanned across all experiments.
_FINALS_NAMED = _FINALS.where(metrics.c.name + "" == sa.bindparam("metric"))


class _Final(NamedTuple):
    """One metric of one method at one point, with a value for each seed."""

    method: str
    point: dict[str, Any]
    metric: str
    values: Sequence[float]
    failed: int


@dataclass
class _Runs:
    """The runs of one method at one point, with their values by metric and seed."""

    total: int = 0
    succeeded: int = 0
    errors: dict[int, str] = field(default_factory=dict)
    """Of the seeds that failed."""
    notes: dict[str, None] = field(default_factory=dict)
    values: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))


class _Table(NamedTuple):
    layout: Layout
    runs: dict[Group, _Runs]

    def groups(self, method: str | None) -> list[Group]:
        self.layout.require_method("method", method)
        labels = self.layout.methods if method is None else [method]
        return [(point, label) for point in range(len(self.layout.points)) for label in labels]


def metric_names(service: Service, experiment_id: str) -> list[str]:
    query = sa.select(metrics.c.name).join(runs).filter_by(experiment_id=experiment_id)
    with service.database.read() as connection:
        return sorted(connection.scalars(query.distinct()))


def results(
    service: Service, experiment_id: str, metric: str | None = None, method: str | None = None
) -> Results:
    table = _read(service, experiment_id, metric)
    return _summarised(table, _finals(table, method), method)


def compare(
    service: Service,
    experiment_id: str,
    baseline: str,
    metric: str | None = None,
    method: str | None = None,
) -> Results:
    """Method minus baseline, over the seeds at which both succeeded."""
    table = _read(service, experiment_id, metric)
    table.layout.require_method("baseline", baseline)
    differences = []
    for point, label in table.groups(method):
        if label == baseline:
            continue
        own, base = table.runs[point, label], table.runs[point, baseline]
        failed = len(own.errors | base.errors)
        for name, ours in sorted(own.values.items()):
            theirs = base.values.get(name, {})
            if seeds := sorted(ours.keys() & theirs.keys()):
                values = [ours[seed] - theirs[seed] for seed in seeds]
                settings = table.layout.points[point]
                differences.append(_Final(label, settings, name, values, failed))
    return _summarised(table, differences, method)


def _read(service: Service, experiment_id: str, metric: str | None) -> _Table:
    finals, which = _FINALS if metric is None else _FINALS_NAMED, {"id": experiment_id}
    with service.database.read() as connection:
        table, owners = _Table(layout(connection, experiment_id), defaultdict(_Runs)), {}
        for run in connection.execute(_RUNS, which).all():
            run_id, point, method, seed, state, error, notes = run
            group = table.runs[point, method]
            group.total += 1
            group.succeeded += state == "succeeded"
            if state == "failed":
                group.errors[seed] = error
            if notes:
                group.notes[notes] = None
            owners[run_id] = group.values, seed
        for part in connection.execute(finals, which | {"metric": metric}).partitions(50_000):
            for run_id, name, value in part:
                values, seed = owners[run_id]
                values[name][seed] = value
    return table


def _finals(table: _Table, method: str | None) -> list[_Final]:
    finals = []
    for point, label in table.groups(method):
        settings, failed = table.layout.points[point], len(table.runs[point, label].errors)
        for name, values in sorted(table.runs[point, label].values.items()):
            finals.append(_Final(label, settings, name, [*values.values()], failed))
    return finals


def _summarised(table: _Table, finals: Sequence[_Final], method: str | None) -> Results:
    matrix = np.full((max((len(f.values) for f in finals), default=0), len(finals)), np.nan)
    for column, final in enumerate(finals):
        matrix[: len(final.values), column] = final.values
    summary = summarise(matrix).plain()
    items = [
        Result(
            method=final.method,
            point=final.point,
            metric=final.metric,
            failed=final.failed,
            **{name: values[column] for name, values in summary.items()},
        )
        for column, final in enumerate(finals)
    ]
    return Results(items=items, tallies=[_tally(table, group) for group in table.groups(method)])


def _tally(table: _Table, group: Group) -> Tally:
    members = table.runs[group]
    notes = dict.fromkeys(note for text in members.notes for note in text.split("\n"))
    return Tally(
        method=group[1],
        point=table.layout.points[group[0]],
        total=members.total,
        succeeded=members.succeeded,
        failed=len(members.errors),
        error=next(iter(members.errors.values()), None),
        notes=list(notes)[:MAX_NOTES],
    )
