"""Shared shapes beyond the linear terms: a curve in one column, and a surface over several.

Each is a Gaussian process cut to its leading components, scaled to a mean prior variance of 1.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from ftml.models.formula import Cells, Part
from ftml.models.fusion.tracing import count_below, dot, lookup, summed
from ftml.models.mixed.drift import walks
from ftml.models.mixed.observations import Array

Shape = Literal["curve", "trend", "level"]
KNOTS = {"curve": 32, "trend": 64, "level": 64}
FARTHEST = 1e6
"""A trend goes on for this many gaps between its knots."""
CENTRES, SURFACE_COMPONENTS = 96, 40
BUMP_ROWS = 512
"""The kernel between this many rows and the centres fits a cache."""


@dataclass(frozen=True, eq=False)
class Spline:
    """Functions that are linear between knots.

    A `curve` is a smoothing spline, on a scale halfway to the column's ranks. A `trend` is one in
    time, and a `level` is a random walk. Past the last knot only a `trend` keeps its slope.
    """

    column: int
    shape: Shape
    knots: Array
    values: Array
    """[knots, components]"""
    gain: float
    """The factor by which its covariance was scaled."""

    @classmethod
    def fit(cls, column: int, shape: Shape, x: Array) -> Self | None:
        x, most = np.sort(x[~np.isnan(x)]), KNOTS[shape]
        knots = x[np.diff(x, prepend=-np.inf) > 0]
        if len(knots) < 3:
            return None
        if len(knots) > most:
            # Evenly in the mean of rank and value, so that a long tail gets its share.
            at = np.searchsorted(x, knots) / len(x) + (knots - x[0]) / (x[-1] - x[0])
            knots = knots[np.unique(np.searchsorted(at, np.linspace(0, at[-1], most)))]
        edges = np.r_[0, np.searchsorted(x, (knots[1:] + knots[:-1]) / 2), len(x)] / len(x)
        mass, line = np.diff(edges).clip(1e-9), (knots - x[0]) / (x[-1] - x[0])
        root, one = np.sqrt(mass), np.ones(len(knots))

        def without(covariance: Array, *functions: Array) -> Array:
            basis = np.linalg.qr(np.transpose(functions) * root[:, None])[0]
            rest = np.eye(len(knots)) - basis @ basis.T
            return np.asarray(rest @ covariance @ rest)

        u = (line + edges[1:] - mass / 2) / 2 if shape == "curve" else line
        walk, trend = walks(u[:, None], u)
        covariance = (walk if shape == "level" else trend) * np.outer(root, root)
        if shape == "curve":
            covariance = without(covariance, one, u)
            covariance += np.outer(u * root, u * root) * 50 * covariance.trace()
        covariance = (
            without(covariance, one) if shape == "level" else without(covariance, one, line)
        )
        if not covariance.trace() > 1e-12:
            return None
        # More rows can show finer detail.
        most = len(knots) if shape == "level" else int(np.clip(1.3 * len(x) ** 0.25, 6, 14))
        values, gain = _leading(covariance, most)
        return cls(column, shape, knots, values / root[:, None], gain)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def __call__(self, x: Array) -> Array:
        """[rows, components]. A missing value gives 0."""
        left = count_below(self.knots[1:-1], x)
        share = (x.clip(*self._ends) - self.knots[left]) / np.diff(self.knots)[left]
        result: Array = self.values.take(left, 0)
        result += share[:, None] * np.diff(self.values, axis=0).take(left, 0)
        result[np.isnan(x)] = 0
        return result

    def weighted(self, weights: Array) -> Part:
        """`self(x) @ weights`, for the weights [components, 2] of a new task and of a known one."""
        knots, values, gaps = self.knots, (self.values @ weights).T, np.diff(self.knots)
        lines = np.array([np.tile(knots[:-1], (2, 1)), values[:, :-1], np.diff(values) / gaps])
        return partial(self._on_lines, lines.reshape(3, -1))

    @property
    def _ends(self) -> tuple[float, float]:
        """Beyond these it is flat."""
        (first, second), (before, last) = self.knots[:2], self.knots[-2:]
        reach = FARTHEST * (self.shape == "trend")
        return first - reach * (second - first), last + max(reach - 1, 0) * (last - before)

    def _on_lines(self, lines: Array, cells: Cells) -> Any:
        """`lines` holds the first knot, the value there and the slope of each segment."""
        left = count_below(self.knots[1:-1], x := cells.x[self.column])
        line = lookup(lines, cells.known * np.int64(len(self.knots) - 1) + left)
        value = line[1] + line[2] * (x.clip(*self._ends) - line[0])
        return value if cells.missing is None else np.where(cells.missing[self.column], 0, value)


@dataclass(frozen=True, eq=False)
class Surface:
    """Interactions: a squared-exponential process over some linear terms, less its linear part."""

    terms: Array
    stretch: Array
    centres: Array
    mixing: Array
    """[centres + terms + 1, components]"""
    variances: Array
    """Those of the components, over the rows."""

    @classmethod
    def fit(cls, linear: Array, terms: Array, stretch: Array) -> Self | None:
        u = squashed(linear[:: len(linear) // 2000 + 1, terms]) * stretch
        norms, first = np.unique((u * u + u * 1e-3).sum(1).round(9), return_index=True)
        centres = u[first[np.unique(np.linspace(0, len(norms) - 1, CENTRES).astype(int))]]
        values, vectors = np.linalg.eigh(_bumps(centres, centres))
        vectors = vectors[:, values > 1e-6] / np.sqrt(values[values > 1e-6])
        flat, features = np.c_[u, np.ones(len(u))], _bumps(u, centres) @ vectors
        line = np.linalg.pinv(flat.T @ flat, 1e-10, hermitian=True) @ (flat.T @ features)
        features -= flat @ line
        covariance = features.T @ features / len(u)
        if not covariance.trace() > 1e-6:
            return None
        axes, gain = _leading(covariance, SURFACE_COMPONENTS)
        variances = (axes**2).sum(0)
        mixing = np.r_[vectors, -line] @ (axes * np.sqrt(gain / variances))
        return cls(terms, stretch, centres, mixing, variances)

    @property
    def width(self) -> int:
        return int(self.mixing.shape[1])

    def __call__(self, terms: Array) -> Array:
        """[rows, components] from its own terms."""
        u, mixing, count = squashed(terms) * self.stretch, self.mixing, len(self.centres)
        pieces = np.split(u, range(BUMP_ROWS, len(u), BUMP_ROWS))
        bumps = np.concatenate([_bumps(piece, self.centres) @ mixing[:count] for piece in pieces])
        return np.asarray(bumps + u @ mixing[count:-1] + mixing[-1])

    def weighted(self, terms: Part, weights: Array) -> Part:
        """`self(terms) @ weights`, with weights as for a `Spline`."""
        mixing, count = self.mixing @ weights, len(self.centres)
        heights = mixing[:count].T * np.exp(-np.vecdot(self.centres, self.centres) / 2)
        return partial(self._sum, terms, heights, mixing[count:])

    def _sum(self, terms: Part, heights: Array, plane: Array, cells: Cells) -> Any:
        u = squashed(terms(cells)) * self.stretch[:, None]
        own, level = dot(u, u) * -0.5, lookup(plane, cells.known)

        def bump(j: Any) -> Any:
            height = lookup(heights, j)
            height = np.where(cells.known, height[1], height[0])
            return height * np.exp(dot(lookup(self.centres.T, j), u) + own)

        return summed(bump, len(self.centres), u) + dot(level[:-1], u) + level[-1]


def squashed(z: Any) -> Any:
    """Standardised terms, kept smoothly within three deviations."""
    return 3 * np.tanh(z / 3)


def _bumps(u: Array, centres: Array) -> Array:
    """The squared-exponential kernel. Two more columns bring the norms into the one product."""
    left = np.column_stack([u, np.einsum("nk,nk->n", u, u), np.ones(len(u))])
    right = np.column_stack(
        [centres, np.full(len(centres), -0.5), -np.vecdot(centres, centres) / 2]
    )
    result: Array = left @ right.T
    return np.asarray(np.exp(result, out=result))


def _leading(covariance: Array, most: int) -> tuple[Array, float]:
    """A factor of the covariance's largest components, scaled to a trace of 1, and that scale."""
    values, vectors = np.linalg.eigh(covariance)
    count = min(most, int((values > 1e-6 * values[-1]).sum()))
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    return vectors * np.sqrt(values / values.sum()), float(1 / values.sum())
