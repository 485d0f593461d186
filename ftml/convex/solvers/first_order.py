"""First-order solvers: a pass over the rows a step, and enough for well-conditioned problems.

A task that is certified stands still while those solved with it go on, so they do not change it.
"""

import math
from typing import cast

from ftml.convex import arithmetic
from ftml.convex.arithmetic import (
    Array,
    add,
    blend,
    copy,
    dot,
    everywhere,
    flat,
    like,
    norm,
    where,
)
from ftml.convex.compile.lanes import across_rows, block_size, set_row
from ftml.convex.losses import Kinked
from ftml.convex.problem import Problem
from ftml.convex.solvers.objective import Objective, Solver
from ftml.convex.state import scratch

HINDSIGHT_GAP = 1e-10
# A leader is played, so its error reaches the regret at first order: as the root of the gap.
LEADER_GAP = 1e-13
# float32 is trusted only for a leader and on a ball's surface. There the distance from θ to the
# linearised minimiser bounds its error, which may be these shares of the radius.
HINDSIGHT_ERROR, LEADER_ERROR = 1e-4, 3e-6


def first_order(problem: Problem, steps: int) -> Solver:
    """The more unknowns, the more of these steps one Newton step is worth."""
    solver = DualAscent if isinstance(problem.loss, Kinked) else SpectralDescent
    return solver(problem, max(steps, 5 * math.prod(problem.domain.shape)))


class SpectralDescent(Solver):
    """Projected mirror descent with Barzilai–Borwein steps, for smooth losses.

    From the centre of a ball θ stays in the span of the rows, so ties go to the least norm.
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        self.steps, self.stiffness = steps, 0.0
        self.before, self.turn = scratch(*problem.domain.shape), scratch(*problem.domain.shape)

    def admit(self, o: Objective, x: Array) -> None:
        """The first step runs at once to the linearised leader, or else to the edge of Θ."""
        if o.rows == 1:
            self.stiffness = 0.0

    def solve(self, o: Objective) -> bool:
        theta, before, turn = flat(o.theta), flat(self.before), flat(self.turn)
        gradient = flat(o.gradient)
        if not o.regularised:
            self.stiffness = max(norm(o.gradient) / o.domain.reach, 1e-30)
        for step in range(self.steps + 1):
            done = self.certified(o)
            if step == self.steps or everywhere(done | (o.value != o.value)):
                break
            copy(before, theta)
            copy(turn, o.gradient)
            o.domain.mirror(o.theta)
            rate = 1 / (self.stiffness + o.regularised / o.eta)
            if o.regularised:
                blend(theta, rate / o.eta, o.anchor)
            add(theta, -rate, turn)
            o.domain.project(o.theta)
            for j in range(0 if everywhere(where(done, 1, 0) == 0) else len(theta)):
                theta[j] = where(done, before[j], theta[j])
            o.measure()
            moved, bend = o.domain.distance(o.theta, self.before) ** 2, like(theta, 0)
            for j in range(len(theta)):
                bend += (theta[j] - before[j]) * (gradient[j] - turn[j])
            self.stiffness = where(
                moved > 0, max(bend / moved, self.stiffness / 100), self.stiffness
            )
        return done

    def certified(self, o: Objective) -> bool:
        o.linearise()
        if o.single:
            share = LEADER_ERROR if o.regularised else HINDSIGHT_ERROR
            return arithmetic.distance(o.best, o.theta) <= share * o.domain.reach
        return o.gap() <= (LEADER_GAP if o.regularised else HINDSIGHT_GAP) * o.scale


class DualAscent(Solver):
    """Accelerated projected ascent on the slopes of a kinked loss: for leaders, and for optima on a
    ball's surface.

    The slopes α lie in a box, θ(α) is the linearised minimiser, and the gradient is z − kink.
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        shape = problem.longest, problem.domain.shape[0]
        self.steps, self.loss = steps, cast(Kinked, problem.loss)
        self.slopes, self.ahead, self.after = (scratch(*shape, by_rows=True) for _ in range(3))
        self.bounds = scratch(problem.longest, by_rows=True)

    def admit(self, o: Objective, x: Array) -> None:
        """Keep Gershgorin's bound on the Gram matrix, row by row."""
        last, row = o.blocks() - 1, (o.rows - 1) % block_size(o.x)
        if row == 0:
            self.bounds[last] = 0
            arithmetic.fill(self.ahead[last], 0)
        # Rows with no weight come last, and must not add to the bounds of the others.
        own, real = like(o.x, 0), min(across_rows(x, o.weights[last]), 1)
        for block in range(last + 1):
            overlap = abs(dot(o.x[block], x)) * real
            self.bounds[block] += overlap
            own += overlap
        set_row(self.bounds, last, row, across_rows(x, own))
        for k, slope in enumerate(o.row_work[1]):
            set_row(self.ahead[last], k, row, slope)

    def solve(self, o: Objective) -> bool:
        blocks, z, streak = o.blocks(), o.block_work[0, 0], 0 * o.eta
        slopes, ahead, after = self.slopes[:blocks], self.ahead[:blocks], self.after[:blocks]
        copy(slopes, ahead)
        for _ in range(self.steps):
            for block in range(blocks):
                o.include(block, ahead[block])
            o.linearise()
            copy(o.theta, o.best)
            # The surface acts as a penalty would. Where it hardly does, the optimum may lie inside.
            pressure = -dot(o.gradient, o.theta)
            eta = o.eta if o.regularised else o.domain.reach**2 / pressure
            value = gap = agreement = like(o.x, 0)
            for block in range(blocks):
                loss, weight = o.evaluate(o.theta, block), o.weights[block]
                value, gap = value + loss, gap + loss
                rate = weight / (eta * max(self.bounds[block], 1e-100))
                for k in range(len(z)):
                    kink, low, high = self.loss.pieces(o.y[block], k)
                    gap -= weight * ahead[block, k] * (z[k] - kink)
                    after[block, k] = min(max(ahead[block, k] + rate * (z[k] - kink), low), high)
                    agreement += (z[k] - kink) * (after[block, k] - slopes[block, k])
            o.value, gap_left = across_rows(o.theta, value), across_rows(o.theta, gap)
            done = gap_left <= (LEADER_GAP if o.regularised else HINDSIGHT_GAP) * o.scale
            done &= (pressure > 1e-3 * o.scale) | o.regularised
            if everywhere(done | (o.value != o.value)):
                break
            streak = where(across_rows(o.theta, agreement) > 0, streak + 1, 0)
            for block in range(blocks):
                for k in range(len(z)):
                    _, low, high = self.loss.pieces(o.y[block], k)
                    new = after[block, k] + streak / (streak + 3) * (
                        after[block, k] - slopes[block, k]
                    )
                    ahead[block, k] = where(done, ahead[block, k], min(max(new, low), high))
            copy(slopes, after)
        return done
