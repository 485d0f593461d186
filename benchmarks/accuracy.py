"""How well `auto` predicts, beside the paper's methods, ridge, mixed models and Bayes' rule."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from statsmodels.regression.mixed_linear_model import MixedLM

from benchmarks.harness import Measurement, real_data, report
from ftml.convex.tasks.sampling import Rows, Sample, TaskBounds, sample
from ftml.data.tasks.grouping import TaskTable, load_task_table
from ftml.data.uploads import ingest, ingest_frame
from ftml.runtime.dispatch import execute
from ftml.specs.regret import RegretSpec

Array = NDArray[np.float64]

SIZES = (4, 8, 16, 32, 64, 128)
SHOTS = 5
PENALTIES = np.logspace(-2, 5, 15)
HELD_OUT = {"loss": "squared", "methods": ["auto"], "evaluate": {"shots": SHOTS}}
TABLES = {
    "school": ("school/school.csv", {"task_column": "school", "target_column": "score"}, None),
    "parkinsons": (
        "parkinsons/parkinsons_updrs.data",
        {
            "task_column": "subject#",
            "target_column": "total_UPDRS",
            "drop_columns": ["motor_UPDRS"],
        },
        "test_time",
    ),
}


def means(spec: RegretSpec, dataset: Path | None, metric: str) -> dict[str, float]:
    values = defaultdict(list)
    for progress in execute(spec, dataset):
        for outcome in progress.outcomes:
            values[outcome.method].append(outcome.metrics[metric])
    return {method: float(np.mean(seeds)) for method, seeds in values.items()}


def spec_of(data: dict[str, Any], **settings: Any) -> RegretSpec:
    named = data if "synthetic" in data else {"dataset": "table", **data}
    return RegretSpec.parse({"kind": "regret", "data": named, **settings})


def wiki4_regrets(
    folder: Path, methods: list[Any], seeds: int, sizes: Sequence[int]
) -> Iterator[tuple[int, dict[str, float]]]:
    if not (dataset := folder / "wiki4").exists():
        ingest([real_data() / "wiki4/wiki4.csv.gz"], dataset)
    data = {"task_column": "task", "target_column": "label", "scale": "none"}
    for rows in sizes:
        settings = {"loss": "logistic", "lipschitz": 1, "methods": methods, "seeds": seeds}
        spec = spec_of(data | {"samples_per_task": rows}, **settings)
        yield rows, means(spec, dataset, "task_averaged_regret")


def wiki4(folder: Path, seeds: int = 32, sizes: Sequence[int] = SIZES) -> Iterator[Measurement]:
    for rows, regret in wiki4_regrets(folder, ["auto", "omniscient", "pooled"], seeds, sizes):
        for peer in ("omniscient", "pooled"):
            yield Measurement(f"wiki4, m = {rows}", regret["auto"], regret[peer], peer, "regret")


def learned_rates(folder: Path) -> Iterator[Measurement]:
    rates = [{"type": "aruba", "rate": r, "label": r} for r in ("scalar", "per_entry", "full")]
    [(_, regret)] = wiki4_regrets(folder, [*rates, "fal"], 32, [128])
    for rate in rates:
        case = f"wiki4, m = 128, `aruba` with a {rate['label']} rate"
        yield Measurement(case, regret[rate["label"]], regret["fal"], "fal", "regret")


def by_task(rows: Rows) -> list[NDArray[np.int64]]:
    return np.split(rows.order, rows.sizes.cumsum()[:-1])


def ridge(x: Array, y: Array, penalties: Array) -> Array:
    """Coefficients [penalties, d + 1], the last an intercept that is not penalised."""
    u, s, vt = np.linalg.svd(x - x.mean(0), full_matrices=False)
    slopes = (s / (s**2 + penalties[:, None]) * (u.T @ (y - y.mean()))) @ vt
    return np.c_[slopes, y.mean() - slopes @ x.mean(0)]


def ridge_errors(x: Array, y: Array, known: Any, asked: Any, penalties: Array) -> Array:
    fitted = ridge(x[known], y[known], penalties)
    return ((x[asked] @ fitted[:, :-1].T + fitted[:, -1] - y[asked, None]) ** 2).sum(0)


def pooled_ridge(x: Array, y: Array, split: Sample) -> float:
    """The penalty is chosen by five folds of training tasks. The examples are fitted too."""
    folds = [np.concatenate(by_task(split.train)[fold::5]) for fold in range(5)]
    errors = sum(
        ridge_errors(x, y, np.setdiff1d(split.train.order, fold), fold, PENALTIES) for fold in folds
    )
    known = np.r_[split.train.order, split.support.order]
    return ridge_errors(x, y, known, split.query.order, PENALTIES[[np.argmin(errors)]])[0]


def per_task_ridge(x: Array, y: Array, split: Sample) -> float:
    """The penalty is the best for as many examples of each training task."""
    tasks = by_task(split.train)
    errors = sum(ridge_errors(x, y, rows[:SHOTS], rows[SHOTS:], PENALTIES) for rows in tasks)
    pairs = zip(by_task(split.support), by_task(split.query), strict=True)
    return sum(ridge_errors(x, y, *pair, PENALTIES[[np.argmin(errors)]])[0] for pair in pairs)


def mixed_model(x: Array, y: Array, split: Sample, slopes: list[int]) -> float:
    """statsmodels' REML fit with a random intercept and these random slopes, then the BLUP."""
    train = split.train.order
    _, s, vt = np.linalg.svd(x[train], full_matrices=False)
    fixed = np.c_[x @ vt[s > 1e-6 * s[0]].T, np.ones(len(x))]
    random = np.c_[x[:, slopes], np.ones(len(x))]
    groups = np.repeat(np.arange(len(split.train.sizes)), split.train.sizes)
    with warnings.catch_warnings(action="ignore"):
        fit = MixedLM(y[train], fixed[train], groups, random[train]).fit()
    return best_linear_errors(y - fixed @ fit.fe_params, random, fit.cov_re, fit.scale, split)


def best_linear_errors(y: Array, z: Array, spread: Array, noise: float, split: Sample) -> float:
    total = 0.0
    for known, asked in zip(by_task(split.support), by_task(split.query), strict=True):
        marginal = z[known] @ spread @ z[known].T + noise * np.eye(len(known))
        effects = spread @ z[known].T @ np.linalg.solve(marginal, y[known])
        total += ((z[asked] @ effects - y[asked]) ** 2).sum()
    return total


def splits(spec: RegretSpec, dataset: Path) -> tuple[TaskTable, list[Sample]]:
    """The very rows that the engine trains on, adapts on and scores on."""
    table = load_task_table(dataset, spec.data, classify=False)
    return table, [sample(TaskBounds.of(table), spec, seed) for seed in spec.seeds]


def real_tables(folder: Path, seeds: int = 16) -> Iterator[Measurement]:
    for name, (file, columns, slope) in TABLES.items():
        ingest([real_data() / file], dataset := folder / name)
        spec = spec_of(columns, **HELD_OUT, seeds=seeds)
        table, samples = splits(spec, dataset)
        raw, y = table.features.to_numpy().astype(float), table.targets.astype(float)
        errors = defaultdict(list)
        for split in samples:
            seen = raw[split.train.order]
            x = (raw - seen.mean(0)) / np.where(seen.std(0) > 0, seen.std(0), 1)
            sums = {
                "pooled ridge": pooled_ridge(x, y, split),
                "per-task ridge": per_task_ridge(x, y, split),
                "MixedLM, random intercept": mixed_model(x, y, split, []),
            }
            if slope:
                chosen = [table.features.columns.index(slope)]
                sums[f"MixedLM, and a slope on {slope}"] = mixed_model(x, y, split, chosen)
            for peer, total in sums.items():
                errors[peer].append(np.sqrt(total / len(split.query.order)))
        ours = means(spec, dataset, "test_rmse")["auto"]
        for peer, values in errors.items():
            yield Measurement(f"{name}, 5 rows", ours, float(np.mean(values)), peer, "RMSE")


def random_effects(kind: str, features: int, random: np.random.Generator) -> Array:
    """A square root of the covariance of a task's slopes and, last, its intercept."""
    root = np.diag([0.5] * features + [2.0])
    if kind == "two slopes vary":
        root[2:-1] = 0
    elif kind == "correlated slopes":
        root[:, :-1] = random.normal(size=(features + 1, features)) * 0.5 / features**0.5
    return root


def generated(folder: Path, seeds: int = 8) -> Iterator[Measurement]:
    """Gaussian tasks, for which the best predictor is known: it is told the prior and noise."""
    shapes = [(50, 20, 5), (200, 20, 5), (200, 20, 20), (1000, 8, 10)]
    for kind in ("independent slopes", "two slopes vary", "correlated slopes"):
        for index, (tasks, rows, features) in enumerate(shapes):
            random = np.random.default_rng([tasks, features])
            root, mean = random_effects(kind, features, random), random.normal(size=features + 1)
            theta = mean + random.normal(size=(tasks, features + 1)) @ root.T
            x = np.c_[random.normal(size=(tasks * rows, features)), np.ones(tasks * rows)]
            task = np.arange(tasks).repeat(rows)
            y = (x * theta[task]).sum(1) + 0.5 * random.normal(size=len(x))
            columns = {f"x{j}": x[:, j] for j in range(features)} | {"task": task, "y": y}
            ingest_frame(columns, dataset := folder / f"{kind} {index}")
            spec = spec_of({"task_column": "task", "target_column": "y"}, **HELD_OUT, seeds=seeds)
            best = [
                best_linear_errors(y - x @ mean, x, root @ root.T, 0.25, s) / len(s.query.order)
                for s in splits(spec, dataset)[1]
            ]
            ours = means(spec, dataset, "test_rmse")["auto"]
            case = f"{kind}: {tasks} tasks of {rows} rows, {features} columns"
            yield Measurement(case, ours, float(np.sqrt(best).mean()), "Bayes", "RMSE")


def unrelated(folder: Path, seeds: int = 4) -> Iterator[Measurement]:
    """Each task's parameter is drawn afresh, with mean zero, so there is nothing to share."""
    for loss in ("logistic", "ova_logistic", "hinge", "squared", "absolute"):
        for rows in (4, 16, 64):
            random = np.random.default_rng(rows)
            x = random.normal(size=(200, rows, 10))
            x /= np.linalg.norm(x, axis=2, keepdims=True)
            scores = x @ random.normal(size=(200, 10, 3)) / 10**0.5
            noisy = scores + 0.1 * random.normal(size=scores.shape)
            y = noisy[..., 0] if loss in ("squared", "absolute") else noisy.argmax(2)
            columns = {f"x{j}": x[..., j].ravel() for j in range(10)}
            columns |= {"task": np.arange(200).repeat(rows), "y": y.ravel()}
            ingest_frame(columns, dataset := folder / f"{loss} {rows}")
            data = {"task_column": "task", "target_column": "y", "scale": "none"}
            spec = spec_of(data, loss=loss, methods=["auto", "single_task"], seeds=seeds)
            regret = means(spec, dataset, "task_averaged_regret")
            case = f"unrelated tasks, {loss}, m = {rows}"
            yield Measurement(case, regret["auto"], regret["single_task"], "single_task", "regret")


def cases() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        for part in (wiki4, learned_rates, real_tables, generated, unrelated):
            yield from part(Path(folder))


if __name__ == "__main__":
    report(cases())
