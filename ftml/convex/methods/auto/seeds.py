"""What is learned across tasks, for many seeds at once."""

import copy
from typing import Self

import numpy as np

from ftml.convex.arithmetic import Array


class BySeed:
    """An object whose arrays have the seeds on their first axis, and are changed in place."""

    def arrays(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def of(self, seeds: slice | Array) -> Self:
        """A slice shares the arrays, and indices copy them."""
        some = copy.copy(self)
        vars(some).update({name: values[seeds] for name, values in self.arrays().items()})
        return some
