"""Adapting and predicting beside NumPy: in a program, by command and over HTTP.

Name parts to run only those, such as `python -m benchmarks.prediction linear http`.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context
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


SHAPES = ((1, 100), (1, 1_000_000), (10_000, 100))
"""The new tasks, and the rows to predict of each."""
KNOTS, WALK, NOISE = np.linspace(-3, 3, 32), 0.3, 0.5

Peer = Callable[[Fit, pd.DataFrame, pd.DataFrame], np.ndarray]


def rows_of(tasks: int, rows: int, seed: int, kind: str = "linear") -> pl.DataFrame:
    """Tasks with a random intercept and one random slope, which is what the peer is told.

    They may also have two curves, or a random walk over 20 times.
    """
    own = np.random.default_rng(tasks)
    effects, task = own.normal(size=(2, tasks)).repeat(rows, 1), np.arange(tasks).repeat(rows)
    random = np.random.default_rng(seed)
    x = random.normal(size=(len(FEATURES), tasks * rows))
    y = x.sum(0) + effects[0] * x[0] + 2 * effects[1] + NOISE * random.normal(size=tasks * rows)
    columns = dict(zip(FEATURES, x, strict=True)) | {"task": task}
    if kind == "curves":
        y += np.cos(2 * x[1:3]).sum(0)
    if kind == "drift":
        columns["time"] = time = random.integers(20, size=len(y))
        y += WALK * own.normal(size=(tasks, 20)).cumsum(1)[task, time]
    return pl.DataFrame(columns | {"y": y})


def in_pandas(frame: pl.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({column.name: column.to_numpy() for column in frame})


def fit_peer(frame: pd.DataFrame) -> Fit:
    fixed, random = blup_peer.designs(frame)
    with warnings.catch_warnings(action="ignore"):
        fit = MixedLM(frame["y"].to_numpy(), fixed, frame["task"].to_numpy(), random).fit()
    return {"fixed": fit.fe_params, "precision": fit.scale * np.linalg.inv(fit.cov_re)}


def agreement(ours: np.ndarray, theirs: np.ndarray, rows: pl.DataFrame, same: bool = True) -> str:
    """Fits of the `same` model differ a little, but by much less than either errs."""
    truth = rows["y"].to_numpy()
    pairs = (ours, truth), (theirs, truth), (ours, theirs)
    ours, theirs, apart = (np.sqrt(np.mean((a - b) ** 2)) for a, b in pairs)
    assert not same or (ours < 1.1 * theirs and apart < 0.2 * theirs)
    return f"RMSE {ours:.3f}, {theirs:.3f}; {apart:.3f} apart"


def in_a_program(model: Any, fit: Fit, kind: str, peers: dict[str, Peer]) -> Iterator[Measurement]:
    for tasks, size in SHAPES:
        examples, rows = rows_of(tasks, 5, 1, kind), rows_of(tasks, size, 2, kind)
        frames = in_pandas(examples), in_pandas(rows)
        repeats = 101 if len(rows) < 1000 else 3 if kind == "drift" else 7

        def ours(examples: pl.DataFrame = examples, rows: pl.DataFrame = rows) -> np.ndarray:
            return model.adapt(examples).predict(rows)

        timed(ours, 4)  # By then, a million rows have been compiled.
        case = f"{kind}: adapt to {tasks:,} new tasks, predict {len(rows):,} rows"
        cases = {case: timed(ours, repeats)}
        if kind == "online" and len(rows) < 1000:
            timed(ours, 2000)  # By then, adapting has been compiled.
            cases[f"{case}, after 2,000 calls"] = timed(ours, repeats)
        for (case, (seconds, predictions)), name in product(cases.items(), peers):
            peer, expected = timed(partial(peers[name], fit, *frames), repeats)
            note = agreement(predictions, expected, rows, kind == "linear")
            yield Measurement(case, 1000 * seconds, 1000 * peer, name, "ms", note)


def first_call(content: bytes, fit: Fit, size: int) -> Measurement:
    """It must be called in a new process."""
    model, examples, rows = ftml.load(content), rows_of(1, 5, 1), rows_of(1, size, 2)
    ours, predictions = timed(lambda: model.adapt(examples).predict(rows))
    peer, expected = timed(partial(blup_peer.tuned, fit, in_pandas(examples), in_pandas(rows)))
    case, note = f"a process's first call, {size:,} rows", agreement(predictions, expected, rows)
    return Measurement(case, 1000 * ours, 1000 * peer, "tuned NumPy", "ms", note)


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


def cases(parts: Sequence[str] = ()) -> Iterator[Measurement]:
    parts = parts or ("linear", "online", "curves", "drift", "first", "command", "http")
    table = rows_of(200, 30, 0)
    model, fit = ftml.fit(table, "task", "y", assess=False).forget(), fit_peer(in_pandas(table))
    if "linear" in parts:
        peers = {"plain NumPy": blup_peer.plain, "tuned NumPy": blup_peer.tuned}
        yield from in_a_program(model, fit, "linear", peers)
    if "online" in parts:
        run = ftml.run(SPEC | {"methods": ["fal"]}, table).runs("fal").outcomes[0]
        peers = {"tuned NumPy": blup_peer.by_descent}
        yield from in_a_program(ftml.load(run.model), fit, "online", peers)
    told = {**fit, "knots": KNOTS, "curve": np.cos(2 * KNOTS), "walk": (WALK / NOISE) ** 2}
    for kind, peer in {"curves": blup_peer.with_curves, "drift": blup_peer.with_drift}.items():
        if kind in parts:
            order = "time" if kind == "drift" else None
            own = ftml.fit(rows_of(200, 30, 0, kind), "task", "y", order, assess=False)
            yield from in_a_program(own.forget(), told, kind, {"tuned NumPy": peer})
    for size in (100_000, 1_000_000) if "first" in parts else ():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            yield process.submit(first_call, model.to_bytes(), fit, size).result()
    for tasks in (1, 10_000) if "command" in parts else ():
        yield by_command(model.to_bytes(), fit, tasks, 100)
    if "http" in parts:
        yield from over_http(table)


if __name__ == "__main__":
    report(cases(sys.argv[1:]))
