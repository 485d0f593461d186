"""Predicting with `auto`'s model, beside NumPy on statsmodels' fit: in a program, by command and
over HTTP.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from statsmodels.regression.mixed_linear_model import MixedLM

import ftml
from benchmarks import blup_peer
from benchmarks.blup_peer import FEATURES, Fit
from benchmarks.harness import Measurement, report, timed
from tests.servers import FTML, start_server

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


def fit_peer(frame: pd.DataFrame) -> Fit:
    fixed, random = blup_peer.designs(frame)
    with warnings.catch_warnings(action="ignore"):
        fit = MixedLM(frame["y"].to_numpy(), fixed, frame["task"].to_numpy(), random).fit()
    return {"fixed": fit.fe_params, "precision": fit.scale * np.linalg.inv(fit.cov_re)}


def agreement(ours: np.ndarray, theirs: np.ndarray, rows: pl.DataFrame) -> str:
    """The two fits differ a little, but by much less than either errs."""
    truth = rows["y"].to_numpy()
    pairs = (ours, truth), (theirs, truth), (ours, theirs)
    ours, theirs, apart = (np.sqrt(np.mean((a - b) ** 2)) for a, b in pairs)
    assert ours < 1.1 * theirs and apart < 0.2 * theirs
    return f"RMSE {ours:.3f}, {theirs:.3f}; {apart:.3f} apart"


def in_a_program(model: Any, fit: Fit, tasks: int, size: int) -> Iterator[Measurement]:
    examples, rows = rows_of(tasks, 5, 1), rows_of(tasks, size, 2)
    frames, repeats = (in_pandas(examples), in_pandas(rows)), 101 if len(rows) < 1000 else 7
    ours, predictions = timed(lambda: model.adapt(examples).predict(rows), repeats)
    case = f"adapt to {tasks:,} new tasks, predict {len(rows):,} rows"
    for name, predict in (("plain NumPy", blup_peer.plain), ("tuned NumPy", blup_peer.tuned)):
        peer, expected = timed(partial(predict, fit, *frames), repeats)
        note = agreement(predictions, expected, rows)
        yield Measurement(case, 1000 * ours, 1000 * peer, name, "ms", note)


def by_command(content: bytes, fit: Fit, tasks: int, size: int) -> Measurement:
    def predicted(*command: object) -> tuple[float, np.ndarray]:
        seconds, text = timed(partial(subprocess.check_output, command), 7 if tasks == 1 else 1)
        return seconds, pl.read_csv(text)["prediction"].to_numpy()

    rows = rows_of(tasks, size, 2)
    with tempfile.TemporaryDirectory() as folder:
        model, npz, few, many = (Path(folder, n) for n in ("model", "fit.npz", "few", "many"))
        model.write_bytes(content)
        np.savez(npz, **fit)
        rows_of(tasks, 5, 1).write_csv(few)
        rows.write_csv(many)
        ours, predictions = predicted(FTML, "predict", model, many, "--examples", few)
        peer, expected = predicted(sys.executable, "-m", blup_peer.__name__, npz, few, many)
    case = f"`ftml predict` on {len(rows):,} rows, from cold"
    note = agreement(predictions, expected, rows)
    return Measurement(case, ours, peer, "pandas and tuned NumPy", note=note)


def over_http(table: pl.DataFrame) -> Iterator[Measurement]:
    """Each figure is the whole round trip from a client on the same machine, with its token."""
    row, examples = (rows_of(1, size, size).drop("task").to_dicts() for size in (1, 5))
    questions = {
        "one row of a known task": {"rows": table.head(1).to_dicts()},
        "the same with its interval": {"rows": table.head(1).to_dicts(), "level": 0.9},
        "one row after five examples": {"rows": row, "examples": examples},
    }
    with tempfile.TemporaryDirectory() as folder, start_server(folder) as server:
        table.write_parquet(path := Path(folder, "table.parquet"))
        server.upload("table", path)
        [run] = server.items(f"/v1/experiments/{server.run(SPEC)}/runs")
        for case, question in questions.items():
            ask = partial(server.http.post, f"/v1/runs/{run['id']}/predict", json=question)
            timed(ask, 20)
            seconds, response = timed(ask, 301)
            assert len(response.raise_for_status().json()["predictions"]) == 1
            yield Measurement(f"over HTTP, {case}", 1000 * seconds, unit="ms")


def cases() -> Iterator[Measurement]:
    table = rows_of(200, 30, 0)
    model, fit = ftml.fit(table, "task", "y", assess=False), fit_peer(in_pandas(table))
    for tasks, size in ((1, 100), (1, 1_000_000), (10_000, 100)):
        yield from in_a_program(model.forget(), fit, tasks, size)
    for tasks in (1, 10_000):
        yield by_command(model.forget().to_bytes(), fit, tasks, 100)
    yield from over_http(table)


if __name__ == "__main__":
    report(cases())
