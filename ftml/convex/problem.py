"""What a method or a solver is told in advance."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from ftml.components import Component
from ftml.convex.geometries import Geometry
from ftml.convex.losses import Loss

Adaptation = Literal["mean", "last", "regularised"]


def settings_key(component: Component) -> Hashable:
    return type(component), repr(vars(component))


@dataclass(frozen=True)
class Problem:
    """The loss and the domain, with the sizes and the precision that they are to be run at."""

    loss: Loss
    domain: Geometry
    longest: int
    """No task has more rows."""
    dtype: type[np.floating[Any]] = np.float64
    device: str = "cpu"
    """Or `cuda:N`, or `python` to run a user's code uncompiled."""
    intercept: bool = False
    """Whether the last feature is constant."""
    adaptation: Adaptation | None = None
    """How to adapt, where the tasks are held-out ones."""
    thorough: bool = False
    """Whether quicker ways have failed, so that every solver is to be tried, in float64."""
    scored: bool = True
    """Whether the losses are wanted. A trial wants only what its training tasks teach."""
    compile_jobs: list[Callable[[], object]] | None = field(default_factory=list, compare=False)
    """Calls that compile the kernels of the run, should one be missing. None within such a call."""

    @property
    def key(self) -> Hashable:
        """All that it says, in a form that can be looked up."""
        given = self.longest, self.dtype, self.intercept, self.adaptation, self.thorough
        return *map(settings_key, (self.loss, self.domain)), *given, self.scored

    @property
    def on_cpu(self) -> Self:
        """The same problem, for a kernel that a GPU would not speed up."""
        return replace(self, device="cpu") if self.device.startswith("cuda") else self

    @property
    def breadth(self) -> int:
        """A GPU needs many times as much work at once."""
        return 64 if self.device.startswith("cuda") else 1
