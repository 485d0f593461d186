"""The problem that every solver here solves, and the certificate that it has."""

import numpy as np

from ftml.convex.arithmetic import Array, add, add_outer, copy, dot, double, fill, flat, scores
from ftml.convex.compile.lanes import across_rows, block_size, set_row
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, scratch


class Objective(Compilable):
    """Minimise Σ_i w_i ℓ(θ x_i, y_i) over Θ, plus B(θ‖φ)/η if it is `regularised`.

    It holds the present `theta`, with the `value` and `gradient` that the losses have there.
    """

    def __init__(self, problem: Problem, regularised: bool) -> None:
        self.loss, self.domain, self.regularised = problem.loss, problem.domain, regularised
        self.single = problem.dtype == np.float32
        shape = outputs, features = problem.domain.shape
        self.x = scratch(problem.longest, features, by_rows=True)
        self.y, self.weights = (scratch(problem.longest, by_rows=True) for _ in range(2))
        self.row_work, self.block_work = scratch(2, outputs), scratch(1, 2, outputs, by_rows=True)
        self.waiting = scratch(1, outputs, 4, by_rows=True)
        self.theta, self.gradient, self.phi = scratch(*shape), scratch(*shape), scratch(*shape)
        self.anchor, self.best = scratch(*shape), scratch(*shape)
        self.rows, self.eta, self.value, self.scale = 0, 1.0, 0.0, 0.0

    def restart(self, phi: Array, eta: float) -> None:
        """Forget the rows. Gaps are measured against `scale`, the size of the losses at φ."""
        copy(self.phi, phi)
        copy(self.theta, phi)
        copy(self.anchor, phi)
        self.domain.mirror(self.anchor)
        fill(self.gradient, 0)
        self.rows, self.eta, self.value = 0, eta, 0.0
        # The penalty is known no better than rounding in θ allows.
        size = double(dot(phi, phi)) if self.domain.euclidean else self.domain.reach**2
        self.scale = 1e-100 + self.regularised * 1e-3 * size / eta

    def add(self, x: Array, y: float, weight: float, moved: bool) -> None:
        """Take in a row, and leave its slope in `row_work[1]`. `moved` says that θ may not be φ."""
        size, z, slope = block_size(self.x), self.row_work[0], self.row_work[1]
        block, row = self.rows // size, self.rows % size
        if size > 1 and row == 0:
            fill(self.x[block], 0)
            self.y[block] = self.weights[block] = 0
        for j in range(len(x)):
            set_row(self.x[block], j, row, x[j])
        set_row(self.y, block, row, y)
        set_row(self.weights, block, row, weight)
        self.rows += 1
        for turn in range(1 + moved):
            scores(z, self.theta if turn else self.phi, x)
            value = double(weight * self.loss.evaluate(z, y, slope))
            self.scale += (turn == 0) * abs(value)
        self.value += value
        add_outer(self.gradient, weight, slope, x)

    def blocks(self) -> int:
        return -(-self.rows // block_size(self.x))

    def evaluate(self, theta: Array, block: int) -> float:
        """A block's weighted losses. Its scores and slopes are left in `block_work[0]`."""
        z, slope = self.block_work[0, 0], self.block_work[0, 1]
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
                for j in range(len(row)):
                    row[j] += across_rows(row, a * p[j] + b * q[j] + c * r[j] + d * s[j])

    def measure(self) -> None:
        """Bring `value` and `gradient` up to date with `theta`."""
        value = double(self.weights[0] * 0)
        for block in range(self.blocks()):
            value += self.evaluate(self.theta, block)
            self.include(block, self.block_work[0, 1])
        self.value = across_rows(self.theta, value)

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
        gap = self.penalty(self.theta) - self.penalty(self.best)
        for j in range(len(theta)):
            gap += gradient[j] * (theta[j] - best[j])
        return gap

    def pressure(self) -> float:
        """How hard the losses push θ outwards."""
        return -dot(self.gradient, self.theta)


class Solver(Compilable):
    """A way of minimising an `Objective` in so many steps. This one trusts the θ it is given."""

    def __init__(self, problem: Problem, steps: int = 0) -> None:
        pass

    def admit(self, objective: Objective, x: Array) -> None:
        """Hear of the row that the objective has just taken in."""

    def solve(self, objective: Objective) -> bool:
        """Move the objective's θ to its minimiser, and say whether that is proved."""
        return True


class Linearised(Solver):
    """The closed form for linear losses."""

    def solve(self, objective: Objective) -> bool:
        objective.linearise()
        copy(objective.theta, objective.best)
        objective.value = -objective.pressure()
        return True


class Chain(Solver):
    """Tries the second solver where the first has no certificate."""

    def __init__(self, first: Solver, second: Solver) -> None:
        self.first, self.second = first, second

    def admit(self, objective: Objective, x: Array) -> None:
        self.first.admit(objective, x)

    def solve(self, objective: Objective) -> bool:
        return self.first.solve(objective) or self.second.solve(objective)
