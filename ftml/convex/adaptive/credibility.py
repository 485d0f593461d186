"""The play for a ball too small to hold the tasks' own parameters.

There the optimum follows the task's mean gradient at the centre, −b, far more than it follows the
unconstrained θ. So estimate b by Bühlmann's credibility: the mean over tasks, moved towards this
task's running mean by nk / (1 + nk), where k is the variance between tasks over that within them.
Each principal direction of the features has its own k. Then minimise ½ θ H θᵀ − ⟨b, θ⟩ on the ball.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.adaptive.likelihood import Likelihood
from ftml.convex.adaptive.metric import ball_divisors, spectrum
from ftml.convex.adaptive.tiles import Chunk, before_each_row

TINY = 1e-100
# The solution is scaled into the ball afterwards, so this costs a little loss and nothing else.
TOLERANCE = 1e-2


class Moments(NamedTuple):
    """Sums for a one-way analysis of variance, by task, of the rows' b [K, d]."""

    hessian: Tensor
    """Σ h x xᵀ over rows."""
    within: Tensor
    """Σ bᵀb over rows."""
    total: Tensor
    """Σ b over rows."""
    between: Tensor
    """Σ (Σ b)ᵀ(Σ b) / m over tasks of m rows."""
    counts: Tensor
    """Σ 1, Σ m and Σ m² over tasks."""


class Credibility(NamedTuple):
    """H's eigenvectors [d, d] and, along them, H [d], the mean b [K, d] and k [d]."""

    axes: Tensor
    curvature: Tensor
    pull: Tensor
    ratio: Tensor


def measure(
    likelihood: Likelihood, chunks: Iterable[Chunk], sizes: Tensor, like: Tensor
) -> Moments:
    """The moments of each task. `like` has the shape of their θ."""
    hessian, within = like.new_zeros(2, len(like), like.shape[2], like.shape[2])
    total = torch.zeros_like(like)
    for chunk in chunks:
        x, live = chunk.x, len(chunk.x)
        pulls, precision = _pulls(likelihood, chunk)
        hessian[:live].baddbmm_(x.mT, x * precision[..., None])
        within[:live].baddbmm_(x.mT, x * pulls.square().sum(-1, keepdim=True))
        total[:live].baddbmm_(pulls.mT, x)
    counts = torch.stack([sizes**0, sizes, sizes**2], 1).double()
    return Moments(hessian, within, total, total.mT @ (total / sizes[:, None, None]), counts)


def estimate(moments: Moments) -> Credibility:
    tasks, rows, squared_sizes = moments.counts.split(1, 1)
    curvature, axes = spectrum(moments.hessian / rows[..., None])
    mean = moments.total @ axes / rows[..., None]
    signal = mean.square().sum(1)
    between, within = (((sums @ axes) * axes).sum(1) for sums in (moments.between, moments.within))
    noise = (within - between).clamp_min(0) / (rows - tasks).clamp_min(1)
    noise = _floored(torch.where(rows > tasks, noise, within / rows))
    crowding = squared_sizes / rows
    excess = (between - rows * signal) / noise - (tasks - 1)
    ratio = (excess / (rows - crowding).clamp_min(1)).clamp_min(0)
    # The mean over tasks is uncertain too. That shrinks it, as James and Stein do, and adds to k.
    doubt = (1 + ratio * crowding) / rows
    trust = (1 - noise * doubt / (signal + TINY)).clamp_min(0)
    # Directions that no row has taken have no order among themselves, so they are treated alike.
    ratio = torch.where(curvature > curvature[:, -1:] * 1e-12, ratio + doubt, 0)
    return Credibility(axes, _floored(curvature), mean * trust[:, None], ratio)


def score_chunk(
    likelihood: Likelihood, chunk: Chunk, belief: Credibility, total: Tensor, radius: float
) -> Tensor:
    """Each row's scores [N, n, K], from the rows before it. `total`, Σ b, moves past the chunk."""
    x, (pulls, _) = chunk.x @ belief.axes, _pulls(likelihood, chunk)
    weighted = x * belief.ratio[:, None]
    b = before_each_row(belief.pull + total, pulls, weighted[:, :, None])
    total.baddbmm_(pulls.mT, weighted)
    seen = torch.arange(chunk.start, chunk.start + x.shape[1], device=x.device)
    return (b * (x / _divisors(belief, b, seen, radius))[:, :, None]).sum(-1)


def fit(likelihood: Likelihood, rows: Chunk, belief: Credibility, radius: float) -> Tensor:
    """θ [N, K, d] after all of each task's rows."""
    b = belief.pull + _pulls(likelihood, rows)[0].mT @ rows.x @ belief.axes * belief.ratio[:, None]
    return (b / _divisors(belief, b[:, None], rows.mask.sum(1, True), radius)) @ belief.axes.mT


def _pulls(likelihood: Likelihood, chunk: Chunk) -> tuple[Tensor, Tensor]:
    """The p [N, n, K] with b = p xᵀ, and h [N, n]."""
    zero = torch.zeros_like(chunk.y)
    z, precision = likelihood.observe(zero, chunk.y, zero)
    return z * precision, precision.amin(-1)


def _divisors(belief: Credibility, b: Tensor, seen: Tensor, radius: float) -> Tensor:
    """From the mean b plus k Σ b over `seen` rows [N, n, K, d], what divides it to give θ."""
    weights = 1 + seen[..., None] * belief.ratio[:, None]
    squares = b.square().sum(2) / weights.square()
    curvature = belief.curvature[:, None]
    # No one entry may be longer than the radius, which gives Newton's steps a start.
    least = (squares.sqrt() / radius - curvature).amax(-1, keepdim=True).clamp_min(0)
    return ball_divisors(squares, curvature + least, radius, TOLERANCE, -1) * weights


def _floored(values: Tensor) -> Tensor:
    return values + values.mean(1, keepdim=True) * 1e-6 + TINY
