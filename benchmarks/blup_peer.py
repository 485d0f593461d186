"""Predicting for new tasks from a MixedLM fit, which statsmodels cannot do: the BLUP in NumPy.

As a script, `blup_peer FIT.npz EXAMPLES.csv ROWS.csv` prints what `ftml predict` does.
"""

import sys
from collections.abc import Mapping

import numpy as np
import pandas as pd

FEATURES = [f"x{index}" for index in range(10)]

Fit = Mapping[str, np.ndarray]
"""`fixed` effects, the intercept first, and the `precision` of the random intercept and slope."""


def designs(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    fixed = np.c_[np.ones(len(frame)), frame[FEATURES].to_numpy()]
    return fixed, fixed[:, :2]


def plain(fit: Fit, examples: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """As the textbook has it, task by task."""
    fixed, random = designs(examples)
    residuals = examples["y"].to_numpy() - fixed @ fit["fixed"]
    effects = np.zeros((rows["task"].max() + 1, 2))
    for task, own in examples.groupby("task").indices.items():
        z = random[own]
        effects[task] = np.linalg.solve(z.T @ z + fit["precision"], z.T @ residuals[own])
    fixed, random = designs(rows)
    return fixed @ fit["fixed"] + (random * effects[rows["task"].to_numpy()]).sum(1)


def tuned(fit: Fit, examples: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """All tasks at once, and no copy of the rows."""

    def parts(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x = frame[FEATURES].to_numpy()
        return frame["task"].to_numpy(), x[:, 0], x @ fit["fixed"][1:] + fit["fixed"][0]

    task, x, shared = parts(examples)
    residuals = examples["y"].to_numpy() - shared
    weights = None, x, x, x * x, residuals, x * residuals
    sums = np.stack([np.bincount(task, weight) for weight in weights], 1)
    gram = sums[:, :4].reshape(-1, 2, 2) + fit["precision"]
    intercept, slope = np.linalg.solve(gram, sums[:, 4:, None])[..., 0].T
    task, x, shared = parts(rows)
    return shared + intercept[task] + slope[task] * x


def with_curves(fit: Fit, examples: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """As `tuned`, where x1 and x2 also act through a `curve` with these `knots`."""

    def curves(frame: pd.DataFrame) -> np.ndarray:
        return sum(np.interp(frame[name], fit["knots"], fit["curve"]) for name in ("x1", "x2"))

    return tuned(fit, examples.assign(y=examples["y"] - curves(examples)), rows) + curves(rows)


def with_drift(fit: Fit, examples: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """A Gaussian process for each task, with a random `walk`. All tasks must be of one size."""
    tasks, prior = examples["task"].iloc[-1] + 1, np.linalg.inv(fit["precision"])

    def parts(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        x = frame[FEATURES].to_numpy()
        z = np.stack([np.ones(len(x)), x[:, 0]], 1).reshape(tasks, -1, 2)
        return (
            z,
            frame["time"].to_numpy().reshape(tasks, -1),
            x @ fit["fixed"][1:] + fit["fixed"][0],
        )

    def kernel(z: np.ndarray, time: np.ndarray) -> np.ndarray:
        walk = np.minimum(time[:, :, None], own_time[:, None]) + 1
        return z @ prior @ own_z.mT + fit["walk"] * walk

    own_z, own_time, shared = parts(examples)
    residuals = (examples["y"].to_numpy() - shared).reshape(tasks, -1, 1)
    pull = np.linalg.solve(kernel(own_z, own_time) + np.eye(own_time.shape[1]), residuals)
    z, time, shared = parts(rows)
    return shared + (kernel(z, time) @ pull).ravel()


def by_descent(fit: Fit, examples: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """What an online method does: a gradient step for each example, from the `fixed` effects."""
    tasks = examples["task"].iloc[-1] + 1
    x, y = designs(examples)[0], examples["y"].to_numpy().reshape(tasks, -1)
    theta, total = np.tile(fit["fixed"], (tasks, 1)), 0
    for own, target in zip(x.reshape(*y.shape, -1).swapaxes(0, 1), y.T, strict=True):
        theta = theta - 0.05 * (np.vecdot(theta, own) - target)[:, None] * own
        total = total + theta
    theta, x = total / y.shape[1], rows[FEATURES].to_numpy()
    if tasks == 1:
        return x @ theta[0, 1:] + theta[0, 0]
    theta = theta.take(rows["task"].to_numpy(), 0)
    return np.einsum("nd,nd->n", x, theta[:, 1:]) + theta[:, 0]


if __name__ == "__main__":
    examples, rows = map(pd.read_csv, sys.argv[2:])
    rows["prediction"] = tuned(dict(np.load(sys.argv[1])), examples, rows)
    rows.to_csv(sys.stdout, index=False)
