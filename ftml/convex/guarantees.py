"""What the theorems say about a run, and whether their assumptions held in it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.geometry import inner, norm
from ftml.convex.optima import objective_of
from ftml.convex.problem import Problem, State
from ftml.convex.tasks import Span
from ftml.specs.regret import Fmrl

EXACT_DIAMETER_TASKS = 1024


class Spread(NamedTuple):
    """How far apart each seed's optima lie, in the Euclidean norm."""

    diameter: Tensor
    radius: Tensor
    """The greatest distance from their mean."""


def spread(optimum: Tensor) -> Spread:
    """The diameter is that of the `EXACT_DIAMETER_TASKS` optima furthest from the mean, joined by
    the optimum furthest from each of the 64 furthest, so that its cost is linear in T.
    """
    diameters, radii = [], []
    for points in optimum.flatten(2):
        points = points - points.mean(0)
        lengths = points.square().sum(1)
        outer = lengths.topk(min(len(points), EXACT_DIAMETER_TASKS)).indices
        pairs = [(outer, outer)] + [(outer[:64], slice(None))] * (len(outer) < len(points))
        squared = [
            torch.addmm(lengths[b], points[a], points[b].t(), alpha=-2)
            .amax(1)
            .add_(lengths[a])
            .max()
            for a, b in pairs
        ]
        diameters.append(torch.stack(squared).max().clamp(min=0).sqrt())
        radii.append(lengths.max().sqrt())
    return Spread(torch.stack(diameters), torch.stack(radii))


def upper_bound(
    problem: Problem, method: Fmrl, state: State, sizes: Tensor, radius: Tensor
) -> tuple[Tensor, list[str | None]]:
    """Theorem 1 for `fal` after each task [S, T], and for each seed why it does not apply.

    R̄_T ≤ G √m (D* + D² (1 + ln T) / (2 D* T)),  with the guess for D*
    """
    tasks = torch.arange(1, sizes.shape[1] + 1, device=sizes.device, dtype=torch.float64)
    learning = (2 * problem.geometry.reach) ** 2 * (1 + tasks.log()) / (2 * method.guess * tasks)
    bound = (problem.lipschitz * sizes[:, 0].double().sqrt())[:, None] * (method.guess + learning)
    failures = {
        "it is stated for the Euclidean geometries": torch.tensor(problem.geometry.fixed_sum),
        "the tasks differ in size": (sizes != sizes[:, :1]).any(1),
        "the guess grew; set `guess` to D* and `growth` to 1": state["doublings"] > 0,
        "the optima lie further than `guess` from their mean": radius > method.guess * (1 + 1e-5),
        "gradients were larger than `lipschitz`": state["_steepness"] > 1 + 1e-5,
    }
    held = torch.stack(
        [failed.cpu().expand(len(sizes)) for failed in failures.values()], 1
    ).tolist()
    return bound, [list(failures)[row.index(True)] if any(row) else None for row in held]


def quadratic_growth(problem: Problem, span: Span) -> Tensor:
    """An α [S, W] with L(θ) − L(θ*) ≥ (α/2)‖θ − θ*‖² on the whole ball: Theorem 2's condition.

    The surface gives λ = −⟨∇L(θ*), θ*⟩/r², and the loss's curvature adds its least eigenvalue.
    For `logistic` no larger α holds, since adding one vector to every class changes no loss.
    """
    radius, growth = problem.geometry.radius, span.optimum.new_empty(span.sizes.numel())
    for lanes, tasks in span.buckets:
        objective, theta = objective_of(problem, tasks), span.optimum.flatten(0, 1)[lanes, None]
        gradient = objective.combine(problem.loss.slope(objective.scores(theta), objective.y))
        alpha = (-inner(gradient, theta)[:, 0] / radius**2).clamp(min=0)
        curvature = problem.loss.least_curvature(radius * float(norm(span.stream.x[:, None]).max()))
        if curvature and tasks.x.shape[1] >= tasks.x.shape[2]:
            alpha += curvature * torch.linalg.svdvals(tasks.x.nan_to_num())[:, -1].square()
        growth[lanes] = alpha
    return growth.view_as(span.sizes)


def transfer_slack(loss_range: Tensor, tasks: int, delta: float) -> Tensor:
    """Theorem 3's last term, √((8/T) ln(1/δ)), for losses of this range."""
    return loss_range * math.sqrt(8 / tasks * math.log(1 / delta))
