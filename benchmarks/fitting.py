"""How long `ftml.fit` takes beside GPBoost and statsmodels, from 1,000 to a million rows.

The peers are told the true model: a random intercept, and random slopes on two of five columns.
`ftml.fit` starts from a frame, and also searches for the slopes, curves and interactions.
"""

import sys
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import gpboost
import numpy as np
import polars as pl
from statsmodels.regression.mixed_linear_model import MixedLM

import ftml
from benchmarks.harness import Measurement, report, timed

SIZES, TASK_ROWS = (1_000, 10_000, 100_000, 1_000_000), 20
STATSMODELS_ROWS, GPBOOST_ROWS = 10_000, 100_000
"""Beyond these, the peers take minutes."""


def table(rows: int, kind: str) -> pl.DataFrame:
    random, task = np.random.default_rng(rows), np.arange(rows) // TASK_ROWS
    x = random.normal(size=(rows, 5))
    own = (random.normal(size=(task[-1] + 1, 3)) * [1, 0.5, 0.5])[task]
    y = x @ [1, -1, 0.5, 0.2, 0] + own[:, 0] + (own[:, 1:] * x[:, :2]).sum(1)
    columns = {f"x{j}": x[:, j] for j in range(5)} | {"task": task}
    if kind == "drift":
        columns["time"] = np.arange(rows) % TASK_ROWS
        y += 0.3 * random.normal(size=(task[-1] + 1, TASK_ROWS)).cumsum(1).ravel()
    noisy = y + random.logistic(size=rows) > 0 if kind == "binary" else y + random.normal(size=rows)
    return pl.DataFrame(columns | {"y": noisy})


def arrays(frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x = np.c_[np.ones(len(frame)), frame.drop("task", "y").to_numpy()]
    return frame["y"].to_numpy().astype(float), x, frame["task"].to_numpy()


def by_gpboost(frame: pl.DataFrame, kind: str) -> None:
    """With drift it gets an exponential process in time within each task."""
    (y, x, task), drift = arrays(frame), {}
    if kind == "drift":
        drift = {"gp_coords": x[:, -1], "cov_function": "exponential", "cluster_ids": task}
    gpboost.GPModel(
        group_data=task,
        group_rand_coef_data=x[:, 1:3],
        ind_effect_group_rand_coef=[1, 1],
        likelihood="bernoulli_logit" if kind == "binary" else "gaussian",
        matrix_inversion_method="cholesky",
        **drift,
    ).fit(y=y, X=x)


def by_statsmodels(frame: pl.DataFrame) -> None:
    y, x, task = arrays(frame)
    with warnings.catch_warnings(action="ignore"):
        MixedLM(y, x, task, x[:, :3]).fit()


def cases(sizes: Sequence[int] = SIZES) -> Iterator[Measurement]:
    for kind in ("numbers", "binary", "drift"):
        order = "time" if kind == "drift" else None
        ours = partial(ftml.fit, task="task", target="y", order=order, assess=False)
        ours(table(200, kind))  # The first call imports.
        for rows in sizes:
            frame, repeats = table(rows, kind), 5 if rows <= 10_000 else 1
            peers = {"GPBoost": partial(by_gpboost, frame, kind)}
            if kind == "numbers" and rows <= STATSMODELS_ROWS:
                peers["statsmodels"] = partial(by_statsmodels, frame)
            seconds = timed(partial(ours, frame), repeats)[0]
            if rows > GPBOOST_ROWS:
                yield Measurement(f"{kind}, {rows:,} rows", seconds)
                continue
            for name, peer in peers.items():
                theirs = timed(peer, repeats if name == "GPBoost" else 1)[0]
                yield Measurement(f"{kind}, {rows:,} rows", seconds, theirs, name)


if __name__ == "__main__":
    report(cases([int(size) for size in sys.argv[1:]] or SIZES))
