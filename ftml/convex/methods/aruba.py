"""ARUBA, which learns the within-task rate as well as the start."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ftml.components import Positive
from ftml.convex import arithmetic, linalg
from ftml.convex.arithmetic import (
    Array,
    across,
    add,
    add_outer,
    blend,
    copy,
    each,
    fill,
    flat,
    sqrt,
)
from ftml.convex.engine.runner import Runner
from ftml.convex.geometries import Ball, Box, Geometry
from ftml.convex.learners import Ftrl, Ogd
from ftml.convex.linalg import room
from ftml.convex.losses import Loss
from ftml.convex.method import Limit, Method
from ftml.convex.problem import Problem
from ftml.convex.spectrum import LAPACK_SIZE, Spectrum
from ftml.convex.state import Curves, scratch
from ftml.errors import InputError

MAX_MATRIX_NUMBERS = 2**21
LATEST = 32


class ArubaRunner(Runner):
    """A full rate's rows fill SIMD vectors by themselves, and a large one needs a CPU's LAPACK."""

    def __init__(
        self,
        method: "Aruba",
        problem: Problem,
        seeds: Sequence[int],
        lipschitz: Array,
        vectorised: bool = False,
    ) -> None:
        full = method.rate == "full"
        if full and problem.domain.shape[1] >= LAPACK_SIZE:
            problem = problem.on_cpu
        super().__init__(method, problem, seeds, lipschitz, vectorised and not full)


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

    given = (*Method.given, "ball", "waiting")
    runner: ClassVar[object] = ArubaRunner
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
        form = {"scalar": Scalar, "per_entry": PerEntry, "full": Full}[self.rate]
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
        matrices = (self.rate == "full") * features**2 * (rows * (outputs + 2.0) + 4 * features)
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
        for j in each(len(h)):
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
            for j in each(len(x)):
                gradient = pull * x[j]
                theta[j] -= h[j] * gradient
                squares[j] += gradient * gradient
        if self.ball:
            linalg.project(self.theta, self.h, self.domain.size, self.spare)
        else:  # A box is a product of intervals, so every such norm gives its usual projection.
            self.domain.project(self.theta)

    def record(self, move: Array) -> None:
        h, move, squares, bound, total = flat(self.h), flat(move), flat(self.squares), 0.0, 0.0
        for j in each(len(h)):
            bound, total = bound + move[j] * move[j] / h[j] + h[j] * squares[j], total + h[j]
        self.curves.regret_bound, self.curves.step_size = across(bound) / 2, across(total) / len(h)

    def update(self, move: Array, least_move: float, least_gradient: float) -> None:
        move, moves, gradients = flat(move), flat(self.moves), flat(self.gradients)
        squares = flat(self.squares)
        self.record(move)
        for j in each(len(move)):
            moves[j] += move[j] * move[j] / 2 + least_move
            gradients[j] += squares[j] + least_gradient


class Full(PerEntry):
    """H C H = B over the features, where B = Σ (θ* − φ)ᵀ(θ* − φ) and C = Σ gᵀg.

    Along its own axes H is a rate per entry, and the ball is the same along any axes.
    """

    def start(self) -> None:
        super().start()
        k, d = self.outputs, self.features
        self.moves, self.gradients = k * self.epsilon**2 * np.eye(d), k * self.zeta**2 * np.eye(d)
        self.b, self.c, self.played = scratch(d, d), scratch(d, d), scratch(k, d)
        self.spectrum, self.axes, self.turned = Spectrum(d), room(d, d), room(k, d)
        # The task's Σ gᵀg, apart from its latest rows, which are added together.
        self.outer, self.latest, self.waiting = room(d, d), room(LATEST, d), 0

    def begin_task(self, rows: int) -> None:
        same = arithmetic.distance(self.b, self.moves) == 0  # Held-out tasks share one H.
        if not arithmetic.everywhere(same & (arithmetic.distance(self.c, self.gradients) == 0)):
            self.b, self.c = self.moves, self.gradients
            for j in range(self.features):
                linalg.pad(self.outer[j], self.c[j])
            self.spectrum.balance(self.b, self.outer)
            linalg.transpose(self.axes, self.spectrum.vectors)
        for k in range(self.outputs):
            copy(self.h[k], self.spectrum.values)
        self.turn(self.theta, self.phi, self.axes)
        fill(self.squares, 0)
        fill(self.outer, 0)
        self.waiting = 0

    def turn(self, turned: Array, theta: Array, axes: Array) -> None:
        linalg.multiply(self.turned, theta, axes, linalg.WHOLE)
        for k in range(self.outputs):
            copy(turned[k], self.turned[k])

    def play(self, x: Array) -> Array:
        self.turn(self.played, self.theta, self.spectrum.vectors)
        return self.played

    def learn(self, x: Array, y: float, slope: Array) -> None:
        linalg.combine(self.turned[0], x, self.axes)
        self.descend(self.turned[0][: len(x)], slope)
        if self.waiting == LATEST:
            linalg.add_gram(self.outer, self.latest)
            self.waiting = 0
        linalg.pad(self.latest[self.waiting], x)
        arithmetic.scale(self.latest[self.waiting], arithmetic.norm(slope))
        self.waiting += 1

    def update(self, move: Array, least_move: float, least_gradient: float) -> None:
        self.turn(self.played, move, self.axes)
        self.record(self.played)
        linalg.add_gram(self.outer, self.latest[: self.waiting])
        linalg.mirror(self.outer)
        for k in range(self.outputs):
            add_outer(self.moves, 1, move[k], move[k])
        for j in range(self.features):
            add(self.gradients[j], 1, self.outer[j])
            self.moves[j, j] += self.outputs * least_move
            # However small ζ is, rounding must leave C positive definite.
            self.gradients[j, j] += max(self.outputs * least_gradient, 1e-14 * self.gradients[j, j])
