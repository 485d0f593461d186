"""Gradient descent, for smooth losses: a pass over the rows a step.

A task that is certified stands still while those solved with it go on, so they do not change it.
"""

from ftml.convex.arithmetic import (
    Array,
    across,
    add,
    add_outer,
    blend,
    copy,
    distance,
    each,
    everywhere,
    flat,
    like,
    norm,
    where,
)
from ftml.convex.problem import Problem
from ftml.convex.solvers.objective import Objective, Solver
from ftml.convex.state import scratch

# float32 is trusted only for a leader and on a ball's surface. There the distance from θ to the
# linearised minimiser bounds its error, which may be these shares of the radius.
HINDSIGHT_ERROR, LEADER_ERROR = 1e-4, 3e-6


class SpectralDescent(Solver):
    """Projected mirror descent with Barzilai–Borwein steps.

    From the centre of a ball θ stays in the span of the rows, so ties go to the least norm.
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        self.steps, self.stiffness = steps, 0.0
        self.before, self.turn = scratch(*problem.domain.shape), scratch(*problem.domain.shape)

    def admit(self, o: Objective, x: Array, slope: Array) -> None:
        """A first step needs only the new row's gradient, beside the last leader's."""
        if o.rows == 1:
            self.stiffness = 0.0
        add_outer(o.gradient, 1, slope, x)
        self.advance(o)

    def solve(self, o: Objective) -> bool:
        if not o.regularised:  # The first step runs to the edge of Θ.
            self.stiffness = max(norm(o.gradient) / o.domain.reach, 1e-30)
        for step in range(self.steps + 1):
            if step or o.regularised:
                o.measure()
            if step:
                self.fit_stiffness(o)
            done = self.certified(o)
            if step == self.steps or everywhere(done | (o.value != o.value)):
                break
            self.advance(o)
            copy_where(done, o.theta, self.before)
        return done

    def advance(self, o: Objective) -> None:
        copy(self.before, o.theta)
        copy(self.turn, o.gradient)
        o.domain.mirror(o.theta)
        rate = 1 / (self.stiffness + o.regularised / o.eta)
        if o.regularised:
            blend(o.theta, rate / o.eta, o.anchor)
        add(o.theta, -rate, o.gradient)
        o.domain.project(o.theta)

    def fit_stiffness(self, o: Objective) -> None:
        """The losses' curvature along the last step."""
        theta, gradient = flat(o.theta), flat(o.gradient)
        before, turn, bend = flat(self.before), flat(self.turn), like(o.theta, 0)
        for j in each(len(theta)):
            bend += (theta[j] - before[j]) * (gradient[j] - turn[j])
        moved = o.domain.distance(o.theta, self.before) ** 2
        fitted = max(across(bend) / moved, self.stiffness / 100)
        self.stiffness = where(moved > 0, fitted, self.stiffness)

    def certified(self, o: Objective) -> bool:
        o.linearise()
        if o.single:
            share = LEADER_ERROR if o.regularised else HINDSIGHT_ERROR
            return distance(o.best, o.theta) <= share * o.domain.reach
        return o.gap() <= o.tolerance * o.scale


def copy_where(condition: bool, a: Array, b: Array) -> None:
    """a ← b, for the seeds where the condition holds."""
    if not everywhere(where(condition, 1, 0) == 0):
        a, b = flat(a), flat(b)
        for j in each(len(a)):
            # Without the zero LLVM makes this a masked store, which is ten times as slow on AMD.
            a[j] = where(condition, b[j], a[j] + like(a, 0))
