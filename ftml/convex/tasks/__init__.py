"""Tasks: drawing them from a table or a generator, and the form in which the evaluator has them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ftml.convex.arithmetic import Array

DENSE_NUMBERS = 2**21


class Tasks(NamedTuple):
    """Tasks as indices into one table. Several seeds' tasks lie end to end."""

    x: Array
    """[rows, features]"""
    y: Array
    """[rows]: values or class indices, with −1 for a class that training never saw."""
    order: Array
    """Rows of the table, task after task."""
    starts: Array
    """Where each task starts in `order`."""
    sizes: Array

    @classmethod
    def of(cls, x: Array, y: Array) -> "Tasks":
        """From tasks of one size, x [tasks, rows, features] and y [tasks, rows]."""
        rows, order = x.shape[1], np.arange(y.size)
        x = np.ascontiguousarray(x).reshape(y.size, -1)
        return cls(x, y.astype(float).ravel(), order, order[::rows].copy(), np.full(len(y), rows))

    def take(self, tasks: Any) -> "Tasks":
        return self._replace(starts=self.starts[tasks], sizes=self.sizes[tasks])

    def alike(self, tasks: Array) -> Iterator[tuple[Array, Array, Array]]:
        """These tasks in groups of one size: their indices, and their x and y in float64."""
        sizes = self.sizes[tasks]
        for size in np.unique(sizes) if len(tasks) else ():
            same, count = tasks[sizes == size], 1 + DENSE_NUMBERS // (size * self.x.shape[1])
            for some in np.split(same, range(count, len(same), count)):
                rows = self.order[self.starts[some, None] + np.arange(size)]
                yield some, self.x[rows].astype(float, copy=False), self.y[rows]


class Optima(NamedTuple):
    """Task t has the optimum `theta[which[t]]`, whose total loss is `loss[which[t]]`."""

    theta: Array
    loss: Array
    which: Array


class Future(NamedTuple):
    """Every seed's optima [seeds, tasks, outputs, features], and the sizes of its tasks."""

    optima: Array
    sizes: Array


READ_ONLY = Tasks, Optima, Future
"""No kernel writes to these, so a GPU keeps its copy of them, and sends nothing back."""
