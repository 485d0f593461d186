"""One score's posterior, given the variances: taking in Gaussian observations, and predicting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import SharedWeights
from ftml.models.mixed.observations import Array, Observations, runs
from ftml.models.mixed.stacks import alike, damped_inverses, flat, padded, times
from ftml.models.mixed.task_scales import TaskScales
from ftml.models.mixed.task_statistics import TaskStatistics, joined, merged
from ftml.models.mixed.vecchia import smoothed, whitened

Places = Array | slice
EVERY, PIECE_ROWS = slice(None), 2**14


@dataclass(frozen=True, eq=False)
class ScorePosterior:
    """What is known of one score. Its methods take the design that it belongs to."""

    weights: Array
    """The posterior mean of the shared weights."""
    factor: Array
    """Times its transpose, it is their covariance."""
    tasks: Array
    """The covariance of a task's own weights."""
    drift: Array
    """The variances that `DriftProcess.covariance` takes."""
    noise: float
    groups: Array
    """The variance of a new group's level, for each column of groups."""
    new_task_shift: Array
    """What is added to the shared weights for a task that has no rows."""
    new_task_variance: float
    """The factor on such a task's own variance."""
    known: TaskStatistics

    def taking(
        self, design: Design, task_scales: TaskScales, rows: Observations, shared: bool = True
    ) -> tuple[TaskStatistics, Array]:
        """These rows' tasks with the rows added, and if wanted their part of the `shared` gram.

        The rows' targets are observed scores, and their weights are precisions before the noise.
        """
        rows = replace(rows, weight=rows.weights / self.noise)[np.argsort(rows.task, kind="stable")]
        starts = runs(rows.task)[0]
        edges = np.append(starts[np.unique(starts // PIECE_ROWS, return_index=True)[1]], len(rows))
        parts, gram = [], np.zeros((design.width + 1,) * 2)
        for first, last in pairwise(edges):
            parts.append(
                self._take(design, task_scales, rows[first:last], gram if shared else None)
            )
        return parts[0] if len(parts) == 1 else merged(parts), gram

    def _take(
        self, design: Design, task_scales: TaskScales, rows: Observations, gram: Array | None
    ) -> TaskStatistics:
        """Where tasks drift, their old rows are taken out of the gram, and all are put in."""
        places = self.known.find(rows.task[runs(rows.task)[0]])
        old, again = self.known.only(places[places >= 0]), places >= 0
        if design.process:
            rows = joined(old.path, rows)
            rows = rows[np.lexsort((design.process(rows.x), rows.task))]
        (starts, sizes), stacks = runs(rows.task), list(whitened(design, self.drift, rows))
        sums = np.zeros((len(sizes), len(design.varying), design.width + 1))
        counts, misfits = sizes.astype(float), np.zeros(len(sizes))
        for tasks, stack in stacks:
            own = stack.take(design.varying, 2).mT @ stack
            if len(set(tasks.tolist())) == len(tasks):
                sums[tasks] += own
            else:
                np.add.at(sums, tasks, own)
            np.add.at(misfits, tasks, (times(stack, self.contrast) ** 2).sum(1))
        if not design.process and again.any():
            sums[again] += old.sums
            counts[again] += old.counts
            misfits[again] += old.misfits + self._fitted(design, old)
        extras, influence = self._extras(design, rows.x[starts]), np.ones(len(sizes))
        extras[again], path = old.extras, rows if design.process else rows[:0]
        new = TaskStatistics(rows.task[starts], sums, counts, misfits, influence, extras, path)
        misfits[:] = (misfits - self._fitted(design, new)).clip(0)
        influence[:], influence[again] = task_scales.influence(counts, misfits), old.influence
        if gram is None:
            return new
        gram += _gram(stacks, influence) - self._explained(design, new)
        if again.any():
            gram += self._explained(design, old)
            gram -= (
                _gram(whitened(design, self.drift, old.path), old.influence)
                if design.process
                else 0
            )
        return new

    def learning(self, gram: Array) -> "ScorePosterior":
        """With the shared weights moved by what `taking` found."""
        width, factor = len(self.weights), self.factor
        turn = np.block([[factor, -self.weights[:, None]], [np.zeros(width), 1]])
        shared = SharedWeights.of(turn.T @ gram @ turn, np.ones(width))
        weights = self.weights + factor @ shared.weights[:, 0]
        return replace(self, weights=weights, factor=factor @ shared.factor)

    @cached_property
    def contrast(self) -> Array:
        """[a | y] times this is the residual."""
        return np.append(-self.weights, 1)

    def _extras(self, design: Design, x: Array) -> Array:
        extras = np.zeros(len(x))
        for column, variance in zip(design.columns.groups, self.groups, strict=True):
            levels = design.terms.level[design.terms.column == column]
            extras += variance * ~np.isin(x[:, column], levels)
        return extras

    def _conditional(
        self, design: Design, known: TaskStatistics, pulls: Array, at: Places
    ) -> Array:
        """The covariance of each task's own weights given the shared ones, times its `pulls`."""
        grams = known.sums[at].take(design.varying, 2)
        if not known.extras[at].any():
            return np.asarray(self.tasks @ damped_inverses(grams, self.tasks) @ pulls)
        prior = np.tile(self.tasks, (len(pulls), 1, 1))
        prior[:, 0, 0] += known.extras[at]
        return np.asarray(prior @ np.linalg.solve(np.eye(len(self.tasks)) + grams @ prior, pulls))

    def effects(self, design: Design, known: TaskStatistics) -> Array:
        """The posterior means of the tasks' random effects, as [tasks, varying]."""
        pulls = times(known.sums, self.contrast[:, None])
        return self._conditional(design, known, pulls, EVERY)[..., 0]

    def _explained(self, design: Design, known: TaskStatistics) -> Array:
        moved = self._conditional(design, known, known.sums, EVERY) * known.influence[:, None, None]
        return np.asarray(flat(known.sums).T @ flat(moved))

    def _fitted(self, design: Design, known: TaskStatistics) -> Array:
        return np.asarray(np.vecdot(times(known.sums, self.contrast), self.effects(design, known)))

    def moments(self, design: Design, x: Array, place: Array) -> tuple[Array, Array, Array]:
        """The mean, and the variances from the shared weights and from the task."""
        rest, new = design(x, 1), place < 0
        added = rest[:, :-1] @ self.new_task_shift * new
        own = np.zeros(len(x))
        if design.process:
            drifted, own = smoothed(design, self.drift, self.known, x, place)
            rest -= drifted
        z = rest[:, design.varying]
        own[new] = (own[new] + np.vecdot(z[new] @ self.tasks, z[new])) * self.new_task_variance
        order = np.argsort(place, kind="stable")[new.sum() :]
        starts, sizes = runs(place[order])
        for some in alike(sizes, False):
            rows, present = order[padded(starts[some], sizes[some])[0]], place[order[starts[some]]]
            spread = self._conditional(design, self.known, z[rows].mT, present).mT
            rest[rows] -= spread @ self.known.sums[present]
            own[rows] += np.vecdot(spread, z[rows])
        lost = rest[:, :-1] @ self.factor
        unsure = np.vecdot(lost, lost) + self._extras(design, x) * new
        return added - rest @ self.contrast, unsure, own.clip(0)


def _gram(stacks: Iterable[tuple[Array, Array]], influence: Array) -> Array:
    scaled = (flat(stack * np.sqrt(influence[tasks])[:, None, None]) for tasks, stack in stacks)
    return np.asarray(sum(rows.T @ rows for rows in scaled))
