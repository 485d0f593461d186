"""Within a task: the posterior mean of θ [K, d] under a Gaussian prior that the K outputs share.

Covariances are in units of the noise's variance, so they do not change with the target's units.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from ftml.convex.adaptive.likelihood import Likelihood
from ftml.convex.adaptive.metric import factor, whiten
from ftml.convex.adaptive.tiles import Chunk, before_each_row

PASSES = 2
REWEIGHTINGS = 24


def filter_chunk(
    likelihood: Likelihood, chunk: Chunk, mean: Tensor, covariance: Tensor, noise: Tensor
) -> Tensor:
    """The mean before each row [N, n, K, d]. `mean` and `covariance` P move past the chunk.

    Kalman's recursion over the chunk is one Cholesky factor L of X P Xᵀ + diag(1/h): row i moves
    the mean by e_i u_iᵀ, with e = L⁻¹(z − X θᵀ) and u = L⁻¹ X P. L is triangular, so no row reaches
    an earlier one. A second pass observes each row again, at the scores predicted for it.
    """
    gains = chunk.x @ covariance
    gram, first = gains @ chunk.x.mT, chunk.x @ mean.mT
    scores, expected = first, torch.zeros_like(chunk.mask)
    for left in reversed(range(1 if likelihood.exact else PASSES)):
        z, precision = likelihood.observe(scores, chunk.y, expected)
        lower = factor(gram + torch.diag_embed(1 / precision))
        errors = whiten(lower, z - first)
        if left:
            scores = first + lower.tril(-1) @ errors
            expected = noise[:, None] * lower.diagonal(dim1=1, dim2=2)
    gains = whiten(lower, gains)
    means = before_each_row(mean, errors, gains)
    mean.baddbmm_(errors.mT, gains)
    covariance.baddbmm_(gains.mT, gains, alpha=-1)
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

    Gives at most d rows x [N, n, d] and z [N, n, K] of unit precision that have the same likelihood
    as the task's own, and what they leave out of Σ h ‖z‖².
    """
    tasks, outputs, d = theta.shape
    total = theta.new_zeros(tasks, longest if longest <= d else d + outputs, d + outputs)
    for start, x, y, mask in chunks:
        live = len(x)
        z, precision = likelihood.observe(x @ theta[:live].mT, y, noise[:live, None])
        rows = torch.cat([x, z - x @ origin[:live].mT], -1)
        rows *= (precision * mask).sqrt()[..., None]
        if longest <= d:
            total[:live, start : start + x.shape[1]] = rows
        else:
            total[:live].baddbmm_(rows.mT, rows)
    if longest <= d:
        return total[..., :d], total[..., d:], theta.new_zeros(tasks)
    diagonal = total.diagonal(dim1=1, dim2=2)
    # Without the jitter, collinear columns have no factor.
    diagonal[:, :d].mul_(1 + 1e-12).add_(1e-100)
    lower = factor(total[:, :d, :d])
    z = whiten(lower, total[:, :d, d:])
    return lower.mT, z, (diagonal[:, d:].sum(1) - z.square().sum((1, 2))).clamp_min(0)


def posterior_mode(
    likelihood: Likelihood, rows: Chunk, mean: Tensor, covariance: Tensor, noise: Tensor
) -> Tensor:
    """θ given all of each task's rows at once, in any order, by reweighted least squares."""
    theta, expected = mean, torch.zeros_like(noise)
    for _ in range(1 if likelihood.exact else REWEIGHTINGS):
        x, z, _ = sketch(likelihood, [rows], rows.x.shape[1], theta, mean, expected)
        gains = x @ covariance
        marginal = gains @ x.mT
        marginal.diagonal(dim1=1, dim2=2).add_(1)
        theta, expected = mean + torch.cholesky_solve(z, factor(marginal)).mT @ gains, noise
    return theta
