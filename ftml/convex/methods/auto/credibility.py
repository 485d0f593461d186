"""The play for a ball too small to hold the tasks' own parameters.

There the optimum follows the task's mean gradient at the centre, −b, far more than it follows the
unconstrained θ. So estimate b by Bühlmann's credibility: the mean over tasks, moved towards this
task's running mean by nk / (1 + nk), where k is the variance between tasks over that within them.
Each principal direction of the features has its own k. Then minimise ½ θ H θᵀ − ⟨b, θ⟩ on the ball.
"""

import numpy as np

from ftml.convex.arithmetic import Array, everywhere, fill, like, sqrt, where
from ftml.convex.methods.auto.matrices import Matrices, gram, stacked
from ftml.convex.methods.auto.seeds import BySeed
from ftml.convex.methods.auto.sketches import Observer
from ftml.convex.state import Compilable, scratch
from ftml.convex.tasks import Tasks

TINY, NEWTON_STEPS = 1e-100, 60
# The solution is scaled into the ball afterwards, so this costs a little loss and nothing else.
TOLERANCE = 1e-2


class Credibility(Compilable):
    """Finds that play along H's eigenvectors, where `b` is the mean b plus k Σ b of the rows."""

    def __init__(self, outputs: int, features: int, radius: float) -> None:
        self.b, self.theta = scratch(outputs, features), scratch(outputs, features)
        self.squares, self.work, self.radius = scratch(features), scratch(features), radius

    def solve(self, seen: int, curvature: Array, ratio: Array) -> None:
        """θ = b / (H + λ). Newton's steps on 1/‖θ‖ find λ (Moré and Sorensen, 1983)."""
        b, squares, work, radius = self.b, self.squares, self.work, self.radius
        multiplier, length = like(ratio, 0), like(ratio, 1)
        fill(squares, 0)
        for k in range(len(b)):
            for j in range(len(ratio)):
                squares[j] += b[k, j] * b[k, j]
        # No one entry may be longer than the radius, which gives the steps a start.
        for j in range(len(ratio)):
            squares[j] /= (radius * (1 + seen * ratio[j])) ** 2
            work[j] = sqrt(squares[j]) - curvature[j]
        for j in range(len(ratio)):
            multiplier = max(multiplier, work[j])
        for _ in range(NEWTON_STEPS):
            total = fall = like(ratio, 0)
            for j in range(len(ratio)):
                inverse = 1 / (curvature[j] + multiplier)
                total += squares[j] * inverse * inverse
                fall += squares[j] * inverse * inverse * inverse
            length = max(sqrt(total), 1)
            step = where(length > 1 + TOLERANCE, (length - 1) * total / fall, 0)
            if everywhere(step == 0):
                break
            multiplier += step
        for j in range(len(ratio)):
            work[j] = 1 / ((curvature[j] + multiplier) * length * (1 + seen * ratio[j]))
        for k in range(len(b)):
            for j in range(len(ratio)):
                self.theta[k, j] = b[k, j] * work[j]


class VarianceSums(BySeed):
    """Sums for a one-way analysis of variance, by task, of the rows' b [K, d]."""

    def __init__(self, seeds: int, outputs: int, features: int) -> None:
        # Σ h x xᵀ and Σ bᵀb over rows, and Σ (Σ b)ᵀ(Σ b) / m over tasks of m rows.
        self.hessian, self.within, self.between = np.zeros((3, seeds, features, features))
        # Σ b over rows, and Σ 1, Σ m and Σ m² over tasks.
        self.total, self.counts = np.zeros((seeds, outputs, features)), np.zeros((seeds, 3))

    def add(self, observer: Observer, tasks: Tasks) -> None:
        """Tasks [seeds, tasks]. One of no rows does not count."""
        sizes, (seeds, outputs, features) = tasks.sizes, self.total.shape
        totals = np.zeros((*sizes.shape, outputs, features))
        for x, y in observer.rows(tasks):
            z, precision = observer.observe(np.zeros((*y.shape, outputs)), y, 0.0)
            totals += (z * precision).mT @ x
            weights = precision.min(-1), ((z * precision) ** 2).sum(-1)
            x = stacked(x, 1)
            for sums, weight in zip((self.hessian, self.within), weights, strict=True):
                sums += x.mT @ (x * weight.reshape(seeds, -1, 1))
        self.total += totals.sum(1)
        totals /= np.sqrt(sizes.clip(1))[..., None, None]
        self.between += gram(stacked(totals, 1))
        self.counts += np.array([sizes > 0, sizes, sizes**2]).sum(2).T

    def estimate(self) -> dict[str, Array]:
        """H's eigenvectors [d, d] and, along them, H [d], the mean b [K, d] and k [d]."""
        tasks, rows, squared_sizes = self.counts.T[..., None]
        # Where eigenvalues tie, the axes depend on the routine, so it is always the same one.
        curvature, axes = Matrices().spectrum(self.hessian / rows[..., None])
        mean = self.total @ axes / rows[..., None]
        signal, crowding = (mean**2).sum(1), squared_sizes / rows
        between, within = ((sums @ axes * axes).sum(1) for sums in (self.between, self.within))
        noise = (within - between).clip(0) / (rows - tasks).clip(1)
        noise = _floored(np.where(rows > tasks, noise, within / rows))
        excess = (between - rows * signal) / noise - (tasks - 1)
        ratio = (excess / (rows - crowding).clip(1)).clip(0)
        # The mean over tasks is uncertain too. That shrinks it (James–Stein), and adds to k.
        uncertainty = (1 + ratio * crowding) / rows
        mean *= (1 - noise * uncertainty / (signal + TINY)).clip(0)[:, None]
        # Directions that no row has taken have no order among themselves, so all are treated alike.
        ratio = np.where(curvature > curvature[:, -1:] * 1e-12, ratio + uncertainty, 0)
        return {"axes": axes, "curvature": _floored(curvature), "pull": mean, "ratio": ratio}


def _floored(values: Array) -> Array:
    return np.asarray(values + values.mean(1, keepdims=True) * 1e-6 + TINY)
