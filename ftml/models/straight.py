"""Predicting many rows from a mixed model whose every task is a straight line in its columns.

That takes one matrix product, with a look-up for each category and each slope that varies.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ftml.models.mixed.families import Normal
from ftml.models.mixed.fitted import MixedFit
from ftml.models.mixed.terms import MOST_LEVELS

Floats = NDArray[np.float64]

INTERCEPT = -1


@dataclass(frozen=True, eq=False)
class Straight:
    constant: float
    slopes: Floats
    """For each column, with 0 for a category."""
    levels: dict[int, Floats]
    """For each category, the effect of each of its levels."""
    own: dict[tuple[int, int | None], Floats]
    """For each column and level that varies, the effect in each task, by its code."""
    limits: Floats
    """[2, columns]: the cells between which all this holds."""
    ends: tuple[float | None, float | None]
    """Of the target's scale."""

    @classmethod
    def of(cls, mixed: MixedFit, tasks: int, limits: Floats) -> Self | None:
        design, family = mixed.design, mixed.family
        if not isinstance(family, Normal) or design.process or design.width > len(design.terms):
            return None
        if any(
            transform.link != "identity"
            for transform in (family.transform, *design.terms.transforms)
        ):
            return None
        # Of very many categories, the rarest have no term.
        if sum(design.columns.levels) > MOST_LEVELS:
            return None
        found, own = mixed.explain(), {}
        slopes = np.zeros(len(design.columns.levels))
        levels = {at: np.zeros(count) for at, count in enumerate(design.columns.levels) if count}
        parts = zip(found.terms, found.coefficient[0], found.effects[0].T, strict=True)
        for (column, level), coefficient, effects in parts:
            if isinstance(level, str):
                continue  # The mark of a missing cell, which no row within the limits has.
            if level is not None:
                levels[column][level] = coefficient
            elif column != INTERCEPT:
                slopes[column] = coefficient
            if effects.any():
                own[column, level] = np.zeros(tasks)
                own[column, level][found.tasks] = effects
        return cls(found.coefficient[0, 0], slopes, levels, own, limits, (family.floor, family.top))

    def predict(self, x: Floats, tasks: NDArray[np.int64], out: Floats) -> bool:
        """From x [columns, rows]. False if a task is new, or a cell missing or past the limits."""
        distinct = tasks if tasks.strides[0] else tasks[:1]  # One task comes as a broadcast.
        first, (low, high) = distinct.min(), self.limits
        if first < 0 or not ((low <= x.min(1)).all() and (x.max(1) <= high).all()):
            return False
        constant, slopes, own = self.constant, self.slopes.copy(), dict(self.own)
        if first == distinct.max():
            for column in [column for column, level in own if level is None]:
                effect = own.pop((column, None))[first]
                constant += effect * (column == INTERCEPT)
                slopes[column] += effect * (column != INTERCEPT)
        np.matmul(slopes, x, out=out)
        out += constant
        for column, effects in self.levels.items():
            out += effects.take(x[column].astype(int))
        for (column, level), effects in own.items():
            added: NDArray[Any] = effects.take(tasks)
            if column != INTERCEPT:
                added *= x[column] if level is None else x[column] == level
            out += added
        if self.ends != (None, None):
            np.clip(out, self.ends[0], self.ends[1], out=out)
        return True
