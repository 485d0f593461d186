"""Within-task learners: from φ and η, play θ_1, …, θ_m, seeing each loss only after playing."""

import math
from typing import Literal

import numpy as np

from ftml.convex.arithmetic import Array, add_outer, blend, copy, everywhere, scale, scores, where
from ftml.convex.geometries import Ball
from ftml.convex.losses import Kinked, Linear
from ftml.convex.problem import Problem
from ftml.convex.solvers.barrier import barrier_method
from ftml.convex.solvers.dual import DualAscent
from ftml.convex.solvers.gradient import SpectralDescent
from ftml.convex.solvers.gram import GramDescent
from ftml.convex.solvers.objective import Chain, Linearised, Objective, Solver
from ftml.convex.state import Compilable, scratch

LearnerName = Literal["ogd", "omd", "ftrl"]

SINGLE_STEPS, LEADER_STEPS = 40, 1000


class Learner(Compilable):
    """An online learner of one task, which a meta-learner starts from φ with the step size η.

    `theta` is its next play. If it `averages`, `mean` is the mean of its plays so far.
    """

    def __init__(self, problem: Problem) -> None:
        self.domain, self.averages = problem.domain, False
        self.phi, self.theta, self.mean = (scratch(*problem.domain.shape) for _ in range(3))
        self.eta, self.gradients, self.seen, self.rows = 1.0, 0.0, 0, 0

    def restart(self, phi: Array, eta: float, rows: int) -> None:
        """Begin a task of so many rows from φ, with the step size η."""
        copy(self.phi, phi)
        copy(self.theta, phi)
        if self.averages:
            copy(self.mean, phi)
        self.eta, self.gradients, self.seen, self.rows = eta, 0.0, 0, rows

    def learn(self, x: Array, y: float, slope: Array) -> None:
        """Take in a row, with the loss's slope at `theta`, and move to the next play."""
        if self.rows == 0:
            raise ValueError("call `self.within.restart(start, eta, rows)` in `begin_task`")
        self.gradients += (self.domain.dual_norm(slope) * self.domain.dual_norm(x)) ** 2
        self.seen += 1
        if self.averages:
            blend(self.mean, 1 / self.seen, self.theta)
        self.step(x, y, slope)

    def bound(self, optimum: Array) -> float:
        """The regret so far is at most B(θ*‖φ)/η + (η/2) Σ‖g‖², for every learner."""
        divergence = self.domain.distance(optimum, self.phi) ** 2 / 2
        return divergence / self.eta + self.eta / 2 * self.gradients

    def step(self, x: Array, y: float, slope: Array) -> None:
        raise NotImplementedError


class Ogd(Learner):
    """Online gradient descent: θ ← Π(θ − η g)."""

    def step(self, x: Array, y: float, slope: Array) -> None:
        self.domain.step(self.theta, self.eta, slope, x)


class Omd(Learner):
    """Lazy online mirror descent: θ ← Π(φ − η Σ g)."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.dual = scratch(*problem.domain.shape)

    def step(self, x: Array, y: float, slope: Array) -> None:
        if self.seen == 1:
            copy(self.dual, self.phi)
            self.domain.mirror(self.dual)
        add_outer(self.dual, -self.eta, slope, x)
        copy(self.theta, self.dual)
        self.domain.project(self.theta)


class Ftrl(Learner):
    """Follow-the-regularised-leader: θ ← argmin of B(θ‖φ)/η + the losses so far.

    A leader that cannot be certified is NaN. To adapt by the biased regularisation of Evgeniou and
    Pontil (2004), only the last leader is solved.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.objective, self.solver = Objective(problem, regularised=True), _leader_solver(problem)
        self.waits, self.room = problem.adaptation == "regularised", problem.longest
        self.z, self.slope = scratch(problem.domain.shape[0]), scratch(problem.domain.shape[0])

    def step(self, x: Array, y: float, slope: Array) -> None:
        objective = self.objective
        if self.seen == 1:
            objective.restart(self.phi, self.eta)
        if self.seen > self.room:
            raise ValueError("`ftrl` can learn each row only once")
        objective.add(x, y, 1.0)
        if not objective.single:
            scores(self.z, self.phi, x)
            objective.scale += abs(objective.loss.evaluate(self.z, y, self.slope))
        self.solver.admit(objective, x, slope)
        if self.seen == self.rows or not self.waits:
            certified = self.solver.solve(objective)
            if not everywhere(certified):
                scale(objective.theta, where(certified, 1.0, math.nan))
            copy(self.theta, objective.theta)


def _leader_solver(problem: Problem) -> Solver:
    if isinstance(problem.loss, Linear):
        return Linearised(problem)
    steps = max(LEADER_STEPS, 5 * math.prod(problem.domain.shape))
    smooth = GramDescent if isinstance(problem.domain, Ball) else SpectralDescent
    kind = DualAscent if isinstance(problem.loss, Kinked) else smooth
    first = kind(problem, SINGLE_STEPS if problem.dtype == np.float32 else steps)
    last = barrier_method(problem) if problem.thorough else None
    return Chain(first, last(problem)) if last else first


LEARNERS: dict[LearnerName, type[Learner]] = {"ogd": Ogd, "omd": Omd, "ftrl": Ftrl}
