"""First-order MAML for a convex model: the baseline for held-out tasks.

From φ, step once on the mean loss of the first half of a task's rows; then move φ along the
gradient that the second half has there.
"""

import torch
from torch import Tensor

from ftml.convex.geometry import each
from ftml.convex.learners import play_span
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span, Tasks
from ftml.specs.regret import Adaptation, ConvexMaml


def start(problem: Problem, method: ConvexMaml, whole: Span) -> State:
    return {"phi": problem.centres()}


def advance(problem: Problem, method: ConvexMaml, state: State, span: Span) -> tuple[State, Curves]:
    """Its regret is that of `ogd` from φ, with the inner step spread over the task's rows."""
    phi, starts = state["phi"], []
    for tasks in span.in_turn():
        starts.append(phi)
        support = tasks.mask * (tasks.mask.cumsum(1) <= tasks.mask.sum(1, keepdim=True) // 2)
        adapted = _step(problem, phi, phi, tasks, support, method.inner_lr)
        phi = _step(problem, phi, adapted, tasks, tasks.mask - support, method.meta_lr)
    eta = method.inner_lr / span.sizes.to(phi.dtype)
    played = play_span(
        problem, "ogd", span, torch.stack(starts, 1)[:, :, None], eta[..., None], mean=False
    )
    return {"phi": phi}, {"loss": played.loss[:, :, 0], "step_size": eta}


def adapt(
    problem: Problem, method: ConvexMaml, state: State, tasks: Tasks, how: Adaptation
) -> Tensor:
    phi = state["phi"][tasks.seed]
    return _step(problem, phi, phi, tasks, tasks.mask, method.inner_lr)


def _step(
    problem: Problem, theta: Tensor, at: Tensor, tasks: Tasks, rows: Tensor, rate: float
) -> Tensor:
    """A projected step from θ, along the mean gradient that the chosen rows have `at` a point."""
    slopes = problem.loss.slope(at @ tasks.x.mT, tasks.y) * rows[:, None]
    gradient = slopes @ tasks.x / each(rows.sum(1).clamp(min=1))
    return problem.geometry.project(problem.geometry.mirror(theta) - rate * gradient)
