"""Stored runs' models in use: predicting, explaining, and saying how good they are."""

from collections import OrderedDict, defaultdict
from statistics import fmean

import numpy as np
import sqlalchemy as sa

from ftml.convex.tasks.sampling import TaskBounds, sample
from ftml.data import conversion
from ftml.data.tasks.grouping import TaskTable, load_task_table, release_large_table
from ftml.errors import InputError
from ftml.models.assessment import Assessment, HeldOutScore, Plain, best_plain, merit, plain_guesses
from ftml.models.file import table_model
from ftml.models.messages import Explained, ModelSummary, Predictions, Question
from ftml.models.predictions import Asked, answer
from ftml.models.table import TableModel
from ftml.results.charts.themes import ThemeName
from ftml.runtime import tensorfile
from ftml.schemas import Run
from ftml.service import experiments, runs
from ftml.service.context import Service
from ftml.service.db import schema
from ftml.service.queries import RunQuery
from ftml.specs import parse_spec
from ftml.specs.regret import RegretSpec

KEPT_MODELS, MOST_RUNS, BASELINE_SEEDS = 8, 5000, 20

_PLACE = (
    sa.select(*schema.runs.c["model_file", "model_start", "model_crc"])
    .join_from(schema.runs, schema.experiments)
    .where(schema.runs.c.id == sa.bindparam("id"), schema.KEPT)
)
_models: OrderedDict[object, TableModel] = OrderedDict()


def model(service: Service, run_id: int) -> TableModel:
    """The last few stay loaded. The run is looked up each time, since it may have been deleted."""
    with service.database.read() as connection:
        key = connection.execute(_PLACE, {"id": run_id}).first()
    found = _models.pop(key, None) or table_model(*tensorfile.unpack(runs.model(service, run_id)))
    _models[key] = found
    while len(_models) > KEPT_MODELS:
        _models.popitem(last=False)
    return found


def predict(service: Service, run_id: int, question: Question) -> Predictions:
    fitted, notes = model(service, run_id), list[str]()
    examples = None if question.examples is None else conversion.as_frame(question.examples)
    asked = Asked(question.level, fitted.has_probabilities)
    found = answer(fitted, conversion.as_frame(question.rows), examples, asked, notes)
    return Predictions(
        predictions=found.values.tolist(),
        intervals=None if found.intervals is None else found.intervals.tolist(),
        classes=fitted.classes,
        probabilities=None if found.probabilities is None else found.probabilities.tolist(),
        notes=notes,
    )


def explain(service: Service, run_id: int, theme: ThemeName, width: int | None) -> Explained:
    fitted = model(service, run_id)
    explanation = fitted.explain()
    return Explained.model_validate(
        {
            "target": fitted.target,
            "task_column": fitted.encoding.task_column,
            "order_column": getattr(fitted, "order_column", None),
            "columns": fitted.columns,
            "classes": fitted.classes,
            "coefficients": explanation.coefficients.to_dicts(),
            "sentences": explanation.sentences(),
            "figure": explanation.plot(theme, width).spec,
        }
    )


def summary(service: Service, experiment_id: str, point: int) -> ModelSummary:
    """Of `auto` if it ran, and otherwise of the method that did best on the held-out tasks."""
    points = parse_spec(experiments.get(service, experiment_id).spec).points()
    if point >= len(points):
        raise InputError("point", f"the experiment has {len(points):,}, counted from 0")
    settings, spec = points[point]
    if not isinstance(spec, RegretSpec) or spec.data.hash is None:
        return ModelSummary(sentences=[], run=None)
    by_method: dict[str, list[Run]] = defaultdict(list)
    query = RunQuery(experiment=experiment_id, state="succeeded", limit=MOST_RUNS)
    for run in runs.page(service, query).items:
        if run.point == settings:
            by_method[run.method].append(run)
    if not by_method:
        return ModelSummary(sentences=[], run=None)

    def score(label: str) -> float:
        metric = "test_accuracy" if spec.classifies else "test_rmse"
        return fmean(run.metrics.get(metric, 0) for run in by_method[label])

    autos = [m.label for m in spec.methods if m.type == "auto" and m.label in by_method]
    label = (max if spec.classifies else min)(autos or by_method, key=score)
    chosen = next((run.id for run in by_method[label] if run.has_model), None)
    if spec.evaluate is None:
        return ModelSummary(sentences=[], run=chosen)
    path = service.store.dataset(spec.data.hash)
    table = load_task_table(path, spec.data, spec.classifies, spec.counts)
    seeds = [_baselines(table, spec, run.seed) for run in by_method[label][:BASELINE_SEEDS]]
    merits = {name: fmean(own[name] for own in seeds) for name in seeds[0]}
    plain = best_plain(merits, spec.classifies, not spec.shuffles_rows)
    release_large_table()
    assessment = Assessment(
        target=table.target_column,
        classes=spec.classifies,
        earliest=not spec.shuffles_rows,
        scores=[HeldOutScore(examples=spec.shots, model=score(label), **plain)],
    )
    return ModelSummary(sentences=assessment.sentences(), run=chosen)


def _baselines(table: TaskTable, spec: RegretSpec, seed: int) -> dict[Plain, float]:
    """The plain guesses, on the rows that this seed scored."""
    _, train, support, query = sample(TaskBounds.of(table), spec, seed)
    y, tasks = table.targets, np.arange(len(query.sizes))
    owners = tasks.repeat(support.sizes)
    guesses = plain_guesses(y[train.order], y[support.order], owners, len(tasks))
    return {name: merit(own.repeat(query.sizes), y[query.order]) for name, own in guesses.items()}
