"""The linear terms: an intercept, scaled numbers, marks of missing ones, and categories."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ftml.models.mixed.rows import Array, Columns

NUMBER, MISSING = -1, -2
FENCE = 2.0
"""A value is wild if it lies this many times the central 98% range beyond that range."""
LARGEST = 1e9
"""No number counts as more deviations than this, so that squares stay finite."""
MOST_LEVELS = 1024
"""All categories together get this many terms. The rarest levels of the largest go without."""


@dataclass(frozen=True, eq=False)
class Terms:
    """Term j is (value − centre[j]) / scale[j], or 0 where the value is missing or unseen."""

    column: Array
    """−1 for the intercept, which comes first."""
    level: Array
    """The category that it marks, or `NUMBER` or `MISSING`."""
    centre: Array
    scale: Array
    fences: Array
    """[2, columns]. They are narrow only on a side where training had a wild value."""

    @classmethod
    def fit(cls, x: Array, columns: Columns) -> Self:
        terms = [(-1, NUMBER, 0.0, 1.0)]
        fences, most = np.zeros((2, x.shape[1])), _most_levels(columns.levels)
        for j, levels in enumerate(columns.levels):
            values = np.ascontiguousarray(x[:, j])
            if levels:
                fences[:, j] = -1, levels
                terms += _category(j, values, levels, most, j in columns.groups)
                continue
            present = values[~np.isnan(values)]
            if len(present):
                low, high = (-np.inf, np.inf) if j == columns.order else _fences(present)
                present = present.clip(low, high)
                centre, scale = float(present.mean()), float(present.std())
                fences[:, j] = (
                    max(low, centre - LARGEST * scale),
                    min(high, centre + LARGEST * scale),
                )
            if len(present) and scale > 1e-14 * abs(centre):
                terms.append((j, NUMBER, centre, scale))
            else:
                fences[:, j] = np.finfo(float).min, np.finfo(float).max
            if 0 < len(present) < len(values):
                terms.append((j, MISSING, 1 - len(present) / len(values), 0.5))
        column, level, centres, scales = map(np.array, zip(*terms, strict=True))
        return cls(column, level, centres, scales, fences)

    def __len__(self) -> int:
        return len(self.column)

    def clip(self, x: Array) -> Array:
        return np.asarray(x.clip(*self.fences))

    def __call__(self, x: Array) -> Array:
        """[rows, terms], from clipped rows."""
        result = x.take(self.column, 1) if x.shape[1] else np.empty((len(x), 1))
        if (marks := self.level == MISSING).any():
            result[:, marks] = np.isnan(result[:, marks])
        if (marks := self.level >= 0).any():
            codes = result[:, marks]
            result[:, marks] = np.where(codes >= 0, codes == self.level[marks], np.nan)
        result -= self.centre
        result /= self.scale
        np.putmask(result, np.isnan(result), 0)
        result[:, 0] = 1
        return result


def _fences(values: Array) -> tuple[float, float]:
    if len(values) < 50:
        return -np.inf, np.inf
    some = np.sort(values[:: len(values) // 20_000 + 1])
    tail = -(-len(some) // 100)
    low, high = float(some[tail]), float(some[-1 - tail])
    if low == high:
        return -np.inf, np.inf
    low, high = low - FENCE * (high - low), high + FENCE * (high - low)
    return low if values.min() < low else -np.inf, high if values.max() > high else np.inf


def _most_levels(levels: tuple[int, ...]) -> int:
    most = MOST_LEVELS
    while most > 8 and np.minimum(levels, most).sum() > MOST_LEVELS:
        most -= 8
    return most


def _category(
    column: int, codes: Array, levels: int, most: int, group: bool
) -> list[tuple[int, int, float, float]]:
    """The levels share the variance of one number. Groups are not centred: 0 is a new group."""
    counts = np.bincount(codes[codes >= 0].astype(int), minlength=levels)
    seen = np.sort(np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))])
    if len(seen) < 2:
        return []
    if group:
        return [(column, int(level), 0.0, 1.0) for level in seen]
    shares = counts / counts.sum()
    if len(seen) == 2:
        return [(column, int(seen[1]), shares[seen[1]], 0.5)]
    return [(column, int(level), shares[level], 1.0) for level in seen]
