"""ARUBA, which learns the within-task rate as well as the start."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ftml.components import Positive
from ftml.convex import arithmetic, linalg
from ftml.convex.arithmetic import Array, add, add_outer, blend, copy, dot, fill, flat, sqrt
from ftml.convex.geometries import Ball, Box, Geometry
from ftml.convex.learners import Ftrl, Ogd
from ftml.convex.losses import Loss
from ftml.convex.method import Limit, Method
from ftml.convex.problem import Problem
from ftml.convex.state import Curves, scratch
from ftml.errors import InputError

MAX_MATRIX_NUMBERS = 2**21
LAPACK_FEATURES = 256


class Aruba(Method):
    """`fal` with a learned rate, and the projection in that rate's norm.

    A task plays θ ← Π(θ − H g) from φ, where Π projects in the norm of H⁻¹. Then

        regret ≤ ½ ‖θ* − φ‖²_{H⁻¹} + ½ Σ ‖g‖²_H,

    and H is chosen to balance the two terms over the earlier tasks: H = √(b / g), where b sums the
    optima's squared moves from φ, and g the squared gradients (Khodak, Balcan and Talwalkar,
    Adaptive Gradient-Based Meta-Learning Methods, 2019).

    Args:
        rate: H is one `scalar`, a number `per_entry` of θ, or a `full` matrix over the features.
        epsilon: The distance per entry from φ to an optimum that is assumed before any task.
        zeta: The same for a task's gradients. The first rate is `epsilon` / `zeta`.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 60, "features": 10}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["aruba"], "seeds": 8})
        >>> _, regret = report.runs("aruba").curve("regret")
        >>> bool(regret[:, -10:].mean() < regret[:, :10].mean())
        True
    """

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
        self.weight, self.tasks, self.move = 0.0, 0, scratch(*self.phi.shape)
        self.curves = Curves("step_size", "distance", "regret_bound")

    def end_task(self, rows: int, optimum: Array) -> None:
        """After task t, b and g also gain ε² / (t + 1) and ζ² / (t + 1) for each entry."""
        self.tasks += 1
        self.curves.distance = self.domain.distance(optimum, self.phi)
        self.move = optimum
        add(self.move, -1, self.phi)
        self.update(self.move, self.epsilon**2 / (self.tasks + 1), self.zeta**2 / (self.tasks + 1))
        self.weight += sqrt(rows)
        self.domain.interior(optimum)
        blend(self.phi, sqrt(rows) / self.weight, optimum)

    def update(self, move: Array, least_move: float, least_gradient: float) -> None:
        """Record the task's bound and mean rate, and add to b (`moves`) and g (`gradients`)."""
        raise NotImplementedError

    def started(self, problem: Problem, lipschitz: float, seed: int = 0) -> Any:
        full = Full if problem.domain.shape[1] < LAPACK_FEATURES else FullByLapack
        form = {"scalar": Scalar, "per_entry": PerEntry, "full": full}[self.rate]
        return Method.started(form(**self.model_dump()), problem, lipschitz, seed)

    @property
    def regularises(self) -> bool:
        return self.rate == "scalar"

    def check(self, loss: Loss | None, domain: Geometry) -> None:
        if self.rate == "full" and type(domain) is not Ball:
            raise InputError("rate", "`full` needs a ball")
        if self.rate == "per_entry" and type(domain) not in (Ball, Box):
            raise InputError("rate", "must be `scalar` unless the domain is a ball or a box")

    def limits(self, outputs: int, features: int, longest: int) -> Iterator[Limit]:
        if self.rate == "full":
            yield features**2, MAX_MATRIX_NUMBERS, "numbers in its learned matrices"

    def work(self, outputs: int, features: int, rows: Array) -> Array:
        matrices = (self.rate == "full") * features**2 * (rows * (outputs + 2.0) + 16 * features)
        return np.asarray(2 * super().work(outputs, features, rows) + matrices)

    def memory(self, outputs: int, features: int, tasks: int) -> int:
        return (self.rate == "full") * 96 * features**2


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

    def update(self, move: Array, least_move: float, least_gradient: float) -> None:
        b, g, h = self.curves.distance**2 / 2, self.within.gradients, self.within.eta
        self.curves.regret_bound, self.curves.step_size = b / h + h * g / 2, h
        self.moves += b + move.size * least_move
        self.gradients += g + move.size * least_gradient


class PerEntry(Aruba):
    """H = √(b / g), entry by entry."""

    def start(self) -> None:
        unit = np.ones_like(self.phi)
        self.moves, self.gradients = self.epsilon**2 * unit, self.zeta**2 * unit
        self.theta, self.h, self.squares, self.spare = (scratch(*self.phi.shape) for _ in range(4))
        self.ball = type(self.domain) is Ball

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
            bound, total = bound + move[j] * move[j] / h[j] + h[j] * squares[j], total + h[j]
        self.curves.regret_bound, self.curves.step_size = bound / 2, total / len(h)

    def update(self, move: Array, least_move: float, least_gradient: float) -> None:
        move, moves, gradients = flat(move), flat(self.moves), flat(self.gradients)
        self.record(move)
        for j in range(len(move)):
            moves[j] += move[j] * move[j] / 2 + least_move
            gradients[j] += flat(self.squares)[j] + least_gradient


class Full(PerEntry):
    """H C H = B over the features, where B = Σ (θ* − φ)ᵀ(θ* − φ) and C = Σ gᵀg.

    Along its own axes H is a rate per entry, and the ball is the same along any axes.
    """

    def start(self) -> None:
        super().start()
        unit, wide = self.outputs * np.eye(self.features), self.features + -self.features % 8
        self.moves, self.gradients = self.epsilon**2 * unit, self.zeta**2 * unit
        self.b, self.c, self.played = (scratch(*a.shape) for a in (unit, unit, self.phi))
        self.axes, self.turn, self.outer = (scratch(len(unit), wide) for _ in range(3))
        self.rows = scratch(2, wide)

    def begin_task(self, rows: int) -> None:
        same = arithmetic.distance(self.b, self.moves) == 0  # Held-out tasks share one H.
        if not arithmetic.everywhere(same & (arithmetic.distance(self.c, self.gradients) == 0)):
            self.b, self.c = self.moves, self.gradients
            self.balance(self.h[0], self.axes, self.turn, self.outer)
            self.turn = self.axes
            linalg.transpose(self.turn)
        for k in range(self.outputs):
            copy(self.h[k], self.h[0])
        linalg.matmul(self.theta, self.phi, self.turn)
        fill(self.squares, 0)
        fill(self.outer, 0)

    def balance(self, h: Array, axes: Array, left: Array, right: Array) -> None:
        """Write H's eigenvalues and vectors. With C = L Lᵀ, H⁻¹ = L (Lᵀ B L)^-½ Lᵀ."""
        for i in range(len(h)):
            copy(axes[i][: len(h)], self.c[i])
        linalg.factor(axes)
        linalg.matmul(left, self.b, axes)
        linalg.transpose(axes)
        linalg.matmul(right, axes, left)
        linalg.diagonalise(right, h, axes, self.rows)
        _invert(h)
        for i in range(len(h)):
            arithmetic.scale(axes[i], sqrt(sqrt(h[i])))
        copy(left, axes)
        linalg.transpose(left)
        linalg.matmul(right, left, axes)
        linalg.identity(axes)
        linalg.diagonalise(right, h, axes, self.rows)
        _invert(h)

    def play(self, x: Array) -> Array:
        for k in range(self.outputs):
            linalg.combine(self.rows[0], self.theta[k], self.axes)
            copy(self.played[k], self.rows[0])
        return self.played

    def learn(self, x: Array, y: float, slope: Array) -> None:
        linalg.combine(self.rows[0], x, self.turn)
        self.descend(self.rows[0][: len(x)], slope)
        copy(self.rows[0][: len(x)], x)
        add_outer(self.outer, dot(slope, slope), x, self.rows[0])

    def update(self, move: Array, least_move: float, least_gradient: float) -> None:
        linalg.matmul(self.played, move, self.turn)
        self.record(self.played)
        for k in range(self.outputs):
            add_outer(self.moves, 1, move[k], move[k])
        for j in range(self.features):
            add(self.gradients[j], 1, self.outer[j])
            self.moves[j, j] += self.outputs * least_move
            # However small ζ is, rounding must leave C positive definite.
            self.gradients[j, j] += max(self.outputs * least_gradient, 1e-14 * self.gradients[j, j])


class FullByLapack(Full):
    """The same steps for matrices that outgrow the cache. It runs one seed at a time, on a CPU."""

    def balance(self, h: Array, axes: Array, left: Array, right: Array) -> None:
        try:
            lower = np.linalg.cholesky(self.c)
            values, vectors = np.linalg.eigh(lower.T @ self.b @ lower)
            _invert(values)
            half = lower @ (vectors * values**0.25)
            values, vectors = np.linalg.eigh(half @ half.T)
            h[:], axes[:, : len(h)] = values, vectors.T
            _invert(h)
        except Exception:  # This seed has diverged.
            fill(h, np.nan)


def _invert(values: Array) -> None:
    """Invert each eigenvalue. One that is far below the greatest is only rounding."""
    least = 1e-100
    for value in values:
        least = max(least, 1e-14 * value)
    for i in range(len(values)):
        values[i] = 1 / max(values[i], least)
