"""The best fixed parameters in hindsight for every task of a stream."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ftml.convex.layout import CACHED_NUMBERS
from ftml.convex.problem import Problem
from ftml.convex.solvers import Objective, minimise
from ftml.convex.tasks import Stream, Tasks


def objective_of(problem: Problem, tasks: Tasks) -> Objective:
    return Objective(problem.loss, problem.geometry, tasks.x, tasks.y[:, None], tasks.mask[:, None])


class Hindsight:
    """Tasks of equal `identity` [S, T] have the same rows in another order, and are solved once."""

    def __init__(self, problem: Problem, stream: Stream, identity: Tensor) -> None:
        self.problem, self.stream = problem, stream
        distinct, self.kind = identity.flatten().unique(return_inverse=True)
        everyone = torch.arange(len(self.kind), device=identity.device)
        self.first = distinct.scatter_reduce(0, self.kind, everyone, "amin", include_self=False)
        self.optimum = stream.x.new_empty(len(distinct), *problem.geometry.shape)
        self.loss = stream.x.new_empty(len(distinct), dtype=torch.float64)

    def solve(self) -> Iterator[float]:
        """Yields the share done."""
        solved = 0
        for lanes, tasks in self.stream.buckets(self.first, CACHED_NUMBERS):
            objective = objective_of(self.problem, tasks)
            theta, places = minimise(objective), self.kind[lanes]
            losses = objective.total(objective.loss.value(objective.scores(theta), objective.y))
            self.optimum.index_copy_(0, places, theta[:, 0].nan_to_num())
            self.loss[places] = losses[:, 0]
            solved += len(lanes)
            yield solved / len(self.first)

    def optima(self) -> tuple[Tensor, Tensor]:
        """θ*_t [S, T, K, d], and its total loss [S, T], which is NaN where it is not certified."""
        shape = self.stream.sizes.shape
        if not torch.equal(self.kind, torch.arange(len(self.kind), device=self.kind.device)):
            self.optimum, self.loss = self.optimum.index_select(0, self.kind), self.loss[self.kind]
        return self.optimum.view(*shape, *self.problem.geometry.shape), self.loss.view(shape)
