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
# The steps that a first-order solver gets before the next is tried. A guess in float32 and least
# squares have a cheap solver behind them, and a box often has ties, which no steps would break.
SINGLE_STEPS, SQUARED_STEPS, BOX_STEPS, BALL_STEPS, LEADER_STEPS = 25, 30, 200, 300, 1000

Solver = Callable[[Objective], Tensor]


def minimise(objective: Objective) -> Tensor:
    """The minimisers [N, P, K, d], of least norm where there are many."""
    if isinstance(objective.loss, Linear):
        return objective.linearised(objective.gradient(objective.start()))
    if objective.x.dtype == torch.float32:  # Chosen only for smooth losses on a ball.
        # Leaders are well conditioned, so the guess pays only while they have few slopes.
        guessed = objective.phi is None or objective.x.shape[1] < 2 * objective.x.shape[2]
        guess = guess_from_slopes(objective) if guessed else None
        solution = spectral_descent(objective, SINGLE_STEPS, guess)
    else:
        solution = objective.start().fill_(math.nan)
    solvable = objective.phi is None or objective.phi.sum((1, 2, 3)).isfinite()
    for solver in _chain(objective):
        left = (solution[:, :, 0, 0].isnan().any(1) & solvable).nonzero()[:, 0]
        if len(left):
            solution[left] = solver(objective.select(left, torch.float64)).to(solution.dtype)
    return solution


def _chain(objective: Objective) -> list[Solver]:
    """The solvers in float64."""
    loss, geometry, newton = objective.loss, objective.geometry, partial(_in_parts, barrier_method)
    first_order = spectral_descent if loss.smooth else dual_ascent
    # The more unknowns, the more first-order steps one Newton step is worth.
    patience = 5 * math.prod(geometry.shape)
    if objective.phi is not None:
        return [partial(first_order, limit=max(LEADER_STEPS, patience)), newton]
    if isinstance(geometry, Ball) and isinstance(loss, Squared):
        return [partial(spectral_descent, limit=SQUARED_STEPS), ball_least_squares]
    if isinstance(geometry, Ball) and (loss.smooth or objective.x.shape[1] <= MAX_DUAL_ROWS):
        return [partial(first_order, limit=max(BALL_STEPS, patience)), newton]
    if isinstance(geometry, Box) and loss.smooth:
        return [partial(_in_parts, partial(box_descent, limit=BOX_STEPS)), newton]
    return [newton]


def _in_parts(solver: Solver, objective: Objective) -> Tensor:
    """A solver that forms Hessians, on as many tasks at a time as keep those small."""
    problems, rows = objective.weights.shape[1:]
    outputs, features = objective.geometry.shape
    numbers = problems * outputs**2 * features * (rows + min(features, 4 * rows))
    lanes = torch.arange(len(objective.x), device=objective.x.device)
    parts = lanes.split(1 + at_once(2**21, lanes) // numbers)
    solved = [solver(objective.select(part).apart()) for part in parts]
    return torch.cat(solved).view(-1, problems, outputs, features)
