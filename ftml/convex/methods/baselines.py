"""Baselines: the paper's two, which hold φ and the guess still, and two that never adapt."""

from math import sqrt
from typing import Literal

from ftml.components import Positive
from ftml.convex.arithmetic import Array, blend
from ftml.convex.method import MetaLearner, Method
from ftml.convex.state import Curves


class Baseline(MetaLearner):
    """A within-task learner whose start φ and distance D never change.

    These are the two ends between which `fal` lies. Each task is played from φ with the step size
    η = D / (G √m), as in Khodak, Balcan and Talwalkar (ICML 2019).

    Args:
        type: `single_task` has the domain's centre and the distance to its edge. `omniscient` has
            the optima's mean and their greatest distance from it, and so is told every task's
            optimum in advance.
        learner: The within-task learner: `ogd`, `omd` or `ftrl`.
        step_scale: Multiplies η.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 60, "features": 10}}
        >>> spec = {"kind": "regret", "data": data, "methods": ["single_task"], "seeds": 8}
        >>> report = ftml.run(spec)
        >>> _, regret = report.runs("single_task").curve("regret")
        >>> bool((regret <= report.groups[0].curve("regret_bound")[1]).all())
        True
    """

    type: Literal["single_task", "omniscient"]
    step_scale: Positive = 1.0
    """Multiplies η. The paper has 1."""

    @property
    def foresees(self) -> bool:
        return self.type == "omniscient"

    @property
    def learns_from_rows(self) -> bool:
        return self.type not in ("single_task", "omniscient")

    def start(self) -> None:
        self.guess = self.domain.reach
        self.curves = Curves("guess", "step_size", "distance", "regret_bound")

    def begin_task(self, rows: int) -> None:
        eta = self.guess / (self.lipschitz * sqrt(rows))
        self.within.restart(self.phi, self.step_scale * eta, rows)
        self.curves.guess, self.curves.step_size = self.guess, self.within.eta

    def end_task(self, rows: int, optimum: Array) -> None:
        self.curves.regret_bound = self.within.bound(optimum)
        self.curves.distance = self.domain.distance(optimum, self.phi)

    def foresee(self, optima: Array, sizes: Array) -> None:
        _move_to_mean(self.phi, optima, sizes)
        self.domain.interior(self.phi)
        # Identical optima would give η = 0, and a bound of 0/0.
        self.guess = 1e-12 * self.domain.reach
        for t in range(len(sizes)):
            self.guess = max(self.guess, self.domain.distance(optima[t], self.phi))


class Frozen(Method):
    """Plays one θ for every row of every task, to show what adapting within a task is worth.

    Args:
        type: `frozen` plays the domain's centre. `frozen_omniscient` plays the optima's mean, and
            so is told every task's optimum in advance.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 60, "features": 10}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["frozen"], "seeds": 8})
        >>> _, regret = report.runs("frozen").curve("regret")
        >>> bool((regret > 0).all())
        True
    """

    type: Literal["frozen", "frozen_omniscient"]

    @property
    def foresees(self) -> bool:
        return self.type == "frozen_omniscient"

    @property
    def regularises(self) -> bool:
        return True

    def play(self, x: Array) -> Array:
        return self.phi

    def foresee(self, optima: Array, sizes: Array) -> None:
        _move_to_mean(self.phi, optima, sizes)


def _move_to_mean(phi: Array, optima: Array, sizes: Array) -> None:
    """The mean is weighted by √m, as the one that `fal` follows is."""
    weight = 0.0
    for t in range(len(sizes)):
        weight += sqrt(sizes[t])
        blend(phi, sqrt(sizes[t]) / weight, optima[t])
