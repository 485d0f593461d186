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


if __name__ == "__main__":
    examples, rows = map(pd.read_csv, sys.argv[2:])
    rows["prediction"] = tuned(dict(np.load(sys.argv[1])), examples, rows)
    rows.to_csv(sys.stdout, index=False)
