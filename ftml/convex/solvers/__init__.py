"""Certified minimisers. Each problem goes down a chain of solvers, cheapest first, until one
proves its answer. What none can prove is NaN, never an approximation.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ftml.convex.geometry import Ball, Box
from ftml.convex.layout import at_once
from ftml.convex.losses import Linear, Squared
from ftml.convex.solvers.box import box_descent
from ftml.convex.solvers.first_order import dual_ascent, spectral_descent
from ftml.convex.solvers.least_squares import ball_least_squares
from ftml.convex.solvers.newton import barrier_method
from ftml.convex.solvers.objective import Objective
from ftml.convex.solvers.slopes import guess_from_slopes

__all__ = ["Objective", "minimise"]

# Setting up the dual costs the square of the rows, and a Newton step only their number.
MAX_DUAL_ROWS = 2048


def minimise(objective: Objective) -> Tensor:
    """The minimisers [N, P, K, d], of least norm where there are many."""
    loss, hindsight = objective.loss, objective.phi is None
    if isinstance(loss, Linear):
        return objective.linearised(objective.gradient(objective.start()))

    on_ball, newton = isinstance(objective.geometry, Ball), partial(_in_parts, barrier_method)
    first_order = spectral_descent if loss.smooth else dual_ascent
    # The more unknowns, the more first-order steps one Newton step is worth.
    patience = 5 * math.prod(objective.geometry.shape)
    solvers: list[Callable[[Objective], Tensor]]
    if hindsight and on_ball and isinstance(loss, Squared):
        solvers = [partial(spectral_descent, limit=30), ball_least_squares]
    elif not hindsight:
        solvers = [partial(first_order, limit=max(1000, patience)), newton]
    elif on_ball and (loss.smooth or objective.x.shape[1] <= MAX_DUAL_ROWS):
        solvers = [partial(first_order, limit=max(300, patience)), newton]
    elif isinstance(objective.geometry, Box) and loss.smooth:
        solvers = [partial(_in_parts, partial(box_descent, limit=200)), newton]
    else:
        solvers = [newton]

    if on_ball and loss.smooth and objective.x.dtype == torch.float32:
        solution = spectral_descent(objective, limit=25, guess=guess_from_slopes(objective))
    else:
        solution = objective.start().fill_(math.nan)
    solvable = hindsight or objective.start().sum((1, 2, 3)).isfinite()
    for solver in solvers:
        left = (solution[:, :, 0, 0].isnan().any(1) & solvable).nonzero()[:, 0]
        if len(left):
            solution[left] = solver(objective.select(left, torch.float64)).to(solution.dtype)
    return solution


def _in_parts(solver: Callable[[Objective], Tensor], objective: Objective) -> Tensor:
    """A solver that forms Hessians, on as many tasks at a time as keep those small."""
    problems, rows = objective.weights.shape[1:]
    outputs, features = objective.geometry.shape
    numbers = problems * outputs**2 * features * (rows + min(features, 4 * rows))
    lanes = torch.arange(len(objective.x), device=objective.x.device)
    parts = lanes.split(1 + at_once(2**21, lanes) // numbers)
    solved = [solver(objective.select(part).apart()) for part in parts]
    return torch.cat(solved).view(-1, problems, outputs, features)
