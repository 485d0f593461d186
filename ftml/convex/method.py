"""What a convex method is. The evaluator calls these functions, and nothing else of it."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import ConfigDict

from ftml.components import Component, Labelled
from ftml.convex.arithmetic import Array
from ftml.convex.geometries import Geometry
from ftml.convex.learners import LEARNERS, Learner, LearnerName
from ftml.convex.losses import Loss
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, Curves

MAX_LEADER_ROWS = 20_000
HOOKS = "start", "begin_task", "play", "learn", "end_task", "adapt", "foresee"
RESERVED = {"problem", "seed", "consulted", "lipschitz", "loss", "domain", "adaptation", "curves"}
RESERVED |= {"outputs", "features", "longest", "phi", "within", "random"}

Limit = tuple[int, int, str]
"""A count, the most that it may be, and what it counts."""


class Method(Compilable, Labelled, Component):
    """An online learner of many tasks, written for one seed. Derive from it to add a method.

    Its fields are its settings, and its `type` is the name by which a spec chooses it. `start` runs
    once, as plain Python, and whatever numbers and arrays it sets are the method's state. For each
    task the evaluator then calls `begin_task`, `play` and `learn` for each row, and `end_task`.
    Those four are compiled. To choose only where each task starts, derive from `MetaLearner`.

    Attributes:
        phi: An array [outputs, features] for the start that is learned, at first the centre.
        loss: The spec's `Loss`.
        domain: The spec's `Geometry`. Every play must lie in it.
        outputs: The rows of θ: the number of classes, or 1.
        features: The columns of θ.
        longest: The most rows that a task has.

    Example:
        >>> from typing import Literal
        >>> import ftml
        >>> class NeverReset(Method):
        ...     type: Literal["never_reset"]
        ...     rate: float = 0.1
        ...
        ...     def play(self, x):
        ...         return self.phi
        ...
        ...     def learn(self, x, y, slope):
        ...         self.domain.step(self.phi, self.rate, slope, x)
        >>> data = {"synthetic": {"tasks": 5, "features": 4}}
        >>> spec = {"kind": "regret", "data": data, "methods": ["never_reset"], "seeds": 1}
        >>> _, regret = ftml.run(spec, compiled=False).runs("never_reset").curve("regret")
        >>> bool(regret[0, -1] < regret[0, 0])
        True
    """

    model_config = ConfigDict(frozen=False)
    role = "method"
    given: ClassVar[tuple[str, ...]] = ("outputs", "features", "longest")
    finals: ClassVar[tuple[str, ...]] = ()
    """Numbers of its state to report as final metrics."""
    double: ClassVar[bool] = False
    """Whether it needs float64 even where the losses do not."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name in RESERVED & cls.model_fields.keys():
            raise TypeError(f"{cls.__name__} has a setting `{name}`, a name that ftml itself uses")
        missing = [hook for hook in HOOKS if hook not in vars(cls)]
        for name in (name for name, value in vars(cls).items() if callable(value)):
            for hook in get_close_matches(name, missing, 1, 0.88):
                raise TypeError(f"{cls.__name__} defines `{name}`: did you mean `{hook}`?")
        super().__pydantic_init_subclass__(**options)

    def start(self) -> None:
        """Set the state before the first task. `phi` is already the centre of the domain."""

    def begin_task(self, rows: int) -> None:
        """A task of so many rows begins."""

    def play(self, x: Array) -> Array:
        """θ [outputs, features] for this row, whose target is still unknown."""
        raise NotImplementedError

    def learn(self, x: Array, y: float, slope: Array) -> None:
        """The row's target, and the loss's slope at the play. The gradient is slope ⊗ x."""

    def end_task(self, rows: int, optimum: Array) -> None:
        """The task is over, and these were its best parameters in hindsight."""

    if TYPE_CHECKING:
        # A method need not have these two.

        def adapt(self, x: Array, y: Array, theta: Array) -> None:
            """Write θ for a held-out task from all its examples, in place of playing them."""

        def foresee(self, optima: Array, sizes: Array) -> None:
            """Be told every task's optimum before the first. Its results say that it was."""

    def check(self, loss: Loss | None, domain: Geometry) -> None:
        """Raise an `InputError`, naming the setting at fault, if it cannot run with these."""

    def limits(self, outputs: int, features: int, longest: int) -> Iterator[Limit]:
        """What a problem of this size would need, for it to be refused before it runs."""
        yield from ()

    def work(self, outputs: int, features: int, rows: Array) -> Array:
        """Roughly the multiply-adds for tasks of these sizes. Batches are planned from it."""
        return (rows + 2.0) * (4 * outputs * features + 200)

    def memory(self, outputs: int, features: int, tasks: int) -> int:
        """Roughly the bytes that one seed takes, where that is more than a few θ."""
        return 0

    @property
    def regularises(self) -> bool:
        """Whether it can adapt to a held-out task as `adapt: regularised` asks."""
        return self.delegates or hasattr(self, "adapt")

    @property
    def delegates(self) -> bool:
        """Whether it leaves every row to a within-task learner."""
        return False

    @property
    def learns_from_rows(self) -> bool:
        """Whether playing a task's rows changes what it takes to the next task."""
        return True

    @property
    def foresees(self) -> bool:
        return hasattr(self, "foresee")

    @cached_property
    def random(self) -> np.random.Generator:
        """A generator that the seed fixes, for use in `start`."""
        self.consulted.add("seed")
        return np.random.default_rng([*self.seed, 2])

    @property
    def lipschitz(self) -> float:
        """G, a bound on the norm of every gradient."""
        self.consulted.add("lipschitz")
        return float(vars(self)["lipschitz"])

    def started(self, problem: Problem, lipschitz: float, seed: int = 0) -> Self:
        """A copy that is ready for its first task."""
        method = self.model_copy()
        method.prepare(problem, lipschitz, seed)
        method.start()
        return method

    def prepare(self, problem: Problem, lipschitz: float, seed: int) -> None:
        """Set the attributes that `start` finds in place."""
        self.problem, self.seed, self.consulted = problem, (seed,), set[str]()
        vars(self)["lipschitz"] = float(lipschitz)
        self.loss, self.domain = problem.loss.model_copy(), problem.domain.model_copy()
        (self.outputs, self.features), self.longest = problem.domain.shape, problem.longest
        self.adaptation, self.curves = problem.adaptation or "mean", Curves()
        self.phi = problem.domain.centre()


class MetaLearner(Method):
    """A method that only chooses where a within-task learner starts, and with what step size.

    Its `begin_task` calls `self.within.restart(phi, eta, rows)`, and the learner plays the rows.

    Args:
        learner: `ogd` is online gradient descent, `omd` lazy mirror descent, and `ftrl`
            follow-the-regularised-leader.

    Example:
        >>> from typing import Literal
        >>> import ftml
        >>> from ftml.convex.arithmetic import blend
        >>> class Halfway(MetaLearner):
        ...     type: Literal["halfway"]
        ...
        ...     def begin_task(self, rows):
        ...         self.within.restart(self.phi, 0.1, rows)
        ...
        ...     def end_task(self, rows, optimum):
        ...         blend(self.phi, 0.5, optimum)
        >>> data = {"synthetic": {"tasks": 5, "features": 4}}
        >>> spec = {"kind": "regret", "data": data, "methods": ["halfway"], "seeds": 1}
        >>> _, regret = ftml.run(spec, compiled=False).runs("halfway").curve("regret")
        >>> bool(regret[0, -1] < regret[0, 0])
        True
    """

    learner: LearnerName = "ogd"

    @property
    def delegates(self) -> bool:
        return (type(self).play, type(self).learn) == (MetaLearner.play, MetaLearner.learn)

    def play(self, x: Array) -> Array:
        return self.within.theta

    def learn(self, x: Array, y: float, slope: Array) -> None:
        self.within.learn(x, y, slope)

    def limits(self, outputs: int, features: int, longest: int) -> Iterator[Limit]:
        if self.learner == "ftrl":
            yield longest, MAX_LEADER_ROWS, "rows in one task for `ftrl`"

    def work(self, outputs: int, features: int, rows: Array) -> Array:
        passes = 1 + (self.learner == "ftrl") * (rows + 16)
        return np.asarray(super().work(outputs, features, rows) * passes)

    def prepare(self, problem: Problem, lipschitz: float, seed: int) -> None:
        super().prepare(problem, lipschitz, seed)
        name = "ftrl" if problem.adaptation == "regularised" else self.learner
        self.within: Learner = LEARNERS[name](problem)
