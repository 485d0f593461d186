"""Means over seeds, with 95% Student-t intervals.

Seeds run along the first axis. NaN marks a value that a seed lacks, and is left out.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ftml.metrics import direction
from ftml.schemas import Curve

CONFIDENCE = 0.95
# Seeds that agree to this share differ only in rounding, which depends on how they were batched.
ROUNDING = 1e-5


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
    rounding: float = 0
    """As `rounding_of` gives it."""


class Estimate(NamedTuple):
    """Arrays shaped like one seed's values. The interval is NaN where `n` is under 2."""

    n: NDArray[np.int64]
    mean: NDArray[np.float64]
    ci_low: NDArray[np.float64]
    ci_high: NDArray[np.float64]

    def only_where(self, is_random: ArrayLike) -> "Estimate":
        """Without an interval where the seeds are one run counted many times."""
        low, high = (np.where(is_random, end, np.nan) for end in (self.ci_low, self.ci_high))
        return self._replace(ci_low=low, ci_high=high)

    def plain(self) -> dict[str, Any]:
        """The four fields as Python numbers, or lists of them, with None in place of NaN."""
        return {name: _plain(array) for name, array in self._asdict().items()}


class MeanCurve(NamedTuple):
    """The mean over seeds of one metric of one method at one point, as arrays."""

    method: str
    point: dict[str, Any]
    metric: str
    n: int
    failed: int
    partial: bool
    x: NDArray[np.int64]
    estimate: Estimate

    def plain(self) -> Curve:
        """As the API gives it."""
        return Curve(**self.estimate.plain() | self._asdict() | {"x": self.x.tolist()})


def _plain(array: NDArray[Any]) -> Any:
    finite = np.isfinite(array)
    return (array if finite.all() else np.where(finite, array, np.array(None))).tolist()


def summarise(values: ArrayLike) -> Estimate:
    """mean ± t(0.975, n − 1) · s / √n over the first axis, in float64."""
    return moments(values).estimate()


class Moments(NamedTuple):
    """What an interval needs of some seeds. Those of two sets of seeds can be combined."""

    n: NDArray[np.int64]
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]
    """The sum of the squared deviations from the mean."""

    @np.errstate(invalid="ignore", over="ignore")
    def combined(self, other: "Moments") -> "Moments":
        """Those of both sets together, by the pairwise update of Chan, Golub and LeVeque."""
        n, gap = self.n + other.n, other.mean - self.mean
        step = gap * (other.n / n)
        return Moments(n, self.mean + step, self.squares + other.squares + self.n * gap * step)

    @np.errstate(invalid="ignore", divide="ignore", over="ignore")
    def estimate(self) -> Estimate:
        from scipy.special import stdtrit

        n, mean = self.n, self.mean
        # The quantile is the costly part, and a curve has few distinct counts.
        counts = np.flatnonzero(np.bincount(n.ravel()))
        quantile = stdtrit(counts - 1.0, (1 + CONFIDENCE) / 2)[np.searchsorted(counts, n)]
        half_width = quantile * np.sqrt(self.squares / (n - 1) / n)
        return Estimate(n, *map(np.asarray, (mean, mean - half_width, mean + half_width)))


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def moments(values: ArrayLike) -> Moments:
    """Over the first axis, in float64."""
    samples = np.array(values, dtype=np.float64)
    # A sum under a mask is several times slower, and most sums need none.
    present: Any = ~np.isnan(samples) if np.isnan(samples.sum()) else True
    n = np.full(samples.shape[1:], len(samples) if present is True else present.sum(axis=0))
    mean = samples.sum(axis=0, where=present) / n
    samples -= mean
    return Moments(n, mean, np.square(samples, out=samples).sum(axis=0, where=present))


def mean_curve(segments: Iterable[SeedCurves]) -> MeanCurve:
    """Of a curve that comes as one or more segments of x, in order."""
    parts = []
    for last in segments:
        parts.append((last.x, *_summarise_segment(last)))
    x, *estimate = map(np.concatenate, zip(*parts, strict=True))
    about = last.method, last.point, last.metric, len(last.seeds), last.failed, last.partial
    return MeanCurve(*about, x, Estimate(*estimate))


def _summarise_segment(curves: SeedCurves) -> Estimate:
    """A curve that no seed changes has no band, if it is one that methods are judged by."""
    values, estimate = curves.values, summarise(curves.values)
    if not direction(curves.metric) or varies(values[:, -1].tolist(), curves.rounding):
        return estimate
    allowed = curves.rounding * np.abs(values[0]).max()
    return estimate.only_where(np.ptp(values, axis=0).max() > allowed)


def rounding_of(spec: Mapping[str, Any]) -> float:
    """Where each seed generates tasks of its own, the least variation among them is real."""
    is_tuned = spec.get("tune") or any(spec.get("sweep", {}).get("tune", ()))
    return ROUNDING * bool(is_tuned or spec.get("data", {}).get("dataset"))


def varies(values: Sequence[float], rounding: float) -> bool:
    """Whether the seeds differ by more than rounding."""
    return len(values) > 1 and max(values) - min(values) > rounding * abs(values[0])


def unpaired(ours: Sequence[float], theirs: Sequence[float], rounding: float) -> Estimate:
    """The difference of two means with Welch's interval. `n` is the lesser number of seeds."""
    from scipy.special import stdtrit

    counts, half_width = np.array([len(ours), len(theirs)]), np.nan
    if counts.min() > 1 and (varies(ours, rounding) or varies(theirs, rounding)):
        with np.errstate(invalid="ignore", over="ignore"):
            shares = np.array([np.var(ours, ddof=1), np.var(theirs, ddof=1)]) / counts
            freedom = 1 / (np.square(shares / shares.sum()) / (counts - 1)).sum()
            half_width = stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(shares.sum())
    mean = np.mean(ours) - np.mean(theirs)
    return Estimate(np.asarray(counts.min()), *(mean + np.array([0, -half_width, half_width])))


def thin(length: int, max_points: int | None) -> NDArray[np.int64]:
    """At most `max_points` evenly spaced positions in a curve, the last always among them."""
    if max_points is None or length <= max_points:
        return np.arange(length)
    return np.linspace(length - 1, 0, max_points).round().astype(np.int64)[::-1]
