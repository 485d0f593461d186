"""The mean of a numeric target that is not transformed, which costs far less than its variance.

Everything here is in the target's own units.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from ftml.models.formula import NEW, Cells, Formula, LinearTerms, RowTasks
from ftml.models.fusion import fused
from ftml.models.fusion.tracing import Columns, lookup, summed
from ftml.models.mixed.design import Design
from ftml.models.mixed.drift import DriftProcess
from ftml.models.mixed.families import Normal
from ftml.models.mixed.observations import Array, Observations, counting, runs
from ftml.models.mixed.posterior import ScorePosterior
from ftml.models.mixed.stacks import plus_identity_solved, side_by_side
from ftml.models.mixed.terms import LARGEST
from ftml.models.mixed.vecchia import neighbours

WILD = 1e3
"""If an example's terms move its target by so many deviations of the noise, rounding begins to
show. It is left to the full posterior, so that a model still predicts as its file does."""


class Drift(NamedTuple):
    """The posterior mean of some tasks' drift: at time t, the sum of pull × covariance(time, t)."""

    process: DriftProcess
    variances: Array
    rows: Array
    """The times and the pulls [2, rows], task by task."""
    spans: Array
    """The start and the size [2, 1 + tasks] of each task's rows. The first is a new task."""

    def __call__(self, times: Array, tasks: RowTasks) -> Array:
        cells = 8 * int(self.spans[1].max()) + 1
        return fused(partial(self._at, tasks), [times], tasks.keys, cells)[0]

    def _at(self, tasks: RowTasks, x: Any, keys: Any) -> Any:
        time, span = self.process.scaled(x[0]), lookup(self.spans, tasks.code(keys) + 1)

        early, outside = self.process.reach(self.rows[0])

        def term(j: Any) -> Any:
            known = lookup(self.rows, span[0] + j)
            pull = np.where(j < span[1], known[1], 0)
            return pull * self.process.pairwise(self.variances, known[0], time, early, outside)

        return summed(term, span[1], time)


class SharedMean:
    """What the means of all tasks have in common. It is worked out once for a posterior."""

    def __init__(self, design: Design, family: Normal, posterior: ScorePosterior) -> None:
        self.design, self.target, self.posterior = design, family.transform, posterior
        self.varying = design.terms.only(design.varying)
        both = np.c_[posterior.weights + posterior.new_task_shift, posterior.weights]
        self.formula = _formula(design, both * self.target.scale, self.target.centre)

    @cached_property
    def known_effects(self) -> Array:
        """[varying, 1 + tasks]. The first are those of a new task, which are 0."""
        effects = self.posterior.effects(self.design, self.posterior.known).T * self.target.scale
        return np.concatenate([np.zeros((len(effects), 1)), effects], 1)

    def of_new_tasks(self, rows: Observations, weight: Array) -> tuple[Array, Drift | None] | None:
        """Henderson's best linear unbiased predictor of the tasks' effects, and their drift.

        The rows are task by task, and a `weight` is a precision before the noise. There is no
        result if any row is `WILD`.
        """
        design, process, (starts, sizes) = self.design, self.design.process, runs(rows.task)
        # In this basis the effects' prior is the identity. The last row is the residual.
        given = np.empty((len(design.varying) + 1, len(rows)))
        shared, odd = self.formula(x := rows.x.T, RowTasks.all_of(0, len(rows)))
        terms = self.varying.values(self.formula.clipped(x) if len(odd) else x)
        np.matmul(self._root.T, terms, out=given[:-1])
        np.subtract(rows.targets, shared, out=given[-1])
        given *= (roots := np.sqrt(weight / self.posterior.noise))
        if given[:-1].max() > WILD or given[:-1].min() < -WILD:
            return None
        effects, path = np.empty((len(given) - 1, len(sizes))), np.empty((2, len(rows)))
        path[0] = process(rows.x) if process else 0
        for some, places, real in side_by_side(starts, sizes, process is not None):
            stack = given.take(places, 1)
            if not real[-1, -1]:
                stack *= real
            z, residual = stack[:-1], stack[-1]
            if process is None:
                sums = np.einsum("knt,lnt->klt", z, stack)
                effects[:, some] = plus_identity_solved(sums[:, :-1], sums[:, -1])
                continue
            root = roots.take(places) * real
            covariance = self._covariance(path[0].take(places), root)
            pull = plus_identity_solved(covariance + np.einsum("knt,kmt->nmt", z, z), residual)
            effects[:, some] = np.einsum("knt,nt->kt", z, pull)
            path[1, places[real]] = (pull * root)[real]
        if process is None:
            return self._root @ effects, None
        before = np.zeros((2, self.known_effects.shape[1]), int)
        spans = np.concatenate([before, [starts, sizes]], 1)
        return self._root @ effects, Drift(process, self.posterior.drift, path, spans)

    def known_drift(self, formula: Formula, times: Array, codes: Array) -> Array | float:
        """The drift at rows of the posterior's own tasks, from the neighbours that they need."""
        known, process = self.posterior.known, self.design.process
        if not process or not len(
            asked := np.flatnonzero((codes >= 0) & (codes < len(known.codes)))
        ):
            return 0.0
        starts, sizes, chosen = neighbours(self.design, known, times[asked], codes[asked])
        rows = known.path[starts.repeat(sizes) + counting(sizes)]
        residuals = (
            self.target.inverse(rows.targets)
            - formula(rows.x.T, RowTasks(known.find(rows.task)))[0]
        )
        path, starts = np.array([process(rows.x), residuals]), sizes.cumsum() - sizes
        for _, places, real in side_by_side(starts, sizes, True):
            root = np.sqrt(rows.weights.take(places) * real)
            covariance = self._covariance(path[0].take(places), root)
            pull = plus_identity_solved(covariance, residuals.take(places) * root)
            path[1, places[real]] = (pull * root)[real]
        keys = np.full(len(codes), NEW)
        keys[asked] = chosen
        spans = np.concatenate([[[0], [0]], [starts, sizes]], 1)
        return Drift(process, self.posterior.drift, path, spans)(times, RowTasks(keys))

    @cached_property
    def _root(self) -> Array:
        """Times its transpose, it is the covariance of a task's effects."""
        values, vectors = np.linalg.eigh(self.posterior.tasks)
        return np.asarray(vectors * np.sqrt(values.clip(0)))

    def _covariance(self, time: Array, root: Array) -> Array:
        """That of the drift, as [rows, rows, tasks], with each row scaled by its `root`."""
        assert self.design.process
        covariance = self.design.process.covariance(self.posterior.drift, time[:, None], time)
        covariance *= root[:, None] * root
        # This keeps it positive where rounding outweighs the noise.
        np.einsum("iit->it", covariance)[:] *= 1 + 1e-13
        return covariance


@dataclass(frozen=True, eq=False)
class Means:
    """It predicts as its model does. Its tasks are the posterior's, and then those of examples."""

    shared: SharedMean
    family: Normal
    effects: Array
    """[varying, 1 + tasks]"""
    drift: Drift | None = None
    """That of the examples' tasks."""

    def with_new_tasks(self, examples: Observations) -> Self | None:
        """The tasks of the examples must be numbered on from the posterior's, with no gaps."""
        if (examples.task[1:] < examples.task[:-1]).any():
            examples = examples[np.argsort(examples.task, kind="stable")]
        weight = examples.weights / (1 if examples.weight is None else self.family.usual_weight)
        if (found := self.shared.of_new_tasks(examples, weight)) is None:
            return None
        effects, drift = np.concatenate([self.effects, found[0]], 1), found[1]
        return type(self)(self.shared, self.family.admitting(examples.targets), effects, drift)

    def predict(
        self, columns: Columns, tasks: RowTasks, limits: Array | None = None
    ) -> tuple[Array, Array]:
        """Each row's mean, and the rows that needed care, as a `Formula` gives them."""
        means, odd = self._formula(columns, tasks, limits)
        if process := self.shared.design.process:
            times = columns[process.column]
            if len(self.shared.posterior.known.codes):
                means += self.shared.known_drift(self._formula, times, tasks.codes)
            if self.drift:
                means += self.drift(times, tasks)
        return self.family.bounded(means), odd

    @cached_property
    def _formula(self) -> Formula:
        return self.shared.formula.plus(self.shared.varying.weighted(self.effects, "task"))


def _formula(design: Design, weights: Array, constant: float) -> Formula:
    """The design's functions times the `weights` [width, 2] of a new task and of a known one."""
    terms, at = design.terms, len(design.terms)
    weights[0] += constant
    formula = Formula.of(terms, terms.fences, LARGEST).plus(terms.weighted(weights[:at], "known"))
    if len(design.timed):
        [time], own = design.time, weights[at : (at := at + len(design.timed))]
        timed = terms.only(design.timed)
        effect = timed.weighted(np.r_[[[0, 0]], own] / terms.scale[time], "known")
        formula = formula.plus(
            partial(_growing, effect, int(terms.column[time]), terms.centre[time])
        )
    for curve in design.curves:
        formula = formula.plus(curve.weighted(weights[at : (at := at + curve.width)]), 4)
    if surface := design.surface:
        each = np.eye(len(surface.terms) + 1)[:, 1:, None].repeat(2, 2)
        inputs = terms.only(surface.terms).weighted(each, "known")
        formula = formula.plus(surface.weighted(inputs, weights[at:]), 2 * len(surface.centres))
    return formula


def _growing(effect: LinearTerms, time: int, centre: float, cells: Cells) -> Any:
    return effect(cells) * (cells.x[time] - centre)
