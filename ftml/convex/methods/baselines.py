"""The paper's baselines, which hold φ and the guess still."""

from math import sqrt
from typing import Literal

from ftml.convex.arithmetic import Array, blend
from ftml.convex.method import MetaLearner
from ftml.convex.parts import Curves


class Baseline(MetaLearner):
    """A fixed φ and guess. `single_task` has the domain's centre and the distance to its edge.

    `omniscient` has the best ones in hindsight, and so is told every task's optimum in advance.
    """

    type: Literal["single_task", "omniscient"]

    @property
    def foresees(self) -> bool:
        return self.type == "omniscient"

    def start(self) -> None:
        self.guess = self.domain.reach
        self.curves = Curves("guess", "step_size", "distance", "regret_bound")

    def begin_task(self, rows: int) -> None:
        self.within.restart(self.phi, self.guess / (self.lipschitz * sqrt(rows)), rows)
        self.curves.guess, self.curves.step_size = self.guess, self.within.eta

    def end_task(self, rows: int, optimum: Array) -> None:
        self.curves.regret_bound = self.within.bound(optimum)
        self.curves.distance = self.domain.distance(optimum, self.phi)

    def foresee(self, optima: Array, sizes: Array) -> None:
        weight = 0.0
        for t in range(len(sizes)):
            weight += sqrt(sizes[t])
            blend(self.phi, sqrt(sizes[t]) / weight, optima[t])
        self.domain.interior(self.phi)
        # Identical optima would give η = 0, and a bound of 0/0.
        self.guess = 1e-12 * self.domain.reach
        for t in range(len(sizes)):
            self.guess = max(self.guess, self.domain.distance(optima[t], self.phi))
