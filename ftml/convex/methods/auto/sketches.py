"""Condensing finished tasks into Gaussian observations, from which the prior is fitted."""

from typing import NamedTuple, Self

import numpy as np

from ftml.convex.arithmetic import Array, add, copy, fill, sqrt
from ftml.convex.compile.lanes import blocks, expect, fetch, restore, save
from ftml.convex.linalg import add_gram, apply, factor, inner, padded, rescale, room
from ftml.convex.methods.auto.credibility import VarianceSums
from ftml.convex.methods.auto.likelihood import likelihood_of
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, Curves, State, scratch
from ftml.convex.tasks import Tasks

ROWS_AT_ONCE = 32


def by_grams(problem: Problem, regression: bool) -> bool:
    """Whether a sketch is the Gram matrix of its rows. `Evidence` says why."""
    return not regression and problem.domain.shape[1] <= min(2 * problem.longest, 64)


class TaskCurves(Curves):
    """What the play of a task leaves behind.

    That is how many rows had a mean `outside` the domain, the credibility play's `lead` in loss
    over the filter's, and the last posterior `mean`.
    """

    hidden = "outside", "lead", "mean"

    def __init__(self, outputs: int, features: int) -> None:
        self.outside, self.lead, self.mean = 0.0, 0.0, np.zeros((outputs, padded(features)))


class Sketches(NamedTuple):
    """Some tasks of each seed, and sums over all of its tasks.

    A sketch is at most d + 1 rows (x, z) of unit precision that have the same likelihood as the
    task's own for one output, or the upper triangle of their Gram matrix.
    """

    rows: Array
    """[tasks, seeds, K, height, d + 1]. So room for tasks that never come is never touched."""
    heights: Array
    """[tasks, seeds]"""
    origin: Array
    """The intercept from which z is measured."""
    totals: Array
    """[seeds, 2]: the number of rows, and Σ ‖x‖²."""
    hessian: Array
    """Σ h x xᵀ over the tasks that are kept."""

    @classmethod
    def empty(cls, problem: Problem, grams: bool, tasks: int, seeds: int) -> Self:
        outputs, d = problem.domain.shape
        height, width = d + 1 if grams else min(problem.longest, d + 1), padded(d + 1)
        rows, heights = np.zeros((tasks, seeds, outputs, height, width)), np.zeros((tasks, seeds))
        return cls(
            rows, heights, np.zeros(seeds), np.zeros((seeds, 2)), np.zeros((seeds, d, width))
        )

    def conformed(self, others: Array, grams: bool) -> Array:
        """Sketches in the form of these. They may come from a run whose tasks were all shorter."""
        if missing := self.rows.shape[3] - others.shape[3]:
            others = np.pad(others, [(0, 0)] * 3 + [(0, missing), (0, 0)])
        return others.mT[..., : others.shape[3], :] @ others if missing and grams else others


class Sketcher(Compilable):
    """The kernel that observes each row of a finished task at the task's last posterior mean."""

    def __init__(self, problem: Problem) -> None:
        k, d = problem.domain.shape
        self.likelihood, self.features = likelihood_of(problem.loss, k), d
        self.grams = by_grams(problem, self.likelihood.regression)
        self.curves, self.sums = TaskCurves(k, d), VarianceSums(k, d, ROWS_AT_ONCE)
        self.x, self.y = room(ROWS_AT_ONCE, d + 1), scratch(ROWS_AT_ONCE)
        self.weighted, self.gram = room(k, ROWS_AT_ONCE, d + 1), room(k, d + 1, d + 1)

    def run(
        self,
        seed: int,
        tasks: Tasks,
        curves: State,
        noises: Array,
        measured: Array,
        place: int,
        kept: bool,
        sketches: Sketches,
        variance_sums: State,
    ) -> None:
        """Sketch a seed's tasks from this `place` on, and add the `measured` ones to the sums."""
        count, sums = len(tasks.sizes) // len(noises), self.sums
        restore(sums, variance_sums, seed)
        for t in range(count):
            task, sketch = seed * count + t, sketches.rows[place + t, seed]
            size, noise = tasks.sizes[task], noises[seed]
            restore(self.curves, curves, task)
            if not (self.likelihood.exact or noise > 0):
                noise = self.mean_error(tasks, task)
            short = size <= sketch.shape[1] and not self.grams
            fill(self.gram, 0)
            for first in range(0, size, ROWS_AT_ONCE):
                x = self.fetch_rows(tasks, task, first)
                self.observe(x, sketches.origin[seed], noise)
                sketches.totals[seed, 1] += inner(x, x)
                if measured[seed]:
                    sums.add_rows(x, self.y, self.likelihood)
                for k in range(len(sketch)):
                    if short:
                        copy(sketch[k][first : first + len(x)], self.weighted[k])
                    if kept or not short:
                        add_gram(self.gram[k], self.weighted[k][: len(x)])
            for k in range(len(sketch)):
                if kept:
                    add(blocks(sketches.hessian[seed]), 1, blocks(self.gram[k]))
                if not short:
                    self.condense(sketch[k], self.gram[k])
            sketches.heights[place + t, seed] = size if short else sketch.shape[1]
            sketches.totals[seed, 0] += size
            sums.outside += self.curves.outside
            sums.lead += self.curves.lead
            sums.squared_leads += self.curves.lead**2
            if measured[seed]:
                sums.end_task(size)
        save(variance_sums, seed, sums)

    def fetch_rows(self, tasks: Tasks, task: int, first: int) -> Array:
        start, count = tasks.starts[task] + first, min(tasks.sizes[task] - first, ROWS_AT_ONCE)
        for i in range(count):
            expect(tasks.x, tasks.order[min(start + i + 4, len(tasks.order) - 1)])
            fetch(self.x[i][: self.features], tasks.x, tasks.order[start + i])
            self.y[i] = tasks.y[tasks.order[start + i]]
        return self.x[:count]

    def mean_error(self, tasks: Tasks, task: int) -> float:
        """This stands in for σ until that is learned."""
        total, size = 0.0, int(tasks.sizes[task])
        for first in range(0, size, ROWS_AT_ONCE):
            for i in range(len(self.fetch_rows(tasks, task, first))):
                total += abs(self.y[i] - inner(self.curves.mean[0], self.x[i]))
        return total / size

    def observe(self, x: Array, origin: float, noise: float) -> None:
        row, d = self.likelihood, self.features
        for i in range(len(x)):
            apply(row.scores, self.curves.mean, x[i])
            row.observe(self.y[i], noise)
            for k in range(len(row.z)):
                weight = sqrt(row.precision[k])
                rescale(self.weighted[k, i], weight, x[i])
                self.weighted[k, i, d] = weight * (row.z[k] - origin * x[i, d - 1])

    def condense(self, sketch: Array, gram: Array) -> None:
        """Without the jitter, collinear columns have no Cholesky factor."""
        copy(blocks(sketch), blocks(gram))
        if not self.grams:
            for j in range(len(gram)):
                sketch[j, j] += gram[j, j] * 1e-12 + 1e-100
            factor(sketch)
            d = self.features
            sketch[d, d] = sqrt(max(sketch[d, d] ** 2 - gram[d, d] * 1e-12 - 1e-100, 0))
