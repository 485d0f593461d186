"""Within a task: the posterior mean of θ [K, d] under a Gaussian prior, output by output.

Covariances [K, d, d] are over the noise's variance, so the target's units do not change them.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from ftml.convex.adaptive.likelihood import Likelihood
from ftml.convex.adaptive.metric import factor, whiten
from ftml.convex.adaptive.tiles import Chunk, Tile, before_each_row
from ftml.convex.geometry import each

PASSES = 2
REWEIGHTINGS = 24
DAMPING = 0.6


def filter_chunk(
    likelihood: Likelihood, chunk: Chunk, mean: Tensor, covariance: Tensor, noise: Tensor
) -> Tensor:
    """The mean before each row [N, n, K, d]. `mean` and `covariance` P move past the chunk.

    Kalman's recursion over the chunk is one Cholesky factor L of X P Xᵀ + diag(1/h): row i moves
    the mean by e_i u_iᵀ, with e = L⁻¹(z − X θᵀ) and u = L⁻¹ X P. L is triangular, so no row reaches
    an earlier one. A second pass observes each row again, at the scores predicted for it.
    """
    gains = chunk.x[:, None] @ covariance
    gram = (gains.flatten(1, 2) @ chunk.x.mT).unflatten(1, gains.shape[1:3])
    first = chunk.x @ mean.mT
    scores, expected = first, torch.zeros_like(first)
    for left in reversed(range(1 if likelihood.exact else PASSES)):
        z, precision = likelihood.observe(scores, chunk.y, expected)
        lower = factor(gram + torch.diag_embed(1 / precision.mT))
        errors = whiten(lower, (z - first).mT[..., None])
        if left:
            scores = first + (lower.tril(-1) @ errors)[..., 0].mT
            expected = each(noise) * lower.diagonal(dim1=2, dim2=3).mT
    gains = whiten(lower, gains)
    means = before_each_row(mean, errors[..., 0].mT, gains.transpose(1, 2))
    mean += (errors.mT @ gains)[:, :, 0]
    covariance.flatten(0, 1).baddbmm_(gains.flatten(0, 1).mT, gains.flatten(0, 1), alpha=-1)
    return means


def sketch(
    likelihood: Likelihood,
    chunks: Iterable[Chunk],
    longest: int,
    theta: Tensor,
    origin: Tensor,
    noise: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Observe every row at θ, with z measured from the scores of `origin`.

    For each output, gives at most d rows x [N, K, n, d] and z [N, K, n, 1] of unit precision that
    have the same likelihood as the task's own, and what they leave out of Σ h z² [N, K].
    """
    tasks, outputs, d = theta.shape
    total = theta.new_zeros(tasks, outputs, longest if longest <= d else d + 1, d + 1)
    for start, x, y, mask in chunks:
        live = len(x)
        z, precision = likelihood.observe(x @ theta[:live].mT, y, each(noise[:live]))
        z = (z - x @ origin[:live].mT).mT[..., None]
        rows = torch.cat([x[:, None].expand(-1, outputs, -1, -1), z], -1)
        rows *= (precision * mask[..., None]).sqrt().mT[..., None]
        if longest <= d:
            total[:live, :, start : start + x.shape[1]] = rows
        else:
            total[:live].flatten(0, 1).baddbmm_(rows.flatten(0, 1).mT, rows.flatten(0, 1))
    if longest <= d:
        return total[..., :d], total[..., d:], theta.new_zeros(tasks, outputs)
    # Without the jitter, collinear columns have no factor.
    total.diagonal(dim1=2, dim2=3)[..., :d].mul_(1 + 1e-12).add_(1e-100)
    lower = factor(total[..., :d, :d])
    z = whiten(lower, total[..., :d, d:])
    return lower.mT, z, (total[..., d, d] - z.square().sum((2, 3))).clamp_min(0)


def mean_error(tile: Tile, theta: Tensor) -> Tensor:
    """Each task's mean |y − θx|, which stands in for the noise until that has been learned."""
    total = theta.new_zeros(len(theta))
    for _, x, y, mask in tile.chunks():
        total[: len(x)] += ((y - x @ theta[: len(x)].mT)[..., 0].abs() * mask).sum(1)
    return total / tile.sizes


def posterior_mode(
    likelihood: Likelihood, rows: Chunk, mean: Tensor, covariance: Tensor, noise: Tensor
) -> Tensor:
    """θ given all of each task's rows at once, in any order, by reweighted least squares."""
    theta, expected = mean, torch.zeros_like(noise)
    for step in range(1 if likelihood.exact else REWEIGHTINGS):
        x, z, _ = sketch(likelihood, [rows], rows.x.shape[1], theta, mean, expected)
        gains = x @ covariance
        marginal = gains @ x.mT
        marginal.diagonal(dim1=2, dim2=3).add_(1)
        solved = mean + (torch.cholesky_solve(z, factor(marginal)).mT @ gains)[:, :, 0]
        # Two rival classes each make the whole correction, so full steps could swing for ever.
        theta, expected = theta.lerp(solved, DAMPING if step else 1), noise
    return theta
