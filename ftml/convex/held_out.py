"""Held-out tasks: adapt on a few rows of each from the learned state, and score on the rest."""

import numpy as np

from ftml.convex.arithmetic import Array, blend, copy, double, exp, fill, like, scores, where
from ftml.convex.compile.functions import is_built_in
from ftml.convex.compile.kernels import Kernel
from ftml.convex.compile.lanes import clear, expect, fetch, greatest, put, restore
from ftml.convex.method import Method
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, State, scratch
from ftml.convex.tasks import Tasks

# A SIMD vector's θ of more would not fit in the cache.
SIMD_PARAMETERS = 2**13


class Adapter(Compilable):
    """The method plays the examples as one more task. θ is its mean play, or its next one."""

    def __init__(self, method: Method) -> None:
        self.method, self.theta = method, scratch(method.outputs, method.features)
        self.x, self.y = scratch(method.longest, method.features), scratch(method.longest)
        self.z, self.slope = scratch(method.outputs), scratch(method.outputs)
        self.shown, self.clears = scratch(method.features), not is_built_in(type(method))

    def run(
        self, index: int, chosen: Array, owners: Array, tasks: Tasks, state: State, theta: Array
    ) -> None:
        task = chosen[index]
        restore(self.method, state, owners[task])
        fill(self.x[0], 0)
        if self.clears:
            clear(self.method)
        rows = greatest(tasks.sizes[task])
        for i in range(rows):
            row = tasks.order[tasks.starts[task] + i]
            fetch(self.x[i], tasks.x, row)
            self.y[i] = tasks.y[row]
        self.adapt(rows)
        put(theta, task, self.theta)

    def adapt(self, rows: int) -> None:
        method = self.method
        method.begin_task(max(rows, 1))
        fill(self.theta, 0)
        for i in range(rows):
            copy(self.shown, self.x[i])
            played = method.play(self.shown)
            if played.size != self.theta.size:
                raise ValueError("`play` must return an array of shape [outputs, features]")
            blend(self.theta, 1 / (i + 1), played)
            scores(self.z, played, self.x[i])
            method.loss.evaluate(self.z, self.y[i], self.slope)
            method.learn(self.x[i], self.y[i], self.slope)
        if method.adaptation != "mean" or rows == 0:
            copy(self.theta, method.play(self.x[max(rows - 1, 0)]))


class OwnAdapter(Adapter):
    """For a method that has an `adapt` of its own."""

    def adapt(self, rows: int) -> None:
        self.method.adapt(self.x[:rows], self.y[:rows], self.theta)


def score(problem: Problem, tasks: Tasks, theta: Array) -> Array:
    """[3, tasks]: the loss of each θ, the rows that have one, and the squared error or hits."""
    sums, order = np.empty((3, len(theta))), np.argsort(tasks.sizes)
    kinds = ("simd", "scalar") if theta.shape[1] <= SIMD_PARAMETERS else ("scalar",)
    Kernel(Scorer, problem, *kinds, key=Scorer)(len(order), order, tasks, theta, sums)
    return sums


class Scorer(Compilable):
    """Tasks that run together may differ in size, and the shorter ones repeat their last row."""

    def __init__(self, problem: Problem) -> None:
        outputs, features = problem.domain.shape
        self.loss, self.theta, self.x = problem.loss, scratch(outputs, features), scratch(features)
        self.z, self.slope = scratch(outputs), scratch(outputs)

    def run(self, index: int, order: Array, tasks: Tasks, theta: Array, sums: Array) -> None:
        task, x = order[index], self.x
        start, size = tasks.starts[task], tasks.sizes[task]
        loss = scored = merit = double(like(x, 0))
        fetch(self.theta, theta, task)
        for i in range(greatest(size)):
            row = tasks.order[start + min(size - 1, i)]
            expect(tasks.x, tasks.order[start + min(size - 1, i + 2)])
            fetch(x, tasks.x, row)
            scores(self.z, self.theta, x)
            y, counts = like(x, tasks.y[row]), i < size
            if self.loss.classifies:
                # A class that training never saw counts as wrong, but has no loss.
                y, counts = max(y, like(x, 0)), counts & (y >= 0)
            loss += where(counts, self.loss.evaluate(self.z, y, self.slope), 0)
            scored += counts
            merit += where(counts, self.merit(y), 0)
        sums[0][task], sums[1][task], sums[2][task] = loss, scored, merit

    def merit(self, y: float) -> float:
        z = self.z
        if not self.loss.classifies:
            return like(z, ((exp(z[0]) if self.loss.counts else z[0]) - y) ** 2)
        top, right, level = z[0], z[0], like(z, 0)
        for k in range(len(z)):
            top, right = max(top, z[k]), where(y == k, z[k], right)
        for k in range(len(z)):
            level += like(z, z[k] == right)
        return like(z, right >= top) / level  # A tie among k classes is right one time in k.
