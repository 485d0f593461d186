"""`pooled`: one AdaGrad learner (Duchi, Hazan and Singer, 2011) over the rows of every task.

Each entry steps by `step` · g / √(Σ g²). The projection is in the norm of those roots: with the
Euclidean one, the learner would settle on the wrong point of a ball. On the simplex the entries
share one sum, of squared dual norms.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ftml.convex.adaptive.metric import project
from ftml.convex.geometry import POINT, each
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span, Tasks
from ftml.specs.adaptive import Pooled
from ftml.specs.regret import Adaptation

ROWS_AT_ONCE = 1024
TOLERANCE = 1e-6


def start(problem: Problem, method: Pooled, whole: Span) -> State:
    phi = problem.centres().double()
    return {"phi": phi, "squares": torch.full_like(phi, 1e-200)}


def advance(problem: Problem, method: Pooled, state: State, span: Span) -> tuple[State, Curves]:
    """A seed's tasks lie end to end in its stream, so they are played as one."""
    ends = span.sizes.cumsum(1)
    starts = span.stream.starts[:, :1].contiguous()
    whole = replace(span.stream, starts=starts, sizes=ends[:, -1:].contiguous())
    theta, squares = state["phi"], state["squares"].clone()
    seeds, losses = torch.arange(len(theta), device=theta.device), []
    for first in range(0, int(ends.max()), ROWS_AT_ONCE):
        rows = whole.gather(seeds, first, ROWS_AT_ONCE)
        theta, scores = _descend(problem, method, rows, theta, squares)
        losses.append(problem.loss.value(scores, rows.y.double()) * rows.mask)
    by_row = torch.cat(losses, 1)
    places = torch.arange(by_row.shape[1], device=ends.device).expand_as(by_row).contiguous()
    task = torch.searchsorted(ends, places, right=True).clamp_(max=ends.shape[1] - 1)
    loss = by_row.new_zeros(ends.shape).scatter_add_(1, task, by_row)
    return {"phi": theta, "squares": squares}, {"loss": loss}


def adapt(problem: Problem, method: Pooled, state: State, tasks: Tasks, how: Adaptation) -> Tensor:
    """The learner goes on. Its steps are small by now, so its last iterate serves for the mean."""
    phi, squares = state["phi"][tasks.seed], state["squares"][tasks.seed]
    return _descend(problem, method, tasks, phi, squares)[0]


def _descend(
    problem: Problem, method: Pooled, rows: Tasks, theta: Tensor, squares: Tensor
) -> tuple[Tensor, Tensor]:
    """The last θ, and the scores played [N, K, m]. `squares` grows in place."""
    geometry, scores = problem.geometry, []
    entries = 1 if geometry.fixed_sum else math.prod(geometry.shape)
    step = method.step or min(1, geometry.reach / math.sqrt(entries))
    for x, y in zip(rows.x.double().split(1, 1), rows.y.double().split(1, 2), strict=True):
        scores.append((theta * x).sum(-1, keepdim=True))
        gradient = problem.loss.slope(scores[-1], y) * x
        size = each(geometry.dual_norm(gradient, POINT)) if geometry.fixed_sum else gradient
        squares.addcmul_(size, size)
        metric = squares.sqrt()
        stepped = geometry.mirror(theta).addcdiv(gradient, metric, value=-step)
        theta = project(geometry, stepped, metric, TOLERANCE)
    return theta, torch.cat(scores, -1)
