"""Final metrics over seeds: each method's means, and its paired differences from a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from ftml.schemas import Result, Results, Tally
from ftml.service.context import Service
from ftml.service.experiments import Layout, layout
from ftml.service.tables import Row, metrics, runs
from ftml.statistics import summarise

MAX_NOTES = 5

Group = tuple[int, str]


class _Final(NamedTuple):
    """One metric of one method at one point, with a value for each seed."""

    method: str
    point: dict[str, Any]
    metric: str
    values: Sequence[float]
    failed: int


class _Table(NamedTuple):
    """An experiment's runs by point and method, and their values by metric and seed."""

    layout: Layout
    runs: dict[Group, list[Row]]
    values: dict[Group, dict[str, dict[int, float]]]

    def failed(self, group: Group) -> set[int]:
        return {run.seed for run in self.runs[group] if run.state == "failed"}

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
        failed = len(table.failed((point, label)) | table.failed((point, baseline)))
        for name, ours in sorted(table.values[point, label].items()):
            theirs = table.values[point, baseline].get(name, {})
            if seeds := sorted(ours.keys() & theirs.keys()):
                values = [ours[seed] - theirs[seed] for seed in seeds]
                settings = table.layout.points[point]
                differences.append(_Final(label, settings, name, values, failed))
    return _summarised(table, differences, method)


def _read(service: Service, experiment_id: str, metric: str | None) -> _Table:
    owned = runs.c.experiment_id == experiment_id
    columns = runs.c["id", "point", "method", "seed", "state", "error", "notes"]
    finals = metrics.select().where(metrics.c.run_id.in_(sa.select(runs.c.id).where(owned)))
    if metric is not None:
        # Through an expression, or the index on name would be scanned across all experiments.
        finals = finals.where(metrics.c.name + "" == metric)
    with service.database.read() as connection:
        table = _Table(
            layout(connection, experiment_id),
            defaultdict(list),
            defaultdict(lambda: defaultdict(dict)),
        )
        owners = {}
        for run in connection.execute(sa.select(*columns).where(owned).order_by(runs.c.id)).all():
            run_id, point, method, seed, *_ = run
            table.runs[point, method].append(run)
            owners[run_id] = table.values[point, method], seed
        for part in connection.execute(finals).partitions(50_000):
            for run_id, name, value in part:
                values, seed = owners[run_id]
                values[name][seed] = value
    return table


def _finals(table: _Table, method: str | None) -> list[_Final]:
    finals = []
    for point, label in table.groups(method):
        settings, failed = table.layout.points[point], len(table.failed((point, label)))
        for name, values in sorted(table.values[point, label].items()):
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
            **{field: values[column] for field, values in summary.items()},
        )
        for column, final in enumerate(finals)
    ]
    return Results(items=items, tallies=[_tally(table, group) for group in table.groups(method)])


def _tally(table: _Table, group: Group) -> Tally:
    members = table.runs[group]
    states = [run.state for run in members]
    texts = dict.fromkeys(run.notes for run in members if run.notes)
    notes = dict.fromkeys(note for text in texts for note in text.split("\n"))
    return Tally(
        method=group[1],
        point=table.layout.points[group[0]],
        total=len(members),
        succeeded=states.count("succeeded"),
        failed=states.count("failed"),
        error=members[states.index("failed")].error if "failed" in states else None,
        notes=list(notes)[:MAX_NOTES],
    )
