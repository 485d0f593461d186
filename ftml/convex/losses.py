"""Losses, as functions of one row's scores z = θx. The row's gradient is then slope ⊗ x.

The target y is a number, which for a loss that `classifies` is the index of the class.
"""

import math
from typing import ClassVar, Literal

import numpy as np

from ftml.components import Component
from ftml.convex.arithmetic import Array, exp, like, log, where
from ftml.convex.state import Compilable

STEEPEST = 10.0


class Loss(Compilable, Component):
    """A convex loss of one row's scores z = θx. Derive from it to add a loss.

    Write `evaluate` and `bounds`. The learners, the solvers and prediction all call that one
    `evaluate`, which is compiled. Its fields are its settings, and its `type` is the name by which
    a spec chooses it. A loss that is not differentiable everywhere derives from `Kinked`.

    Example:
        >>> from typing import Literal
        >>> class PseudoHuber(Loss):
        ...     type: Literal["pseudo_huber"]
        ...     floor = 0
        ...
        ...     def evaluate(self, z, y, slope):
        ...         root = math.sqrt(1 + (z[0] - y) ** 2)
        ...         slope[0] = (z[0] - y) / root
        ...         return root - 1
        ...
        ...     def bounds(self, score, target, outputs):
        ...         return 1, score + target
        >>> PseudoHuber(type="pseudo_huber").evaluate(np.array([0.75]), 0.0, np.zeros(1))
        0.25
    """

    role = "loss"
    classifies: ClassVar[bool] = False
    floor: ClassVar[float] = -math.inf
    """No value is lower."""
    shifts: ClassVar[bool] = False
    """Whether adding one number to all of a row's scores changes nothing."""
    stable_in_float32: ClassVar[bool] = False
    """Whether float32 is enough for it where the scores are small."""
    counts: ClassVar[bool] = False
    """Whether the targets are never negative, and a score is the logarithm of their mean."""

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        """Write a subgradient in z to `slope`, and return the loss."""
        raise NotImplementedError

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        """The greatest ‖slope‖ and the greatest value, where |z| ≤ score and |y| ≤ target."""
        raise NotImplementedError

    def curvature(self, z: Array, y: float, hessian: Array) -> None:
        """Write the Hessian in z. By default it is taken from differences of the slope."""
        moved, below = z.copy(), z.copy()
        for k in range(len(z)):
            step = 1e-5 * (1 + abs(z[k]))
            moved[k] = z[k] + step
            self.evaluate(moved, y, hessian[k])
            moved[k] = z[k] - step
            self.evaluate(moved, y, below)
            moved[k] = z[k]
            for other in range(len(z)):
                hessian[k, other] = (hessian[k, other] - below[other]) / (2 * step)

    def least_curvature(self, score: Array) -> Array | None:
        """No eigenvalue of that Hessian is lower where |z| ≤ score. None if that is unknown."""
        return None

    def probabilities(self, z: Array) -> Array | None:
        """Each class's probability from scores [rows, classes], if the loss gives any."""
        return None


class Logistic(Loss):
    """The multinomial logistic loss, or cross-entropy, for classes: −log softmax(z)_y.

    Example:
        >>> slope = np.zeros(2)
        >>> value = Logistic(type="logistic").evaluate(np.array([0.0, 0.0]), 1, slope)
        >>> print(round(value, 3), slope.round(3))
        0.693 [ 0.5 -0.5]
    """

    type: Literal["logistic"]
    classifies, floor, shifts, stable_in_float32 = True, 0, True, True

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        top, total, right = z[0], like(z, 0), like(z, 0)
        for k in range(1, len(z)):
            top = max(top, z[k])
        for k in range(len(z)):
            slope[k] = exp(z[k] - top)
            total += slope[k]
            right = where(y == k, z[k], right)
        share = like(z, 1) / total
        for k in range(len(z)):
            slope[k] = slope[k] * share - like(z, y == k)
        return log(total) + like(z, top - right)

    def curvature(self, z: Array, y: float, hessian: Array) -> None:
        p = z.copy()
        self.evaluate(z, -1.0, p)
        for k in range(len(z)):
            for other in range(len(z)):
                hessian[k, other] = p[k] * ((k == other) - p[other])

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return math.sqrt(2), math.log(outputs) + 2 * score

    def least_curvature(self, score: Array) -> Array:
        return 0 * score

    def probabilities(self, z: Array) -> Array:
        return _normalised(z)


class OneVersusAllLogistic(Loss):
    """A logistic loss for each class against the rest.

    It is Σ_k log(1 + exp(−s_k z_k)), with s_k = +1 for the true class and −1 for the others.

    Example:
        >>> loss, slope = OneVersusAllLogistic(type="ova_logistic"), np.zeros(2)
        >>> value = loss.evaluate(np.array([0.0, 0.0]), 1, slope)
        >>> print(round(value, 3), slope.round(3))
        1.386 [ 0.5 -0.5]
    """

    type: Literal["ova_logistic"]
    classifies, floor, stable_in_float32 = True, 0, True

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        total, one = like(z, 0), like(z, 1)
        for k in range(len(z)):
            sign = where(y == k, -one, one)
            wrong, odds = sign * z[k], exp(-abs(z[k]))
            slope[k] = sign * where(wrong > 0, one, odds) / (one + odds)
            total += max(wrong, like(z, 0)) + log(one + odds)
        return total

    def curvature(self, z: Array, y: float, hessian: Array) -> None:
        for k in range(len(z)):
            for other in range(len(z)):
                hessian[k, other] = (k == other) / (2 + exp(z[k]) + exp(-z[k]))

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return math.sqrt(outputs), outputs * (math.log(2) + score)

    def least_curvature(self, score: Array) -> Array:
        return np.asarray(np.exp(-score) / (1 + np.exp(-score)) ** 2)

    def probabilities(self, z: Array) -> Array:
        return _normalised(-np.logaddexp(0, -z))


class Squared(Loss):
    """The loss of least squares, for numbers: ½ (z − y)².

    Example:
        >>> slope = np.zeros(1)
        >>> value = Squared(type="squared").evaluate(np.array([3.0]), 1, slope)
        >>> print(round(value, 3), slope.round(3))
        2.0 [2.]
    """

    type: Literal["squared"]
    floor = 0

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        error: float = z[0] - y
        slope[0] = error
        return error * error / 2

    def curvature(self, z: Array, y: float, hessian: Array) -> None:
        hessian[0, 0] = 1

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return score + target, (score + target) * (score + target) / 2

    def least_curvature(self, score: Array) -> Array:
        return np.ones_like(score)


class Poisson(Loss):
    """Half the Poisson deviance, for counts: μ − y − y log(μ/y), with μ = exp(z).

    It goes on as a straight line where μ exceeds `STEEPEST` (1 + y), which a count almost never
    sees. Otherwise its Lipschitz constant would be exponential in the domain's radius.

    Example:
        >>> slope = np.zeros(1)
        >>> value = Poisson(type="poisson").evaluate(np.array([0.0]), 2, slope)
        >>> print(round(value, 3), slope.round(3))
        0.386 [-1.]
    """

    type: Literal["poisson"]
    floor, counts = 0, True

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        bend: float = min(z[0], log(STEEPEST * (1 + y)))
        mean = exp(bend)
        slope[0] = mean - y
        beyond: float = z[0] - bend
        return (mean - y) * (1 + beyond) + y * (log(max(y, 1e-300)) - bend)

    def curvature(self, z: Array, y: float, hessian: Array) -> None:
        bend = log(STEEPEST * (1 + y))
        hessian[0, 0] = where(z[0] < bend, exp(min(z[0], bend)), 0.0)

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        mean = math.exp(min(score, math.log(STEEPEST * (1 + target))))
        slope = max(mean, target)
        return slope, max(mean * (1 + score), 1 + target * (math.log1p(target) + score))


class Linear(Loss):
    """The score z itself, for prediction with expert advice: a row holds each expert's cost.

    Example:
        >>> slope = np.zeros(1)
        >>> value = Linear(type="linear").evaluate(np.array([0.3]), 0, slope)
        >>> print(round(value, 3), slope.round(3))
        0.3 [1.]
    """

    type: Literal["linear"]

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        slope[0] = 1
        return like(z, z[0])

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return 1, score


class Kinked(Loss):
    """A loss that is linear on either side of a kink in each score. Write `pieces` and `bounds`.

    It is Σ_k max(low · (z_k − kink), high · (z_k − kink)), with low ≤ 0 ≤ high. The solvers need
    this form to certify an optimum that lies at a kink.

    Example:
        >>> from typing import Literal
        >>> class UpperQuartile(Kinked):
        ...     type: Literal["upper_quartile"]
        ...
        ...     def pieces(self, y, k):
        ...         return y, -0.75, 0.25
        ...
        ...     def bounds(self, score, target, outputs):
        ...         return 0.75, 0.75 * (score + target)
        >>> print(UpperQuartile(type="upper_quartile").evaluate(np.zeros(1), 2.0, np.zeros(1)))
        1.5
    """

    floor = 0

    def pieces(self, y: float, k: int) -> tuple[float, float, float]:
        """For output k: the kink, and the slopes below and above it."""
        raise NotImplementedError

    def evaluate(self, z: Array, y: float, slope: Array) -> float:
        total = like(z, 0)
        for k in range(len(z)):
            kink, low, high = self.pieces(y, k)
            slope[k] = where(z[k] > kink, high, where(z[k] < kink, low, 0))
            total += slope[k] * (z[k] - kink)
        return total


class Hinge(Kinked):
    """The loss of a support vector machine, for each class against the rest.

    It is Σ_k max(0, 1 − s_k z_k), with s_k = +1 for the true class and −1 for the others.

    Example:
        >>> slope = np.zeros(2)
        >>> value = Hinge(type="hinge").evaluate(np.array([0.5, 2.0]), 1, slope)
        >>> print(round(value, 3), slope.round(3))
        1.5 [1. 0.]
    """

    type: Literal["hinge"]
    classifies = True

    def pieces(self, y: float, k: int) -> tuple[float, float, float]:
        true = where(y == k, 1.0, 0.0)
        return 2 * true - 1, -true, 1 - true

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return math.sqrt(outputs), outputs * (1 + score)


class Absolute(Kinked):
    """The absolute error |z − y|, for numbers with outliers. Its minimiser is a median.

    Example:
        >>> slope = np.zeros(1)
        >>> value = Absolute(type="absolute").evaluate(np.array([3.0]), 1, slope)
        >>> print(round(value, 3), slope.round(3))
        2.0 [1.]
    """

    type: Literal["absolute"]

    def pieces(self, y: float, k: int) -> tuple[float, float, float]:
        return y, -1.0, 1.0

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return 1, score + target


def _normalised(logarithms: Array) -> Array:
    odds = np.exp(logarithms - logarithms.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))
