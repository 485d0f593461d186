"""The play for a ball too small to hold the tasks' own parameters.

There the optimum follows the task's mean gradient at the centre, −b, far more than it follows the
unconstrained θ. So estimate b by Bühlmann's credibility: the mean over tasks, moved towards this
task's running mean by nk / (1 + nk), where k is the variance between tasks over that within them.
Each principal direction of the features has its own k. Then minimise ½ θ H θᵀ − ⟨b, θ⟩ on the ball.
"""

import numpy as np

from ftml.convex.arithmetic import Array, across, add, copy, each, exp, fill, like, sqrt
from ftml.convex.compile.lanes import across_rows, blocks
from ftml.convex.linalg import (
    SYMMETRIC,
    WHOLE,
    add_gram,
    add_product,
    inner,
    mirror,
    multiply,
    padded,
    rescale,
    room,
    transpose,
)
from ftml.convex.methods.auto.belief import Belief
from ftml.convex.methods.auto.likelihood import Likelihood
from ftml.convex.spectrum import Spectrum
from ftml.convex.state import Compilable, scratch

TINY, NEWTON_STEPS = 1e-100, 60
# The solution is scaled into the ball afterwards, so this costs a little loss and nothing else.
TOLERANCE = 1e-2
# The share of rows with a mean outside the ball at which this play joins.
TIGHT = 0.1


class Credibility(Compilable):
    """Finds that play along H's eigenvectors, where `b` is the mean b plus k Σ b of the rows."""

    def __init__(self, outputs: int, features: int, radius: float) -> None:
        self.b, self.theta = room(outputs, features), room(outputs, features)
        self.squares, self.work, self.radius = room(features), room(features), radius

    def solve(self, seen: int, curvature: Array, ratio: Array) -> None:
        """θ = b / (H + λ). Newton's steps on 1/‖θ‖ find λ (Moré and Sorensen, 1983)."""
        b, theta, h, k = blocks(self.b), blocks(self.theta), blocks(curvature), blocks(ratio)
        squares, work, multiplier, length = blocks(self.squares), blocks(self.work), 0.0, 1.0
        for j in each(len(h)):
            weight, total = 1 / (1 + seen * k[j]), like(h, 0)
            for output in range(len(b)):
                theta[output, j] = weight * b[output, j]
                total += theta[output, j] * theta[output, j]
            squares[j] = total * (1 / self.radius**2)
            work[j] = sqrt(squares[j]) - h[j]
        # No one entry may be longer than the radius, which gives the steps a start.
        for least in self.work:
            multiplier = max(multiplier, least)
        for _ in range(NEWTON_STEPS):
            totals = falls = like(h, 0)
            for j in each(len(h)):
                work[j] = inverse = 1 / (h[j] + multiplier)
                totals += squares[j] * inverse * inverse
                falls += squares[j] * inverse * inverse * inverse
            square, fall = across_rows(ratio, across(totals)), across_rows(ratio, across(falls))
            length = max(sqrt(square), 1)
            if not length > 1 + TOLERANCE:
                break
            multiplier += (length - 1) * square / fall
        for output in range(len(b)):
            for j in each(len(h)):
                theta[output, j] *= work[j] * (1 / length)


class VarianceSums(Compilable):
    """Sums for a one-way analysis of variance, by task, of the rows' b [K, d]."""

    def __init__(self, outputs: int, features: int, most_rows: int) -> None:
        # Σ h x xᵀ and Σ bᵀb over rows, and Σ (Σ b)ᵀ(Σ b) / m over tasks of m rows.
        self.hessian, self.within, self.between = np.zeros((3, features, padded(features)))
        # Σ b over rows, and Σ 1, Σ m and Σ m² over tasks.
        self.total = np.zeros((outputs, padded(features)))
        self.tasks = self.rows = self.squared_sizes = 0.0
        # Over all tasks: the rows whose mean lay outside the domain, and Σ lead and Σ lead².
        self.outside = self.lead = self.squared_leads = 0.0
        self.own, self.b = room(outputs, features), scratch(most_rows, outputs)
        self.curved, self.pulled = room(most_rows, features), room(most_rows, features)
        self.spectrum, self.noise = Spectrum(features), scratch(2, features)

    def add_rows(self, x: Array, y: Array, row: Likelihood) -> None:
        for i in range(len(x)):
            row.pull(y[i], self.b[i])
            flattest, squares = row.precision[0], 0.0
            for k in range(len(self.own)):
                flattest, squares = min(flattest, row.precision[k]), squares + self.b[i, k] ** 2
            rescale(self.curved[i], sqrt(flattest), x[i])
            rescale(self.pulled[i], sqrt(squares), x[i])
        add_gram(self.hessian, self.curved[: len(x)])
        add_gram(self.within, self.pulled[: len(x)])
        add_product(self.own, 1.0, self.b.T, x, WHOLE)

    def end_task(self, rows: int) -> None:
        add(self.total, 1, self.own)
        add_product(self.between, 1 / rows, self.own.T, self.own, SYMMETRIC)
        fill(self.own, 0)
        self.tasks, self.rows = self.tasks + 1, self.rows + rows
        self.squared_sizes += rows * rows

    def estimate(self, belief: Belief, all_rows: float) -> None:
        """Set the play's share and, if it has one, what it plays by."""
        if not self.outside > TIGHT * all_rows:
            # The lane may have held another seed or experiment, which must not reach a model file.
            belief.share = 0.0
            for unused in (belief.axes, belief.pull):
                fill(unused, 0)
            fill(belief.ratio, 0)
            fill(belief.curvature, 1)
            return
        # Exponential weights on the two plays, at the rate that suits the differences seen so far.
        belief.share = max(1 / (1 + exp(-2 * self.lead / (sqrt(self.squared_leads) + TINY))), 1e-12)
        spectrum, tasks, rows = self.spectrum, self.tasks, self.rows
        copy(spectrum.matrix, self.hessian)
        spectrum.find()
        transpose(belief.axes, spectrum.vectors)
        multiply(belief.pull, self.total, belief.axes, WHOLE)
        curvature, between, noise = spectrum.values, self.noise[0], self.noise[1]
        self.along_axes(between, self.between)
        self.along_axes(noise, self.within)
        steepest = 0.0
        for j in range(len(noise)):
            steepest = max(steepest, curvature[j])
            within = max(noise[j] - between[j], 0) / (rows - tasks)
            noise[j] = within if rows > tasks else noise[j] / rows
        least_noise, flattest = _floor(noise), _floor(curvature)
        crowding = self.squared_sizes / rows
        for j in range(len(noise)):
            signal, variance = 0.0, noise[j] + least_noise
            for k in range(len(self.own)):
                signal += (belief.pull[k, j] / rows) ** 2
            excess = (between[j] - rows * signal) / variance - (tasks - 1)
            ratio = max(excess / max(rows - crowding, 1), 0)
            # The mean over tasks is uncertain too. That shrinks it (James–Stein), and adds to k.
            uncertainty = (1 + ratio * crowding) / rows
            for k in range(len(self.own)):
                belief.pull[k, j] *= max(1 - variance * uncertainty / (signal + TINY), 0) / rows
            # Directions that no row has taken have no order among themselves, so all are alike.
            belief.ratio[j] = ratio + uncertainty if curvature[j] > steepest * 1e-12 else 0
            belief.curvature[j] = (curvature[j] + flattest) / rows

    def along_axes(self, variances: Array, sums: Array) -> None:
        mirror(sums)
        multiply(self.spectrum.work, self.spectrum.vectors, sums, WHOLE)
        for j in range(len(variances)):
            variances[j] = inner(self.spectrum.work[j], self.spectrum.vectors[j])


def _floor(values: Array) -> float:
    total = 0.0
    for value in values:
        total += value
    return total / len(values) * 1e-6 + TINY
