"""The problem that every solver here solves, and the certificate that it has."""

from typing import ClassVar

import numpy as np

from ftml.convex.arithmetic import (
    Array,
    across,
    add,
    add_outer,
    copy,
    dot,
    double,
    each,
    fill,
    flat,
    scores,
)
from ftml.convex.compile.lanes import across_rows, block_size, set_row
from ftml.convex.losses import Kinked
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, scratch

HINDSIGHT_GAP = 1e-10
# A leader is played, so its error reaches the regret at first order: as the root of the gap.
LEADER_GAP = 1e-13


class Objective(Compilable):
    """Minimise Σ_i w_i ℓ(θ x_i, y_i) over Θ, plus B(θ‖φ)/η if it is `regularised`.

    It holds the present `theta`, and `measure` gives the losses' `value` and `gradient` there.
    Gaps are measured against `scale`, to which its owner adds the size of the losses at φ.
    """

    def __init__(self, problem: Problem, regularised: bool) -> None:
        self.loss, self.domain, self.regularised = problem.loss, problem.domain, regularised
        self.single = problem.dtype == np.float32
        self.tolerance = LEADER_GAP if regularised else HINDSIGHT_GAP
        shape = outputs, features = problem.domain.shape
        # The solvers of kinked losses visit one row at a time.
        blocked = not isinstance(problem.loss, Kinked)
        self.x = scratch(problem.longest, features, by_rows=blocked)
        self.y, self.weights = (scratch(problem.longest, by_rows=blocked) for _ in range(2))
        self.work = scratch(1, 2, outputs, by_rows=blocked)
        self.waiting = scratch(1, outputs, 4, by_rows=blocked)
        self.theta, self.gradient, self.phi = scratch(*shape), scratch(*shape), scratch(*shape)
        self.anchor, self.best = scratch(*shape), scratch(*shape)
        self.rows, self.eta, self.value, self.scale = 0, 1.0, 0.0, 0.0

    def restart(self, phi: Array, eta: float) -> None:
        """Forget the rows."""
        copy(self.phi, phi)
        copy(self.theta, phi)
        copy(self.anchor, phi)
        self.domain.mirror(self.anchor)
        fill(self.gradient, 0)
        self.rows, self.eta = 0, eta
        # The penalty is known no better than rounding in θ allows.
        size = double(dot(phi, phi)) if self.domain.euclidean else self.domain.reach**2
        self.scale = 1e-100 + self.regularised * 1e-3 * size / eta

    def add(self, x: Array, y: float, weight: float) -> None:
        """Take in a row."""
        block, row = self.rows // block_size(self.x), self.rows % block_size(self.x)
        if block_size(self.x) > 1 and row == 0:
            fill(self.x[block], 0)
            self.y[block] = self.weights[block] = 0
        for j in each(len(x)):
            set_row(self.x[block], j, row, x[j])
        set_row(self.y, block, row, y)
        set_row(self.weights, block, row, weight)
        self.rows += 1

    def blocks(self) -> int:
        return -(-self.rows // block_size(self.x))

    def evaluate(self, theta: Array, block: int) -> float:
        """A block's weighted losses. Its scores and slopes are left in `work[0]`."""
        z, slope = self.work[0, 0], self.work[0, 1]
        scores(z, theta, self.x[block])
        return double(self.weights[block] * self.loss.evaluate(z, self.y[block], slope))

    def include(self, block: int, slope: Array) -> None:
        """Given each block's slopes in turn, make `gradient` Σ w slope ⊗ x.

        They wait until there are four blocks, which then share one pass over the gradient.
        """
        waiting, place, x = self.waiting[0], block % 4, self.x
        if block == 0:
            fill(self.gradient, 0)
        if place == 0:
            fill(waiting, 0)
        for k in range(len(slope)):
            waiting[k, place] = self.weights[block] * slope[k]
        if place == 3 or block == self.blocks() - 1:
            first = block - place
            p, q, r, s = x[first], x[min(first + 1, block)], x[min(first + 2, block)], x[block]
            for k in range(len(slope)):
                a, b, c, d = waiting[k, 0], waiting[k, 1], waiting[k, 2], waiting[k, 3]
                row = self.gradient[k]
                for j in each(len(row)):
                    row[j] += across_rows(row, a * p[j] + b * q[j] + c * r[j] + d * s[j])

    def measure(self) -> float:
        """Bring `value` and `gradient` up to date with `theta`, and return the losses' size."""
        value = size = double(self.weights[0] * 0)
        for block in range(self.blocks()):
            losses = self.evaluate(self.theta, block)
            value, size = value + losses, size + abs(losses)
            self.include(block, self.work[0, 1])
        self.value = across_rows(self.theta, value)
        return across_rows(self.theta, size)

    def linearise(self) -> None:
        """Set `best` to the minimiser when the losses are replaced by ⟨gradient, θ⟩."""
        if self.regularised:
            copy(self.best, self.anchor)
            add(self.best, -self.eta, self.gradient)
            self.domain.project(self.best)
        else:
            self.domain.extreme(self.gradient, self.best)

    def penalty(self, theta: Array) -> float:
        if self.regularised:
            return self.domain.distance(theta, self.phi) ** 2 / (2 * self.eta)
        return double(0 * self.eta)

    def gap(self) -> float:
        """How far θ is from `best` in the linearised problem: a bound on its error."""
        theta, best, gradient = flat(self.theta), flat(self.best), flat(self.gradient)
        gap = double(0 * self.eta)
        for j in each(len(theta)):
            gap += gradient[j] * (theta[j] - best[j])
        return across(gap) + (self.penalty(self.theta) - self.penalty(self.best))

    def pressure(self) -> float:
        """−⟨gradient, θ⟩, which on a ball is proportional to the Lagrange multiplier."""
        return -dot(self.gradient, self.theta)


class Solver(Compilable):
    """A way of minimising an `Objective` in so many steps. This one trusts the θ it is given.

    For an optimum in hindsight, it is handed all the rows and a measured θ. For a leader, it is
    handed the last leader, and hears of each row that has come since.
    """

    kinds: ClassVar[tuple[str, ...]] = ("simd", "scalar")
    """The kinds of kernel that suit it, besides `numpy`."""

    def __init__(self, problem: Problem, steps: int = 0) -> None:
        pass

    def admit(self, o: Objective, x: Array, slope: Array) -> None:
        """Hear of a new row, and of its slope at the θ that was played."""

    def solve(self, o: Objective) -> bool:
        """Move the objective's θ to its minimiser, and say whether that is proved."""
        return True


class Linearised(Solver):
    """The closed form for linear losses, whose gradient is the same everywhere."""

    def admit(self, o: Objective, x: Array, slope: Array) -> None:
        add_outer(o.gradient, 1, slope, x)

    def solve(self, o: Objective) -> bool:
        o.linearise()
        copy(o.theta, o.best)
        o.value = -o.pressure()
        return True


class Chain(Solver):
    """Tries the second solver where the first has no certificate."""

    def __init__(self, first: Solver, second: Solver) -> None:
        self.first, self.second = first, second

    def admit(self, o: Objective, x: Array, slope: Array) -> None:
        self.first.admit(o, x, slope)

    def solve(self, o: Objective) -> bool:
        return self.first.solve(o) or self.second.solve(o)
