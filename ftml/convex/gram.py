"""`ogd` and `omd` on a ball, in the coordinates of the task's own rows.

Projecting on a ball only rescales, so within a block of rows θ_i = ψ_i / q_i, with
ψ_i = ψ_1 − Σ_{j<i} a_j ⊗ x_j. A step needs only the scores ψ x and the norm ‖ψ‖, and both follow
from the block's Gram matrix. So a step costs nothing that grows with d, and θ itself is touched
by two matrix products a block. Lanes are on the last axis, where torch vectorises.
"""

import torch
from torch import Tensor

from ftml.convex.geometry import Ball, each, norm
from ftml.convex.problem import Problem
from ftml.convex.tasks import BLOCK, Tasks, lanes_last


def applies(problem: Problem, eta: Tensor) -> bool:
    """On a ball, unless the steps are so long that ‖ψ‖² could overflow within a block."""
    growth = 1 + eta * problem.steepest / problem.geometry.radius
    limit = torch.finfo(eta.dtype).max ** (1 / (2 * BLOCK + 4))
    return isinstance(problem.geometry, Ball) and not (growth > limit).any()


def descend(
    problem: Problem, tasks: Tasks, phi: Tensor, eta: Tensor, lazy: bool, mean: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The total loss, the total squared gradient norm, and the last or mean iterate."""
    radius, (lanes, methods, outputs, _) = problem.geometry.radius, phi.shape
    psi, rate = phi.clone(memory_format=torch.contiguous_format), eta.t().contiguous()[:, None]
    losses = phi.new_zeros(methods, lanes, dtype=torch.float64)
    gradients, total = phi.new_zeros(methods, lanes), torch.zeros_like(phi) if mean else phi
    # In radii: the most that one step can move, and the most that ‖ψ‖ can be.
    stride, length = float(eta.nan_to_num().max()) * problem.steepest / radius, 1.0
    for x, gram, y, mask in tasks.blocks:
        rows = len(gram)
        scores = lanes_last(psi.flatten(1, 2) @ x.mT).view(methods, outputs, rows, lanes)
        scores = scores.permute(2, 0, 1, 3)
        if length + rows * stride > 1:
            lengths = (norm(psi) / radius).t().contiguous()[:, None]
            length = float(lengths.nan_to_num().max())
        length += rows * stride
        if length <= 1:
            z, slopes, steps, q = _free_steps(problem, scores, gram, y, rate)
        else:
            z, slopes, steps, q = _projected_steps(problem, scores, gram, y, rate, lengths, lazy)

        losses += problem.loss.value(z, y[:, None]).mul_(mask[:, None]).sum(0)
        gradients += slopes.square_().sum(2).mul_(gram.diagonal().t()[:, None]).sum(0)
        if mean:
            share = (mask[:, None, None] / q[:-1]).expand(rows, methods, 1, lanes)
            whole = share.sum(0)
            total.addcmul_(psi, each(whole[:, 0].t()))
            _subtract(total, steps * (whole - share.cumsum(0)), x)
        _subtract(psi, steps, x)
        if length > 1 and not lazy:
            psi /= each(q[-1, :, 0].t())
    if mean:
        return losses.t(), gradients.t(), total / each(tasks.mask.sum(1, keepdim=True))
    return losses.t(), gradients.t(), problem.geometry.project(psi) if lazy else psi


def _subtract(points: Tensor, steps: Tensor, x: Tensor) -> None:
    """points [N, M, K, d] −= Σ_j steps_j ⊗ x_j, for steps [b, M, K, N]."""
    by_lane = steps.view(-1, len(x)).t().contiguous().view(len(x), len(steps), -1)
    points.flatten(1, 2).baddbmm_(by_lane.mT, x, alpha=-1)


def _free_steps(
    problem: Problem, scores: Tensor, gram: Tensor, y: Tensor, rate: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A block in which no lane can reach the surface. Scores [b, M, K, N] are updated in place."""
    slopes, coupling = [], gram[:, :, None, None]
    for i, (z, target, row) in enumerate(zip(scores, y, coupling, strict=True)):
        slopes.append(problem.loss.slope(z, target))
        scores[i + 1 :].addcmul_(row[i + 1 :], slopes[-1] * rate, value=-1)
    stacked = torch.stack(slopes)
    return scores, stacked, stacked * rate, scores.new_ones(len(gram) + 1, 1, 1, 1)


def _projected_steps(
    problem: Problem,
    scores: Tensor,
    gram: Tensor,
    y: Tensor,
    rate: Tensor,
    lengths: Tensor,
    lazy: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The played scores, their slopes, the steps a_j, and q before and after every step."""
    z, steps, slopes = scores.new_empty(scores.shape), scores.new_empty(scores.shape), []
    squared, q, one = lengths.square(), [lengths.clamp(min=1)], torch.ones_like(lengths)
    coupling, unit = gram[:, :, None, None], 2 / problem.geometry.radius**2
    for i, (score, target, row) in enumerate(zip(scores, y, coupling, strict=True)):
        slopes.append(problem.loss.slope(torch.div(score, q[i], out=z[i]), target))
        step = torch.mul(slopes[i], rate if lazy else rate * q[i], out=steps[i])
        scores[i + 1 :].addcmul_(row[i + 1 :], step, value=-1)
        # ‖ψ − a ⊗ x‖² = ‖ψ‖² − 2 ⟨a, ψx − a ‖x‖²/2⟩
        change = score.addcmul_(step, row[i], value=-0.5).mul_(step).sum(1, keepdim=True)
        # fmax passes over the root of a square that rounding took below zero.
        q.append(squared.sub_(change, alpha=unit).sqrt().fmax(one if lazy else q[i]))
    return z, torch.stack(slopes), steps, torch.stack(q)
