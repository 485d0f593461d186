"""The best fixed parameters in hindsight for every task of a stream."""

from collections.abc import Generator

import torch
from torch import Tensor

from ftml.convex.problem import Problem
from ftml.convex.solvers import Objective, minimise
from ftml.convex.tasks import Stream, Tasks

CACHED_NUMBERS = 2**20


def objective_of(problem: Problem, tasks: Tasks) -> Objective:
    return Objective(problem.loss, problem.geometry, tasks.x, tasks.y[:, None], tasks.mask[:, None])


def hindsight(
    problem: Problem, stream: Stream, identity: Tensor
) -> Generator[float, None, tuple[Tensor, Tensor]]:
    """θ*_t [S, T, K, d] and its total loss [S, T], NaN where not certified. Yields the share done.

    Tasks of equal `identity` [S, T] have the same rows in another order, and are solved once.
    """
    distinct, kind = identity.flatten().unique(return_inverse=True)
    everyone = torch.arange(len(kind), device=kind.device)
    first = torch.empty_like(distinct).scatter_reduce_(
        0, kind, everyone, "amin", include_self=False
    )
    optimum = stream.x.new_empty(len(first), *problem.geometry.shape)
    best = stream.x.new_empty(len(first), dtype=torch.float64)
    solved = 0
    for lanes, tasks in stream.buckets(first, CACHED_NUMBERS):
        objective = objective_of(problem, tasks)
        theta = minimise(objective)
        losses = problem.loss.value(objective.scores(theta), objective.y)
        optimum[kind[lanes]], best[kind[lanes]] = theta[:, 0], objective.total(losses)[:, 0]
        solved += len(lanes)
        yield solved / len(first)
    return optimum.index_select(0, kind).unflatten(0, identity.shape), best[kind].view_as(identity)
