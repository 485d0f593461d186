"""The search, on a sample of rows, for the target's scale, the useful parts and the variances."""

from dataclasses import replace

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import Observed, SharedWeights, StackedTasks, times
from ftml.models.mixed.families import Family, NegativeBinomial, Normal, Scores
from ftml.models.mixed.observations import Array, Observations, runs
from ftml.models.mixed.task_scales import TaskScales
from ftml.models.mixed.transformations import Transformation
from ftml.models.mixed.variances import Variances

FIRST_STEPS, LATER_STEPS, ENOUGH = 6, 16, 0.15
TRANSFORMATION_COSTS = {"identity": (0, 0), "sqrt": (4, 0.03), "logit": (4, 0.06), "log": (4, 0.3)}
"""The log-likelihood that a scale must gain, in all and for each row. Errors count in the target's
own units, and the further a scale is from those, the more it neglects the large values."""
NEEDED = {"curve": 2.0, "timed": 2.0, "surface": 2.0, "trend": 0.0, "level": 0.0}
"""The log-likelihood that a part of each kind must add. The kinds not named always stay."""
REWEIGHINGS = (2, 4, 8, 13)
"""The steps after which each task's scale is estimated anew."""


class Search:
    """`begin` takes a few steps with every candidate, and `finish` goes on with the useful ones."""

    def __init__(self, design: Design, rows: Observations, family: Family, linear: bool) -> None:
        self.design, self.rows, self.family, self.linear = design, rows, family, linear
        tasks, noisy = len(runs(rows.task)[0]), isinstance(family, Normal)
        self.variances = [
            Variances(design, len(rows), tasks, noisy, linear) for _ in range(family.outputs)
        ]
        self.sites, self.taken = family.start(rows.targets, rows.weights), 0
        self.influence, self.task_scales = np.ones(tasks), TaskScales(tasks=float(tasks))

    def begin(self, transforms: list[Transformation]) -> None:
        self.matrix = self.design(self.rows.x, max(1, len(transforms)))
        self._steps(FIRST_STEPS, 0, transforms)

    def finish(self) -> None:
        design, gains = self.design, np.mean([own.gains() for own in self.variances], 0)
        kinds, kept = np.array([block.kind for block in design.blocks]), np.ones(len(gains), bool)
        for kind, needed in NEEDED.items():
            # Where some columns clearly have such a part, the others are likelier to.
            kept[kinds == kind] = (own := gains[kinds == kind]) > needed / (
                1 + (own > 2 * needed).sum()
            )
        columns = np.flatnonzero(kept.repeat(self.variances[0].sizes))
        self.design = design.keeping(kept)
        self.matrix = self.matrix.take(np.append(columns, design.width), 1)
        for variances in self.variances:
            variances.keep(kept, self.design)
        self._drop_slopes()
        steps, enough = (200, 1e-6) if self.linear else (LATER_STEPS, ENOUGH)
        self._steps(
            steps, enough, [self.family.transform] if isinstance(self.family, Normal) else []
        )
        self._drop_slopes()

    def _drop_slopes(self) -> None:
        pairs = zip(self.variances, self.sites.precision.mean(1), strict=True)
        kept = np.any([own.slopes_wanted(len(self.influence), usual) for own, usual in pairs], 0)
        self.design = replace(self.design, varying=self.design.varying[kept])
        for variances in self.variances:
            variances.keep_slopes(kept)

    def _steps(self, most: int, enough: float, transforms: list[Transformation]) -> None:
        self.sample = StackedTasks(self.design, self.rows, self.matrix)
        if transforms:
            self._numbers(most, enough, transforms)
        else:
            self._others(most, enough)

    def _numbers(self, most: int, enough: float, transforms: list[Transformation]) -> None:
        """Every scale is carried as a column of targets. Each step follows the likeliest."""
        assert isinstance(self.family, Normal)
        y, [variances], [precision] = self.rows.targets, self.variances, self.sites.precision
        targets = np.stack([transform(y) for transform in transforms], 1)
        merits = np.array([transform.log_slope(y) for transform in transforms])
        merits -= np.array([TRANSFORMATION_COSTS[transform.link] for transform in transforms]) @ [
            1,
            len(y),
        ]
        for step in range(most):
            if step == 0 or (self.taken in REWEIGHINGS and not self.linear):
                observed = self.sample.observed(targets, precision, self.influence)
            gram = observed.gram(variances.tasks, variances.drift.values, variances.noise)
            shared, self.taken = SharedWeights.of(gram, variances.prior), self.taken + 1
            if self.taken <= REWEIGHINGS[0] or step == 0:
                best = int(np.argmax(merits - len(y) / 2 * np.log(shared.misfit.clip(1e-9))))
            contrast = shared.contrast(best)
            misfit = float((observed.plain_misfits(contrast) / self.influence).sum())
            gradient = observed.score(contrast, shared.factor)
            gain = variances.step(shared, best, gradient, len(y), misfit)
            if gain < enough or step == most - 1:
                break
            if self.taken in REWEIGHINGS and not self.linear:
                self._reweigh(observed.misfits(contrast, shared.factor) / self.influence)
        self.observed: Observed = observed
        self.family = replace(self.family, transform=transforms[best])
        self.sites = self.family.start(y, self.rows.weights)

    def _reweigh(self, misfits: Array) -> None:
        """The variances stay those of the average task."""
        counts = self.sample.sizes
        misfits = misfits.clip(0) * (counts.sum() / max(misfits.sum(), 1e-9))
        self.task_scales = TaskScales.fit(counts, misfits)
        self.influence = self.task_scales.influence(counts, misfits)

    def _others(self, most: int, enough: float) -> None:
        """Each step moves the variances and the rows' Gaussian observations together."""
        y, weight, sample = self.rows.targets, self.rows.weights, self.sample
        for _ in range(most if enough else most + 3):
            assert not isinstance(self.family, Normal)
            gain, marginals, self.taken = 0.0, [], self.taken + 1
            for variances, value, precision in zip(self.variances, *self.sites, strict=True):
                observed = sample.observed(value[:, None], precision, self.influence)
                gram = observed.gram(variances.tasks, variances.drift.values, 1.0)
                shared = SharedWeights.of(gram, variances.prior)
                gradient = observed.score(contrast := shared.contrast(0), shared.factor)
                solved, diagonals = observed.precisions(shared.factor)
                pull = sample.unstacked([times(left, contrast) for left in solved])
                variance = (1 - sample.unstacked(diagonals)).clip(0) / precision
                marginals.append((value - pull / np.sqrt(precision), variance))
                if self.taken > 2:  # The first observations are too rough to go by.
                    gain += variances.step(shared, 0, gradient, len(y))
            scores = Scores(*np.swapaxes(marginals, 0, 1))
            if isinstance(self.family, NegativeBinomial):
                self.family = self.family.refitted(y, weight, scores)
            self.sites = self.sites.towards(self.family.observe(y, weight, scores))
            if gain < enough * len(self.variances):
                break
