"""How targets depend on scores: numbers, counts and classes.

Each turns a row into a Gaussian observation of its scores: a value and a precision. For counts and
classes these come from the likelihood's slope and curvature averaged over the score's posterior,
whose fixed point is the best Gaussian approximation (Opper and Archambeau, 2009).
"""

from dataclasses import dataclass, replace
from functools import cache
from statistics import NormalDist
from typing import ClassVar, NamedTuple

import numpy as np

from ftml.models.mixed.observations import Array
from ftml.models.mixed.transformations import Transformation, sigmoid

LONGEST_STEP, FLATTEST = 4.0, 1e-6


class Scores(NamedTuple):
    """Posterior means and variances, each [outputs, rows]."""

    mean: Array
    variance: Array


class Sites(NamedTuple):
    """Gaussian observations of the scores, each [outputs, rows]."""

    value: Array
    precision: Array

    def towards(self, other: "Sites") -> "Sites":
        """Most of the way, since whole steps can oscillate."""
        own, new = 0.2 * self.precision, 0.8 * other.precision
        return Sites((own * self.value + new * other.value) / (own + new), own + new)


@cache
def _quadrature(count: int) -> tuple[Array, Array]:
    """Gauss–Hermite nodes and weights for the standard normal."""
    steps = np.sqrt(np.arange(1.0, count))
    nodes, vectors = np.linalg.eigh(np.diag(steps, -1))
    return nodes, vectors[0] ** 2


def _nodes(mean: Array, variance: Array, count: int) -> tuple[Array, Array]:
    nodes, weights = _quadrature(count)
    points = np.multiply.outer(nodes, np.sqrt(variance))
    points += mean
    # Each node's values are contiguous, since NumPy is slow along a short axis.
    return points.transpose(*range(1, points.ndim), 0), weights


def _binomial(y: Array, trials: Array | float, scores: Scores, offset: Array | float) -> Sites:
    """For the log-likelihood y f − trials × log(1 + exp(f − offset))."""
    f, weights = _nodes(scores.mean - offset, scores.variance, 7)
    p = sigmoid(f)
    mean = p @ weights
    slope, curvature = y - trials * mean, trials * (mean - np.square(p, out=p) @ weights)
    precision = np.maximum(curvature, abs(slope) / LONGEST_STEP).clip(FLATTEST)
    return Sites(scores.mean + slope / precision, precision)


@dataclass(frozen=True)
class Normal:
    """Gaussian noise on a transformed target. Its variance is inverse to a row's weight."""

    transform: Transformation
    floor: float | None
    top: float | None
    usual_weight: float
    outputs: ClassVar[int] = 1

    def start(self, y: Array, weight: Array) -> Sites:
        return Sites(self.transform(y)[None], weight[None] / self.usual_weight)

    def admitting(self, y: Array) -> "Normal":
        """Without any bound that these targets break."""
        if self.floor is None and self.top is None:
            return self
        floor = self.floor if self.floor is not None and y.min() >= self.floor else None
        top = self.top if self.top is not None and y.max() <= self.top else None
        return replace(self, floor=floor, top=top)

    def value(self, score: Array) -> Array:
        """The target that has this score, within the bounds."""
        return self.bounded(self.transform.inverse(score))

    def bounded(self, values: Array) -> Array:
        """The values, which are moved within the bounds in place."""
        if self.floor is None and self.top is None:
            return values
        return np.clip(values, self.floor, self.top, out=values)

    def predict(self, scores: Scores) -> Array:
        """The variance must include the noise."""
        f, weights = _nodes(scores.mean[0], scores.variance[0], 12)
        return np.asarray(self.value(f) @ weights).clip(max=self.top or np.inf)


@dataclass(frozen=True)
class NegativeBinomial:
    """Negative binomial with the mean exp(score). As `shape` grows, it becomes Poisson."""

    shape: float
    transform: Transformation
    outputs: ClassVar[int] = 1

    def start(self, y: Array, weight: Array) -> Sites:
        return Sites(
            self.transform(y + 0.5)[None], (weight / (1 / (y + 0.5) + 1 / self.shape))[None]
        )

    def observe(self, y: Array, weight: Array, scores: Scores) -> Sites:
        sites = _binomial(y, y + self.shape, scores, np.log(self.shape) - self.transform.centre)
        return Sites(sites.value, sites.precision * weight)

    def refitted(self, y: Array, weight: Array, scores: Scores) -> "NegativeBinomial":
        """With the shape of the greatest expected likelihood among those nearby."""
        f, weights = _nodes(scores.mean[0] + self.transform.centre, scores.variance[0], 3)
        mean, (values, which) = np.exp(f.clip(max=200)), np.unique(y, return_inverse=True)
        totals = np.bincount(which, weight)

        def merit(shape: float) -> float:
            gammas = _log_gamma(values + shape) - _log_gamma(np.array(shape))
            own = totals @ (gammas - values * np.log(shape))
            return float(own - (weight * (y + shape)) @ (np.log1p(mean / shape) @ weights))

        less, same, more = (merit(self.shape * factor) for factor in np.exp([-0.2, 0, 0.2]))
        step = 0.1 * (more - less) / max(2 * same - less - more, 1e-9)
        shape = self.shape * np.exp(np.clip(1.5 * step, -1, 1))
        return replace(self, shape=float(np.clip(shape, 0.02, 1e6)))

    def predict(self, scores: Scores) -> Array:
        f, weights = _nodes(scores.mean[0], scores.variance[0], 12)
        return np.asarray(self.transform.inverse(f).clip(0) @ weights)

    def quantile(self, scores: Scores, share: float) -> Array:
        """A Poisson count is at most y just if a Gamma(y + 1) exceeds its mean.

        The logarithm of their ratio has known cumulants, which give its quantile (Cornish–Fisher).
        """
        z, own = NormalDist().inv_cdf(share), _log_gamma_cumulants(np.array(max(self.shape, 0.3)))
        centre = scores.mean[0] + own[0] - np.log(max(self.shape, 0.3))
        low, high = np.full(len(centre), -1.0), np.full(len(centre), 1e18)
        for _ in range(32):
            y = np.floor(np.sqrt((low + 2) * (high + 2)) - 2).clip(low + 1, high)
            first, second, third = _log_gamma_cumulants(y + 1)
            variance = scores.variance[0] + own[1] + second
            reach = centre + z * np.sqrt(variance) + (z * z - 1) / 6 * (own[2] - third) / variance
            enough = self.transform.inverse(reach) <= np.exp(first)
            low, high = np.where(enough, low, y), np.where(enough, y, high)
        return high


@dataclass(frozen=True)
class Categorical:
    """Logistic with one score for two classes, and a softmax of a score each for more."""

    count: int

    @property
    def outputs(self) -> int:
        return 1 if self.count == 2 else self.count

    def _marks(self, y: Array) -> Array:
        return np.asarray(y == np.arange(self.count)[-self.outputs :, None], float)

    def start(self, y: Array, weight: Array) -> Sites:
        marks = self._marks(y)
        return Sites(4 * marks - (2 if self.count == 2 else 4 / self.count), 0 * marks + weight / 6)

    def observe(self, y: Array, weight: Array, scores: Scores) -> Sites:
        """Each class is set against the others as they stand."""
        others: Array | float = 0.0
        if self.count > 2:
            level = scores.mean + np.log1p(scores.variance / 2)
            odds = np.exp(level - level.max(0))
            others = np.log((odds.sum(0) - odds).clip(1e-15)) + level.max(0)
        sites = _binomial(self._marks(y), 1.0, scores, others)
        return Sites(sites.value, sites.precision * weight)

    def predict(self, scores: Scores) -> Array:
        """[rows, classes], averaged over the posterior of the scores."""
        if self.count == 2:
            f, weights = _nodes(scores.mean[0], scores.variance[0], 32)
            return np.stack([sigmoid(-f) @ weights, sigmoid(f) @ weights], 1)
        total, deviation = np.zeros_like(scores.mean), np.sqrt(scores.variance)
        for draw in _draws(self.count):
            f = scores.mean + deviation * draw[:, None]
            odds = np.exp(f - f.max(0))
            total += odds / odds.sum(0)
        return np.asarray((total / total.sum(0)).T)


Family = Normal | NegativeBinomial | Categorical


@cache
def _draws(outputs: int) -> Array:
    """Fixed standard normal points [64, outputs], in opposite pairs and with exact variances."""
    half = np.random.RandomState(0).standard_normal((32, outputs))
    if outputs <= 32:
        half = np.linalg.qr(half)[0]
    half /= np.sqrt((half**2).mean(0))
    return np.concatenate([half, -half])


def _log_gamma(a: Array) -> Array:
    """Stirling's series, less its constant, after four steps up."""
    b = a + 4
    series = (b - 0.5) * np.log(b) - b + 1 / (12 * b) - 1 / (360 * b**3)
    return np.asarray(series - np.log(a * (a + 1)) - np.log((a + 2) * (a + 3)))


def _log_gamma_cumulants(a: Array) -> tuple[Array, Array, Array]:
    """The digamma function and its first two derivatives, to three digits."""
    b = a + 0.5
    first = np.log(b) + 1 / (24 * b * b) - 1 / a
    return first, 1 / b - 1 / (12 * b**3) + 1 / a**2, -1 / b**2 + 1 / (4 * b**4) - 2 / a**3
