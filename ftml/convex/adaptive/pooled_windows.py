"""`pooled` on a ball over a window of W rows at once, by Picard's iteration.

With the rate h_t = (Σ_{j≤t} g_j²)^-½ and the move a_t = −step · h_t g_t, a projected step is

    θ_{t+1} = (θ_t + a_t) / (1 + λ_t h_t),

where λ_t ≥ 0 is the least that keeps θ_{t+1} in the ball. A sweep takes every g, h and λ from a
guess at the path, and then solves that recurrence by running sums and products. Steps are short, so
a few sweeps make the path agree with its guess. Rows are on the last axis, where torch vectorises.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.problem import Problem
from ftml.convex.tasks import Tasks

MAX_SWEEPS = 24
# The axes of θ's entries in [N, K, d, W].
ENTRIES = (1, 2)


class Descent(NamedTuple):
    """θ and Σ g² after the last row, and the scores played [N, K, W]."""

    theta: Tensor
    squares: Tensor
    scores: Tensor
    sweeps: int = 0


def settle(
    problem: Problem, rows: Tasks, theta: Tensor, squares: Tensor, step: float, tolerance: float
) -> Descent | None:
    """Sweep until the path stands still. None if that takes too long.

    `tolerance` is a share of the radius or, in a ball with room to spare, of the longest move.
    """
    x, y = rows.x.mT[:, None].double().contiguous(), rows.y.double()
    radius = problem.geometry.radius
    still = tolerance**2 * min(radius**2, step**2 * theta[0].numel())
    first, room = theta[..., None], radius**2 - theta.square().sum(ENTRIES)[:, None]
    before = after = first
    for sweep in range(1, MAX_SWEEPS + 1):
        gradients = problem.loss.slope((before * x).sum(2), y)[:, :, None] * x
        sums = gradients.square()
        sums[..., 0] += squares
        # An entry that has had no gradient is still at zero, and needs no shrinking.
        rates = sums.cumsum_(-1).rsqrt().nan_to_num_(posinf=0)
        moves = gradients.mul_(rates).mul_(-step)
        path = _path(first, before + after, after, moves, rates, room)
        change = (path[..., 1:] - after).square_().sum(ENTRIES).max()
        before, after = path[..., :-1], path[..., 1:]
        if float(change) <= still:
            # What is left of the error must not put a play outside the ball.
            path /= path.square().sum(ENTRIES, keepdim=True).sqrt_().div_(radius).clamp_(min=1)
            scores = (before * x).sum(2)
            return Descent(after[..., -1].clone(), sums[..., -1].clone(), scores, sweep)
    return None


def _path(
    first: Tensor, both: Tensor, after: Tensor, moves: Tensor, rates: Tensor, room: Tensor
) -> Tensor:
    """θ_1, …, θ_{W+1}, given guesses at `both` = θ_t + θ_{t+1}, and the `room` r² − ‖θ_1‖².

    A step adds ⟨both, a⟩ − λ ⟨both, h θ_{t+1}⟩ to ‖θ‖². The second terms must make up for the
    most by which the first have passed the room so far: Skorokhod's reflection.
    """
    excess = ((both * moves).sum(ENTRIES).cumsum_(-1) - room).clamp_(min=0).cummax(-1).values
    if not excess.any():
        return torch.cat([first, moves], -1).cumsum_(-1)
    resistance = both.mul(rates).mul_(after).sum(ENTRIES).clamp_(min=1e-100)
    multipliers = excess.diff(prepend=torch.zeros_like(room)).div_(resistance)
    divisors = rates.mul_(multipliers[:, None, None]).add_(1).cumprod_(-1)
    moves[..., 1:] *= divisors[..., :-1]
    path = torch.cat([first, moves], -1).cumsum_(-1)
    path[..., 1:] /= divisors
    return path
