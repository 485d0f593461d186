"""Within a task: the posterior mean of θ under a Gaussian prior, output by output.

Covariances are over the noise's variance, so the target's units do not change them.
"""

from ftml.convex.arithmetic import Array, copy, each, sqrt
from ftml.convex.compile.lanes import blocks
from ftml.convex.linalg import WHOLE, add_product, apply, combine, inner, room
from ftml.convex.methods.auto.likelihood import Likelihood
from ftml.convex.state import Compilable, scratch

CHUNK = 32


class Filter(Compilable):
    """Kalman's filter over a chunk of rows. Its covariance is P − UᵀU, and each row adds to U."""

    def __init__(self, outputs: int, features: int) -> None:
        self.mean, self.overlap, self.deviation = room(outputs, features), scratch(CHUNK), 0.0
        self.u = room(outputs, CHUNK, features)

    def update(self, row: int, x: Array, px: Array, seen: Likelihood) -> None:
        """`deviation` becomes that of the row's error, over σ."""
        for k in range(len(px)):
            earlier, gain = self.u[k][:row], self.u[k, row]
            apply(self.overlap, earlier, x)
            combine(gain, self.overlap, earlier)
            self.deviation = sqrt(1 / seen.precision[k] + inner(x, px[k]) - inner(x, gain))
            weight, error = 1 / self.deviation, seen.z[k] - inner(x, self.mean[k])
            u, whole, mean = blocks(gain), blocks(px[k]), blocks(self.mean[k])
            for j in each(len(u)):
                u[j] = weight * (whole[j] - u[j])
                mean[j] += error * weight * u[j]


class Posterior(Compilable):
    """A row is observed near some scores, and a first pass over each chunk finds better ones.

    That pass observes every row at the mean with which the chunk began. The second observes it at
    the scores that the first predicted for it.
    """

    def __init__(self, likelihood: Likelihood, outputs: int, features: int) -> None:
        self.first, self.second = Filter(outputs, features), Filter(outputs, features)
        self.likelihood, self.covariance = likelihood, room(outputs, features, features)
        self.start, self.px = room(outputs, features), room(outputs, features)

    def update(self, seen: int, x: Array, y: float, noise: float) -> None:
        likelihood, row, expected = self.likelihood, seen % CHUNK, 0.0
        for k in range(len(self.px)):
            if seen and not row:
                add_product(self.covariance[k], -1.0, self.second.u[k].T, self.second.u[k], WHOLE)
            combine(self.px[k], x, self.covariance[k])
        if not likelihood.exact:
            if row == 0:
                copy(self.start, self.second.mean)
                copy(self.first.mean, self.start)
            apply(likelihood.scores, self.start, x)
            likelihood.observe(y, 0.0)
            apply(likelihood.scores, self.first.mean, x)
            self.first.update(row, x, self.px, likelihood)
            expected = noise * self.first.deviation
        likelihood.observe(y, expected)
        self.second.update(row, x, self.px, likelihood)
