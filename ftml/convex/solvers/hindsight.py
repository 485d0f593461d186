"""The best fixed parameters in hindsight. Solvers are tried in turn until one proves them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ftml.convex.arithmetic import Array, like, where
from ftml.convex.compile.kernels import Kernel, output
from ftml.convex.compile.lanes import expect, fetch, greatest, lanes_at_once, put
from ftml.convex.geometries import Ball, Box, Simplex
from ftml.convex.losses import Kinked, Linear, Squared
from ftml.convex.problem import Problem
from ftml.convex.solvers.barrier import barrier_method
from ftml.convex.solvers.box import BoxDescent
from ftml.convex.solvers.dual import DualAscent
from ftml.convex.solvers.gradient import SpectralDescent
from ftml.convex.solvers.least_squares import ball_least_squares
from ftml.convex.solvers.objective import Linearised, Objective, Solver
from ftml.convex.state import Compilable, scratch
from ftml.convex.tasks import Tasks
from ftml.runtime.threads import pieces, threads

# The steps that a first-order solver gets before the next is tried. float32 and least squares have
# a cheap solver behind them, and a box often has ties, which no steps would break.
SINGLE_STEPS, SQUARED_STEPS, BOX_STEPS, BALL_STEPS, OTHER_STEPS = 40, 30, 200, 300, 5000
# A SIMD vector's tasks of more numbers would take too much memory.
SIMD_NUMBERS = 2**20
# The multiply-adds in one pass over the tasks that are solved between two pauses.
PIECE = 2**25


class Solving(Compilable):
    """The kernel that solves one task, from the centre or, if `warm`, from the θ that it has."""

    def __init__(self, solver: type[Solver], steps: int, warm: bool, problem: Problem) -> None:
        self.objective, self.solver = Objective(problem, regularised=False), solver(problem, steps)
        self.centre, self.x = problem.domain.centre(), scratch(problem.domain.shape[1])
        self.warm = warm

    def run(self, index: int, chosen: Array, tasks: Tasks, theta: Array, facts: Array) -> None:
        task, objective, x = chosen[index], self.objective, self.x
        start, size = tasks.starts[task], tasks.sizes[task]
        objective.restart(self.centre, 1.0)
        for i in range(greatest(size)):
            expect(tasks.x, tasks.order[start + min(size - 1, i + 1)])
            row = tasks.order[start + min(size - 1, i)]
            fetch(x, tasks.x, row)
            objective.add(x, like(x, tasks.y[row]), like(x, i < size))
        for turn in range(1 + self.warm):
            if turn:
                fetch(objective.theta, theta, task)
            objective.scale += (turn == 0) * objective.measure()
        certified = self.solver.solve(objective)
        put(theta, task, objective.theta)
        facts[0][task] = where(certified, objective.value, math.nan)
        facts[1][task] = objective.pressure()


class Hindsight:
    """The optima of some tasks, which `solve` finds.

    Attributes:
        theta: Each task's optimum, flattened.
        loss: Its total loss, or NaN if no solver could certify it.
        pressure: −⟨∇L(θ), θ⟩, which on a ball is r² times the constraint's Lagrange multiplier.
    """

    def __init__(self, problem: Problem, tasks: Tasks, planted: Sequence[Array] = ()) -> None:
        self.problem, self.tasks, self._planted = problem, tasks, planted
        count, parameters = len(tasks.sizes), math.prod(problem.domain.shape)
        self.theta = output(problem, count, parameters, dtype=problem.dtype)
        self._facts = output(problem, 2, count)
        self._facts.fill(np.nan)
        self.loss, self.pressure = self._facts

    def solve(self) -> Iterator[float]:
        """Yields the share done."""
        for _ in self._stages():
            yield 1 - float(np.isnan(self.loss).mean())
        self.theta[np.isnan(self.loss)] = self.problem.domain.centre().ravel()

    def _stages(self) -> Iterator[None]:
        """Each stage takes the tasks that the earlier, cheaper ones have left."""
        loss, domain = self.problem.loss, self.problem.domain
        kinked, single = isinstance(loss, Kinked), self.problem.dtype == np.float32
        if isinstance(loss, Linear):
            yield from self._try(Linearised, self._left())
        elif self._planted and not kinked:
            # Solving afresh would be off by more than the rounding that decides a tie with a guess.
            np.concatenate(self._planted, out=self.theta.reshape(-1, *domain.shape))
            yield from self._try(SpectralDescent, self._left(), SINGLE_STEPS, single, warm=True)
        if single:
            yield from self._try(SpectralDescent, self._left(), SINGLE_STEPS, single)
        if not len(left := self._left()):
            return
        if isinstance(domain, Ball) and isinstance(loss, Squared):
            yield from self._try(SpectralDescent, left, SQUARED_STEPS)
            for some, x, y in self.tasks.alike(left := self._left()):
                self.theta[some] = ball_least_squares(x, y, domain.size)
                yield
            yield from self._try(Solver, left, warm=True)
        elif isinstance(domain, Ball):
            # The more unknowns, the more of these steps one Newton step is worth.
            steps = max(BALL_STEPS, 5 * self.theta.shape[1])
            yield from self._try(DualAscent if kinked else SpectralDescent, left, steps)
        elif isinstance(domain, Box) and not kinked:
            yield from self._try(BoxDescent, left, BOX_STEPS)
        elif not (kinked or isinstance(domain, Simplex)):
            yield from self._try(SpectralDescent, left, OTHER_STEPS)
        yield from self._last_resort()

    def _last_resort(self) -> Iterator[None]:
        domain, left = self.problem.domain, self._left()
        short = (self.tasks.sizes[left] < domain.shape[1]) & isinstance(domain, Ball)
        for some, x, y in self.tasks.alike(left[short]):
            # The optimum lies in the span of the rows, and a ball looks the same in any basis.
            basis, rows = np.linalg.qr(x.mT)
            ball = Ball(type="ball", radius=domain.size).sized(domain.shape[0], x.shape[1])
            problem = replace(self.problem, domain=ball, longest=x.shape[1], dtype=np.float64)
            spanned = Hindsight(problem, Tasks.of(rows.mT, y))
            yield from spanned._last_resort()
            theta = spanned.theta.reshape(len(some), *ball.shape) @ basis.mT
            self.theta[some], self._facts[:, some] = theta.reshape(len(some), -1), spanned._facts
        if len(left[~short]) and (solver := barrier_method(self.problem)):
            yield from self._try(solver, left[~short])

    def _left(self) -> Array:
        """Longest first, so that tasks which run together are of like size."""
        left = np.flatnonzero(np.isnan(self.loss))
        return left[np.argsort(-self.tasks.sizes[left], kind="stable")] if len(left) else left

    def _try(
        self,
        solver: type[Solver],
        chosen: Array,
        steps: int = 0,
        single: bool = False,
        warm: bool = False,
    ) -> Iterator[None]:
        if not len(chosen):
            return
        sizes, numbers = self.tasks.sizes[chosen], self.theta.shape[1]
        dtype = np.float32 if single else np.float64
        problem = replace(self.problem, longest=int(sizes[0]), dtype=dtype)
        small = problem.longest * problem.domain.shape[1] + numbers <= SIMD_NUMBERS
        kinds = [kind for kind in solver.kinds if small or kind != "simd"]
        key = solver.__name__, steps, warm
        kernel = Kernel(partial(Solving, solver, steps, warm), problem, *kinds, key=key)
        work = (sizes + 8) * (numbers + 30) * (1 if kinds else 50)
        unit = threads() * (lanes_at_once(dtype) if kinds else 1)
        for piece in pieces(work, PIECE * problem.breadth, unit):
            kernel(piece.stop - piece.start, chosen[piece], self.tasks, self.theta, self._facts)
            yield
