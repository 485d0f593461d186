"""Across tasks: empirical Bayes for θ_t ~ N(φ, σ²Λ), z ~ N(θ_t x, σ²/h) and φ ~ N(origin, σ²τ I).

Given Λ and τ, φ has a Gaussian posterior and σ² a closed form. Λ is a scalar, plus a diagonal, plus
a full matrix. Each part climbs the marginal likelihood by a fixed-point step from B, the squared
posterior moves of the tasks that it accounts for, and C, their information. For the whole the step
is Λ C Λ = B: ARUBA's equation, with posterior means in place of the noisy optima. C is raised by
the sampling error of so few tasks, so a finer part grows only where the tasks show it.
"""

import math

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.methods.auto.evidence import GramEvidence, RowEvidence
from ftml.convex.methods.auto.matrices import diagonal, gram, plus_diagonal
from ftml.convex.methods.auto.seeds import BySeed
from ftml.convex.methods.auto.sketches import CACHED, Observer
from ftml.convex.problem import Problem

FULL_MATRIX_FEATURES, VAGUE, WIDEST = 256, 1e4, 1e8


class Prior(BySeed):
    """Each seed's φ, Λ, σ² and τ, and the sums from which they are fitted.

    At first tasks differ from φ, and φ from the origin, by about as much as the noise.
    """

    def __init__(self, seeds: int, problem: Problem, observer: Observer) -> None:
        (outputs, d), self.intercept = problem.domain.shape, problem.intercept
        self.regression, self.matrices = observer.likelihood.regression, observer.matrices
        self.form = GramEvidence if observer.grams else RowEvidence
        self.slopes = slice(-1 if self.intercept else None)
        # The independent draws from Λ in a task. Training may have seen only one class.
        self.draws = max(1, outputs - problem.loss.shifts)
        self.free = self.draws / outputs

        # φ = origin + shift. The origin predicts the run's first target, so the centre is moot.
        self.origin, self.shift = np.zeros((2, seeds, outputs, d))
        # σ² is 0 while no two targets differ. `unit` is the mean squared norm of a row.
        self.variance = np.full(seeds, 0.0 if self.regression else 1.0)
        self.tau, self.unit = np.ones((2, seeds))
        # Over σ²: a square root of φ's covariance, and Λ's parts. An intercept has its own scalar.
        self.root = plus_diagonal(np.zeros((seeds, outputs, d, d)), self._phi_variances() ** 0.5)
        self.diagonals = np.ones((seeds, 2, d)) * [[1], [0.1]]
        self.full = np.zeros((seeds, d, d))

        # Sums over tasks: (X, z)ᵀ V⁻¹ (X, z) with V = I + X Λ Xᵀ, and what the sketches leave out.
        self.products, self.rest = np.zeros((seeds, outputs, d + 1, d + 1)), np.zeros(seeds)
        # B and C. For the two diagonal parts: B, and C times the part, the freedom that it spent.
        self.moves, self.information = np.zeros((2, seeds, d, d))
        self.diagonal_moves, self.freedom = np.zeros((2, seeds, 2, d))
        self.hessian = np.zeros((seeds, d, d))  # Σ XᵀX over the kept tasks.
        self.rows, self.squared_norms = np.zeros((2, seeds))

    def begin(self, x: Array, y: Array) -> None:
        """The run's first row gives the units. Scaled columns, with an intercept, have 1."""
        if self.intercept:
            self.origin[:, 0, -1] = y / x[:, -1] if self.regression else 0
        else:
            self.tau[:] = 1 / np.where((unit := (x * x).sum(1)) > 0, unit, 1)
            self.diagonals *= self.tau[:, None, None]
            self.root *= self.tau[:, None, None, None] ** 0.5

    @property
    def spread(self) -> Array:
        """Λ."""
        return plus_diagonal(self.full.copy(), self.diagonals.sum(1))

    def belief(self) -> dict[str, Array]:
        """The Gaussian that a new task starts from, and σ."""
        mean, covariance = self.origin + self.shift, self.spread[:, None] + gram(self.root.mT)
        return {"mean": mean, "covariance": covariance, "noise": np.sqrt(self.variance)}

    def add(self, tasks: Array) -> None:
        """The evidence of tasks that it has not been fitted to."""
        evidence = self.form(tasks, spread := self.spread, self.matrices)
        self.products += evidence.products
        self._weigh(evidence, spread, 1)

    def refit(self, count: int, kept: Array | None, steps: int) -> None:
        """One step on the evidence so far, or several on all the tasks if those are kept.

        These discount the freedom that φ takes from the tasks, as REML does.
        """
        if not self.intercept:
            self.unit[:] = np.where(self.squared_norms > 0, self.squared_norms / self.rows, 1)
        if kept is None:
            self._fit_phi()
            self._fit_spread(count)
            return
        step = 1 + CACHED // kept[0].size
        groups = [slice(first, first + step) for first in range(0, len(kept), step)]
        for _ in range(steps):
            ridge, weight = 1 / self.diagonals.sum(1), self._caution(count)
            self.moves[:] = self.information[:] = self.diagonal_moves[:] = self.freedom[:] = 0
            pulls = np.concatenate([self.of(some)._reweigh(kept[some]) for some in groups])
            self._fit_spread(count)
            # That step barely turns a full part of low rank. Parameter expansion does (Liu, Rubin
            # and Wu, 1998): a Gauss-Newton step for a matrix A in θ_t = φ + A (θ_t − φ).
            if self.full.any():
                gradient = gram(pulls) / self._variance()[:, None, None] - weight * self.information
                root = self.matrices.root(plus_diagonal(weight * self.hessian, ridge))
                turn = plus_diagonal(root @ (root.mT @ gradient), 1)
                self.full[:] = turn @ self.full @ turn.mT

    def _reweigh(self, kept: Array) -> Array:
        evidence = self.form(kept, spread := self.spread, self.matrices)
        self.products[:] = evidence.products
        self._fit_phi()
        return self._weigh(evidence, spread, -1)

    def _weigh(self, evidence: RowEvidence | GramEvidence, spread: Array, sign: int) -> Array:
        """Add to B and C, with this sign for φ's uncertainty. Gives the tasks' pulls."""
        pulls, absorbed = evidence.against(self.shift, self.root)
        information = evidence.products[..., :-1, :-1].sum(1) + sign * absorbed
        self.information += information
        self.freedom += self.diagonals * diagonal(information).clip(0)[:, None]
        self.moves += gram(pulls @ spread)
        self.diagonal_moves += self.diagonals**2 * (pulls**2).sum(1, keepdims=True)
        return pulls

    def _fit_phi(self) -> None:
        precision = plus_diagonal(self.products[..., :-1, :-1].copy(), 1 / self._phi_variances())
        self.root[:] = self.matrices.root(precision)
        cross = self.products[..., :-1, -1]
        self.shift[:] = (cross[..., None, :] @ self.root @ self.root.mT)[..., 0, :]
        if self.regression:
            square = self.products[:, 0, -1, -1] + self.rest
            residual = np.maximum(square - (self.shift * cross).sum((1, 2)), square * 1e-10)
            self.variance[:] = residual / (self.rows - self.intercept).clip(1)

    def _fit_spread(self, tasks: int) -> None:
        """One step for τ and Λ, where the targets have varied yet."""
        known, slopes, unit = self.variance != 0, self.slopes, self.unit[:, None]
        spent = (
            1
            - np.einsum("skij,skij->ski", self.root, self.root).mean(1)[:, slopes]
            / self.tau[:, None]
        )
        size = (self.shift[..., slopes] ** 2).sum((1, 2)) / self._variance()
        tau = (size + 1 / self.unit) / (self.draws * spent.sum(1) + 1)
        np.minimum(tau, WIDEST / self.unit, out=self.tau, where=known)
        if self.full.shape[-1] <= FULL_MATRIX_FEATURES:
            np.copyto(self.full, self._full_part(tasks), where=known[:, None, None])

        # Fellner and Schall's step. A fraction of an imagined task keeps each part off zero.
        moves = self.diagonal_moves / self._variance()[:, None, None]
        freedom, imagined = self.freedom * self.free, 0.5 / (tasks * self.draws)
        for sums in (moves, freedom):
            sums[:, 0, slopes] = sums[:, 0, slopes].sum(1, keepdims=True)
        scalar = (moves[:, 0] + imagined / unit) / (freedom[:, 0] + imagined)
        own = (moves[:, 1] + scalar / 10) / ((1 + 2 * math.sqrt(imagined)) * freedom[:, 1] + 1)
        diagonals = np.minimum(np.stack([scalar, own], 1), WIDEST / unit[:, None])
        np.copyto(self.diagonals, diagonals, where=known[:, None, None])

    def _full_part(self, tasks: int) -> Array:
        """What Λ C Λ = B asks for beyond the diagonal parts, with one imagined task that agrees."""
        deviations = np.sqrt(self.diagonals.sum(1))
        scale = deviations[:, :, None] * deviations[:, None]
        present = self.spread / scale
        b = self.moves / self._variance()[:, None, None] / scale + present
        c = self._caution(tasks) * self.information * scale + self.matrices.inverse(present)
        # With C = L Lᵀ, the solution is L⁻ᵀ (Lᵀ B L)^½ L⁻¹.
        root = self.matrices.root(c)
        lower = c @ root
        values, vectors = self.matrices.spectrum(lower.mT @ b @ lower)
        values, vectors = self.matrices.spectrum(
            gram((root @ vectors * values[:, None] ** 0.25).mT)
        )
        full = scale * (vectors * (values - 1).clip(0)[:, None] @ vectors.mT)
        return np.asarray(
            full / (diagonal(full).max(1) * self.unit / WIDEST).clip(1)[:, None, None]
        )

    def _caution(self, tasks: int) -> float:
        """The weight of C, raised most of the way to the edge of Marchenko and Pastur's law."""
        ratio: float = self.full.shape[-1] / (tasks * self.draws)
        return self.free * (1 + 0.7 * (2 * math.sqrt(ratio) + ratio))

    def _variance(self) -> Array:
        return np.where(self.variance > 0, self.variance, 1.0)

    def _phi_variances(self) -> Array:
        variances = self.tau[:, None, None].repeat(self.shift.shape[-1], 2)
        if self.intercept:
            variances[..., -1] = VAGUE if self.regression else 1.0
        return variances
