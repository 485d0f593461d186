"""Losses as functions of the scores z = θx, so that a gradient is slope ⊗ x.

Scores are [..., K, n]: K outputs for each of n rows or lanes. Targets y broadcast against them,
and are one-hot for classification.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

OUTPUTS = -2


class Loss(ABC):
    smooth: ClassVar[bool] = True
    floor: ClassVar[float] = 0
    """No value is lower."""
    shifts: ClassVar[bool] = False
    """Whether adding one number to all of a row's scores changes nothing."""

    @abstractmethod
    def value(self, z: Tensor, y: Tensor) -> Tensor:
        """[..., n]."""

    @abstractmethod
    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        """A subgradient in z, [..., K, n]."""

    @abstractmethod
    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        """The greatest ‖slope‖ and the greatest value, where |z| ≤ score and |y| ≤ target."""

    def curvature(self, z: Tensor, y: Tensor) -> Tensor:
        """The Hessian in z, [..., n, K, K]."""
        return torch.diag_embed(torch.zeros_like(z).mT)

    def least_curvature(self, score: Tensor) -> Tensor:
        """No eigenvalue of that Hessian is lower where |z| ≤ score."""
        return torch.zeros_like(score)

    def smoothed(self, mu: Tensor, slopes: Tensor) -> "Loss":
        """A twice differentiable loss within about `mu` of this one, given the slopes expected."""
        return self

    def slack(self, z: Tensor, y: Tensor, slope: Tensor) -> Tensor:
        """ℓ(z) + ℓ*(slope) − ⟨slope, z⟩, for a slope of the smoothed loss at z. [..., n]."""
        return torch.zeros_like(z[..., 0, :])


class Logistic(Loss):
    """−log softmax(z)_y."""

    shifts = True

    def value(self, z: Tensor, y: Tensor) -> Tensor:
        return z.log_softmax(OUTPUTS).mul_(y).sum(OUTPUTS).neg_()

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.softmax(OUTPUTS).sub_(y)

    def curvature(self, z: Tensor, y: Tensor) -> Tensor:
        p = z.softmax(OUTPUTS).mT
        return torch.diag_embed(p) - p[..., :, None] * p[..., None, :]

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return math.sqrt(2), math.log(outputs) + 2 * score


class OneVersusAllLogistic(Loss):
    """Σ_k log(1 + exp(−s_k z_k)), with s_k = +1 for the true class and −1 for the others."""

    def value(self, z: Tensor, y: Tensor) -> Tensor:
        return softplus(z * (1 - 2 * y), threshold=40).sum(OUTPUTS)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sigmoid().sub_(y)

    def curvature(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.diag_embed((z.sigmoid() * (-z).sigmoid()).mT)

    def least_curvature(self, score: Tensor) -> Tensor:
        return score.sigmoid() * (-score).sigmoid()

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return math.sqrt(outputs), outputs * (math.log(2) + score)


class Squared(Loss):
    """½ (z − y)²."""

    def value(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y).square_().squeeze(OUTPUTS) / 2

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return z - y

    def curvature(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.diag_embed(torch.ones_like(z).mT)

    def least_curvature(self, score: Tensor) -> Tensor:
        return torch.ones_like(score)

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return score + target, (score + target) * (score + target) / 2


class Linear(Loss):
    """z itself: a row holds the cost of each coordinate."""

    floor = -math.inf

    def value(self, z: Tensor, y: Tensor) -> Tensor:
        return z.sum(OUTPUTS)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.ones_like(z)

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return 1, score


class Kinked(Loss):
    """Σ_k max(low · (z_k − kink), high · (z_k − kink)), with low ≤ 0 ≤ high."""

    smooth = False

    @abstractmethod
    def pieces(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The kink, and the slopes below and above it."""

    def value(self, z: Tensor, y: Tensor) -> Tensor:
        kink, low, high = self.pieces(y)
        return torch.maximum(low * (z - kink), high * (z - kink)).sum(OUTPUTS)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        kink, low, high = self.pieces(y)
        return (z - kink).sign_().clamp_(low, high)

    def smoothed(self, mu: Tensor, slopes: Tensor) -> Loss:
        return _Rounded(self, mu, slopes)

    def slack(self, z: Tensor, y: Tensor, slope: Tensor) -> Tensor:
        return self.value(z, y) - (slope * (z - self.pieces(y)[0])).sum(OUTPUTS)


class Hinge(Kinked):
    """Σ_k max(0, 1 − s_k z_k), with s_k = +1 for the true class and −1 for the others."""

    def pieces(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return 2 * y - 1, -y, 1 - y

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return math.sqrt(outputs), outputs * (1 + score)


class Absolute(Kinked):
    """|z − y|."""

    def pieces(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return y, -torch.ones_like(y), torch.ones_like(y)

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return 1, score + target


class _Rounded(Loss):
    """A kinked loss is linear plus |u|. This puts min over t of t − μ log(t² − u²) for |u|.

    That is the epigraph's barrier with t eliminated: the best t is μ + √(μ² + u²). Its curvature is
    the primal–dual one, from the slopes expected at the solution, so Newton steps stop at kinks.
    """

    def __init__(self, loss: Kinked, mu: Tensor, slopes: Tensor) -> None:
        self.loss, self.mu, self.slopes = loss, mu, slopes

    def _parts(self, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        kink, low, high = self.loss.pieces(y)
        half = (high - low) / 2
        return z - kink, low + half, half, self.mu + torch.hypot(self.mu, half * (z - kink))

    def value(self, z: Tensor, y: Tensor) -> Tensor:
        offset, middle, _, t = self._parts(z, y)
        return (middle * offset + t - self.mu * t.log()).sum(OUTPUTS)

    def slope(self, z: Tensor, y: Tensor) -> Tensor:
        offset, middle, half, t = self._parts(z, y)
        return middle + half**2 * offset / t

    def curvature(self, z: Tensor, y: Tensor) -> Tensor:
        offset, middle, half, t = self._parts(z, y)
        agreement = (self.slopes - middle) * offset / (t - self.mu)
        return torch.diag_embed((half**2 * (1 - agreement).clamp(min=0) / t).mT)

    def bounds(self, score: float, target: float, outputs: int) -> tuple[float, float]:
        return self.loss.bounds(score, target, outputs)


LOSSES: dict[str, Loss] = {
    "logistic": Logistic(),
    "ova_logistic": OneVersusAllLogistic(),
    "squared": Squared(),
    "hinge": Hinge(),
    "absolute": Absolute(),
    "linear": Linear(),
}
