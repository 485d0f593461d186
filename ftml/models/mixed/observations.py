"""Rows as the mixed model takes them, and the ways in which it orders and samples them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RUN = 8
"""A sample of an ordered task takes this many neighbours at a time, to show what they share."""


@dataclass(frozen=True)
class ColumnRoles:
    """What the columns of `Observations.x` are."""

    levels: tuple[int, ...]
    """For each, the number of its categories, or 0 for a number."""
    order: int | None = None
    """The number along which a task may drift."""
    groups: tuple[int, ...] = ()
    """The categories that group the tasks."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows of a table as numbers, with their tasks and perhaps their targets and weights."""

    x: Array
    """[rows, columns]: numbers, with NaN if missing, and the codes of categories, −1 if unseen."""
    task: Array
    """Codes from 0 up. −1 is a task of which nothing is known."""
    y: Array | None = None
    """Values in the target's units, or the indices of classes."""
    weight: Array | None = None

    def __len__(self) -> int:
        return len(self.task)

    def __getitem__(self, rows: Array | slice) -> "Observations":
        y, weight = (None if values is None else values[rows] for values in (self.y, self.weight))
        return Observations(self.x[rows], self.task[rows], y, weight)

    @property
    def targets(self) -> Array:
        if self.y is None:
            raise ValueError("these rows need targets")
        return np.asarray(self.y, float)

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else np.asarray(self.weight, float)


def canonical(rows: Observations, order: int | None) -> Observations:
    """The rows task by task and in time, in an order that only their contents decide."""
    digest = np.zeros(len(rows), np.uint64)
    for values in (*rows.x.T, rows.targets, rows.weights):
        digest ^= (np.fmin(values, np.inf) + 0.0).view(np.uint64)  # One NaN, and one zero.
        digest ^= digest >> np.uint64(32)
        digest *= np.uint64(0x9E3779B97F4A7C15)
    codes, task = np.unique(rows.task, return_inverse=True)
    totals = np.zeros(len(codes), np.uint64)
    np.add.at(totals, task, digest)
    rank = np.argsort(np.argsort(totals)).astype(np.min_scalar_type(len(codes)))[task]
    places = np.argsort(digest)
    for key in (rank,) if order is None else (rows.x[:, order], rank):
        places = places[np.argsort(key[places], kind="stable")]
    return rows[places]


def runs(task: Array) -> tuple[Array, Array]:
    """Where each run of equal values starts, and its length."""
    changes = np.ones(len(task) + 1, bool)
    np.not_equal(task[1:], task[:-1], out=changes[1:-1])
    [edges] = changes.nonzero()
    return edges[:-1], edges[1:] - edges[:-1]


def counting(sizes: Array) -> Array:
    """0, 1, … up to each size in turn."""
    return np.asarray(np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes))


def sample(rows: Observations, most_rows: int, most_tasks: int, longest: int) -> Observations:
    """Of canonical rows: the first tasks, with those that are long thinned evenly."""
    starts, sizes = runs(rows.task)
    if len(rows) <= most_rows and len(sizes) <= most_tasks and sizes.max() <= longest:
        return rows
    # Variances between tasks need many tasks more than they need long ones.
    kept = sizes[:most_tasks].clip(max=min(longest, max(most_rows // len(sizes), 6 * RUN)))
    kept = kept[: max(1, int(np.searchsorted(kept.cumsum(), most_rows, "right")))]
    task, place = np.arange(len(kept)).repeat(kept), counting(kept)
    gaps = np.maximum((kept - 1) // RUN, 1)
    skipped = (sizes[: len(kept)] - kept)[task] * (place // RUN) // gaps[task]
    return rows[starts[task] + place + skipped]
