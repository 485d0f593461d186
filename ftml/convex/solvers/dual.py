"""Coordinate ascent on the dual, for kinked losses."""

from typing import cast

from ftml.convex.arithmetic import Array, add, copy, dot, everywhere, like, norm, where
from ftml.convex.geometries import Ball
from ftml.convex.losses import Kinked
from ftml.convex.problem import Problem
from ftml.convex.solvers.objective import Objective, Solver
from ftml.convex.state import scratch


class DualAscent(Solver):
    """Finds leaders, and optima on a ball's surface, from the rows' slopes α.

    Each α lies between the loss's two slopes, θ(α) is the linearised minimiser, and the dual's
    gradient is z − kink. A step moves one α until its score is at the kink, or it can go no further
    (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        self.steps, self.loss = steps, cast(Kinked, problem.loss)
        self.ball = isinstance(problem.domain, Ball)
        self.slopes = scratch(problem.longest, problem.domain.shape[0])
        self.squares = scratch(problem.longest)

    def admit(self, o: Objective, x: Array, slope: Array) -> None:
        copy(self.slopes[o.rows - 1], slope)

    def solve(self, o: Objective) -> bool:
        for i in range(o.rows):
            self.squares[i] = max(dot(o.x[i], o.x[i]), 1e-100)
            if not o.regularised:
                o.evaluate(o.theta, i)
                copy(self.slopes[i], o.work[0, 1])
        for _ in range(self.steps):
            done = self.certified(o)
            if everywhere(done | (o.value != o.value)):
                break
            self.sweep(o, done)
        return done

    def certified(self, o: Objective) -> bool:
        """Set θ to θ(α), and test the duality gap."""
        for i in range(o.rows):
            o.include(i, self.slopes[i])
        o.linearise()
        copy(o.theta, o.best)
        z, value, bound = o.work[0, 0], like(o.x, 0), like(o.x, 0)
        for i in range(o.rows):
            value += o.evaluate(o.theta, i)
            for k in range(len(z)):
                bound += o.weights[i] * self.slopes[i, k] * (z[k] - self.loss.pieces(o.y[i], k)[0])
        o.value = value
        # Where the constraint is barely active, the optimum may lie inside.
        active = (o.pressure() > 1e-3 * o.scale) | o.regularised
        return (value - bound <= o.tolerance * o.scale) & active

    def sweep(self, o: Objective, done: bool) -> None:
        """Step on each α in turn. `best` follows them, as if Θ were flat around θ."""
        eta = o.eta
        if self.ball:  # On the surface θ is −ηΣαx, plus a multiple of φ, for a smaller η.
            copy(o.best, o.gradient)
            add(o.best, -o.regularised / o.eta, o.phi)
            eta = min(o.domain.reach / norm(o.best), eta if o.regularised else 1e100)
            copy(o.best, o.theta)
        for i in range(o.rows):
            x, rate = o.x[i], where(done, 0, o.weights[i] / (eta * self.squares[i]))
            for k in range(len(o.theta)):
                kink, low, high = self.loss.pieces(o.y[i], k)
                old = self.slopes[i, k]
                new = min(max(old + rate * (dot(x, o.best[k]) - kink), low), high)
                self.slopes[i, k] = new
                if not everywhere(new == old):
                    add(o.best[k], eta * (old - new), x)
