"""The marginal likelihood's derivatives in every variance, from one pass over a sample of rows.

With y ~ N(0, V) and V = Σ θ_k K_k, the derivative in log θ_k is half of `seen` − `expected`:
θ_k yᵀV⁻¹K_kV⁻¹y, less θ_k tr(V⁻¹K_k). Tasks are integrated out first, then the shared weights.
Throughout, a holds the functions whose weights are shared, and z those whose weights vary by task.
"""

from abc import ABC, abstractmethod
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.observations import Array, Observations, runs
from ftml.models.mixed.stacks import alike, damped_inverses, flat, padded, times

TYPICAL_TASKS = 32
SURE_ROWS = 30
"""With this many rows for each shared weight, their uncertainty adds little to a misfit."""


class SharedWeights(NamedTuple):
    """The posterior of the shared weights, for each column of targets."""

    weights: Array
    """The means, as [width, targets]."""
    factor: Array
    """Times its transpose, it is their covariance."""
    misfit: Array
    """yᵀV⁻¹y for each target."""

    @classmethod
    def of(cls, gram: Array, prior: Array) -> "SharedWeights":
        """From [a | y]ᵀ[a | y] with the tasks integrated out, and the weights' prior variances."""
        width = len(prior)
        precision, pull = gram[:width, :width] + np.diag(1 / prior), gram[:width, width:]
        scale = 1 / np.sqrt(abs(precision.diagonal()))
        precision = precision * scale * scale[:, None]
        try:
            factor = np.linalg.inv(np.linalg.cholesky(precision)).T
        except np.linalg.LinAlgError:  # Rounding, where collinear columns fit almost exactly.
            values, vectors = np.linalg.eigh(precision)
            factor = vectors / np.sqrt(abs(values).clip(max(1e-14, -4 * values[0])))
        factor *= scale[:, None]
        half = factor.T @ pull
        return cls(factor @ half, factor, gram.diagonal()[width:] - (half * half).sum(0))

    def contrast(self, target: int) -> Array:
        """[a | y] times this is the residual of one target."""
        return np.concatenate([-self.weights[:, target], np.arange(len(self.misfit)) == target])


class Gradient(NamedTuple):
    """The two halves of the derivatives, before each is multiplied by its variance."""

    seen: Array
    """[varying, varying], for the covariance of the random effects."""
    expected: Array
    drift_seen: Array
    drift_expected: Array
    typical: Array
    """zᵀV⁻¹z of a few tasks of all sizes, from which the second derivatives are estimated."""


class StackedTasks:
    """The tasks of a sample in padded stacks, with the drift kernels of their rows."""

    def __init__(self, design: Design, rows: Observations) -> None:
        starts, sizes = runs(rows.task)
        self.count, groups = len(rows), list(alike(sizes, design.process is not None))
        self.sizes = sizes[np.concatenate(groups)]
        """Those of the tasks, in the order in which they lie in the stacks."""
        self.parts = [slice(*ends) for ends in pairwise(accumulate(map(len, groups), initial=0))]
        """Where each stack's tasks lie in that order."""
        self.places = [padded(starts[some], sizes[some]) for some in groups]
        self.kernels = []
        if design.process:
            time = design.process(rows.x)
            for places, _ in self.places:
                parts = design.process.kernels(time[places][:, :, None], time[places][:, None])
                self.kernels.append(np.reshape(parts, (len(parts), -1)))

    def fill(self, design: Design, matrix: Array) -> None:
        """Takes the design's functions of the rows, with a spare column for each target."""
        self.varying, self.width = design.varying, design.width
        self.stacks = [matrix.take(places, 0) for places, _ in self.places]

    def given(self, targets: Array, precision: Array, influence: Array) -> "Evidence":
        """The evidence of `targets` [rows, targets], which fill the matrix's last columns.

        A task's whole covariance is divided by its `influence`. It is enough to scale its [a | y].
        """
        roots, stacks, z = [], [], []
        for (places, real), stack, part in zip(self.places, self.stacks, self.parts, strict=True):
            roots.append(np.sqrt(precision.take(places) * real)[..., None])
            z.append(stack.take(self.varying, 2) * roots[-1])
            scale = roots[-1] * np.sqrt(influence[part])[:, None, None]
            stacks.append(stack * scale)
            stacks[-1][..., self.width :] = targets.take(places, 0) * scale
        kind = DriftEvidence if self.kernels else SummedEvidence
        return kind(self, stacks, z, roots, influence)

    def unstacked(self, parts: list[Array]) -> Array:
        """Values for each row of the stacks, back in the order of the rows."""
        rows = np.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])
        return rows.take(self._rows, 0)

    @cached_property
    def _rows(self) -> Array:
        places, real = (np.concatenate(parts, None) for parts in zip(*self.places, strict=True))
        rows = np.empty(self.count, int)
        rows[places[real]] = np.flatnonzero(real)
        return rows


class Evidence(ABC):
    """Stacked tasks with their targets. Call `gram` first: the other methods use its variances.

    Each row is scaled by the root of its precision, and V is the covariance of a task's rows.
    """

    def __init__(
        self,
        tasks: StackedTasks,
        stacks: list[Array],
        z: list[Array],
        roots: list[Array],
        influence: Array,
    ) -> None:
        self.tasks, self.stacks, self.z, self.roots = tasks, stacks, z, roots
        self.typical = slice(None, None, len(influence) // TYPICAL_TASKS + 1)
        self.equalising = influence[:, None] ** -0.5
        """It undoes the tasks' influence, since in their own variances all count alike."""

    @abstractmethod
    def gram(self, covariance: Array, drift: Array, noise: float) -> Array:
        """[a | y]ᵀV⁻¹[a | y], given the random effects' covariance and the other variances."""

    @abstractmethod
    def gradient(self, contrast: Array, factor: Array) -> Gradient:
        """At this posterior of the shared weights."""

    @abstractmethod
    def solved(self, mixing: Array | None = None) -> list[Array]:
        """Stacks of V⁻¹[a | y], times `mixing` if it is given."""

    @abstractmethod
    def leverages(self, factor: Array) -> Array:
        """Each row's share in its own fitted value, where the noise is 1. It follows `gradient`."""

    def residuals(self, contrast: Array) -> Array:
        """V⁻¹r for each row, where r is [a | y] times the contrast."""
        return self.tasks.unstacked(self.solved(contrast[:, None]))[:, 0]

    def misfits(self, contrast: Array) -> Array:
        """Each task's rᵀV⁻¹r."""
        return self._squares(contrast[:, None])

    def overfit(self, factor: Array) -> Array | float:
        """What the uncertainty of the shared weights adds to each task's expected misfit."""
        if self.tasks.count > SURE_ROWS * len(factor):
            return 0.0
        return self._squares(self._without_targets(factor))

    def _squares(self, mixing: Array) -> Array:
        pairs = zip(self.stacks, self.solved(mixing), strict=True)
        return np.concatenate([np.einsum("tnk,tnk->t", times(s, mixing), v) for s, v in pairs])

    def _without_targets(self, factor: Array) -> Array:
        """[a | y] times this is a times the factor."""
        mixing = np.zeros((self.stacks[0].shape[2], len(factor)))
        mixing[: len(factor)] = factor
        return mixing


class SummedEvidence(Evidence):
    """Without drift, a task needs only its sums zᵀ[a | y], by Woodbury's identity."""

    def __init__(
        self,
        tasks: StackedTasks,
        stacks: list[Array],
        z: list[Array],
        roots: list[Array],
        influence: Array,
    ) -> None:
        super().__init__(tasks, stacks, z, roots, influence)
        self.sums = np.concatenate([own.mT @ stack for own, stack in zip(z, stacks, strict=True)])
        self.own = self.sums.take(tasks.varying, 2) * self.equalising[..., None]
        self.total = sum(flat(stack).T @ flat(stack) for stack in stacks)

    def gram(self, covariance: Array, drift: Array, noise: float) -> Array:
        self.covariance, self.noise = covariance, noise
        self.inverse = damped_inverses(self.own, covariance, noise)
        self.left = self.inverse @ self.sums  # zᵀV⁻¹[a | y]
        self.effects = covariance @ self.left
        return np.asarray((self.total - flat(self.sums).T @ flat(self.effects)) / noise)

    def gradient(self, contrast: Array, factor: Array) -> Gradient:
        pull = times(self.left, contrast) * self.equalising
        lost = flat(times(self.left, self._without_targets(factor)).mT)
        expected = flat(self.inverse.mT).T @ flat(self.own) - lost.T @ lost
        typical, none = self.inverse[self.typical] @ self.own[self.typical], np.zeros(0)
        return Gradient(pull.T @ pull, (expected + expected.T) / 2, none, none, typical)

    def solved(self, mixing: Array | None = None) -> list[Array]:
        stacks, effects = self.stacks, self.effects
        if mixing is not None:
            stacks, effects = [times(stack, mixing) for stack in stacks], times(effects, mixing)
        result = [z @ effects[part] for z, part in zip(self.z, self.tasks.parts, strict=True)]
        for fitted, stack in zip(result, stacks, strict=True):
            fitted -= stack
            fitted *= -1 / self.noise
        return result

    def misfits(self, contrast: Array) -> Array:
        residuals = (times(stack, contrast) for stack in self.stacks)
        squares = np.concatenate([np.vecdot(values, values) for values in residuals])
        fitted = np.vecdot(times(self.sums, contrast), times(self.effects, contrast))
        return np.asarray((squares - fitted) / self.noise)

    def leverages(self, factor: Array) -> Array:
        conditional, result = self.covariance @ self.inverse, []
        shared = self.solved(self._without_targets(factor))
        for lost, z, part in zip(shared, self.z, self.tasks.parts, strict=True):
            own = np.einsum("tnq,tnq->tn", z @ conditional[part], z)
            result.append(own + np.einsum("tnk,tnk->tn", lost, lost))
        return self.tasks.unstacked(result)


class DriftEvidence(Evidence):
    """With drift, each task has a covariance matrix over its rows."""

    def gram(self, covariance: Array, drift: Array, noise: float) -> Array:
        self.inverses = []
        for z, pairs, kernels in zip(self.z, self._pairs, self.tasks.kernels, strict=True):
            whole = (drift @ kernels).reshape(pairs.shape) * pairs
            whole += times(z, covariance) @ z.mT.copy()
            np.einsum("tii->ti", whole)[:] += noise
            self.inverses.append(np.linalg.inv(whole))
        self.lefts = [own @ stack for own, stack in zip(self.inverses, self.stacks, strict=True)]
        products = zip(self.stacks, self.lefts, strict=True)
        return np.asarray(sum(flat(stack).T @ flat(left) for stack, left in products))

    def gradient(self, contrast: Array, factor: Array) -> Gradient:
        parts, by_task, self.diagonals, mixing = [], [], [], self._without_targets(factor)
        for i, (z, left) in enumerate(zip(self.z, self.lefts, strict=True)):
            pull = times(left, contrast) * self.equalising[self.tasks.parts[i]]
            lost = times(left, mixing)
            precision, own = self.inverses[i] - lost @ lost.mT.copy(), (pull[:, None] @ z)[:, 0]
            kernels, pairs = self.tasks.kernels[i], self._pairs[i]
            seen = kernels @ (pull[:, :, None] * pull[:, None] * pairs).ravel()
            by_task.append(z.mT @ (precision @ z))
            expected = kernels @ (precision * pairs).ravel()
            parts.append((own.T @ own, by_task[-1].sum(0), seen, expected))
            self.diagonals.append(precision.diagonal(0, 1, 2))
        sums = (reduce(np.add, part) for part in zip(*parts, strict=True))
        return Gradient._make([*sums, np.concatenate(by_task)[self.typical]])

    def solved(self, mixing: Array | None = None) -> list[Array]:
        return self.lefts if mixing is None else [times(left, mixing) for left in self.lefts]

    def leverages(self, factor: Array) -> Array:
        return np.asarray(1 - self.tasks.unstacked(self.diagonals))

    @cached_property
    def _pairs(self) -> list[Array]:
        return [root * root.mT for root in self.roots]
