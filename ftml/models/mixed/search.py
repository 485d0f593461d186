"""The search, on a sample of rows, for the target's scale, the useful parts and the variances."""

from dataclasses import replace

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import Sample, Shared
from ftml.models.mixed.families import Counts, Family, Numbers, Scores, Sites
from ftml.models.mixed.rows import Rows, runs
from ftml.models.mixed.variances import Variances
from ftml.models.mixed.warps import Warp

FIRST_STEPS, LATER_STEPS, ENOUGH = 6, 30, 0.02
WARP_EVIDENCE, WARP_EVIDENCE_A_ROW = 4.0, 0.02
"""The log-likelihood by which another scale must beat the target's own."""
DAMPING = 0.8


class Search:
    def __init__(self, design: Design, rows: Rows, family: Family, linear: bool) -> None:
        self.design, self.rows, self.family, self.linear = design, rows, family, linear
        tasks, noisy = len(runs(rows.task)[0]), isinstance(family, Numbers)
        self.variances = [Variances(design, tasks, noisy, linear) for _ in range(family.outputs)]
        self.sites, self.taken = family.start(rows.targets, rows.weights), 0

    def run(self, warps: list[Warp]) -> None:
        """A few steps with every candidate, and the rest with those that earn their place."""
        design, width = self.design, self.design.width
        matrix = design(self.rows.x, max(1, len(warps)))
        self._steps(Sample(design, self.rows, matrix), FIRST_STEPS, 0, warps)
        kept = np.any([variances.useful() for variances in self.variances], 0)
        kept |= [block.kind in ("intercept", "linear", "group") for block in design.blocks]
        columns = np.flatnonzero(kept.repeat(self.variances[0].sizes))
        self.design = design.keeping(kept)
        for variances in self.variances:
            variances.keep(kept, self.design)
        sample = Sample(self.design, self.rows, matrix.take(np.append(columns, width), 1))
        steps, enough = (200, 1e-6) if self.linear else (LATER_STEPS, ENOUGH)
        chosen = [self.family.warp] if isinstance(self.family, Numbers) else []
        self._steps(sample, steps, enough, chosen)

    def _steps(self, sample: Sample, most: int, enough: float, warps: list[Warp]) -> None:
        if warps:
            self._numbers(sample, most, enough, warps)
        else:
            self._others(sample, most, enough)

    def _numbers(self, sample: Sample, most: int, enough: float, warps: list[Warp]) -> None:
        """Every scale is carried as a column of targets. Each step follows the likeliest."""
        assert isinstance(self.family, Numbers)
        y, [variances] = self.rows.targets, self.variances
        observed = sample.observed(
            np.stack([warp(y) for warp in warps], 1), self.sites.precision[0]
        )
        merits = np.array([warp.log_slope(y) for warp in warps])
        merits[0] += WARP_EVIDENCE + WARP_EVIDENCE_A_ROW * len(y)
        for _ in range(most):
            self.taken += 1
            done = observed(variances.tasks, variances.drift.values, variances.noise)
            shared = Shared.of(done.gram, variances.prior)
            best = int(np.argmax(merits - len(y) / 2 * np.log(shared.misfit.clip(1e-9))))
            scored = done.score(shared.contrast(best), shared.factor)
            if variances.step(shared, best, scored, len(y)) < enough:
                break
        self.family = replace(self.family, warp=warps[best])
        self.sites = self.family.start(y, self.rows.weights)

    def _others(self, sample: Sample, most: int, enough: float) -> None:
        """Each step moves the variances and the rows' Gaussian observations together."""
        y, weight = self.rows.targets, self.rows.weights
        for _ in range(most if enough else most + 3):
            self.taken += 1
            assert not isinstance(self.family, Numbers)
            gain, marginals = 0.0, []
            for variances, value, precision in zip(self.variances, *self.sites, strict=True):
                observed = sample.observed(value[:, None], precision)
                done = observed(variances.tasks, variances.drift.values, variances.noise)
                shared = Shared.of(done.gram, variances.prior)
                scored = done.score(shared.contrast(0), shared.factor)
                marginals.append(done.marginals(shared.contrast(0), shared.factor))
                if self.taken > 2:  # The first observations are too rough to go by.
                    gain += variances.step(shared, 0, scored, len(y))
            scores = Scores(*np.swapaxes(marginals, 0, 1))
            if isinstance(self.family, Counts):
                self.family = self.family.refitted(y, weight, scores)
            self.sites = moved(self.sites, self.family.observe(y, weight, scores))
            if gain < enough * len(self.variances):
                break


def moved(old: Sites, new: Sites) -> Sites:
    return old.towards(new, DAMPING)
