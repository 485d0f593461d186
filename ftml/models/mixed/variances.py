"""Choosing the variances: each is multiplied by `seen` / `expected` until the two agree.

That is MacKay's rule, whose fixed points are those of the marginal likelihood. Weak priors keep it
sound on few tasks: variances of one kind lean on their common level, and those of a task's own
parts stay off zero, since a part that is left out by mistake costs more than one that is left in.
"""

from collections.abc import Sequence

import numpy as np

from ftml.models.mixed.design import Block, Design
from ftml.models.mixed.drift import PARTS
from ftml.models.mixed.evidence import Gradient, SharedWeights
from ftml.models.mixed.observations import Array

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
START = {"intercept": 0.2, "linear": 0.1, "group": 0.1, "slope": 0.01, "drift": 0.02}


class VarianceGroup:
    """Variances of several kinds. Those of a kind have a Student prior around its level."""

    def __init__(self, kinds: Sequence[str], apart: Sequence[str] = (), more: float = 0) -> None:
        self.leaning = 1 + more
        names = [f"{kind} {i}" if kind in apart else kind for i, kind in enumerate(kinds)]
        _, first, self.kind = np.unique(
            np.array(names, str), return_index=True, return_inverse=True
        )
        self.level = np.array([START.get(kinds[i], 0.01) for i in first])
        self.off_zero = np.array([OFF_ZERO.get(kinds[i], 0.0) for i in first])
        self.values = self.level[self.kind]

    def step(self, seen: Array, expected: Array) -> float:
        """Returns about twice the gain in log-likelihood."""
        count, expected = len(self.level), expected.clip(0)
        more = np.bincount(self.kind, seen, count) + self.off_zero + 1e-12
        less = np.bincount(self.kind, expected, count) + self.off_zero * self.level + 1e-12
        self.level = (self.level * (more / less).clip(0.1, 10)).clip(LEAST, GREATEST)
        values = seen * self.values + self.leaning * self.level[self.kind]
        values /= expected + self.leaning
        alone = np.bincount(self.kind, minlength=count)[self.kind] == 1
        values = np.where(alone, self.level[self.kind], values.clip(LEAST, GREATEST))
        change, self.values = np.log(values / self.values), values
        return float(np.minimum(expected, expected**2) @ change**2)

    def keep(self, kept: Array) -> None:
        self.kind, self.values = self.kind[kept], self.values[kept]


class Variances:
    """Those of one output. A task's weights have the covariance diag(own) + joint jointᵀ."""

    def __init__(self, design: Design, rows: int, tasks: int, noisy: bool, linear: bool) -> None:
        self.linear, self.noisy, self.noise = linear, noisy, 0.2 if noisy else 1.0
        wide = min(1, len(np.unique(design.terms.column)) / rows)
        crowded = min(1, len(design.varying) * tasks / rows / 2) ** 2
        kinds = [block.kind for block in design.blocks[1:]]
        self.shared = VarianceGroup(kinds, ["group"], WIDE_LEANING * wide)
        self._lay_out(design.blocks)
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

    def _lay_out(self, blocks: Sequence[Block]) -> None:
        self.starts = np.array([block.places.start for block in blocks])
        self.sizes = np.diff(self.starts, append=blocks[-1].places.stop)
        self.fixed = np.array(
            [self.linear and block.kind == "linear" for block in blocks[1:]], bool
        )

    @property
    def prior(self) -> Array:
        """The variance of each shared weight."""
        return np.append(FLAT, np.where(self.fixed, FLAT, self.shared.values)).repeat(self.sizes)

    @property
    def tasks(self) -> Array:
        own = self.own.values[self.owner] * (not self.linear)
        return np.asarray(self.joint @ self.joint.T + np.diag(own))

    def step_shared(self, shared: SharedWeights, target: int) -> float:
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
            seen = misfit - np.vdot(tasks, gradient.seen)
            expected = rows - self.expected.sum() - np.vdot(tasks, gradient.expected)
            seen, expected = (
                seen - drift @ gradient.drift_seen,
                expected - drift @ gradient.drift_expected,
            )
            kept = 0.0 if self.linear and expected > 1 else 0.5
            ratio = np.clip((seen + kept) / max(expected + kept * self.noise, 1e-9), 0.1, 10)
            noise = float(np.clip(self.noise * ratio, 10 * LEAST, GREATEST))
            gain, self.noise = gain + abs(expected) * np.log(noise / self.noise) ** 2, noise
        gain += self.drift.step(drift * gradient.drift_seen, drift * gradient.drift_expected)
        if not self.linear:
            sums = (np.bincount(self.owner, part.diagonal()) * own for part in gradient[:2])
            gain += self.own.step(*sums)
        return gain + self._step_joint(gradient.seen, gradient.expected)

    def _step_joint(self, seen: Array, expected: Array) -> float:
        """The same rule for a matrix: its factor is multiplied by (expected⁻¹ seen)^½."""
        values, vectors = np.linalg.eigh(expected)
        # A weak prior keeps it from growing where collinear columns leave almost no evidence.
        values = np.sqrt(values.clip(0) + 1e-8 * abs(values).max() + (1e-8 if self.linear else 1))
        ratios, axes = np.linalg.eigh((vectors / values).T @ seen @ (vectors / values))
        ratios = (ratios / (1 + self.shrinkage)).clip(0.2, 5)
        turned = ((vectors * values) @ axes).T @ self.joint
        self.joint = (vectors / values) @ (axes * np.sqrt(ratios)) @ turned
        sizes = np.vecdot(turned, turned)
        return float(np.minimum(sizes, sizes**2) @ np.log(ratios) ** 2)

    def gains(self) -> Array:
        """What each block adds to the log-likelihood, by the ratio of its densities at 0."""
        (prior, factor), gains = self._last, []
        for start, size in zip(self.starts, self.sizes, strict=True):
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
        wanted = (size * precision > NEGLIGIBLE * self.noise) | (shown > 2.5 * np.sqrt(2 * tasks))
        return np.asarray(wanted[self.owner] | (self.owner == 0) | self.linear)

    def keep_slopes(self, kept: Array) -> None:
        columns, self.owner = np.unique(self.owner[kept], return_inverse=True)
        self.own.keep(columns)
        self.joint = np.linalg.qr(self.joint[kept].T).R.T

    def keep(self, kept: Array, design: Design) -> None:
        self.shared.keep(kept[1:])
        self._lay_out(design.blocks)
