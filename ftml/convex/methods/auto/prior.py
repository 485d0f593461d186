"""Across tasks: empirical Bayes for θ_t ~ N(φ, σ²Λ), z ~ N(θ_t x, σ²/h) and φ ~ N(origin, σ²τ I).

Given Λ and τ, φ has a Gaussian posterior and σ² a closed form. Λ is a scalar, plus a diagonal, plus
a full matrix. Each part climbs the marginal likelihood by a fixed-point step from B, the squared
posterior moves of the tasks that it accounts for, and C, their information. For the whole the step
is Λ C Λ = B: ARUBA's equation, with posterior means in place of the noisy optima. C is raised by
the sampling error of so few tasks, so a finer part grows only where the tasks show it.
"""

import numpy as np

from ftml.convex.arithmetic import Array, add, copy, fill, scale, sqrt
from ftml.convex.compile.lanes import blocks, restore, save
from ftml.convex.geometries import Ball
from ftml.convex.linalg import (
    LOWER,
    SYMMETRIC,
    UPPER,
    WHOLE,
    add_gram,
    add_product,
    combine,
    identity,
    inner,
    inverse_root,
    mirror,
    multiply,
    padded,
    rescale,
    room,
)
from ftml.convex.methods.auto.belief import DIAGONAL, SCALAR, Belief, phi_variances
from ftml.convex.methods.auto.credibility import VarianceSums
from ftml.convex.methods.auto.evidence import GramEvidence, RowEvidence
from ftml.convex.methods.auto.sketches import Sketches, by_grams
from ftml.convex.problem import Problem
from ftml.convex.spectrum import Spectrum
from ftml.convex.state import Compilable, State

FULL_MATRIX_FEATURES, WIDEST = 256, 1e8


class Prior(Compilable):
    """A seed's φ, Λ, σ² and τ, the sums from which they are fitted, and the kernel that does it."""

    given = "features", "slopes", "regression", "grams", "hedges", "draws", "intercept_variance"

    def __init__(self, problem: Problem, regression: bool, most_tasks: int) -> None:
        (outputs, d), variances = problem.domain.shape, phi_variances(problem, regression)
        self.features, self.slopes = d, d - problem.intercept
        self.intercept_variance = variances[-1]
        self.regression, self.hedges = regression, isinstance(problem.domain, Ball)
        # The independent draws from Λ in a task. Training may have seen only one class.
        self.draws, width = max(1, outputs - problem.loss.shifts), padded(d + 1)

        # φ = origin + shift. σ² is 0 while no two targets differ.
        self.shift, self.variance, self.tau = np.zeros((outputs, width)), float(not regression), 1.0
        # Over σ²: a square root of φ's covariance, and Λ's parts. An intercept has its own scalar.
        self.root = np.array([np.sqrt(variances)[:, None] * np.eye(d, width)] * outputs)
        self.diagonals, self.full = np.ones(width) * [[SCALAR], [DIAGONAL]], np.zeros((d, width))
        # Sums over tasks: (X, z)ᵀ V⁻¹ (X, z) with V = I + X Λ Xᵀ, and then B and C.
        self.products = np.zeros((outputs, d + 1, width))
        self.moves, self.information = np.zeros((2, d, width))
        # For the two diagonal parts: B, and C times the part, the freedom that it spent.
        self.diagonal_moves, self.freedom = np.zeros((2, 2, width))

        self.grams, height = by_grams(problem, regression), min(problem.longest, d + 1)
        self.by_rows = RowEvidence(most_tasks * (not self.grams), height, d)
        self.by_grams = GramEvidence(most_tasks * self.grams, d)
        self.pulls, self.moved = room(most_tasks, d + 1), room(most_tasks, d + 1)
        self.new_products, self.error = room(d + 1, d + 1), room(d + 1)
        self.spread, self.scatter, self.new_information = (room(d, d + 1) for _ in range(3))
        self.first, self.second, self.third = (room(d, d + 1) for _ in range(3))
        self.b, self.c = room(d, d), room(d, d)
        self.spectrum, self.deviations = Spectrum(d), room(d)
        self.sums, self.belief = VarianceSums(outputs, d, 0), Belief().initial(problem, regression)

    def run(
        self,
        seed: int,
        tasks: int,
        count: int,
        steps: int,
        sketches: Sketches,
        priors: State,
        sums: State,
        beliefs: State,
    ) -> None:
        """Refit by so many steps after so many tasks, or with no steps only take in new ones.

        Each step weighs the first `count` sketches afresh, which are all the tasks. If there are
        none, it uses the sums as they stand.
        """
        restore(self, priors, seed)
        rows, norms = sketches.totals[seed, 0], sketches.totals[seed, 1]
        unit = norms / rows if norms > 0 and self.slopes == self.features else 1.0
        for _ in range(max(steps, 1)):
            self.weigh(sketches, seed, count, steps > 0)
            if steps and self.variance != 0:
                self.fit_spread(tasks, unit, sketches.hessian[seed], count > 0)
        save(priors, seed, self)
        if steps:
            restore(self.sums, sums, seed)
            self.believe(self.belief, sketches.origin[seed], rows)
            save(beliefs, seed, self.belief)

    def weigh(self, sketches: Sketches, seed: int, count: int, fitted: bool) -> None:
        """Add the tasks' evidence to the sums, or replace the sums with it if φ is to be `fitted`.

        The fit discounts the freedom that φ takes from the tasks, as REML does.
        """
        d, information, absorbed = self.features, self.new_information, self.third
        pulls, moved = self.pulls[:count], self.moved[:count]
        if fitted and count:
            for sums in (self.moves, self.information, self.diagonal_moves, self.freedom):
                fill(sums, 0)
            fill(self.products, 0)
        for sums in (information, absorbed, self.scatter):
            fill(sums, 0)
        self.add_up_spread()
        self.by_grams.assume(self.spread) if self.grams else self.by_rows.assume(self.spread)
        for k in range(len(self.shift)):
            fill(self.new_products, 0)
            if self.grams:
                self.by_grams.integrate(self.new_products, sketches, seed, k, count)
            else:
                self.by_rows.integrate(self.new_products, sketches, seed, k, count)
            add(self.products[k], 1, self.new_products)
            add(information, 1, self.new_products)
            if fitted:
                self.fit_phi(k, sketches.totals[seed, 0])
            rescale(self.error, -1.0, self.shift[k])
            self.error[d], heights = 1, sketches.heights[:, seed]
            if self.grams:
                self.by_grams.weigh(pulls, absorbed, heights, self.error, self.root[k])
            else:
                self.by_rows.weigh(pulls, absorbed, heights, self.error, self.root[k])
            add_gram(self.scatter, pulls)
            multiply(moved, pulls, self.spread, WHOLE)
            add_gram(self.moves, moved)
        add(information, -1 if fitted else 1, absorbed)
        add(self.information, 1, information)
        for part in range(2):
            for j in range(d):
                self.freedom[part, j] += self.diagonals[part, j] * max(information[j, j], 0)
                self.diagonal_moves[part, j] += self.diagonals[part, j] ** 2 * self.scatter[j, j]

    def add_up_spread(self) -> None:
        self.spread = self.full
        for j in range(self.features):
            self.spread[j, j] += self.diagonals[0, j] + self.diagonals[1, j]

    def fit_phi(self, k: int, rows: float) -> None:
        d, precision = self.features, self.first
        copy(precision, self.products[k])
        for j in range(d):
            precision[j, j] += 1 / (self.tau if j < self.slopes else self.intercept_variance)
        inverse_root(self.root[k], precision)
        combine(self.shift[k], precision[:, d], self.root[k])
        if self.regression:
            square = residual = self.products[k, d, d]
            for j in range(d):
                residual -= precision[j, d] ** 2
            self.variance = max(residual, square * 1e-10) / max(rows - (d - self.slopes), 1)

    def fit_spread(self, tasks: int, unit: float, hessian: Array, expands: bool) -> None:
        """One step for τ and Λ, where `unit` is the mean squared norm of a row."""
        outputs, d = len(self.shift), self.features
        # The weight of C is raised most of the way to the edge of Marchenko and Pastur's law.
        free, ratio = self.draws / outputs, d / (tasks * self.draws)
        weight = free * (1 + 0.7 * (2 * sqrt(ratio) + ratio))
        if d <= FULL_MATRIX_FEATURES:
            self.fit_full(weight, unit)
            if expands:
                self.expand(weight, hessian)
        self.fit_diagonals(free, 0.5 / (tasks * self.draws), unit)

        size, left = inner(self.shift, self.shift), inner(self.root, self.root)
        for k in range(outputs if self.slopes < d else 0):
            size, left = size - self.shift[k, d - 1] ** 2, left - self.root[k, d - 1, d - 1] ** 2
        spent = self.slopes - left / (outputs * self.tau)
        self.tau = min((size / self.variance + 1 / unit) / (self.draws * spent + 1), WIDEST / unit)

    def fit_diagonals(self, free: float, imagined: float, unit: float) -> None:
        """Fellner and Schall's step. A fraction of an `imagined` task keeps each part off zero."""
        moves, freedom, shared_moves, shared_freedom = self.diagonal_moves, self.freedom, 0.0, 0.0
        for j in range(self.slopes):
            shared_moves += moves[0, j]
            shared_freedom += freedom[0, j]
        for j in range(self.features):
            b = shared_moves if j < self.slopes else moves[0, j]
            c = shared_freedom if j < self.slopes else freedom[0, j]
            scalar = (b / self.variance + imagined / unit) / (free * c + imagined)
            own = moves[1, j] / self.variance + scalar / 10
            own /= (1 + 2 * sqrt(imagined)) * free * freedom[1, j] + 1
            self.diagonals[0, j] = min(scalar, WIDEST / unit)
            self.diagonals[1, j] = min(own, WIDEST / unit)

    def fit_full(self, weight: float, unit: float) -> None:
        """What Λ C Λ = B asks for beyond the diagonal parts, with one imagined task that agrees.

        It is solved in the units that those parts give.
        """
        d, b, c, deviations, found = self.features, self.b, self.c, self.deviations, self.spectrum
        for j in range(d):
            deviations[j] = sqrt(self.diagonals[0, j] + self.diagonals[1, j])
        inverse_root(self.first, self.spread)
        multiply(c, self.first.T, self.first, SYMMETRIC | UPPER | LOWER)
        self.add_up_spread()
        for i in range(d):
            for j in range(d):
                units = deviations[i] * deviations[j]
                b[i, j] = (self.moves[i, j] / self.variance + self.spread[i, j]) / units
                c[i, j] = (weight * self.information[i, j] + c[i, j]) * units
        mirror(b)
        found.balance(b, c)
        for i in range(d):
            excess = sqrt(max(found.values[i] - 1, 0))
            for j in range(d):
                self.second[i, j] = excess * found.vectors[i, j] * deviations[j]
        multiply(self.full, self.second.T, self.second, SYMMETRIC)
        mirror(self.full)
        excess = 1.0
        for j in range(d):
            excess = max(excess, self.full[j, j] * unit / WIDEST)
        scale(self.full, 1 / excess)

    def expand(self, weight: float, hessian: Array) -> None:
        """That step barely turns a full part of low rank.

        Parameter expansion does (Liu, Rubin and Wu, 1998). It is a Gauss-Newton step for a matrix A
        in θ_t = φ + A (θ_t − φ).
        """
        gradient, root, work, turn = self.scatter, self.first, self.second, self.third
        rescale(work, weight, hessian)
        for j in range(self.features):
            work[j, j] += 1 / self.deviations[j] ** 2
        inverse_root(root, work)
        scale(gradient, 1 / self.variance)
        add(gradient, -weight, self.information)
        mirror(gradient)
        multiply(work, root, gradient, WHOLE)
        identity(turn)
        add_product(turn, 1.0, work.T, root, LOWER)
        multiply(work, self.full, turn, WHOLE)
        multiply(self.full, turn.T, work, SYMMETRIC)
        mirror(self.full)

    def believe(self, belief: Belief, origin: float, rows: float) -> None:
        """The Gaussian that a new task starts from, σ, and the credibility play."""
        self.add_up_spread()
        for k in range(len(self.shift)):
            copy(belief.mean[k], self.shift[k])
            for j in range(self.features):
                copy(blocks(belief.covariance[k, j]), blocks(self.spread[j]))
            add_product(belief.covariance[k], 1.0, self.root[k].T, self.root[k], UPPER | LOWER)
        belief.mean[0, self.features - 1] += origin
        belief.noise = sqrt(self.variance)
        if self.hedges:
            self.sums.estimate(belief, rows)
