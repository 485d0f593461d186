"""The marginal likelihood's derivatives in every variance, from one pass over a sample of rows.

With y ~ N(0, V) and V = Σ θ_k K_k, the derivative in log θ_k is half of `seen` − `expected`:
θ_k yᵀV⁻¹K_kV⁻¹y, less θ_k tr(V⁻¹K_k). Tasks are integrated out first, then the shared weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.rows import Array, Rows, alike, padded, runs


class Shared(NamedTuple):
    """The posterior of the shared weights, for each column of targets."""

    weights: Array
    """[width, targets]"""
    factor: Array
    """Times its transpose, it is their covariance."""
    misfit: Array
    """yᵀV⁻¹y"""

    @classmethod
    def of(cls, gram: Array, prior: Array) -> "Shared":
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


class Scored(NamedTuple):
    seen: Array
    """[varying, varying], before it is multiplied by the covariance of the tasks' weights."""
    expected: Array
    drift_seen: Array
    drift_expected: Array


class Pass(NamedTuple):
    """The tasks integrated out, and what follows once the shared weights are known."""

    gram: Array
    score: Callable[[Array, Array], Scored]
    """From a contrast and a factor, as `Shared` has them."""
    marginals: Callable[[Array, Array], tuple[Array, Array]]
    """Likewise, each row's posterior mean and variance."""


class Sample:
    """Tasks in padded stacks, with the design and the targets of their rows."""

    def __init__(self, design: Design, rows: Rows, matrix: Array) -> None:
        starts, sizes = runs(rows.task)
        self.varying, self.width, self.count = design.varying, design.width, len(rows)
        groups = alike(sizes, design.clock is not None)
        self.places = [padded(starts[some], sizes[some]) for some in groups]
        self.stacks = [matrix[places] for places, _ in self.places]
        self.kernels = []
        for places, _ in self.places if design.clock else ():
            assert design.clock
            time = design.clock(rows.x)[places]
            parts = design.clock.kernels(time[:, :, None], time[:, None])
            self.kernels.append(np.reshape(parts, (len(parts), -1)))

    def observed(self, targets: Array, precision: Array) -> "Summed | Dense":
        """`targets` is [rows, targets], and takes the place of the matrix's last columns."""
        roots, stacks = [], []
        for (places, real), stack in zip(self.places, self.stacks, strict=True):
            stack[..., self.width :] = targets[places]
            roots.append(np.sqrt(precision[places] * real))
            stacks.append(stack * roots[-1][..., None])
        return (Dense if self.kernels else Summed)(self, stacks, roots)

    def unstacked(self, parts: list[Array]) -> Array:
        result = np.empty(self.count)
        for (places, real), part in zip(self.places, parts, strict=True):
            result[places[real]] = part[real]
        return result


def flat(stack: Array) -> Array:
    return stack.reshape(-1, stack.shape[-1])


def times(stack: Array, matrix: Array) -> Array:
    """`stack @ matrix` as one product, which is much faster than one for each item."""
    return np.asarray(flat(stack) @ matrix).reshape(*stack.shape[:-1], *matrix.shape[1:])


class Summed:
    """Without drift, a task needs only the sums zᵀ[a | y], so a pass takes no time for a row."""

    def __init__(self, sample: Sample, stacks: list[Array], roots: list[Array]) -> None:
        self.sample, self.stacks, self.roots = sample, stacks, roots
        self.sums = np.concatenate([stack[..., sample.varying].mT @ stack for stack in stacks])
        self.gram = sum(flat(stack).T @ flat(stack) for stack in stacks)
        self.own = np.ascontiguousarray(self.sums[..., sample.varying])

    def __call__(self, tasks: Array, drift: Array, noise: float) -> Pass:
        sample, width = self.sample, self.sample.width
        inverse = np.linalg.inv(noise * np.eye(len(tasks)) + times(self.own, tasks))
        left = inverse @ self.sums  # zᵀV⁻¹[a | y]
        moved = tasks @ left

        def score(contrast: Array, factor: Array) -> Scored:
            pull, lost = times(left, contrast), times(left[..., :width], factor)
            lost = lost.swapaxes(0, 1).reshape(len(tasks), -1)
            expected = left.sum(0)[:, sample.varying] - lost @ lost.T
            return Scored(pull.T @ pull, (expected + expected.T) / 2, drift, drift)

        def marginals(contrast: Array, factor: Array) -> tuple[Array, Array]:
            means, variances, at = [], [], 0
            for stack, root in zip(self.stacks, self.roots, strict=True):
                own, z = slice(at, at := at + len(stack)), stack[..., sample.varying]
                rest, root = stack - z @ moved[own], np.where(root > 0, root, 1)
                means.append((stack[..., -1] - times(rest, contrast)) / root)
                lost, spread = times(rest[..., :width], factor), z @ (noise * tasks @ inverse[own])
                variances.append((np.vecdot(lost, lost) + np.vecdot(spread, z)) / root**2)
            return sample.unstacked(means), sample.unstacked(variances).clip(0)

        return Pass((self.gram - flat(self.sums).T @ flat(moved)) / noise, score, marginals)


class Dense:
    """With drift, each task has a covariance matrix over its rows."""

    def __init__(self, sample: Sample, stacks: list[Array], roots: list[Array]) -> None:
        self.sample, self.stacks, self.roots = sample, stacks, roots
        self.z = [np.ascontiguousarray(stack[..., sample.varying]) for stack in stacks]
        self.pairs = [root[:, :, None] * root[:, None] for root in roots]

    def __call__(self, tasks: Array, drift: Array, noise: float) -> Pass:
        sample, inverses = self.sample, []
        for z, pairs, kernels in zip(self.z, self.pairs, sample.kernels, strict=True):
            covariance = times(z, tasks) @ z.mT + (drift @ kernels).reshape(pairs.shape) * pairs
            inverses.append(np.linalg.inv(covariance + noise * np.eye(z.shape[1])))
        lefts = [inverse @ stack for inverse, stack in zip(inverses, self.stacks, strict=True)]
        precisions, pulls = [], []

        def score(contrast: Array, factor: Array) -> Scored:
            parts = []
            for i, (z, left) in enumerate(zip(self.z, lefts, strict=True)):
                pull, lost = times(left, contrast), times(left[..., : sample.width], factor)
                precision, own = inverses[i] - lost @ lost.mT, (pull[:, None] @ z)[:, 0]
                seen = (pull[:, :, None] * pull[:, None] * self.pairs[i]).ravel()
                expected = sample.kernels[i] @ (precision * self.pairs[i]).ravel()
                by_task = flat(z).T @ flat(precision @ z)
                parts.append((own.T @ own, by_task, sample.kernels[i] @ seen, expected))
                precisions.append(precision.diagonal(0, 1, 2))
                pulls.append(pull)
            return Scored(*(np.sum(part, 0) for part in zip(*parts, strict=True)))

        def marginals(contrast: Array, factor: Array) -> tuple[Array, Array]:
            """It follows `score`."""
            root = sample.unstacked(self.roots)
            mean = sample.unstacked([s[..., -1] for s in self.stacks]) - noise * sample.unstacked(
                pulls
            )
            variance = noise * (1 - noise * sample.unstacked(precisions))
            return mean / root, variance.clip(0) / root**2

        gram = sum(flat(s).T @ flat(left) for s, left in zip(self.stacks, lefts, strict=True))
        return Pass(np.asarray(gram), score, marginals)
