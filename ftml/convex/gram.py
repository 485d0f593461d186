"""`ogd` and `omd` on a ball, in the coordinates of the task's own rows.

Projecting on a ball only rescales, so within a block of rows θ_i = ψ_i / q_i, with
ψ_i = ψ_1 − Σ_{j<i} a_j ⊗ x_j. A step needs only the scores ψ x and the norm ‖ψ‖, and both follow
from the block's Gram matrix. So a step costs nothing that grows with d, and θ itself is touched
by two matrix products a block. Lanes are on the last axis, where torch vectorises.
"""

from collections.abc import Callable, Iterator
from typing import Literal

import torch
from torch import Tensor

from ftml.convex.geometry import Ball, each, norm
from ftml.convex.layout import lanes_first, lanes_last, replayed, transposed
from ftml.convex.problem import Problem
from ftml.convex.tasks import BLOCK, Block, Tasks

BLOCKS_WORTH_RECORDING = 16

Keep = Literal["last", "mean", "nothing"]
"""Which iterate is wanted: θ_{m+1}, the mean of θ_1, …, θ_m, or neither."""


def applies(problem: Problem, eta: Tensor) -> bool:
    """On a ball, unless the steps are so long that ‖ψ‖² could overflow within a block."""
    growth = 1 + eta * problem.steepest / problem.geometry.radius
    limit = torch.finfo(eta.dtype).max ** (1 / (2 * BLOCK + 4))
    return isinstance(problem.geometry, Ball) and not (growth > limit).any()


def descend(
    problem: Problem, tasks: Tasks, psi: Tensor, eta: Tensor, lazy: bool, keep: Keep
) -> tuple[Tensor, Tensor]:
    """The total loss and the total squared gradient norm. `psi` is φ, and becomes what is kept."""
    radius, (lanes, methods, outputs, _) = problem.geometry.radius, psi.shape
    steps = _Steps(problem, transposed(eta)[:, None], len(tasks.blocks[0].y), lazy)
    projected: Callable[..., None] = steps.projected
    if psi.is_cuda and len(tasks.blocks) >= BLOCKS_WORTH_RECORDING:
        projected = replayed(projected)
    losses = psi.new_zeros(methods, lanes, dtype=torch.float64)
    gradients = psi.new_zeros(methods, lanes)
    total = torch.zeros_like(psi) if keep == "mean" else psi
    # In radii: the most that one step can move, and the most that ‖ψ‖ can be.
    stride, length = float(eta.nan_to_num().max()) * problem.steepest / radius, 1.0
    for block in tasks.blocks:
        x, rows = block.x, len(block.y)
        if rows != len(steps.a):
            steps = _Steps(problem, steps.rate, rows, lazy)
            projected = steps.projected
        scores = lanes_last(psi.flatten(1, 2) @ x.mT).view(methods, outputs, rows, lanes)
        steps.scores.copy_(scores.permute(2, 0, 1, 3))
        if length + rows * stride > 1:
            lengths = transposed(norm(psi) / radius)[:, None]
            length = float(lengths.nan_to_num().max())
        length += rows * stride
        if length <= 1:
            steps.free(block)
        else:
            projected(block.y, block.couplings, lengths)
        z, a, q, rescaled = steps.z, steps.a, steps.q, length > 1 and not lazy

        losses += problem.loss.value(z, block.y).mul_(block.mask).sum(0)
        slopes = torch.div(a, steps.rate * q[:-1] if rescaled else steps.rate, out=z)
        gradients += slopes.square_().sum(2).mul_(block.squares).sum(0)
        if keep == "mean":
            share = block.mask[:, None] / q[:-1]
            whole = share.sum(0)
            total.addcmul_(psi, each(whole[:, 0].t()))
            _subtract(total, a * (whole - share.cumsum(0)), x)
        if keep == "last" or block is not tasks.blocks[-1]:
            _subtract(psi, a, x)
            if rescaled:
                psi /= each(q[-1, :, 0].t())
    if keep == "mean":
        torch.div(total, each(tasks.mask.sum(1, keepdim=True)), out=psi)
    elif keep == "last" and lazy:
        psi.copy_(problem.geometry.project(psi))
    return losses.t(), gradients.t()


def _subtract(points: Tensor, a: Tensor, x: Tensor) -> None:
    """points [N, M, K, d] −= Σ_j a_j ⊗ x_j, for a [b, M, K, N]."""
    points.flatten(1, 2).baddbmm_(lanes_first(a).flatten(2).mT, x, alpha=-1)


class _Steps:
    """Takes the steps of one block after another in the same memory. `z` is the played scores.

    A view costs nearly as much as an operation on it, so each row's views are made once.
    """

    def __init__(self, problem: Problem, rate: Tensor, rows: int, lazy: bool) -> None:
        (methods, _, lanes), outputs = rate.shape, problem.geometry.shape[0]
        self.problem, self.rate, self.lazy = problem, rate, lazy
        self.counts = list(range(rows, 0, -1))
        self.scores, self.z, self.a = rate.new_empty(3, rows, methods, outputs, lanes).unbind()
        self.q = rate.new_empty(rows + 1, methods, 1, lanes)
        """Before each step, and after the last."""
        q, rest = self.q.unbind(), [self.scores[i:] for i in range(rows)]
        self.views = list(zip(self.scores, rest, self.z, self.a, q, q[1:], strict=False))

    def _rows(
        self, y: Tensor, couplings: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, tuple[Tensor, ...]]]:
        return zip(y, couplings.split(self.counts), self.views, strict=True)

    def free(self, block: Block) -> None:
        """Where no lane can reach the surface."""
        slope, rate = self.problem.loss.slope, self.rate
        for y, coupling, (score, rest, _, a, _, _) in self._rows(block.y, block.couplings):
            rest.addcmul_(coupling, torch.mul(slope(score, y), rate, out=a), value=-1)
        self.q.fill_(1)
        # Each row's own score has lost a‖x‖²/2 since it was played.
        torch.addcmul(self.scores, self.a, block.squares[:, None], value=0.5, out=self.z)

    def projected(self, targets: Tensor, couplings: Tensor, lengths: Tensor) -> None:
        """From ‖ψ‖ [M, 1, N] in radii."""
        slope, rate, unit = self.problem.loss.slope, self.rate, 2 / self.problem.geometry.radius**2
        floor = torch.clamp(lengths, min=1, out=self.q[0]).square()
        one, outputs, lazy = torch.ones_like(floor), self.a.shape[2], self.lazy
        # ‖ψ‖² in radii is the sum of these, one for each output.
        parts = (lengths.square() / outputs).repeat(1, outputs, 1)
        for y, coupling, (score, rest, z, a, q, q_after) in self._rows(targets, couplings):
            torch.mul(slope(torch.div(score, q, out=z), y), rate if lazy else rate * q, out=a)
            rest.addcmul_(coupling, a, value=-1)
            # The row's own score is now ψx − a‖x‖²/2, and ‖ψ − a ⊗ x‖² = ‖ψ‖² − 2 ⟨a, that⟩.
            parts.addcmul_(score, a, value=-unit)
            squared = parts.sum(1, keepdim=True) if outputs > 1 else parts
            floor = squared.maximum(one if lazy else floor)
            torch.sqrt(floor, out=q_after)
