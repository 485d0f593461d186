"""Adapting and predicting from a model file, and training `auto`, beside statsmodels' MixedLM."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from statsmodels.regression.mixed_linear_model import MixedLM

import ftml
from benchmarks.harness import Measurement, report, timed

FEATURES = [f"x{index}" for index in range(10)]
SPEC = {
    "kind": "regret",
    "data": {"dataset": "table", "task_column": "task", "target_column": "y"},
    "loss": "squared",
    "methods": ["auto"],
}


def rows_of(tasks: int, rows: int, seed: int) -> pl.DataFrame:
    """Tasks with a random intercept and one random slope, which is what the peer is told."""
    effects = np.random.default_rng(tasks).normal(size=(2, tasks)).repeat(rows, 1)
    random = np.random.default_rng(seed)
    x = random.normal(size=(len(FEATURES), tasks * rows))
    y = x.sum(0) + effects[0] * x[0] + 2 * effects[1] + 0.5 * random.normal(size=tasks * rows)
    columns = dict(zip(FEATURES, x, strict=True))
    return pl.DataFrame(columns | {"task": np.arange(tasks).repeat(rows), "y": y})


def in_pandas(frame: pl.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({column.name: column.to_numpy() for column in frame})


def designs(frame: pd.DataFrame) -> tuple[Any, Any]:
    fixed = np.c_[np.ones(len(frame)), frame[FEATURES].to_numpy()]
    return fixed, fixed[:, :2]


def fit_peer(frame: pd.DataFrame) -> Any:
    fixed, random = designs(frame)
    with warnings.catch_warnings(action="ignore"):
        return MixedLM(frame["y"].to_numpy(), fixed, frame["task"].to_numpy(), random).fit()


def predict_peer(fit: Any, examples: pd.DataFrame, rows: pd.DataFrame) -> Any:
    """statsmodels cannot adapt to a new group, so this is the BLUP in NumPy, task by task."""
    fixed, random = designs(examples)
    residuals = examples["y"].to_numpy() - fixed @ fit.fe_params
    precision = fit.scale * np.linalg.inv(fit.cov_re)
    effects = np.zeros((rows["task"].max() + 1, 2))
    for task, own in examples.groupby("task").indices.items():
        z = random[own]
        effects[task] = np.linalg.solve(z.T @ z + precision, z.T @ residuals[own])
    fixed, random = designs(rows)
    return fixed @ fit.fe_params + (random * effects[rows["task"].to_numpy()]).sum(1)


def compare_predictions(model: Any, fit: Any, tasks: int, size: int) -> Measurement:
    examples, rows = rows_of(tasks, 5, 1), rows_of(tasks, size, 2)
    frames = in_pandas(examples), in_pandas(rows)
    ours, predictions = timed(lambda: model.adapt(examples).predict(rows), 5)
    peer, expected = timed(lambda: predict_peer(fit, *frames), 5)
    errors = [np.sqrt(np.mean((p - rows["y"].to_numpy()) ** 2)) for p in (predictions, expected)]
    assert errors[0] < 1.1 * errors[1]
    case = f"adapt to {tasks:,} new tasks, predict {len(rows):,} rows"
    return Measurement(case, ours, peer, "NumPy BLUP", note="RMSE {:.3f}, {:.3f}".format(*errors))


def compare_training(tasks: int) -> tuple[Measurement, bytes, Any]:
    table = rows_of(tasks, 30, 0)
    frame = in_pandas(table)
    ours, results = timed(lambda: ftml.run(SPEC, table, device="cpu"), 3)
    peer, fit = timed(lambda: fit_peer(frame))
    case = f"train `auto` on {tasks:,} tasks of 30 rows"
    return Measurement(case, ours, peer, "MixedLM"), results.runs("auto").outcomes[0].model, fit


def cases() -> Iterator[Measurement]:
    for tasks in (100, 2000):
        measurement, content, fit = compare_training(tasks)
        yield measurement
    for tasks, size in ((1, 100), (1, 1_000_000), (10_000, 100)):
        yield compare_predictions(ftml.load(content), fit, tasks, size)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model").write_bytes(content)
        rows_of(1, 5, 1).write_csv(Path(folder, "few.csv"))
        rows_of(1, 100, 2).write_csv(Path(folder, "rows.csv"))
        command = [Path(sys.executable).with_name("ftml"), "predict", "model", "rows.csv"]
        command += ["--examples", "few.csv"]
        seconds, _ = timed(
            lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), 3
        )
    yield Measurement("`ftml predict` on 100 rows, from cold", seconds)


if __name__ == "__main__":
    report(cases())
