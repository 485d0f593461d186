"""What a generator of tasks is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from ftml.components import Component
from ftml.convex.arithmetic import Array
from ftml.convex.geometries import Geometry
from ftml.convex.losses import Loss
from ftml.convex.problem import Problem

MAX_TASKS = 1_000_000
MAX_FEATURES = 10_000
MAX_CLASSES = 1_000


@dataclass(frozen=True)
class Request:
    """What one seed asks of a generator, as the argument of `Generator.draw`."""

    seed: int
    problem: Problem
    """Its `loss` and `domain`, and as `longest` the rows of a task that are played."""
    rows: int
    """The rows to draw for each task: a multiple of those played, since some may be held out."""

    @cached_property
    def random(self) -> np.random.Generator:
        """A NumPy generator that the seed fixes. Draw every random number from it."""
        return np.random.default_rng([self.seed, 3])


class Generator(Component):
    """A source of generated tasks. Derive from it, and write `draw`, to add one.

    Its fields are its settings, which a spec gives under `data.synthetic`, with its `type`.

    Args:
        tasks: How many tasks each seed gets.
        features: The length of a row.
        classes: How many classes there are, if the loss classifies.

    Example:
        >>> from typing import Literal
        >>> import ftml
        >>> class Quadrants(Generator):
        ...     type: Literal["quadrants"]
        ...
        ...     def draw(self, request):
        ...         x = request.random.normal(size=(self.tasks, request.rows, self.features))
        ...         return x, (x[..., 0] > 0) + 2 * (x[..., 1] > 0)
        >>> data = {"synthetic": {"type": "quadrants", "tasks": 5, "features": 10}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["fal"], "seeds": 8})
        >>> report.runs("fal").curve("regret")[1].shape
        (8, 5)
    """

    role = "generator"

    tasks: Annotated[int, Field(ge=1, le=MAX_TASKS)] = 500
    features: Annotated[int, Field(ge=2, le=MAX_FEATURES)] = 50
    classes: Annotated[int, Field(ge=2, le=MAX_CLASSES)] = 4
    """Read by the classification losses only."""

    def draw(self, request: Request) -> tuple[Array, ...]:
        """x [tasks, rows, features], and y [tasks, rows] as numbers or indices of classes.

        One that knows each task's optimum on a ball may give those third, to be certified.
        """
        raise NotImplementedError

    @property
    def ordered(self) -> bool:
        """Whether the order of its tasks means something, so that `shuffle` must keep it."""
        return True

    @property
    def stable_in_float32(self) -> bool:
        """Whether its rows have a norm of at most 1, and regrets large enough for float32."""
        return False

    def check(self, loss: Loss, domain: Geometry) -> None:
        """Raise an `InputError` if it cannot make tasks for these."""
