"""The linear terms: an intercept, scaled numbers, marks of missing ones, and categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ftml.models.formula import MISSING as MISSING
from ftml.models.formula import NUMBER as NUMBER
from ftml.models.formula import TermList
from ftml.models.mixed.observations import Array, ColumnRoles
from ftml.models.mixed.transformations import REACH, Transformation

FENCE = 2.0
"""A value is wild if it lies this many times the central 98% range beyond that range."""
LARGEST = 1e9
"""No number counts as more deviations than this, so that squares stay finite."""
MOST_LEVELS = 1024
"""All categories together get this many terms. The rarest levels of the largest go without."""


@dataclass(frozen=True, eq=False)
class Terms(TermList):
    """The terms of a table, with the way in which its columns are read."""

    fences: Array
    """[2, columns]. They are finite only on a side where training had a wild value."""
    transforms: tuple[Transformation, ...]
    """The scale on which each column is read."""

    @classmethod
    def fit(cls, x: Array, columns: ColumnRoles, link: str) -> Self:
        """Positive columns with a long upper tail are read through the `link`, as the target is.

        A target in proportion to such a column is then still a straight line in it, and stays
        so past the range of training, where both scales go on as lines.
        """
        transforms = [Transformation()] * x.shape[1]
        terms = [(-1, NUMBER, 0.0, 1.0)]
        fences, most = (
            np.outer([-np.inf, np.inf], np.ones(x.shape[1])),
            _most_levels(columns.levels),
        )
        for j, levels in enumerate(columns.levels):
            values = np.ascontiguousarray(x[:, j])
            if levels:
                terms += _category(j, values, levels, most, j in columns.groups)
                continue
            present = values[~np.isnan(values)]
            if link in REACH and j != columns.order and _long_tailed(present):
                low, high = present[present > 0].min() / 2, REACH[link] * present.max()
                transforms[j] = Transformation(link, float(low), float(high))
            elif j != columns.order:
                fences[:, j] = _fences(present)
            read = transforms[j](present.clip(*fences[:, j])) if len(present) else np.zeros(1)
            if (scale := read.std()) > 1e-14 * abs(centre := read.mean()):
                terms.append((j, NUMBER, centre, scale))
            if 0 < len(present) < len(values):
                terms.append((j, MISSING, 1 - len(present) / len(values), 0.5))
        column, level, centres, scales = map(np.array, zip(*terms, strict=True))
        return cls(column, level, centres, scales, fences, tuple(transforms))

    def read(self, x: Array) -> Array:
        """The rows within their fences and on their columns' scales."""
        if self._altered:
            x = x.copy(order="F")
        for j in self._altered:
            x[:, j] = self.transforms[j](x[:, j].clip(*self.fences[:, j]))
        return x

    @cached_property
    def _altered(self) -> list[int]:
        fenced = np.isfinite(self.fences).sum(0)
        return [
            j
            for j, transform in enumerate(self.transforms)
            if fenced[j] or transform.link != "identity"
        ]

    def __call__(self, x: Array) -> Array:
        """[rows, terms] in Fortran's order, from rows that have been `read`."""
        result = self.values(x.T)
        return result.clip(-LARGEST, LARGEST, out=result).T


def _long_tailed(values: Array) -> bool:
    """A few zeros are allowed, as a count has them."""
    every = values[:: len(values) // 20_000 + 1]
    if len(some := every[every > 0]) < max(3, 0.75 * len(every)) or values.min() < 0:
        return False
    if 5 * some.min() >= some.max():
        return False
    raw, logged = (np.mean(((v - v.mean()) / v.std()) ** 3) for v in (some, np.log(some)))
    return bool(raw > max(0.5, abs(logged)))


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
