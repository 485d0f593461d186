"""Choosing the variances: each is multiplied by `seen` / `expected` until the two agree.

That is MacKay's rule (1992), whose fixed points are those of the marginal likelihood. It is slow
where a task has few rows, so those steps are lengthened to Fisher scoring's. Weak priors keep it
sound on few tasks: variances of one kind lean on their common level, and those of a task's own
parts stay off zero, since a part that is left out by mistake costs more than one that is left in.
"""

from collections.abc import Sequence

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.drift import PARTS
from ftml.models.mixed.evidence import Gradient, SharedWeights
from ftml.models.mixed.observations import Array
from ftml.models.mixed.stacks import flat, times

LEAST, GREATEST, FLAT = 1e-10, 1e3, 1e4
WIDE_LEANING, CROWDED_LEANING = 4.0, 10.0
"""A kind's common level counts for one weight's worth of evidence. It counts for this many more
where terms are as many as rows, or slopes crowd a task's rows, since each alone would fit noise."""
OFF_ZERO = {"intercept": 0.5, "slope": 0.5, "drift": 1.0, "linear": 0.5, "group": 0.5}
"""Twice the shape of a gamma prior on the kind's level, less 2."""
SHRINKAGE = 1.0
"""Correlations grow only where they exceed this many of their sampling errors."""
NEGLIGIBLE = 0.01
"""A slope's variance, as a share of the noise's."""
LONGEST_STRIDE = 3.0
START = {"intercept": 0.2, "linear": 0.1, "group": 0.1, "slope": 0.01, "drift": 0.02}


def _within(values: Array, low: float, high: float) -> Array:
    """`clip`, which spends several times as long as this on a few values."""
    return np.minimum(np.maximum(values, low), high)


def _stride(certainty: Array) -> Array:
    """The power of MacKay's ratio that makes it a step of Fisher scoring, within a limit.

    `certainty` is how well the rows determine the effects that have a variance, from 0 to 1. It is
    the ratio of the likelihood's curvature in the log-variance to `expected`.
    """
    return 1 / _within(certainty, 1 / LONGEST_STRIDE, 1)


class VarianceGroup:
    """Variances of several kinds. Those of a kind have a Student prior around its level."""

    def __init__(self, kinds: Sequence[str], apart: Sequence[str] = (), more: float = 0) -> None:
        self.leaning, self.apart, self.places = 1 + more, apart, dict[str, int]()
        self.kind = np.zeros(0, int)
        self.level = self.off_zero = self.values = np.zeros(0)
        self.extend(kinds)

    def extend(self, kinds: Sequence[str]) -> None:
        """Adds a variance of each of these kinds. One of a kind kept `apart` has its own level."""
        added, fresh = list[int](), list[str]()
        for kind in kinds:
            if kind in self.apart or kind not in self.places:
                self.places[kind] = len(self.level) + len(fresh)
                fresh.append(kind)
            added.append(self.places[kind])
        self.level = np.append(self.level, [START.get(kind, 0.01) for kind in fresh])
        self.off_zero = np.append(self.off_zero, [OFF_ZERO.get(kind, 0.0) for kind in fresh])
        self.kind = np.append(self.kind, added).astype(int)
        self.values = np.append(self.values, self.level[added])

    def step(self, seen: Array, expected: Array, certainty: Array | float = 1.0) -> float:
        """Returns about twice the gain in log-likelihood. See `_stride` for `certainty`."""
        if not len(self.values):
            return 0.0
        count, expected = len(self.level), np.maximum(expected, 0)
        more = np.bincount(self.kind, seen, count) + self.off_zero + 1e-12
        less = np.bincount(self.kind, expected, count) + self.off_zero * self.level + 1e-12
        self.level = _within(self.level * _within(more / less, 0.1, 10), LEAST, GREATEST)
        values = seen * self.values + self.leaning * self.level[self.kind]
        values /= expected + self.leaning
        alone = np.bincount(self.kind, minlength=count)[self.kind] == 1
        values = np.where(alone, self.level[self.kind], _within(values, LEAST, GREATEST))
        change = np.log(values / self.values)
        stride = _stride((certainty * expected + self.leaning) / (expected + self.leaning))
        self.values = values * np.exp(_within((stride - 1) * change, -1, 1))
        self.level[self.kind[alone]] = self.values[alone]
        return float(np.minimum(expected, expected**2) @ (stride * change**2))

    def keep(self, kept: Array) -> None:
        self.kind, self.values = self.kind[kept], self.values[kept]


class Variances:
    """All the variances of one output.

    The random effects have the covariance diag(own) + joint jointᵀ.
    """

    def __init__(self, design: Design, rows: int, tasks: int, noisy: bool, linear: bool) -> None:
        self.linear, self.noisy, self.noise = linear, noisy, 0.2 if noisy else 1.0
        wide = min(1, len(np.unique(design.terms.column)) / rows)
        crowded = min(1, len(design.varying) * tasks / rows / 2) ** 2
        kinds = [block.kind for block in design.blocks[1:]]
        self.shared = VarianceGroup(kinds, ["group"], WIDE_LEANING * wide)
        self._lay_out(design)
        columns, self.owner = np.unique(design.terms.column[design.varying], return_inverse=True)
        self.own = VarianceGroup(
            ["intercept"] + ["slope"] * (len(columns) - 1), more=CROWDED_LEANING * crowded
        )
        self.joint = np.diag(np.sqrt(self.own.values[self.owner] * (1 if linear else 0.3)))
        self.drift = VarianceGroup(["drift"] * PARTS * (design.process is not None), ["drift"])
        # More slopes than a task has rows could pass through every row, and leave no noise. There
        # a correlation must exceed the largest that chance gives (Marchenko and Pastur).
        error = np.sqrt(len(self.owner) / tasks)
        self.shrinkage = 0.0 if linear else error * (SHRINKAGE + crowded * (1 + error))
        self.seen = self.expected = np.zeros(len(design.blocks))
        self.weights = np.zeros(design.width)
        self._likeliest = np.ones(len(columns))
        """For each varying column, the factor by which the likelihood alone would move it."""
        self.unsettled = np.inf
        """What the last step gained from the noise and the shared variances alone."""

    def _lay_out(self, design: Design) -> None:
        self.sizes, self.starts = design.sizes, design.sizes.cumsum() - design.sizes
        fixed = [self.linear and block.kind == "linear" for block in design.blocks[1:]]
        self.fixed = np.array(fixed, bool)

    @property
    def prior(self) -> Array:
        """The variance of each shared weight."""
        values = np.where(self.fixed, FLAT, self.shared.values)
        return np.concatenate([[FLAT], values]).repeat(self.sizes)

    @property
    def tasks(self) -> Array:
        """The covariance of the random effects."""
        own = self.own.values[self.owner] * (not self.linear)
        return np.asarray(self.joint @ self.joint.T + np.diag(own))

    def step_shared(self, shared: SharedWeights, target: int) -> float:
        """One step in the variances of the shared weights alone."""
        prior, self.weights = self.prior, shared.weights[:, target]
        self._last = prior, shared.factor
        self.seen = np.add.reduceat(self.weights**2 / prior, self.starts)
        left = np.vecdot(shared.factor, shared.factor) / prior
        self.expected = np.add.reduceat(1 - left, self.starts)
        return self.shared.step(self.seen[1:] * ~self.fixed, self.expected[1:] * ~self.fixed)

    def step(
        self, shared: SharedWeights, target: int, gradient: Gradient, rows: int, misfit: float = 0
    ) -> float:
        """One step in every variance. Returns about twice the gain in log-likelihood."""
        tasks, drift, own = self.tasks, self.drift.values, self.own.values
        gain, self._shown = self.step_shared(shared, target), gradient.expected.diagonal()
        if self.noisy:
            # Over all parts, `expected` sums to the rows. Over a task's, `seen` sums to its misfit.
            seen = misfit - np.vdot(tasks, gradient.seen) - float(drift @ gradient.drift_seen)
            expected = rows - self.expected.sum() - np.vdot(tasks, gradient.expected)
            expected -= drift @ gradient.drift_expected
            kept = 0.0 if self.linear and expected > 1 else 0.5
            ratio = min(max((seen + kept) / max(expected + kept * self.noise, 1e-9), 0.1), 10)
            noise = float(min(max(self.noise * ratio, 10 * LEAST), GREATEST))
            gain, self.noise = gain + abs(expected) * np.log(noise / self.noise) ** 2, noise
        self.unsettled = gain
        gain += self.drift.step(drift * gradient.drift_seen, drift * gradient.drift_expected)
        information: Array = gradient.typical.sum(0)
        curvature: Array = flat(times(gradient.typical, tasks).mT).T @ flat(gradient.typical)
        if len(drift):  # Slopes and drift explain the same rows, so neither may outrun the other.
            curvature = information
        if not self.linear:
            seen_own, expected_own, bends, total = (
                np.bincount(self.owner, part.diagonal())
                for part in (gradient.seen, gradient.expected, curvature, information)
            )
            certainty = bends / (total + 1e-300)
            gain += self.own.step(seen_own * own, expected_own * own, certainty)
            self._likeliest = 1 + (seen_own / (expected_own + 1e-300) - 1) / (certainty + 1e-3)
        return gain + self._step_joint(gradient.seen, gradient.expected, curvature, information)

    def _step_joint(
        self, seen: Array, expected: Array, curvature: Array, information: Array
    ) -> float:
        """The same rule for a matrix: its factor is multiplied by (expected⁻¹ seen)^½."""
        values, vectors = np.linalg.eigh(expected)
        # A weak prior keeps it from growing where collinear columns leave almost no evidence.
        values = np.sqrt(values.clip(0) + 1e-8 * abs(values).max() + (1e-8 if self.linear else 1))
        ratios, axes = np.linalg.eigh((vectors / values).T @ seen @ (vectors / values))
        ratios = _within(ratios / (1 + self.shrinkage), 0.2, 5)
        turned, back = ((vectors * values) @ axes).T @ self.joint, (vectors / values) @ axes
        bends, total = (((part @ back) * back).sum(0) for part in (curvature, information))
        stride = _stride(bends / (total + 1e-300))
        self.joint = (back * np.sqrt(_within(ratios**stride, 0.2, 5))) @ turned
        sizes = np.vecdot(turned, turned)
        return float(np.minimum(sizes, sizes**2) @ (stride * np.log(ratios) ** 2))

    def gains(self, blocks: Array) -> Array:
        """What each of these blocks adds to the log-likelihood, by the Savage–Dickey ratio."""
        (prior, factor), gains = self._last, []
        for start, size in zip(self.starts[blocks], self.sizes[blocks], strict=True):
            own = slice(start, start + size)
            root = np.sqrt(prior[own])
            covariance = (part := factor[own] / root[:, None]) @ part.T + 1e-14 * np.eye(size)
            mean = self.weights[own] / root
            gains.append(
                mean @ np.linalg.solve(covariance, mean) + np.linalg.slogdet(covariance)[1]
            )
        return np.divide(gains, 2)

    def slopes_wanted(self, tasks: int, precision: float) -> Array:
        """For each varying term, whether its slope may vary enough to matter, or surely varies.

        `precision` is that of the usual row.
        """
        own = self.tasks.diagonal()
        size = np.bincount(self.owner, own) / np.bincount(self.owner)
        shown = np.bincount(self.owner, own * self._shown)
        # The priors hold every slope off zero, so a small one counts as the likelihood has it.
        size *= self._likeliest.clip(1 / 3, 1)
        wanted = (size * precision > NEGLIGIBLE * self.noise) | (shown > 2.5 * np.sqrt(2 * tasks))
        return np.asarray(wanted[self.owner] | (self.owner == 0))

    def keep_slopes(self, kept: Array) -> None:
        """Follows a design in which only the `kept` terms still vary."""
        columns, self.owner = np.unique(self.owner[kept], return_inverse=True)
        self.own.keep(columns)
        self.joint = np.linalg.qr(self.joint[kept].T).R.T

    def extend(self, design: Design) -> None:
        """Follows a design that has more blocks at its end."""
        self.shared.extend([block.kind for block in design.blocks[len(self.sizes) :]])
        self._lay_out(design)

    def keep(self, kept: Array, design: Design) -> None:
        """Follows a design that has only the `kept` blocks."""
        self.shared.keep(kept[1:])
        self._lay_out(design)
