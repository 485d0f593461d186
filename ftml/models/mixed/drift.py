"""How a task's level may move along the order column: a sum of Gaussian processes.

Time is scaled so that training runs from 0 to 1.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ftml.models.mixed.observations import Array, Observations

PARTS = 5
"""The number of `kernels`."""
MANY_PAIRS = 4096
FARTHEST = 1e3
"""Times further off than this many training spans count as that far, to keep covariances exact."""


def walks(s: Any, t: Any, backwards: bool = False) -> list[Any]:
    """The covariances of a random walk that starts at 0, and of its integral, which is 1 at time 1.

    They run `backwards` too, which matters only if both times can be negative.
    """
    walk = np.maximum(np.minimum(s, t), 0)
    if backwards:
        walk -= np.minimum(np.maximum(s, t), 0)
    return [walk, walk * ((1.5 * s) * t - 0.5 * walk * walk)]


@dataclass(frozen=True)
class DriftProcess:
    """The prior of a task's drift. Calling it gives the scaled time of each row."""

    column: int
    origin: float
    span: float
    step: float
    """The usual gap between a task's rows, in scaled time."""

    @classmethod
    def fit(cls, rows: Observations, column: int, low: float, high: float) -> Self | None:
        """From canonical rows. There is none unless some task has rows at two times."""
        gaps = np.diff(rows.x[:, column])[np.diff(rows.task) == 0]
        if not len(gaps := gaps[gaps > 0]) or not low < high:
            return None
        return cls(column, low, high - low, min(1.0, float(np.median(gaps)) / (high - low)))

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.scaled(x[..., self.column]))

    def scaled(self, times: Any) -> Any:
        """A missing time is the middle of training."""
        time = (times - self.origin) / self.span
        return np.where(np.isnan(time), 0.5, time).clip(-FARTHEST, FARTHEST)

    def kernels(self, s: Any, t: Any, early: bool = False) -> list[Any]:
        """A walk, a smooth trend, and short, long and smooth departures that fade.

        `early` is as `reach` has it.
        """
        gap = abs(s - t)
        smooth = gap * self.step**-0.5
        fading = np.exp(gap * (-0.5 / self.step)), np.exp(-gap), (1 + smooth) * np.exp(-smooth)
        # They start a step early. Were the first time exact, a baseline column would fit it
        # perfectly, and the likelihood would have no maximum.
        return [*walks(s + self.step, t + self.step, early), *fading]

    def reach(self, s: Array) -> tuple[bool, bool]:
        """Whether any of these times is before the walks start, and any is outside of training."""
        first, last = float(s.min(initial=0)), float(s.max(initial=0))
        return first < -self.step, first < 0 or last > 1

    def covariance(self, variances: Array, s: Array, t: Array) -> Array:
        """The covariance between times `s` and `t`, which are broadcast together.

        The last two variances go on with the level that all tasks share, where training ends.
        """
        if (pairs := np.broadcast(s, t).size) > max(MANY_PAIRS, s.size + t.size):
            # Tasks are often measured at the same few times, whose covariances can be looked up.
            (lefts, left), (rights, right) = (np.unique(a, return_inverse=True) for a in (s, t))
            if 4 * len(lefts) * len(rights) < pairs:
                table = self.pairwise(variances, lefts[:, None], rights, *self.reach(lefts))
                return np.asarray(table.take(left * len(rights) + right))
        return np.asarray(self.pairwise(variances, s, t, *self.reach(s)))

    def pairwise(self, variances: Array, s: Any, t: Any, early: bool, outside: bool) -> Any:
        """The same, worked out for each pair. The `reach` of `s` spares the parts that are 0."""
        parts = self.kernels(s, t, early)
        if outside:
            parts += walks(s - s.clip(0, 1), t - t.clip(0, 1), backwards=True)
        total, *others = (np.multiply(a, v, out=a) for a, v in zip(parts, variances, strict=False))
        for part in others:
            total += part
        return total
