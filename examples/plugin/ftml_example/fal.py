"""The paper's `fal`, written as a plug-in. It is a starting point for variations on it."""

from math import sqrt
from typing import Literal

from ftml.convex import Curves, MetaLearner
from ftml.convex.arithmetic import Array, blend, where


class MyFal(MetaLearner):
    type: Literal["my_fal"]
    guess: float = 0.1
    growth: float = 2.0

    def start(self) -> None:
        self.weight = 0.0
        self.curves = Curves("guess", "distance", "regret_bound")

    def begin_task(self, rows: int) -> None:
        self.within.restart(self.phi, self.guess / (self.lipschitz * sqrt(rows)), rows)

    def end_task(self, rows: int, optimum: Array) -> None:
        self.curves.guess, self.curves.regret_bound = self.guess, self.within.bound(optimum)
        self.curves.distance = self.domain.distance(optimum, self.phi)
        self.guess *= where(self.curves.distance > self.guess * (1 + 1e-6), self.growth, 1)
        self.weight += sqrt(rows)
        self.domain.interior(optimum)
        blend(self.phi, sqrt(rows) / self.weight, optimum)
