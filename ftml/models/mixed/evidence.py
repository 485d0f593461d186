"""The marginal likelihood's derivatives in every variance, from one pass over a sample of rows.

With y ~ N(0, V) and V = Σ θ_k K_k, the derivative in log θ_k is half of `seen` − `expected`:
θ_k yᵀV⁻¹K_kV⁻¹y, less θ_k tr(V⁻¹K_k). Tasks are integrated out first, then the shared weights.
"""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.observations import Array, Observations, alike, padded, runs

SURE_ROWS = 30
"""With this many rows for each shared weight, their uncertainty adds little to a misfit."""


class SharedWeights(NamedTuple):
    """The posterior of the shared weights, for each column of targets."""

    weights: Array
    """[width, targets]"""
    factor: Array
    """Times its transpose, it is their covariance."""
    misfit: Array
    """yᵀV⁻¹y"""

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
    seen: Array
    """[varying, varying], before it is multiplied by the covariance of the tasks' weights."""
    expected: Array
    drift_seen: Array
    drift_expected: Array


class StackedTasks:
    """Tasks in padded stacks, with the design and the targets of their rows."""

    def __init__(self, design: Design, rows: Observations, matrix: Array) -> None:
        starts, sizes = runs(rows.task)
        self.varying, self.width, self.count = design.varying, design.width, len(rows)
        groups = list(alike(sizes, design.process is not None))
        self.order = np.concatenate(groups)
        """The tasks as they lie in the stacks."""
        self.sizes, self.ends = sizes[self.order], np.cumsum([len(some) for some in groups])
        self.places = [padded(starts[some], sizes[some]) for some in groups]
        self.stacks = [matrix[places] for places, _ in self.places]
        self.kernels = []
        for places, _ in self.places if design.process else ():
            assert design.process
            time = design.process(rows.x)[places]
            parts = design.process.kernels(time[:, :, None], time[:, None])
            self.kernels.append(np.reshape(parts, (len(parts), -1)))

    def observed(
        self, targets: Array, precision: Array, influence: Array
    ) -> "SummedTasks | DriftingTasks":
        """`targets` [rows, targets] take the place of the matrix's last columns.

        A task's whole covariance is divided by its `influence`. It is enough to scale its [a | y].
        """
        roots, stacks, z = [], [], []
        for (places, real), stack, own in zip(
            self.places, self.stacks, self.split(influence), strict=True
        ):
            stack[..., self.width :] = targets[places]
            roots.append(np.sqrt(precision[places] * real)[..., None])
            z.append(stack.take(self.varying, 2) * roots[-1])
            stacks.append(stack * (roots[-1] * np.sqrt(own)[:, None, None]))
        return (DriftingTasks if self.kernels else SummedTasks)(self, stacks, z, roots, influence)

    def split(self, by_task: Array) -> list[Array]:
        return np.split(by_task, self.ends[:-1])

    def unstacked(self, parts: list[Array]) -> Array:
        result = np.empty((self.count, *parts[0].shape[2:]))
        for (places, real), part in zip(self.places, parts, strict=True):
            result[places[real]] = part[real]
        return result


def flat(stack: Array) -> Array:
    return stack.reshape(-1, stack.shape[-1])


def times(stack: Array, matrix: Array) -> Array:
    """`stack @ matrix` as one product, which is much faster than one for each item."""
    return np.asarray(flat(stack) @ matrix).reshape(*stack.shape[:-1], *matrix.shape[1:])


class Observed:
    """A sample with its targets. `gram` comes first, and the other methods use its variances."""

    def __init__(
        self,
        sample: StackedTasks,
        stacks: list[Array],
        z: list[Array],
        roots: list[Array],
        influence: Array,
    ) -> None:
        self.sample, self.stacks, self.z, self.roots = sample, stacks, z, roots
        self.equalising = influence[:, None] ** -0.5
        """Trust is for the shared weights. In the tasks' own variances, all count alike."""

    def solved(self) -> list[Array]:
        """Stacks of V⁻¹[a | y], where V is the covariance of a task's rows."""
        raise NotImplementedError

    def plain_misfits(self, contrast: Array) -> Array:
        pairs = zip(self.stacks, self.solved(), strict=True)
        return np.concatenate([np.vecdot(times(s, contrast), times(v, contrast)) for s, v in pairs])

    def misfits(self, contrast: Array, factor: Array) -> Array:
        """Each task's expected rᵀV⁻¹r, over the posterior of the shared weights."""
        if self.sample.count > SURE_ROWS * len(factor):
            return self.plain_misfits(contrast)
        both = np.c_[contrast, np.pad(factor, ((0, len(contrast) - len(factor)), (0, 0)))]
        pairs = zip(self.stacks, self.solved(), strict=True)
        return np.concatenate([(times(s, both @ both.T) * left).sum((1, 2)) for s, left in pairs])


class SummedTasks(Observed):
    """Without drift, a task needs only the sums zᵀ[a | y], so a pass takes no time for a row."""

    def __init__(
        self,
        sample: StackedTasks,
        stacks: list[Array],
        z: list[Array],
        roots: list[Array],
        influence: Array,
    ) -> None:
        super().__init__(sample, stacks, z, roots, influence)
        self.sums = np.concatenate([own.mT @ stack for own, stack in zip(z, stacks, strict=True)])
        self.own = np.concatenate([own.mT @ own for own in z])
        self.total = sum(flat(stack).T @ flat(stack) for stack in stacks)

    def gram(self, tasks: Array, drift: Array, noise: float) -> Array:
        """[a | y]ᵀV⁻¹[a | y]"""
        self.tasks, self.noise = tasks, noise
        self.inverse = np.linalg.inv(noise * np.eye(len(tasks)) + times(self.own, tasks))
        self.left = self.inverse @ self.sums  # zᵀV⁻¹[a | y]
        self.moved = tasks @ self.left
        return np.asarray((self.total - flat(self.sums).T @ flat(self.moved)) / noise)

    def score(self, contrast: Array, factor: Array) -> Gradient:
        pull, lost = times(self.left, contrast), times(self.left[..., : len(factor)], factor)
        pull *= self.equalising
        expected = (self.inverse @ self.own - lost @ lost.mT).sum(0)
        return Gradient(pull.T @ pull, (expected + expected.T) / 2, np.zeros(0), np.zeros(0))

    def solved(self) -> list[Array]:
        parts = zip(self.stacks, self.z, self.sample.split(self.moved), strict=True)
        return [(stack - z @ moved) / self.noise for stack, z, moved in parts]

    def plain_misfits(self, contrast: Array) -> Array:
        squares = np.concatenate([(times(stack, contrast) ** 2).sum(1) for stack in self.stacks])
        fitted = np.vecdot(times(self.sums, contrast), times(self.moved, contrast))
        return np.asarray((squares - fitted) / self.noise)

    def precisions(self, factor: Array) -> tuple[list[Array], list[Array]]:
        """`solved`, and the diagonal of the precision with the shared weights integrated out."""
        solved, diagonals = self.solved(), []
        for left, z, inverse in zip(solved, self.z, self.sample.split(self.inverse), strict=True):
            lost, own = times(left[..., : len(factor)], factor), z @ (self.tasks @ inverse)
            diagonals.append((1 - np.vecdot(own, z)) / self.noise - np.vecdot(lost, lost))
        return solved, diagonals


class DriftingTasks(Observed):
    """With drift, each task has a covariance matrix over its rows."""

    def gram(self, tasks: Array, drift: Array, noise: float) -> Array:
        self.inverses = []
        for z, pairs, kernels in zip(self.z, self.pairs, self.sample.kernels, strict=True):
            covariance = times(z, tasks) @ z.mT + (drift @ kernels).reshape(pairs.shape) * pairs
            self.inverses.append(np.linalg.inv(covariance + noise * np.eye(z.shape[1])))
        self.lefts = [own @ stack for own, stack in zip(self.inverses, self.stacks, strict=True)]
        pairs_of = zip(self.stacks, self.lefts, strict=True)
        return np.asarray(sum(flat(stack).T @ flat(left) for stack, left in pairs_of))

    @cached_property
    def pairs(self) -> list[Array]:
        return [root * root.mT for root in self.roots]

    def score(self, contrast: Array, factor: Array) -> Gradient:
        parts, self.diagonals, equalising = [], [], self.sample.split(self.equalising)
        for i, (z, left) in enumerate(zip(self.z, self.lefts, strict=True)):
            pull, lost = times(left, contrast), times(left[..., : len(factor)], factor)
            pull *= equalising[i]
            precision, own = self.inverses[i] - lost @ lost.mT, (pull[:, None] @ z)[:, 0]
            kernels, pairs = self.sample.kernels[i], self.pairs[i]
            seen = kernels @ (pull[:, :, None] * pull[:, None] * pairs).ravel()
            by_task = flat(z).T @ flat(precision @ z)
            parts.append((own.T @ own, by_task, seen, kernels @ (precision * pairs).ravel()))
            self.diagonals.append(precision.diagonal(0, 1, 2))
        return Gradient(*(reduce(np.add, part) for part in zip(*parts, strict=True)))

    def solved(self) -> list[Array]:
        return self.lefts

    def precisions(self, factor: Array) -> tuple[list[Array], list[Array]]:
        """It follows `score`."""
        return self.lefts, self.diagonals
