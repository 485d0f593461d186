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
from ftml.convex.tasks import BLOCK, Block, Tasks, lanes_last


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
    for block in tasks.blocks:
        x, rows = block.x, len(block.rows)
        scores = lanes_last(psi.flatten(1, 2) @ x.mT).view(methods, outputs, rows, lanes)
        scores = scores.permute(2, 0, 1, 3)
        if length + rows * stride > 1:
            lengths = (norm(psi) / radius).t().contiguous()[:, None]
            length = float(lengths.nan_to_num().max())
        length += rows * stride
        if length <= 1:
            z, slopes, steps, q = _free_steps(problem, scores, block, rate)
        else:
            z, slopes, steps, q = _projected_steps(problem, scores, block, rate, lengths, lazy)

        losses += problem.loss.value(z, block.y).mul_(block.mask).sum(0)
        gradients += slopes.square_().sum(2).mul_(block.squares).sum(0)
        if mean:
            share = (block.mask[:, None] / q[:-1]).expand(rows, methods, 1, lanes)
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
    problem: Problem, scores: Tensor, block: Block, rate: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A block in which no lane can reach the surface. Scores [b, M, K, N] are updated in place."""
    slopes = []
    for i, (z, (y, coupling)) in enumerate(zip(scores, block.rows, strict=True)):
        slopes.append(problem.loss.slope(z, y))
        scores[i + 1 :].addcmul_(coupling[1:], slopes[i] * rate, value=-1)
    stacked = torch.stack(slopes)
    return scores, stacked, stacked * rate, scores.new_ones(len(scores) + 1, 1, 1, 1)


def _projected_steps(
    problem: Problem, scores: Tensor, block: Block, rate: Tensor, lengths: Tensor, lazy: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The played scores, their slopes, the steps a_j, and q before and after every step."""
    z, slopes, steps, q = [], [], [], [lengths.clamp(min=1)]
    squared, one, unit = lengths.square(), torch.ones_like(lengths), 2 / problem.geometry.radius**2
    for i, (score, (y, coupling)) in enumerate(zip(scores, block.rows, strict=True)):
        z.append(score / q[i])
        slopes.append(problem.loss.slope(z[i], y))
        steps.append(slopes[i] * (rate if lazy else rate * q[i]))
        scores[i:].addcmul_(coupling, steps[i], value=-1)
        # The row's own score is now ψx − a‖x‖²/2, and ‖ψ − a ⊗ x‖² = ‖ψ‖² − 2 ⟨a, that⟩.
        squared.sub_(score.mul_(steps[i]).sum(1, keepdim=True), alpha=unit)
        # fmax passes over the root of a square that rounding took below zero.
        q.append(squared.sqrt().fmax(one if lazy else q[i]))
    return torch.stack(z), torch.stack(slopes), torch.stack(steps), torch.stack(q)
