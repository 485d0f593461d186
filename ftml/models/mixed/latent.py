"""One score's posterior, given the variances: taking in Gaussian observations, and predicting."""

from dataclasses import dataclass, replace

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import Shared, flat, times
from ftml.models.mixed.known import Known, joined
from ftml.models.mixed.rows import Array, Rows, runs
from ftml.models.mixed.windows import smoothed, whitened


@dataclass(frozen=True, eq=False)
class Latent:
    weights: Array
    """The posterior mean of the shared weights."""
    factor: Array
    """Times its transpose, it is their covariance."""
    tasks: Array
    """The covariance of a task's own weights."""
    drift: Array
    """The variances that `Clock.covariance` takes."""
    noise: float
    groups: Array
    """The variance of a new group's level, for each column of groups."""
    hints: Array
    """What a row's terms and shared score say of its task's level, if the task has no rows."""
    unhinted: float
    """The share of such a task's variance that the hints leave."""
    known: Known

    def taking(self, design: Design, rows: Rows) -> tuple[Known, Array]:
        """These rows' tasks with the rows added, and what they add to the gram of `Shared`.

        The rows' targets are observed scores, and their weights are precisions before the noise.
        """
        rows = replace(rows, weight=rows.weights / self.noise)
        places = self.known.find(np.unique(rows.task))
        old = self.known.only(places[places >= 0])
        if design.clock:
            rows = joined(old.path, rows)
            rows = rows[np.lexsort((design.clock(rows.x), rows.task))]
            new, gram = self._summed(design, rows)
            gram -= self._explained(design, new.sums)
            if len(old.codes):
                gram -= self._summed(design, old.path)[1] - self._explained(design, old.sums)
            misfits = new.misfits - self._fitted(design, new.sums)
            return replace(new, misfits=misfits.clip(0), path=rows), gram
        new, gram = self._summed(design, rows[np.argsort(rows.task, kind="stable")])
        new.sums[places >= 0] += old.sums
        new.counts[places >= 0] += old.counts
        new.misfits[places >= 0] += old.misfits + self._fitted(design, old.sums)
        gram += self._explained(design, old.sums) - self._explained(design, new.sums)
        return replace(new, misfits=(new.misfits - self._fitted(design, new.sums)).clip(0)), gram

    def learning(self, gram: Array) -> "Latent":
        """With the shared weights moved by what `taking` found."""
        width, factor = len(self.weights), self.factor
        turn = np.block([[factor, -self.weights[:, None]], [np.zeros(width), 1]])
        shared = Shared.of(turn.T @ gram @ turn, np.ones(width))
        weights = self.weights + factor @ shared.weights[:, 0]
        return replace(self, weights=weights, factor=factor @ shared.factor)

    def _summed(self, design: Design, rows: Rows) -> tuple[Known, Array]:
        """Before the tasks' own weights are integrated out."""
        (starts, sizes), contrast = runs(rows.task), np.append(-self.weights, 1)
        sums = np.zeros((len(sizes), len(design.varying), len(contrast)))
        gram, misfits = np.zeros((len(contrast), len(contrast))), np.zeros(len(sizes))
        for tasks, stack in whitened(design, self.drift, rows):
            own = stack[..., design.varying].mT @ stack
            if len(np.unique(tasks)) == len(tasks):
                sums[tasks] += own
            else:
                np.add.at(sums, tasks, own)
            np.add.at(misfits, tasks, (times(stack, contrast) ** 2).sum(1))
            gram += flat(stack).T @ flat(stack)
        return Known(rows.task[starts], sums, sizes.astype(float), misfits, rows[:0]), gram

    def covariances(self, design: Design, sums: Array) -> Array:
        """Those of the tasks' own weights, given the shared ones."""
        inner = np.eye(len(self.tasks)) + times(sums[..., design.varying], self.tasks)
        return np.asarray(self.tasks @ np.linalg.inv(inner))

    def effects(self, design: Design, sums: Array) -> Array:
        """The posterior means of the tasks' own weights."""
        pull = times(sums, np.append(-self.weights, 1))
        inner = np.eye(len(self.tasks)) + times(sums[..., design.varying], self.tasks)
        return np.asarray(np.linalg.solve(inner, pull[..., None])[..., 0] @ self.tasks)

    def _explained(self, design: Design, sums: Array) -> Array:
        return np.asarray(flat(sums).T @ flat(self.covariances(design, sums) @ sums))

    def _fitted(self, design: Design, sums: Array) -> Array:
        pull = times(sums, np.append(-self.weights, 1))
        return np.asarray(np.vecdot(pull, self.effects(design, sums)))

    def mean(self, design: Design, x: Array, place: Array) -> Array:
        """At rows of the known tasks at these places, or of new ones at −1."""
        linear, mean = design.times(x, self.weights)
        if (new := place < 0).any() and self.hints.any():
            mean += (linear @ self.hints[:-1] + mean * self.hints[-1]) * new
        if new.all():
            return mean
        z, (present, which) = linear[:, design.varying], np.unique(place, return_inverse=True)
        if design.clock:
            drifted = smoothed(design, self.drift, self.known, x, place)[0]
            mean, z = mean + drifted @ np.append(-self.weights, 1), z - drifted[:, design.varying]
        effects = self.effects(design, self.known.sums[present]) * (present >= 0)[:, None]
        return np.asarray(mean + np.vecdot(z, effects[which]))

    def moments(self, design: Design, x: Array, place: Array) -> tuple[Array, Array, Array]:
        """The mean, and the variances from the shared weights and from the task."""
        rest, new, count = design(x, 1), place < 0, len(design.terms)
        shared = rest[:, :-1] @ self.weights
        hinted = (rest[:, :count] @ self.hints[:-1] + shared * self.hints[-1]) * new
        own, tasks = np.zeros(len(x)), self.tasks
        if design.clock:
            drifted, own = smoothed(design, self.drift, self.known, x, place)
            rest -= drifted
        z = rest[:, design.varying]
        own[new] = (own[new] + np.vecdot(z[new] @ tasks, z[new])) * self.unhinted
        if not new.all():
            present, which = np.unique(place[~new], return_inverse=True)
            sums, z, left = self.known.sums[present], z[~new], rest[~new]
            covariances = self.covariances(design, sums)
            moved = covariances @ sums
            for j, column in enumerate(z.T):
                left -= column[:, None] * moved[which, j]
                own[~new] += column * np.vecdot(covariances[which, j], z)
            rest[~new] = left
        lost = rest[:, :-1] @ self.factor
        unsure = np.vecdot(lost, lost)
        for column, variance in zip(design.columns.groups, self.groups, strict=True):
            levels = design.terms.level[design.terms.column == column]
            unsure += variance * (new & ~np.isin(x[:, column], levels))
        return rest @ np.append(self.weights, -1) + hinted, unsure, own.clip(0)
