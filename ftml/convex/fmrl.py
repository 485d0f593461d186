"""Follow-the-Meta-Regularized-Leader, and the baselines that hold its φ and guess still.

For each task: η = D/(G√m); the learner plays from φ; the guess D grows if the target u lies
further than D from φ; and φ moves to the √m-weighted mean of the targets.

Given the targets, all of that is known for a whole span, whose tasks then run side by side.
Where the targets are the learner's own iterates, see `fli`.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.layout import CACHED_NUMBERS, at_once, even_slices
from ftml.convex.learners import Play, adapted, play_window
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span, Tasks
from ftml.rules import doubled_guess, running_mean, step_size
from ftml.specs.regret import Adaptation, Baseline, Fmrl


class Plan(NamedTuple):
    """Where each task of a span starts, [S, W, ...]."""

    phi: Tensor
    guess: Tensor
    distance: Tensor
    """From φ to the task's target."""
    after: State


def blank(problem: Problem, method: Fmrl | Baseline) -> State:
    """The centre of Θ, and the first guess: for a baseline, the distance from there to the edge."""
    zero = torch.zeros_like(problem.lipschitz)
    guess = method.guess if isinstance(method, Fmrl) else problem.geometry.reach
    return {"phi": problem.centres(), "guess": zero + guess, "weight": zero, "doublings": zero}


def start(problem: Problem, method: Fmrl | Baseline, whole: Span) -> State:
    if method.type != "omniscient":
        return blank(problem, method)
    geometry, weights = problem.geometry, whole.sizes.to(whole.optimum.dtype).sqrt()
    mean = torch.einsum("st,stkd->skd", weights / weights.sum(1, keepdim=True), whole.optimum)
    phi = geometry.interior(mean)
    seeds = even_slices(len(phi), at_once(CACHED_NUMBERS, phi) // whole.optimum[0].numel())
    guess = torch.cat([geometry.distance(whole.optimum[s], phi[s, None]).amax(1) for s in seeds])
    # Identical optima would give η = 0, and a bound of 0/0.
    return blank(problem, method) | {"phi": phi, "guess": guess.clamp(min=1e-12 * geometry.reach)}


def follow(
    problem: Problem, method: Fmrl | Baseline, state: State, targets: Tensor, sizes: Tensor
) -> Plan:
    """The rules for φ and the guess over a span whose targets [S, W, K, d] are known."""
    geometry, phi, guess = problem.geometry, state["phi"][:, None], state["guess"][:, None]
    if isinstance(method, Baseline):
        distance = geometry.distance(targets, phi)
        return Plan(phi.expand_as(targets), guess.expand_as(distance), distance, state)
    weights, moved = sizes.to(phi.dtype).sqrt(), geometry.interior(targets)
    if method.type != "strawman":
        moved = running_mean(state["phi"], state["weight"], moved, weights)
    phi = torch.cat([phi, moved[:, :-1]], 1)
    distance = geometry.distance(targets, phi)
    guess = torch.cat([guess, doubled_guess(state["guess"], distance, method.growth)], 1)
    weight = state["weight"] + weights.sum(1)
    return Plan(phi, guess[:, :-1], distance, after(state, moved[:, -1], guess, weight))


def after(state: State, phi: Tensor, guesses: Tensor, weight: Tensor) -> State:
    """The state at the end of a span, from the guesses [S, W + 1] before and after its tasks."""
    doublings = state["doublings"] + (guesses.diff() > 0).sum(1)
    return {"phi": phi.clone(), "guess": guesses[:, -1], "weight": weight, "doublings": doublings}


def advance(
    problem: Problem, methods: Sequence[Fmrl | Baseline], states: Sequence[State], span: Span
) -> list[tuple[State, Curves]]:
    """Methods that follow the optima, or nothing. Those with one learner share its products."""
    results = {}
    order = sorted(range(len(methods)), key=lambda index: methods[index].learner)
    for learner, members in groupby(order, lambda index: methods[index].learner):
        plans = {
            i: follow(problem, methods[i], states[i], span.optimum, span.sizes) for i in members
        }
        starts, window = [plan.phi for plan in plans.values()], span.window(0, span.sizes.shape[1])
        eta = torch.stack([rates(problem, p.guess, span.sizes) for p in plans.values()], 2)
        played = play_window(problem, learner, window, starts, eta, "nothing")
        for slot, (index, plan) in enumerate(plans.items()):
            own = Play(*(values[:, :, slot] for values in played))
            results[index] = plan.after, curves(plan, eta[:, :, slot], own, plan.distance)
    return [results[index] for index in range(len(methods))]


def rates(problem: Problem, guess: Tensor, sizes: Tensor) -> Tensor:
    return step_size(guess, problem.lipschitz[:, None], sizes)


def curves(plan: Plan, eta: Tensor, played: Play, to_optimum: Tensor) -> Curves:
    """The bound is B_R(θ*‖φ)/η + (η/2) Σ‖g‖², for every learner."""
    return {
        "loss": played.loss,
        "regret_bound": to_optimum.square() / (2 * eta) + eta / 2 * played.gradients,
        "guess": plan.guess,
        "step_size": eta,
        "distance": plan.distance,
        "_gradients": played.gradients,
        "_phi": plan.phi,
    }


def adapt(
    problem: Problem, method: Fmrl | Baseline, state: State, tasks: Tasks, how: Adaptation
) -> Tensor:
    phi, rows = state["phi"][tasks.seed], tasks.mask.sum(1)
    eta = step_size(state["guess"][tasks.seed], problem.lipschitz[tasks.seed], rows)
    return adapted(problem, method.learner, tasks, phi, eta, how)
