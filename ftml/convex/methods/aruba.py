"""ARUBA: `fal` with a rate H that is learned from the optima's moves and from the gradients.

Khodak, Balcan and Talwalkar, Adaptive Gradient-Based Meta-Learning Methods (2019). A task plays
θ ← Π(θ − H g) from φ, where Π projects in the norm of H⁻¹. Then

    regret ≤ ½ ‖θ* − φ‖²_{H⁻¹} + ½ Σ ‖g‖²_H.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ftml.components import Positive
from ftml.convex import linalg
from ftml.convex.arithmetic import (
    Array,
    add,
    add_outer,
    blend,
    copy,
    dot,
    fill,
    flat,
    scale,
    scores,
    sqrt,
)
from ftml.convex.geometries import Ball, Box, Geometry
from ftml.convex.learners import Ftrl, Ogd
from ftml.convex.losses import Loss
from ftml.convex.method import Limit, Method
from ftml.convex.parts import Curves, scratch
from ftml.convex.problem import Problem
from ftml.errors import InputError

MAX_MATRIX_NUMBERS = 2**21


class Aruba(Method):
    """`fal` with a learned rate, and the projection in that rate's norm."""

    type: Literal["aruba"]
    rate: Literal["scalar", "per_entry", "full"] = "per_entry"
    epsilon: Positive = 0.05
    """ε: the distance per entry from φ to an optimum that is assumed before any task."""
    zeta: Positive = 0.05
    """ζ: the same for a task's gradients. The first rate is ε/ζ."""

    given = (*Method.given, "ball")
    double = True

    def prepare(self, problem: Problem, lipschitz: float, seed: int) -> None:
        super().prepare(problem, lipschitz, seed)
        self.weight = self.tasks = 0.0
        self.curves = Curves("step_size", "distance", "regret_bound")

    def end_task(self, rows: int, optimum: Array) -> None:
        """After task t, b and g also gain ε² / (t + 1) and ζ² / (t + 1) for each entry."""
        self.tasks += 1
        self.curves.distance = self.domain.distance(optimum, self.phi)
        self.update(optimum, self.epsilon**2 / (self.tasks + 1), self.zeta**2 / (self.tasks + 1))
        self.weight += sqrt(rows)
        self.domain.interior(optimum)
        blend(self.phi, sqrt(rows) / self.weight, optimum)

    def update(self, optimum: Array, least_move: float, least_gradient: float) -> None:
        """Record the task's bound and mean rate, and add to b (`moves`) and g (`gradients`)."""
        raise NotImplementedError

    def started(self, problem: Problem, lipschitz: float, seed: int = 0) -> Any:
        form = {"scalar": Scalar, "per_entry": PerEntry, "full": Full}[self.rate]
        return Method.started(form(**self.model_dump()), problem, lipschitz, seed)

    @property
    def regularises(self) -> bool:
        return self.rate == "scalar"

    def check(self, loss: Loss | None, domain: Geometry) -> None:
        if self.rate == "full" and not isinstance(domain, Ball):
            raise InputError("rate", "`full` needs a ball")
        if self.rate == "per_entry" and not isinstance(domain, Ball | Box):
            cause = (
                "projection in a rate's norm is unknown"
                if domain.euclidean
                else "steps are not Euclidean"
            )
            raise InputError("rate", f"must be `scalar` on a {domain.type}, whose {cause}")

    def limits(self, outputs: int, features: int, longest: int) -> Iterator[Limit]:
        if self.rate == "full":
            yield features**2, MAX_MATRIX_NUMBERS, "numbers in its learned matrices"

    def work(self, outputs: int, features: int, rows: Array) -> Array:
        matrices = (self.rate == "full") * features**2 * (rows * (outputs + 2.0) + 16 * features)
        return (1 + 2 * (self.rate != "scalar")) * super().work(outputs, features, rows) + matrices

    def memory(self, outputs: int, features: int) -> int:
        return (self.rate == "full") * 80 * features**2


class Scalar(Aruba):
    """H = √(b / g), with both summed over the entries. It suits every geometry."""

    def start(self) -> None:
        self.moves, self.gradients = self.phi.size * self.epsilon**2, self.phi.size * self.zeta**2
        self.within = (Ftrl if self.adaptation == "regularised" else Ogd)(self.problem)

    def begin_task(self, rows: int) -> None:
        self.within.restart(self.phi, sqrt(self.moves / self.gradients), rows)

    def play(self, x: Array) -> Array:
        return self.within.theta

    def learn(self, x: Array, y: float, slope: Array) -> None:
        self.within.learn(x, y, slope)

    def update(self, optimum: Array, least_move: float, least_gradient: float) -> None:
        self.curves.regret_bound, self.curves.step_size = (
            self.within.bound(optimum),
            self.within.eta,
        )
        self.moves += self.curves.distance**2 / 2 + self.phi.size * least_move
        self.gradients += self.within.gradients + self.phi.size * least_gradient


class PerEntry(Aruba):
    """H = √(b / g), entry by entry."""

    def start(self) -> None:
        self.moves, self.gradients = (
            np.full_like(self.phi, v**2) for v in (self.epsilon, self.zeta)
        )
        self.theta, self.h, self.squares, self.spare = (scratch(*self.phi.shape) for _ in range(4))
        self.ball = isinstance(self.domain, Ball)

    def begin_task(self, rows: int) -> None:
        h, moves, gradients = flat(self.h), flat(self.moves), flat(self.gradients)
        for j in range(len(h)):
            h[j] = sqrt(moves[j] / gradients[j])
        copy(self.theta, self.phi)
        fill(self.squares, 0)

    def play(self, x: Array) -> Array:
        return self.theta

    def learn(self, x: Array, y: float, slope: Array) -> None:
        self.descend(x, slope)

    def descend(self, x: Array, slope: Array) -> None:
        for k in range(len(slope)):
            theta, h, squares, pull = self.theta[k], self.h[k], self.squares[k], slope[k]
            for j in range(len(x)):
                gradient = pull * x[j]
                theta[j] -= h[j] * gradient
                squares[j] += gradient * gradient
        if self.ball:
            linalg.project(self.theta, self.h, self.domain.size, self.spare)
        else:  # A box is a product of intervals, so every such norm gives its usual projection.
            self.domain.project(self.theta)

    def record(self, move: Array) -> None:
        h, move, squares, bound, total = flat(self.h), flat(move), flat(self.squares), 0.0, 0.0
        for j in range(len(h)):
            bound, total = bound + move[j] ** 2 / h[j] + h[j] * squares[j], total + h[j]
        self.curves.regret_bound, self.curves.step_size = bound / 2, total / len(h)

    def update(self, optimum: Array, least_move: float, least_gradient: float) -> None:
        move, moves, gradients = flat(self.spare), flat(self.moves), flat(self.gradients)
        copy(move, optimum)
        add(move, -1, self.phi)
        self.record(move)
        for j in range(len(move)):
            moves[j] += move[j] ** 2 / 2 + least_move
            gradients[j] += flat(self.squares)[j] + least_gradient


class Full(PerEntry):
    """H C H = B over the features, where B = Σ (θ* − φ)ᵀ(θ* − φ) and C = Σ gᵀg.

    Along its own axes H is a rate per entry, and the ball is the same along any axes.
    """

    def start(self) -> None:
        super().start()
        unit = self.outputs * np.eye(self.features)
        self.moves, self.gradients = self.epsilon**2 * unit, self.zeta**2 * unit
        self.axes, self.left, self.right = (scratch(*unit.shape) for _ in range(3))
        self.played, self.turned = scratch(*self.phi.shape), scratch(2, self.features)

    def begin_task(self, rows: int) -> None:
        """With B = L Lᵀ, H = L (Lᵀ C L)^(−½) Lᵀ."""
        axes, left, right, h = self.axes, self.left, self.right, self.h[0]
        copy(axes, self.moves)
        linalg.factor(axes)
        linalg.matmul(left, self.gradients, axes)
        linalg.transpose(axes)
        linalg.matmul(right, axes, left)
        self.spectrum(right, axes)
        for i in range(len(h)):
            scale(axes[i], 1 / sqrt(sqrt(h[i])))
        copy(left, axes)
        linalg.transpose(left)
        linalg.matmul(right, left, axes)
        linalg.identity(axes)
        self.spectrum(right, axes)
        for k in range(self.outputs):
            copy(self.h[k], h)
            scores(self.theta[k], axes, self.phi[k])
        fill(self.squares, 0)

    def spectrum(self, matrix: Array, rows: Array) -> None:
        """Rounding must not make an eigenvalue negative."""
        h, least = self.h[0], 1e-100
        linalg.diagonalise(matrix, h, rows, self.turned)
        for value in h:
            least = max(least, 1e-14 * value)
        for i in range(len(h)):
            h[i] = max(h[i], least)

    def play(self, x: Array) -> Array:
        linalg.matmul(self.played, self.theta, self.axes)
        return self.played

    def learn(self, x: Array, y: float, slope: Array) -> None:
        scores(self.turned[0], self.axes, x)
        self.descend(self.turned[0], slope)
        add_outer(self.gradients, dot(slope, slope), x, x)

    def update(self, optimum: Array, least_move: float, least_gradient: float) -> None:
        move = self.played
        copy(move, optimum)
        add(move, -1, self.phi)
        for k in range(self.outputs):
            scores(self.spare[k], self.axes, move[k])
            add_outer(self.moves, 1, move[k], move[k])
        self.record(self.spare)
        for j in range(self.features):
            self.moves[j, j] += self.outputs * least_move
            self.gradients[j, j] += self.outputs * least_gradient
