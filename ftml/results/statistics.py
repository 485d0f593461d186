"""Means over seeds, with 95% Student-t intervals.

Seeds run along the first axis. NaN marks a value that a seed lacks, and is left out.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95


class SeedCurves(NamedTuple):
    """One metric of one method at one point: `values[i, j]` is `seeds[i]` at `x[j]`."""

    method: str
    point: dict[str, Any]
    metric: str
    seeds: Sequence[int]
    x: NDArray[np.int64]
    values: NDArray[np.float64]
    failed: int
    partial: bool


class Summary(NamedTuple):
    """Arrays shaped like one seed's values. The interval is NaN where `n` is under 2."""

    n: NDArray[np.int64]
    mean: NDArray[np.float64]
    ci_low: NDArray[np.float64]
    ci_high: NDArray[np.float64]

    def plain(self) -> dict[str, Any]:
        """The four fields as Python numbers, or lists of them, with None in place of NaN."""
        return {name: _plain(array) for name, array in self._asdict().items()}


def _plain(array: NDArray[Any]) -> Any:
    finite = np.isfinite(array)
    return (array if finite.all() else np.where(finite, array, np.array(None))).tolist()


def summarise(values: ArrayLike) -> Summary:
    """mean ± t(0.975, n − 1) · s / √n over the first axis, in float64."""
    from scipy.special import stdtrit

    samples = np.asarray(values, dtype=np.float64)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        # A sum under a mask is several times slower, and most sums need none.
        present: Any = ~np.isnan(samples) if np.isnan(samples.sum()) else True
        n = np.full(samples.shape[1:], len(samples) if present is True else present.sum(axis=0))
        mean = samples.sum(axis=0, where=present) / n
        deviations = samples - mean
        variance = np.square(deviations, out=deviations).sum(axis=0, where=present) / (n - 1)
        # The quantile is the costly part, and a curve has few distinct counts.
        counts, position = np.unique(n, return_inverse=True)
        quantile = stdtrit(counts - 1.0, (1 + CONFIDENCE) / 2)[position].reshape(n.shape)
        half_width = quantile * np.sqrt(variance / n)
    return Summary(n, *map(np.asarray, (mean, mean - half_width, mean + half_width)))


def thin(length: int, max_points: int | None) -> NDArray[np.int64]:
    """At most `max_points` evenly spaced positions in a curve, the last always among them."""
    if max_points is None or length <= max_points:
        return np.arange(length)
    return np.linspace(length - 1, 0, max_points).round().astype(np.int64)[::-1]
