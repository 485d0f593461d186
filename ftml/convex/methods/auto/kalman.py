"""Within a task: the posterior mean of θ under a Gaussian prior, output by output.

Covariances are over the noise's variance, so the target's units do not change them.
"""

from ftml.convex.arithmetic import Array, add, copy, scores, sqrt
from ftml.convex.linalg import combine
from ftml.convex.methods.auto.likelihood import Likelihood
from ftml.convex.state import Compilable, scratch

CHUNK = 32


class Filter(Compilable):
    """Kalman's filter over a chunk of rows. Its covariance is P − UᵀU, and each row adds to U."""

    def __init__(self, outputs: int, features: int) -> None:
        self.mean, self.overlap, self.deviation = scratch(outputs, features), scratch(CHUNK), 0.0
        self.u = scratch(outputs, CHUNK, features)

    def update(self, row: int, x: Array, px: Array, seen: Likelihood) -> None:
        """`deviation` becomes that of the row's error, over σ."""
        for k in range(len(px)):
            u, mean, overlap = self.u[k, row], self.mean[k], self.overlap[:row]
            scores(overlap, self.u[k], x)
            combine(u, overlap, self.u[k])
            variance, error = 1 / seen.precision[k], seen.z[k]
            for j in range(len(u)):
                u[j] = px[k, j] - u[j]
                variance, error = variance + u[j] * x[j], error - mean[j] * x[j]
            self.deviation = sqrt(variance)
            weight = 1 / self.deviation
            for j in range(len(u)):
                u[j] *= weight
                mean[j] += error * weight * u[j]


class Posterior(Compilable):
    """A row is observed near some scores, and a first pass over each chunk finds better ones.

    That pass observes every row at the mean with which the chunk began. The second observes it at
    the scores that the first predicted for it.
    """

    def __init__(self, likelihood: Likelihood, outputs: int, features: int) -> None:
        self.first, self.second = Filter(outputs, features), Filter(outputs, features)
        self.likelihood, self.covariance = likelihood, scratch(outputs, features, features)
        self.start, self.px = scratch(outputs, features), scratch(outputs, features)

    def update(self, seen: int, x: Array, y: float, noise: float) -> None:
        likelihood, row, expected = self.likelihood, seen % CHUNK, 0.0
        for k in range(len(self.px)):
            for j in range(len(x) if seen and not row else 0):
                combine(self.px[k], self.second.u[k, :, j], self.second.u[k])
                add(self.covariance[k, j], -1, self.px[k])
            combine(self.px[k], x, self.covariance[k])
        if not likelihood.exact:
            if row == 0:
                copy(self.start, self.second.mean)
                copy(self.first.mean, self.start)
            scores(likelihood.scores, self.start, x)
            likelihood.observe(y, 0.0)
            scores(likelihood.scores, self.first.mean, x)
            self.first.update(row, x, self.px, likelihood)
            expected = noise * self.first.deviation
        likelihood.observe(y, expected)
        self.second.update(row, x, self.px, likelihood)
