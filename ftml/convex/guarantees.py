"""What the theorems say about a run, and whether their assumptions held in it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.cohorts import Cohort
from ftml.convex.geometry import inner, norm
from ftml.convex.layout import CACHED_NUMBERS, at_once, even_slices
from ftml.convex.ledger import Account
from ftml.convex.optima import objective_of
from ftml.convex.problem import Problem
from ftml.convex.tasks import Span
from ftml.specs.regret import Fmrl, RegretMethod, RegretSpec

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
    seeds = max(1, at_once(CACHED_NUMBERS, optimum) // optimum[0].numel())
    diameters, radii = zip(*map(_spread, optimum.flatten(2).split(seeds)), strict=True)
    return Spread(torch.cat(diameters), torch.cat(radii))


def _spread(points: Tensor) -> Spread:
    points = points - points.mean(1, keepdim=True)
    lengths = torch.linalg.vector_norm(points, dim=2)
    outer, widest = points, []
    if points.shape[1] > EXACT_DIAMETER_TASKS:
        outer = points.take_along_dim(lengths.topk(EXACT_DIAMETER_TASKS).indices[..., None], 1)
        widest = [_widest(outer[:, :64], part) for part in points.split(EXACT_DIAMETER_TASKS, 1)]
    # Each pair is needed in one order only.
    widest += [
        _widest(outer[:, some], outer[:, some.start :]) for some in even_slices(outer.shape[1], 80)
    ]
    return Spread(torch.stack(widest).amax(0).clamp(min=0).sqrt(), lengths.amax(1))


def _widest(some: Tensor, others: Tensor) -> Tensor:
    """Each seed's greatest ‖a − b‖² = ‖a‖² + ‖b‖² − 2⟨a, b⟩ from `some` points to `others`."""
    own, theirs = (torch.linalg.vector_norm(points, dim=2).square() for points in (some, others))
    return torch.baddbmm(theirs[:, None], some, others.mT, alpha=-2).amax(2).add_(own).amax(1)


def theorem_1(
    problem: Problem, method: RegretMethod, account: Account, sizes: Tensor, radius: Tensor
) -> None:
    """Enter G, the doublings, and for `fal` this bound where it applies, with the guess for D*:

    R̄_T ≤ G √m (D* + D² (1 + ln T) / (2 D* T))
    """
    account.add_metrics({"lipschitz": problem.lipschitz})
    if not isinstance(method, Fmrl):
        return
    account.add_metrics({"doublings": account.state["doublings"]})
    if method.type != "fal":
        return
    obstacles: dict[str, Tensor | bool] = {
        "it is stated for the Euclidean geometries": problem.geometry.fixed_sum,
        "the tasks differ in size": (sizes != sizes[:, :1]).any(1),
        "the guess grew": account.state["doublings"] > 0,
        "the optima lie further than `guess` from their mean": radius > method.guess * (1 + 1e-5),
        "gradients were larger than `lipschitz`": account.totals["steepness"] > 1 + 1e-5,
    }
    applies = torch.ones_like(radius, dtype=torch.bool)
    for reason, holds in obstacles.items():
        blocked = applies & holds
        # With a guess that may grow, nobody expects the bound.
        if method.growth == 1:
            account.note(f"Theorem 1's upper bound does not apply: {reason}.", blocked)
        applies &= ~blocked
    tasks = torch.arange(1, sizes.shape[1] + 1, device=sizes.device, dtype=torch.float64)
    learning = (2 * problem.geometry.reach) ** 2 * (1 + tasks.log()) / (2 * method.guess * tasks)
    factor = torch.where(applies, problem.lipschitz * sizes[:, 0].double().sqrt(), torch.nan)
    account.add_curve("upper_bound", factor[:, None] * (method.guess + learning))


def quadratic_growth(problem: Problem, span: Span) -> Tensor:
    """An α [S, W] with L(θ) − L(θ*) ≥ (α/2)‖θ − θ*‖² on the whole ball: Theorem 2's condition.

    The surface gives λ = −⟨∇L(θ*), θ*⟩/r², and the loss's curvature adds its least eigenvalue.
    For `logistic` no larger α holds, since adding one vector to every class changes no loss.
    """
    radius, growth = problem.geometry.radius, span.optimum.new_empty(span.sizes.numel())
    for lanes, tasks in span.buckets:
        objective, theta = objective_of(problem, tasks), span.optimum.flatten(0, 1)[lanes, None]
        gradient = objective.gradient(theta)
        alpha = (-inner(gradient, theta)[:, 0] / radius**2).clamp(min=0)
        curvature = problem.loss.least_curvature(radius * norm(tasks.x[:, :, None]).amax(1))
        if curvature.any() and tasks.x.shape[1] >= tasks.x.shape[2]:
            alpha += curvature * torch.linalg.svdvals(tasks.x)[:, -1].square()
        growth[lanes] = alpha
    return growth.view_as(span.sizes)


def theorem_3(spec: RegretSpec, cohort: Cohort, method: RegretMethod, account: Account) -> None:
    """Enter the bound E risk(θ̄) − E risk(θ*) ≤ R̄/m + (range of the loss) √((8/T) ln(1/δ)).

    Its proof bounds E risk(θ̄) itself by the mean loss played plus the same last term, and that
    form can stand beside the measured `test_risk`.
    """
    evaluate, tasks = spec.evaluate, account.tasks
    assert evaluate
    loss_range = cohort.greatest_loss * (2 if cohort.problem.loss.floor < 0 else 1)
    slack = loss_range * math.sqrt(8 / tasks * math.log(1 / evaluate.delta))
    bound = account.totals["loss_per_row"] / tasks + slack
    excess = account.totals["regret_per_row"] / tasks + slack
    account.add_metrics({"test_risk_bound": bound, "excess_risk_bound": excess})
    broken = {
        "it needs `state: drawn`": evaluate.state != "drawn",
        "it needs `adapt: mean`": evaluate.adapt != "mean",
        "this method's start has seen later tasks": method.type == "omniscient",
        "tasks are not in random order": not spec.data.shuffle,
        "the rows of a synthetic task are not independent": spec.data.synthetic is not None,
    }
    reasons = [reason for reason, holds in broken.items() if holds]
    unequal = (cohort.train.sizes != spec.shots).any(1)
    for more, seeds in (([], ~unequal), (["training tasks do not have `shots` rows"], unequal)):
        if listed := "; ".join(reasons + more):
            account.note(f"Theorem 3's bound is no guarantee here: {listed}.", seeds)
    vacuous = "Theorem 3's bound is vacuous: no loss in the domain is that large."
    account.note(vacuous, bound >= cohort.greatest_loss)
