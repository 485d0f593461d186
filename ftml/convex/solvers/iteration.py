"""Running an iterative solver on many lanes, each of which stops by itself."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ftml.convex.solvers.objective import Objective

Step = Callable[[Objective, list[Tensor]], tuple[Tensor, Tensor, list[Tensor]]]
"""From its state: the current θ, whether that is certified [N], and the next state."""


def until_certified(objective: Objective, step: Step, state: list[Tensor], limit: int) -> Tensor:
    """Each lane's first certified θ, or NaN. What a lane gives does not depend on the others."""
    solution = objective.start().fill_(math.nan)
    lanes = torch.arange(len(solution), device=solution.device)
    unsolved = torch.ones_like(lanes, dtype=torch.bool)
    for _ in range(limit):
        theta, certified, state = step(objective, state)
        solved = (certified & unsolved).nonzero()[:, 0]
        if len(solved) == 0:
            continue
        solution.index_copy_(0, lanes[solved], theta.index_select(0, solved))
        unsolved[solved] = False
        left = unsolved.nonzero()[:, 0]
        if len(left) == 0:
            break
        if len(left) <= 0.6 * len(lanes):
            objective, state = objective.select(left), [s.index_select(0, left) for s in state]
            lanes, unsolved = lanes[left], unsolved[left]
    return solution
