"""The search for the target's transformation, the useful parts and the variances.

It runs on a sample of rows, in three stages:

1. A few steps fit the variances of a model without curves or interactions, which is cheap.
2. Score tests admit the curves and interactions that may help, and a few more steps fit those.
3. The parts and random slopes that add too little are dropped, and the rest are fitted to the end.
"""

from dataclasses import replace

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import Evidence, SharedWeights, StackedTasks
from ftml.models.mixed.families import Family, NegativeBinomial, Normal, Scores
from ftml.models.mixed.observations import Array, Observations, runs
from ftml.models.mixed.screening import Residuals, with_promising_parts
from ftml.models.mixed.stacks import for_each_output
from ftml.models.mixed.task_scales import TaskScales
from ftml.models.mixed.transformations import Transformation
from ftml.models.mixed.variances import Variances

FIRST_STEPS, TRIAL_STEPS, LATER_STEPS = 3, 6, 16
ROUGH_STEPS = 2
"""For counts and classes, so many steps come first, in which the variances stay as they start."""
ENOUGH, ENOUGH_PER_ROW = 0.15, 1e-4
"""The search ends when a step gains less than this, in twice the log-likelihood."""
REML_STEPS, REML_ENOUGH = 200, 1e-6
TRANSFORMATION_COSTS = {"identity": (0, 0), "sqrt": (4, 0.03), "logit": (4, 0.06), "log": (4, 0.3)}
"""The log-likelihood that a transformation must gain, in all and for each row. Errors count in the
target's own units, and the further a scale is from those, the more it neglects the large values."""
NEEDED = {"curve": 2.0, "timed": 2.0, "surface": 2.0, "trend": 0.0, "level": 0.0}
"""The log-likelihood that a part of each kind must add. The kinds not named always stay."""
REWEIGHINGS = (2, 4, 8, 13)
"""The steps after which each task's scale is estimated anew."""


class Search:
    """The state of a search. Call `begin` and then `finish`, or only `finish` if it is `linear`.

    A numeric target comes with the `transforms` that it may take, and other targets with none.
    """

    design: Design
    matrix: Array
    """The design's functions of the rows, with a spare column for each target."""
    evidence: Evidence
    _misfits: tuple[Array, Array]
    """Each task's rows and misfit, from which the next step estimates the tasks' scales."""
    _pulls: list[Array]
    """V⁻¹r for each output, where the last step needed it anyway."""

    def __init__(
        self,
        design: Design,
        rows: Observations,
        family: Family,
        transforms: list[Transformation],
        linear: bool = False,
    ) -> None:
        self.rows, self.family, self.linear, self.taken = rows, family, linear, 0
        self.transforms = transforms
        tasks, noisy = len(runs(rows.task)[0]), isinstance(family, Normal)
        self.variances = [
            Variances(design, len(rows), tasks, noisy, linear) for _ in range(family.outputs)
        ]
        self.sites = family.start(rows.targets, rows.weights)
        self.influence, self.task_scales = np.ones(tasks), TaskScales(tasks=float(tasks))
        self.stacked = StackedTasks(design, rows)
        self._use(design, design(rows.x, max(1, len(transforms))))

    def begin(self, strength: Array) -> None:
        """The first two stages. `strength` is the variance that each linear term explains."""
        self._run(FIRST_STEPS + (0 if self.transforms else ROUGH_STEPS + 1))
        linear = np.asfortranarray(self.matrix[:, : len(self.design.terms)])
        wider = with_promising_parts(self.design, self.rows, linear, strength, self._residuals())
        if wider is not self.design:
            for variances in self.variances:
                variances.extend(wider)
            self._use(wider, wider(self.rows.x, max(1, len(self.transforms))))
        for taken in range(1, TRIAL_STEPS + 1):
            self._run(1)
            if taken > 1 and sum(own.unsettled for own in self.variances) < 2 * self._enough:
                break

    def finish(self) -> None:
        """The last stage."""
        if self.linear:
            self._run(REML_STEPS, REML_ENOUGH)
            return
        kept, before = self._useful_blocks(), self.design
        design = self._with_useful_slopes(before.keeping(kept))
        for variances in self.variances:
            variances.keep(kept, design)
        self.transforms = [self.family.transform] if isinstance(self.family, Normal) else []
        columns = np.append(np.flatnonzero(kept.repeat(before.sizes)), before.width)
        if len(columns) < self.matrix.shape[1] or len(design.varying) < len(before.varying):
            self._use(design, self.matrix.take(columns, 1))
        self._run(LATER_STEPS, self._enough)
        self.design = self._with_useful_slopes(self.design)

    @property
    def _enough(self) -> float:
        """A row of a rare class, or of a low count, tells less and counts for less than one."""
        rows = np.minimum(self.sites.precision, 1).sum()
        return float(ENOUGH * len(self.variances) + ENOUGH_PER_ROW * rows)

    def _use(self, design: Design, matrix: Array) -> None:
        self.design, self.matrix = design, matrix
        self.stacked.fill(design, matrix)
        self._fresh = True

    def _useful_blocks(self) -> Array:
        kinds = np.array([block.kind for block in self.design.blocks])
        kept = np.ones(len(kinds), bool)
        for kind in NEEDED.keys() & set(kinds):
            blocks = np.flatnonzero(kinds == kind)
            gains = np.mean([variances.gains(blocks) for variances in self.variances], 0)
            # Where some columns clearly have such a part, the others are likelier to.
            kept[blocks] = gains > NEEDED[kind] / (1 + (gains > 2 * NEEDED[kind]).sum())
        return kept

    def _with_useful_slopes(self, design: Design) -> Design:
        pairs = zip(self.variances, self.sites.precision.mean(1), strict=True)
        kept = np.any([own.slopes_wanted(len(self.influence), usual) for own, usual in pairs], 0)
        if kept.all():
            return design
        for variances in self.variances:
            variances.keep_slopes(kept)
        return replace(design, varying=design.varying[kept])

    def _run(self, most: int, enough: float = 0.0) -> None:
        step = self._step_numbers if self.transforms else self._step_others
        for _ in range(most):
            self.taken += 1
            if step() < enough:
                break

    def _residuals(self) -> Residuals:
        precision = self.sites.precision
        pulls = self._pulls if self._pulls else [self.evidence.residuals(self._contrast)]
        values = np.array(pulls) * np.sqrt(precision)
        values /= np.sqrt(np.vecdot(values, values) / precision.sum(1) + 1e-300)[:, None]
        return Residuals(values.T, precision.mean(0))

    def _step_numbers(self) -> float:
        """Each transformation is carried as a column of targets, and the likeliest is followed."""
        assert isinstance(self.family, Normal)
        y, [variances], [precision] = self.rows.targets, self.variances, self.sites.precision
        reweighs = self.taken - 1 in REWEIGHINGS and not self.linear
        if reweighs:
            self.task_scales = TaskScales.fit(*self._misfits)
            self.influence = self.task_scales.influence(*self._misfits)
        if self._fresh:
            self._targets = np.stack([transform(y) for transform in self.transforms], 1)
        if self._fresh or reweighs:
            self.evidence = self.stacked.given(self._targets, precision, self.influence)
        gram = self.evidence.gram(variances.tasks, variances.drift.values, variances.noise)
        shared = SharedWeights.of(gram, variances.prior)
        if self._fresh or self.taken <= REWEIGHINGS[0]:
            self._choose_transform(shared.misfit)
        self._fresh, self._pulls = False, []
        self._contrast = contrast = shared.contrast(self._target)
        misfits = self.evidence.misfits(contrast) / self.influence
        gradient = self.evidence.gradient(contrast, shared.factor)
        gain = variances.step(shared, self._target, gradient, len(y), float(misfits.sum()))
        if self.taken in REWEIGHINGS:
            misfits = (misfits + self.evidence.overfit(shared.factor) / self.influence).clip(0)
            # Scaled so that the variances stay those of the average task.
            self._misfits = self.stacked.sizes, misfits * (len(y) / max(misfits.sum(), 1e-9))
        return gain

    def _choose_transform(self, misfits: Array) -> None:
        assert isinstance(self.family, Normal)
        y, self._target = self.rows.targets, 0
        if len(self.transforms) > 1:
            costs = np.dot([TRANSFORMATION_COSTS[t.link] for t in self.transforms], [1, len(y)])
            merits = np.array([transform.log_slope(y) for transform in self.transforms]) - costs
            self._target = int(np.argmax(merits - len(y) / 2 * np.log(misfits.clip(1e-9))))
            self.family = replace(self.family, transform=self.transforms[self._target])
            self.sites = self.family.start(y, self.rows.weights)

    def _step_others(self) -> float:
        """Each step moves the variances and the rows' Gaussian observations together."""
        assert not isinstance(self.family, Normal)
        y, weight = self.rows.targets, self.rows.weights
        found = for_each_output(self._step_output, len(self.variances), self.matrix.size)
        gains, pulls, marginals = zip(*found, strict=True)
        self._pulls = list(pulls)
        scores = Scores(*np.swapaxes(marginals, 0, 1))
        if isinstance(self.family, NegativeBinomial):
            self.family = self.family.refitted(y, weight, scores)
        self.sites = self.sites.towards(self.family.observe(y, weight, scores))
        return float(sum(gains))

    def _step_output(self, output: int) -> tuple[float, Array, tuple[Array, Array]]:
        """The step's gain, V⁻¹r, and the posterior mean and variance of each row's score."""
        variances, (value, precision) = self.variances[output], (s[output] for s in self.sites)
        evidence = self.stacked.given(value[:, None], precision, self.influence)
        gram = evidence.gram(variances.tasks, variances.drift.values, 1.0)
        shared = SharedWeights.of(gram, variances.prior)
        gradient = evidence.gradient(contrast := shared.contrast(0), shared.factor)
        pull, leverages = evidence.residuals(contrast), evidence.leverages(shared.factor)
        # A rough step measures no gain, and must not pass for the last.
        rough = self.taken <= ROUGH_STEPS
        gain = np.inf if rough else variances.step(shared, 0, gradient, len(value))
        return gain, pull, (value - pull / np.sqrt(precision), leverages.clip(0) / precision)
