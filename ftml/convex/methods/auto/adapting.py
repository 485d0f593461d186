"""`auto` on a held-out task, given all of its examples at once."""

import math
from collections.abc import Mapping

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.kernels import Kernel
from ftml.convex.geometries import AMPLE
from ftml.convex.methods.auto.credibility import Credibility
from ftml.convex.methods.auto.likelihood import likelihood_of
from ftml.convex.problem import Problem
from ftml.convex.tasks import Tasks

REWEIGHTINGS, DAMPING = 24, 0.6
# Fewer rows are adapted to without the compiler.
INTERPRETED_ROWS = 200


class Observer:
    """Turns rows into Gaussian observations."""

    def __init__(self, problem: Problem, rows: int) -> None:
        self.likelihood = likelihood_of(problem.loss, problem.domain.shape[0])
        kind = "python" if rows < INTERPRETED_ROWS else "scalar"
        self._kernel = Kernel(lambda _: self.likelihood, problem.on_cpu, kind, key=Observer)

    def observe(self, scores: Array, y: Array, noise: Array | float) -> tuple[Array, Array]:
        """z and its precision, which have the shape of the scores [tasks, n, K]."""
        if self.likelihood.exact:
            return y[..., None], np.ones_like(scores)
        z, precision = np.empty((2, y.size, scores.shape[-1]))
        self._kernel(
            y.size, scores.reshape(z.shape), y.ravel(), (0 * y + noise).ravel(), z, precision
        )
        return z.reshape(scores.shape), precision.reshape(scores.shape)

    def mode(self, x: Array, y: Array, mean: Array, covariance: Array, noise: Array) -> Array:
        """The posterior's mode for each task [tasks, n, d], by reweighted least squares."""
        theta, rows, short = mean.copy(), x[:, None], x.shape[1] <= x.shape[2]
        gains = covariance @ rows.mT
        for step in range(1 if self.likelihood.exact else REWEIGHTINGS):
            z, precision = self.observe(x @ theta.mT, y, noise[:, None] * (step > 0))
            weighted, errors = gains * precision.mT[:, :, None], (z - x @ mean.mT).mT[..., None]
            if short:
                move = weighted @ _solve(rows @ weighted, errors)
            else:
                move = _solve(weighted @ rows, weighted @ errors)
            # Two rival classes each make the whole correction, so full steps could swing for ever.
            theta += (DAMPING if step else 1) * (mean + move[..., 0] - theta)
        return theta


def _solve(matrices: Array, columns: Array) -> Array:
    """(I + matrix)⁻¹ column. Rounding must not lose I, or one seed's failure would stop all."""
    unit = np.eye(matrices.shape[-1])
    return np.linalg.solve(matrices + unit * np.maximum(1, abs(matrices) * 1e-15), columns)


def adapted(problem: Problem, beliefs: Mapping[str, Array], tasks: Tasks, owners: Array) -> Array:
    """θ [tasks, K, d]: the posterior's mode in the domain, mixed with the credibility play.

    An ample domain is there to define regret. It must not cap an unusually large task.
    """
    domain, observer = problem.domain, Observer(problem, tasks.sizes.sum())
    theta = beliefs["mean"][owners]
    totals, d = np.zeros_like(theta), domain.shape[1]
    for some, x, y in tasks.alike(np.flatnonzero(tasks.sizes)):
        step = 1 + 2**20 // (theta[0].size * max(x.shape[1:]))
        for part in (slice(first, first + step) for first in range(0, len(some), step)):
            own = (beliefs[name][owners[some[part]]] for name in ("mean", "covariance", "noise"))
            theta[some[part]] = observer.mode(x[part], y[part], *own)
        if beliefs["share"].any():
            z, precision = observer.observe(np.zeros((*y.shape, domain.shape[0])), y, 0.0)
            totals[some] = (z * precision).mT @ x
    ample = domain.size >= AMPLE * math.sqrt(d) * (1 - 1e-9)
    if ample and problem.intercept and observer.likelihood.regression:
        return theta
    second = Credibility(*domain.shape, domain.size)
    for own, seed, total, size in zip(theta, owners, totals, tasks.sizes, strict=True):
        domain.project(own)
        if share := beliefs["share"][seed]:
            axes, ratio = beliefs["axes"][seed], beliefs["ratio"][seed]
            second.b[:, :d] = beliefs["pull"][seed] + total @ axes * ratio
            second.solve(size, beliefs["curvature"][seed], ratio)
            own += share * (second.theta[:, :d] @ axes.T - own)
    return theta
