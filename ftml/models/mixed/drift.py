"""How a task's level may move along the order column: a sum of Gaussian processes.

Time is scaled so that training runs from 0 to 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ftml.models.mixed.observations import Array, Observations

PARTS = 5
"""The number of `kernels`."""
MANY_PAIRS = 4096
FARTHEST = 1e3
"""Times further off than this many training spans count as that far, to keep covariances exact."""


def walk(s: Array, t: Array) -> Array:
    """The covariance of a random walk that starts at 0, and runs both ways."""
    after = np.minimum(np.maximum(s, 0), np.maximum(t, 0))
    if s.min(initial=0) < 0 and t.min(initial=0) < 0:
        after -= np.maximum(np.minimum(s, 0), np.minimum(t, 0))
    return np.asarray(after)


def trend(s: Array, t: Array) -> Array:
    """The covariance of that walk's integral, scaled to be 1 at time 1."""
    near = walk(s, t)
    return np.asarray(near * ((1.5 * s) * t - 0.5 * near * near))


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
        time = (x[..., self.column] - self.origin) / self.span
        return np.where(np.isnan(time), 0.5, time).clip(-FARTHEST, FARTHEST)

    def kernels(self, s: Array, t: Array) -> list[Array]:
        """A walk, a smooth trend, and short, long and smooth departures that fade."""
        gap = abs(s - t)
        smooth = gap / np.sqrt(self.step)
        fading = np.exp(gap * (-0.5 / self.step)), np.exp(-gap), (1 + smooth) * np.exp(-smooth)
        # They start a step early. Were the first time exact, a baseline column would fit it
        # perfectly, and the likelihood would have no maximum.
        s, t = s + self.step, t + self.step
        return [walk(s, t), trend(s, t), *fading]

    def covariance(self, variances: Array, s: Array, t: Array) -> Array:
        """The covariance between times `s` and `t`, which are broadcast together.

        The last two variances go on with the level that all tasks share, where training ends.
        """
        if (pairs := np.broadcast(s, t).size) > max(MANY_PAIRS, s.size + t.size):
            # Tasks are often measured at the same few times, whose covariances can be looked up.
            (lefts, left), (rights, right) = (np.unique(a, return_inverse=True) for a in (s, t))
            if 4 * len(lefts) * len(rights) < pairs:
                table = self._covariance(variances, lefts[:, None], rights)
                return np.asarray(table.take(left * len(rights) + right))
        return self._covariance(variances, s, t)

    def _covariance(self, variances: Array, s: Array, t: Array) -> Array:
        parts = self.kernels(s, t)
        s, t = s - s.clip(0, 1), t - t.clip(0, 1)
        if s.any() and t.any():
            parts += [walk(s, t), trend(s, t)]
        total, *others = (np.multiply(a, v, out=a) for a, v in zip(parts, variances, strict=False))
        for part in others:
            total += part
        return np.asarray(total)
