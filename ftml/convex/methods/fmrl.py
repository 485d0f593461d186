"""Follow-the-Meta-Regularized-Leader (FMRL), the paper's method."""

from math import sqrt
from typing import Annotated, Literal

from pydantic import Field

from ftml.components import Positive
from ftml.convex.arithmetic import Array, blend, distance, where
from ftml.convex.method import MetaLearner
from ftml.convex.state import Curves

# A target on the edge of the guess has not exceeded it. Rounding must not decide otherwise.
TIE = 1 + 1e-6
CURVES = "guess", "step_size", "distance", "regret_bound", "target_error", "gradients"


class Fmrl(MetaLearner):
    """Follow-the-Meta-Regularized-Leader: the type names the target that φ follows.

    It learns where a within-task learner should start, φ, and how far the tasks lie from there, D.
    On task t, of m rows, the learner runs from φ with the step size η = D / (G √m). Afterwards

        D ← growth · D, if the task's target u_t lies further than D from φ, and
        φ ← the mean of u_1, …, u_t, weighted by √m.

    The mean regret then approaches O(G D* √m), where D* is the diameter of the tasks' optima,
    in place of the diameter of the whole domain (Khodak, Balcan and Talwalkar, Provable
    Guarantees for Gradient-Based Meta-Learning, ICML 2019).

    Args:
        type: `fal` follows each task's optimum, `fli_last` the learner's last iterate, and
            `fli_average` its mean iterate. `strawman` starts from the previous task's optimum.
        learner: The within-task learner: `ogd`, `omd` or `ftrl`.
        guess: The first D.
        growth: What D is multiplied by when it proves too small.
        step_scale: Multiplies η.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 60, "features": 10}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["fal"], "seeds": 8})
        >>> _, regret = report.runs("fal").curve("regret")
        >>> bool(regret[:, -10:].mean() < regret[:, :10].mean())
        True
    """

    type: Literal["fal", "fli_last", "fli_average", "strawman"]
    guess: Positive = 0.1
    """D_1, the first guess at how far a task's target lies from φ."""
    growth: Annotated[float, Field(ge=1, le=1e3)] = 2.0
    """The guess is multiplied by this whenever it proves too small."""
    step_scale: Positive = 1.0
    """Multiplies η. The paper has 1."""

    finals = ("doublings",)

    @property
    def learns_from_rows(self) -> bool:
        return self.type not in ("fal", "strawman")

    def start(self) -> None:
        self.weight = self.doublings = 0.0
        self.within.averages = self.type == "fli_average"
        self.curves = Curves(*CURVES)
        self.curves.hidden = ("gradients",) if "fli" in self.type else ("gradients", "target_error")

    def begin_task(self, rows: int) -> None:
        """1. Run the learner from φ_t, with η_t = D_t / (G √m_t)."""
        eta = self.guess / (self.lipschitz * sqrt(rows))
        self.within.restart(self.phi, self.step_scale * eta, rows)
        self.curves.guess, self.curves.step_size = self.guess, self.within.eta

    def end_task(self, rows: int, optimum: Array) -> None:
        # 2. The target u_t is the task's optimum, or the learner's last or mean iterate.
        target = optimum
        if self.type == "fli_last" or self.type == "fli_average":
            target = self.within.mean if self.within.averages else self.within.theta
            self.curves.target_error = distance(target, optimum)
        self.curves.regret_bound = self.within.bound(optimum)
        self.curves.gradients = self.within.gradients
        self.curves.distance = self.domain.distance(target, self.phi)

        # 3. If u_t lies further than D_t from φ_t, the guess grows.
        growth = where(self.curves.distance > self.guess * TIE, self.growth, 1)
        self.guess *= growth
        self.doublings += growth > 1

        # 4. φ moves to the mean of the targets so far, weighted by √m; the strawman's, to the last.
        self.weight += sqrt(rows)
        self.domain.interior(target)
        blend(self.phi, 1 if self.type == "strawman" else sqrt(rows) / self.weight, target)
