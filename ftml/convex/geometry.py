"""Geometries: a convex set Θ with the Bregman divergence of a 1-strongly convex R on it.

Points are [..., K, d], and norms are over those last two axes. Every learner's step is
`project(mirror(θ) − η g)`, so a new geometry needs no new learner.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

POINT = (-2, -1)
# A regression's default radius under `scale: auto`, over the root of the number of columns.
AMPLE = 10


def norm(points: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(points, dim=POINT)
    return length


def inner(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(POINT)


def each(values: Tensor) -> Tensor:
    """One number per point, shaped to broadcast over the point's entries."""
    return values[..., None, None]


class Barrier(NamedTuple):
    """A self-concordant barrier at θ, whose Hessian is diag(`diagonal`) + `outer` ⊗ `outer`.

    Outside the set the value is NaN or infinite.
    """

    value: Tensor
    gradient: Tensor
    diagonal: Tensor
    outer: Tensor


@dataclass(frozen=True)
class Geometry(ABC):
    """The defaults are Euclidean, R = ½‖θ‖², with the centre at the origin."""

    shape: tuple[int, int]
    radius: float

    fixed_sum: ClassVar[bool] = False
    """Whether the entries of every point have the same sum."""

    @property
    @abstractmethod
    def reach(self) -> float:
        """The greatest distance from the centre to a point of Θ."""

    @abstractmethod
    def project(self, dual: Tensor) -> Tensor:
        """The point of Θ nearest in divergence to the one whose mirror image is `dual`.

        Where Θ is Euclidean, a point inside comes back to the bit: `auto` tells by that whether
        its play was projected.
        """

    @abstractmethod
    def lowest(self, gradient: Tensor) -> Tensor:
        """The least value of ⟨gradient, θ⟩ on Θ."""

    @abstractmethod
    def extreme(self, gradient: Tensor) -> Tensor:
        """The point of least norm at which that value is reached."""

    @abstractmethod
    def greatest_score(self, x: Tensor) -> Tensor:
        """For each row of x [rows, d], the most that |θx| can be on Θ."""

    @abstractmethod
    def barrier(self, theta: Tensor) -> Barrier: ...

    def centre(self, like: Tensor) -> Tensor:
        return like.new_zeros(self.shape)

    def mirror(self, theta: Tensor) -> Tensor:
        """∇R(θ)."""
        return theta

    def curvature(self, theta: Tensor) -> Tensor:
        """The diagonal of ∇²R(θ)."""
        return torch.ones_like(theta)

    def distance(self, theta: Tensor, phi: Tensor) -> Tensor:
        """√(2 B_R(θ‖φ))."""
        return norm(theta - phi)

    def interior(self, target: Tensor) -> Tensor:
        """The target, moved if need be to where the divergence from it is finite."""
        return target

    def divergence(self, theta: Tensor, phi: Tensor) -> Tensor:
        return self.distance(theta, phi).square() / 2

    def dual_norm(self, vectors: Tensor, dim: int | tuple[int, ...]) -> Tensor:
        """A gradient is slope ⊗ x, and its norm is the product of theirs."""
        length: Tensor = torch.linalg.vector_norm(vectors, dim=dim)
        return length


class Ball(Geometry):
    @property
    def reach(self) -> float:
        return self.radius

    def project(self, dual: Tensor) -> Tensor:
        length: Tensor = torch.linalg.vector_norm(dual, dim=POINT, keepdim=True)
        return dual / length.div_(self.radius).clamp_(min=1)

    def lowest(self, gradient: Tensor) -> Tensor:
        return -self.radius * norm(gradient)

    def extreme(self, gradient: Tensor) -> Tensor:
        length = each(norm(gradient))
        return gradient * torch.where(length > 0, -self.radius / length, 0)

    def greatest_score(self, x: Tensor) -> Tensor:
        return self.radius * self.dual_norm(x, 1)

    def barrier(self, theta: Tensor) -> Barrier:
        slack = self.radius**2 - inner(theta, theta)
        gradient = 2 * theta / each(slack)
        return Barrier(-slack.log(), gradient, each(2 / slack).expand_as(theta), gradient)


class Box(Geometry):
    """Every entry lies within ± `radius`."""

    @property
    def reach(self) -> float:
        return self.radius * math.sqrt(math.prod(self.shape))

    def project(self, dual: Tensor) -> Tensor:
        return dual.clamp(-self.radius, self.radius)

    def lowest(self, gradient: Tensor) -> Tensor:
        return -self.radius * gradient.abs().sum(POINT)

    def extreme(self, gradient: Tensor) -> Tensor:
        return -self.radius * gradient.sign()

    def greatest_score(self, x: Tensor) -> Tensor:
        return self.radius * x.abs().sum(1)

    def barrier(self, theta: Tensor) -> Barrier:
        below, above = self.radius + theta, self.radius - theta
        value = -(below.log() + above.log()).sum(POINT)
        return Barrier(value, 1 / above - 1 / below, below**-2 + above**-2, 0 * theta)


class Simplex(Geometry):
    """Probability vectors [..., 1, d] under negative entropy, which is 1-strongly convex in ℓ1."""

    fixed_sum = True
    MIXING = 1e-3
    """Targets are mixed with this much of the uniform vector, to keep φ off the boundary."""

    @property
    def reach(self) -> float:
        return math.sqrt(2 * math.log(self.shape[1]))

    def project(self, dual: Tensor) -> Tensor:
        # An entry that underflowed to zero could never come back.
        return dual.softmax(-1).clamp_(min=torch.finfo(dual.dtype).tiny)

    def lowest(self, gradient: Tensor) -> Tensor:
        return gradient.amin(POINT)

    def extreme(self, gradient: Tensor) -> Tensor:
        best = (gradient == each(self.lowest(gradient))).to(gradient.dtype)
        return best / best.sum(-1, keepdim=True)

    def greatest_score(self, x: Tensor) -> Tensor:
        return self.dual_norm(x, 1)

    def barrier(self, theta: Tensor) -> Barrier:
        return Barrier(-theta.log().sum(POINT), -1 / theta, theta**-2, 0 * theta)

    def centre(self, like: Tensor) -> Tensor:
        return like.new_full(self.shape, 1 / self.shape[1])

    def mirror(self, theta: Tensor) -> Tensor:
        return theta.log()

    def curvature(self, theta: Tensor) -> Tensor:
        return 1 / theta

    def distance(self, theta: Tensor, phi: Tensor) -> Tensor:
        terms = torch.xlogy(theta, theta / phi) - theta + phi
        return (2 * terms.sum(POINT)).clamp_(min=0).sqrt_()

    def interior(self, target: Tensor) -> Tensor:
        return target.lerp(self.centre(target), self.MIXING)

    def dual_norm(self, vectors: Tensor, dim: int | tuple[int, ...]) -> Tensor:
        return vectors.abs().amax(dim)


GEOMETRIES: dict[str, Callable[..., Geometry]] = {"ball": Ball, "box": Box, "simplex": Simplex}
