"""Geometries: a convex set Θ with the Bregman divergence B of a 1-strongly convex R on it.

Points are [outputs, features], and norms are over all entries. Every learner's step is
`project(mirror(θ) − η g)`, so a new geometry needs no new learner.
"""

import math
from typing import ClassVar, Literal, Self

import numpy as np

from ftml.components import Component, Positive
from ftml.convex import arithmetic
from ftml.convex.arithmetic import (
    Array,
    across,
    add_outer,
    copy,
    dot,
    each,
    everywhere,
    exp,
    fill,
    flat,
    like,
    log,
    norm,
    scale,
    sqrt,
    where,
)
from ftml.convex.state import Compilable
from ftml.errors import InputError

# A regression's default radius under `scale: auto`, over the root of the number of columns.
AMPLE = 10
# Targets on the simplex are mixed with this much of the uniform vector.
MIXING = 1e-3


class Geometry(Compilable, Component):
    """The convex set Θ that parameters are kept in. Derive from it to add a geometry.

    Write `furthest`, `project` and `extreme`, and `barrier` if it is to take losses with kinks. The
    other functions default to the Euclidean regulariser R = ½‖θ‖², with the centre at the origin.

    Args:
        radius: The size of the set, which its functions read as `self.size`.

    Example:
        >>> from typing import Literal
        >>> class UnitCube(Geometry):
        ...     type: Literal["unit_cube"]
        ...
        ...     def furthest(self):
        ...         return math.sqrt(math.prod(self.shape))
        ...
        ...     def project(self, theta):
        ...         for j in range(theta.size):
        ...             flat(theta)[j] = min(max(flat(theta)[j], 0), 1)
        ...
        ...     def extreme(self, gradient, theta):
        ...         for j in range(theta.size):
        ...             flat(theta)[j] = flat(gradient)[j] < 0
        >>> UnitCube(type="unit_cube").project(theta := np.array([[-1, 0.5, 2]]))
        >>> print(theta)
        [[0.  0.5 1. ]]
    """

    role = "geometry"
    euclidean: ClassVar[bool] = True
    fixed_sum: ClassVar[bool] = False
    """Whether the entries of every point have the same sum."""

    radius: Positive | None = None
    """A ball's radius, or a box's half-width. Default: 1, or under `scale: auto` ample room."""

    def sized(self, outputs: int, features: int, classifies: bool = False) -> Self:
        """A copy that knows its `shape`, its `size` (the radius in force) and its `reach`."""
        sized = self.model_copy()
        sized.shape = outputs, features
        # With a radius of None it would be another type to the compiler, and be compiled again.
        sized.size = vars(sized)["radius"] = float(self.radius or sized.ample(classifies))
        sized.reach = float(sized.furthest())
        return sized

    def ample(self, classifies: bool) -> float:
        """A scaled column has variance about 1/d, so a weight of √d moves a score by one."""
        self.shape: tuple[int, int]
        self.size: float
        self.reach: float
        return AMPLE * math.sqrt(self.shape[1])

    def furthest(self) -> float:
        """The greatest distance from the centre to a point of Θ."""
        raise NotImplementedError

    def project(self, theta: Array) -> None:
        """Turn a mirror image into the point of Θ that is nearest to it in divergence."""
        raise NotImplementedError

    def extreme(self, gradient: Array, theta: Array) -> None:
        """Write the θ in Θ that minimises ⟨gradient, θ⟩, and has the least norm if many do."""
        raise NotImplementedError

    def barrier(self, theta: Array, gradient: Array, diagonal: Array, outer: Array) -> float:
        """A self-concordant barrier, which is NaN or infinite outside Θ, for the last solver.

        It writes its gradient, and its Hessian as diag(`diagonal`) + `outer` ⊗ `outer`.
        """
        raise NotImplementedError

    def centre(self) -> Array:
        """The point at which learning starts."""
        return np.zeros(self.shape)

    def mirror(self, theta: Array) -> None:
        """θ ← ∇R(θ)."""

    def step(self, theta: Array, eta: float, slope: Array, x: Array) -> None:
        """A step of mirror descent along a row's gradient."""
        self.mirror(theta)
        add_outer(theta, -eta, slope, x)
        self.project(theta)

    def curvature(self, entry: float) -> float:
        """An entry of the diagonal of ∇²R."""
        return 1.0

    def distance(self, theta: Array, phi: Array) -> float:
        """√(2 B(θ‖φ))."""
        return arithmetic.distance(theta, phi)

    def interior(self, target: Array) -> None:
        """Move a target, if need be, to where the divergence from it is finite."""

    def dual_norm(self, vector: Array) -> float:
        """A gradient is slope ⊗ x, and its norm is the product of theirs."""
        return norm(vector)

    def extents(self, x: Array) -> tuple[Array, Array]:
        """For each row of x: its dual norm, and the most that |θx| can be on Θ."""
        lengths = np.sqrt(np.einsum("nd,nd->n", x, x))
        return lengths, (self.reach + np.linalg.norm(self.centre())) * lengths


class Ball(Geometry):
    """The Euclidean ball ‖θ‖ ≤ `radius`, which is the paper's domain.

    Example:
        >>> Ball(type="ball", radius=1).sized(1, 2).project(theta := np.array([[3.0, 4.0]]))
        >>> print(theta)
        [[0.6 0.8]]
    """

    type: Literal["ball"]

    def ample(self, classifies: bool) -> float:
        return 5 * math.sqrt(math.prod(self.shape)) if classifies else super().ample(classifies)

    def furthest(self) -> float:
        return self.size

    def project(self, theta: Array) -> None:
        self.shrink(theta, dot(theta, theta))

    def step(self, theta: Array, eta: float, slope: Array, x: Array) -> None:
        self.shrink(theta, add_outer(theta, -eta, slope, x))

    def shrink(self, theta: Array, squares: float) -> None:
        radius = like(theta, self.size)
        inside = squares <= radius * radius
        if not everywhere(inside):
            scale(theta, where(inside, 1, radius / sqrt(squares)))

    def extreme(self, gradient: Array, theta: Array) -> None:
        length = norm(gradient)
        copy(theta, gradient)
        scale(theta, where(length == 0, 0, -self.size / length))

    def barrier(self, theta: Array, gradient: Array, diagonal: Array, outer: Array) -> float:
        slack = self.size * self.size - dot(theta, theta)
        copy(gradient, theta)
        scale(gradient, 2 / slack)
        copy(outer, gradient)
        fill(diagonal, 2 / slack)
        return -log(slack)


class Box(Geometry):
    """The box in which every entry of θ lies within ± `radius`.

    Example:
        >>> Box(type="box", radius=1).sized(1, 2).project(theta := np.array([[0.5, -4.0]]))
        >>> print(theta)
        [[ 0.5 -1. ]]
    """

    type: Literal["box"]

    def furthest(self) -> float:
        return self.size * math.sqrt(math.prod(self.shape))

    def project(self, theta: Array) -> None:
        theta, radius = flat(theta), self.size
        for j in each(len(theta)):
            theta[j] = min(max(theta[j], -radius), radius)

    def step(self, theta: Array, eta: float, slope: Array, x: Array) -> None:
        for k in range(len(slope)):
            row, pull, radius = theta[k], eta * slope[k], self.size
            for j in each(len(x)):
                row[j] = min(max(row[j] - pull * x[j], -radius), radius)

    def extreme(self, gradient: Array, theta: Array) -> None:
        gradient, theta, radius = flat(gradient), flat(theta), self.size
        for j in each(len(theta)):
            theta[j] = where(gradient[j] > 0, -radius, where(gradient[j] < 0, radius, 0))

    def barrier(self, theta: Array, gradient: Array, diagonal: Array, outer: Array) -> float:
        value = 0.0
        for j, entry in enumerate(flat(theta)):
            below, above = self.size + entry, self.size - entry
            flat(gradient)[j] = 1 / above - 1 / below
            flat(diagonal)[j] = 1 / above**2 + 1 / below**2
            value -= log(below * above)
        fill(outer, 0)
        return value

    def extents(self, x: Array) -> tuple[Array, Array]:
        return super().extents(x)[0], self.size * np.abs(x).sum(1)


class Simplex(Geometry):
    """Probability vectors, for mixing experts.

    The regulariser is negative entropy, which is 1-strongly convex in ℓ1. So a step is that of
    exponentiated gradient, θ ∝ θ · exp(−η g), and the divergence is Kullback and Leibler's.

    Example:
        >>> simplex = Simplex(type="simplex").sized(1, 2)
        >>> simplex.step(theta := simplex.centre(), math.log(3), np.ones(1), np.array([1.0, 0.0]))
        >>> print(theta)
        [[0.25 0.75]]
    """

    type: Literal["simplex"]
    euclidean, fixed_sum = False, True

    def furthest(self) -> float:
        if self.shape[1] < 2:
            raise InputError("domain", "a simplex mixes columns, so it needs at least two")
        return math.sqrt(2 * math.log(self.shape[1]))

    def project(self, theta: Array) -> None:
        theta = flat(theta)
        top, total = theta[0], like(theta, 0)
        for j in range(len(theta)):
            top = max(top, theta[j])
        for j in each(len(theta)):
            # An entry that underflowed to zero could never come back.
            theta[j] = exp(max(theta[j] - top, -690))
            total += theta[j]
        scale(theta, 1 / across(total))

    def step(self, theta: Array, eta: float, slope: Array, x: Array) -> None:
        """The same step as `project(mirror(θ) − η g)`, with no logarithm to take."""
        theta, pull = flat(theta), eta * slope[0]
        lowest, total = pull * x[0], like(theta, 0)
        for j in range(len(theta)):
            lowest = min(lowest, pull * x[j])
        for j in each(len(theta)):
            # The large factor keeps the product of two small ones from underflowing.
            theta[j] = 1e290 * theta[j] * exp(lowest - pull * x[j])
            total += theta[j]
        share = 1 / across(total)
        for j in each(len(theta)):
            theta[j] = max(theta[j] * share, 1e-300)

    def extreme(self, gradient: Array, theta: Array) -> None:
        gradient, theta = flat(gradient), flat(theta)
        lowest = gradient[0]
        for j in range(len(theta)):
            lowest = min(lowest, gradient[j])
        for j in range(len(theta)):
            theta[j] = gradient[j] == lowest
        scale(theta, 1 / dot(theta, theta))

    def barrier(self, theta: Array, gradient: Array, diagonal: Array, outer: Array) -> float:
        value = 0.0
        for j, entry in enumerate(flat(theta)):
            flat(gradient)[j], flat(diagonal)[j] = -1 / entry, 1 / entry**2
            value -= log(entry)
        fill(outer, 0)
        return value

    def centre(self) -> Array:
        return np.full(self.shape, 1 / self.shape[1])

    def mirror(self, theta: Array) -> None:
        theta = flat(theta)
        for j in each(len(theta)):
            theta[j] = log(theta[j])

    def curvature(self, entry: float) -> float:
        return 1 / entry

    def distance(self, theta: Array, phi: Array) -> float:
        theta, phi, total = flat(theta), flat(phi), like(theta, 0)
        for j in each(len(theta)):
            total += where(theta[j] == 0, 0, theta[j] * log(theta[j] / phi[j])) - theta[j] + phi[j]
        return sqrt(max(2 * across(total), 0))

    def interior(self, target: Array) -> None:
        target = flat(target)
        for j in each(len(target)):
            target[j] += MIXING * (1 / len(target) - target[j])

    def dual_norm(self, vector: Array) -> float:
        vector, greatest = flat(vector), like(vector, 0)
        for j in range(len(vector)):
            greatest = max(greatest, abs(vector[j]))
        return greatest

    def extents(self, x: Array) -> tuple[Array, Array]:
        return (lengths := np.abs(x).max(1)), lengths
