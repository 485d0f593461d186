"""Predicting many rows from a model that is linear in their columns, without encoding them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

NUMBER, MISSING = -1, -2
"""What a term has in place of a level, if it is a number or the mark of a missing one."""


@dataclass(frozen=True, eq=False)
class LinearForm:
    """A constant, then a coefficient for each term: a column's number, or the mark of a level."""

    column: Integers
    """Each term's column. The first term is the constant."""
    level: Integers
    """The category that it marks, or `NUMBER` or `MISSING`."""
    shared: Floats
    """The coefficients to which a known task's effects are added."""
    new: Floats
    """The coefficients of a new task."""
    varying: Integers
    """The terms in which tasks differ. The constant is the first."""
    effects: Floats
    """[varying, tasks]"""
    bounds: tuple[float | None, float | None] = (None, None)

    def predict(
        self, sources: Sequence[NDArray[Any]], tasks: Integers, limits: Floats, out: Floats
    ) -> bool:
        """Writes a block's predictions to `out`, and says whether it could.

        It cannot if a cell is missing or past its `limits`, or if only some of the tasks are new.
        """
        distinct = tasks if tasks.strides[0] else tasks[:1]  # One task comes as a broadcast.
        first, last = distinct.min(), distinct.max()
        if first < 0 <= last or last >= self.effects.shape[1]:
            return False
        coefficients = self.new if last < 0 else self.shared.copy()
        if first == last >= 0:
            coefficients[self.varying] += self.effects[:, first]
        numbers, slopes = self.level == NUMBER, np.zeros(len(sources) + 1)
        slopes[self.column[numbers]] = coefficients[numbers]
        x = np.array(sources, np.float64).reshape(len(sources), len(out))
        if not ((limits[0] <= x.min(1)) & (x.max(1) <= limits[1])).all():
            return False
        np.matmul(slopes[:-1], x, out=out)
        out += slopes[-1]
        for at in dict.fromkeys(self.column[self.level >= 0].tolist()):
            table = np.zeros(int(limits[1, at]) + 1)
            marks = (self.column == at) & (self.level >= 0)
            table[self.level[marks]] = coefficients[marks]
            out += table.take(sources[at])
        for term, effects in zip(self.varying, self.effects, strict=True) if first < last else ():
            if not term:
                out += effects.take(tasks)
            elif (level := self.level[term]) != MISSING:
                values = x[self.column[term]]
                out += effects.take(tasks) * (values if level == NUMBER else values == level)
        if self.bounds != (None, None):
            np.clip(out, self.bounds[0], self.bounds[1], out=out)
        return True
