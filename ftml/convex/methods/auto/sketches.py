"""Finished tasks as Gaussian observations, in dense stacks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.kernels import Kernel
from ftml.convex.methods.auto.likelihood import likelihood_of
from ftml.convex.methods.auto.matrices import Matrices, cholesky, diagonal, gram, plus_diagonal
from ftml.convex.problem import Problem
from ftml.convex.tasks import Tasks

# The numbers that are worked on at once, so that they stay in cache, and the least rows of a task.
CACHED, SUMMED = 2**17, 256
REWEIGHTINGS, DAMPING = 24, 0.6


def batches(sizes: Array, numbers: int, least: int) -> Iterator[slice]:
    """Runs of tasks, from sizes in falling order. Each takes `numbers` for `least` rows or more."""
    start = 0
    while start < len(sizes):
        count = 1 + CACHED // (numbers * min(max(sizes[start], least), SUMMED))
        yield slice(start, start := start + count)


class Observer:
    """Turns finished tasks into Gaussian observations.

    Its tasks have `starts` and `sizes` of any shape, and so have the stacks that it gives.
    """

    def __init__(self, problem: Problem, compiled: bool) -> None:
        outputs, self.features = problem.domain.shape
        self.likelihood = likelihood_of(problem.loss, outputs)
        self.matrices = Matrices(problem if compiled else None)
        self.grams = not self.likelihood.regression and self.features <= min(
            2 * problem.longest, 64
        )
        """Whether tasks are weighed from their Gram matrices, and not from their rows."""
        cpu = problem if problem.device == "python" else replace(problem, device="cpu")
        kernel = Kernel(lambda _: self.likelihood, cpu, "scalar", key=Observer)
        self._kernel = kernel if compiled else None

    def rows(self, tasks: Tasks) -> Iterator[tuple[Array, Array]]:
        """x [..., n, d] and y [..., n], some rows at a time. Beyond a task's end both are zero."""
        numbers = tasks.sizes.size * len(self.likelihood.z) * self.features
        longest, step = tasks.sizes.max(), max(SUMMED, self.features, 2 * CACHED // numbers)
        for first in range(0, longest, step):
            places = np.arange(first, min(first + step, longest))
            real = places < tasks.sizes[..., None]
            rows = tasks.order[(tasks.starts[..., None] + places) * real]
            x, y = tasks.x.take(rows, 0).astype(float, copy=False), tasks.y[rows]
            if not real.all():
                x[~real], y[~real] = 0, 0
            yield x, y

    def observe(self, scores: Array, y: Array, noise: Array | float) -> tuple[Array, Array]:
        """z and its precision, which have the shape of the scores [..., n, K]."""
        if self.likelihood.exact:
            return y[..., None], np.ones_like(scores)
        z, precision = found = np.empty((2, y.size, scores.shape[-1]))
        data = scores.reshape(z.shape), y.ravel(), (0 * y + noise).ravel(), z, precision
        for job in self._kernel.jobs(y.size, *data) if self._kernel else ():
            job()
        for row in range(0 if self._kernel else y.size):
            self.likelihood.run(row, *data)
        return found[0].reshape(scores.shape), found[1].reshape(scores.shape)

    def sketch(
        self, tasks: Tasks, theta: Array, origin: Array, noise: Array, grams: bool = False
    ) -> tuple[Array, Array]:
        """Observe every row at its task's θ, with z measured from the scores of `origin`.

        For each output, gives at most d rows (x, z) [..., K, n, d + 1] of unit precision that have
        the same likelihood as the task's own, or their Gram matrix, and the rest of Σ h z².
        """
        d, done, total = self.features, 0, None
        for x, y in self.rows(tasks):
            z, precision = self.observe(x @ theta.mT, y, noise[..., None])
            real = np.arange(done, done := done + y.shape[-1]) < tasks.sizes[..., None]
            weights = np.sqrt(precision * real[..., None]).mT
            rows = np.empty((*weights.shape, d + 1))
            np.multiply(x[..., None, :, :], weights[..., None], out=rows[..., :d])
            rows[..., d] = (z - x @ origin.mT).mT * weights
            if tasks.sizes.max() <= d and not grams:
                return rows, np.zeros(tasks.sizes.shape)
            total = gram(rows) if total is None else total + gram(rows)
        assert total is not None
        if grams:
            return total, np.zeros(tasks.sizes.shape)
        # Without the jitter, collinear columns have no factor. So small a jitter needs a stable
        # factorisation, which `Matrices.root` is not, as it inverts the leading block.
        jitter = diagonal(total) * 1e-12 + 1e-100
        upper = cholesky(plus_diagonal(total, jitter)).mT
        return upper[..., :d, :], (upper[..., d, d] ** 2 - jitter[..., d]).clip(0).sum(-1)

    def mode(self, tasks: Tasks, mean: Array, covariance: Array, noise: Array) -> Array:
        """θ given all of each task's rows at once, in any order, by reweighted least squares."""
        theta = mean.copy()
        for step in range(1 if self.likelihood.exact else REWEIGHTINGS):
            rows, _ = self.sketch(tasks, theta, mean, noise * (step > 0))
            gains = rows[..., :-1] @ covariance
            root = self.matrices.root(plus_diagonal(gains @ rows[..., :-1].mT, 1))
            solved = mean + (rows[..., -1:].mT @ root @ root.mT @ gains)[..., 0, :]
            # Two rival classes each make the whole correction, so full steps could swing for ever.
            theta += (DAMPING if step else 1) * (solved - theta)
        return theta
