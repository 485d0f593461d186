"""Follow-the-Meta-Regularized-Leader, and the baselines that hold its φ and guess still.

For each task: η = D/(G√m); the learner plays from φ; the guess D grows if the target u lies
further than D from φ; and φ moves to the √m-weighted mean of the targets.

Given the targets, all of that is known for a whole span, whose tasks then run side by side.
Where targets are the learner's own iterates, the span is played again until φ stops changing.
"""

from collections.abc import Sequence
from itertools import count, groupby
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.geometry import each, norm
from ftml.convex.learners import Play, adapted, play_span
from ftml.convex.problem import Curves, Problem, State, join
from ftml.convex.tasks import Span, Tasks
from ftml.rules import doubled_guess, running_mean, step_size
from ftml.specs.regret import Adaptation, Baseline, Fmrl

MAX_SWEEPS = 24
# A sweep of this many parameters already fills the processor; a wider one only needs more sweeps.
SWEEP_NUMBERS = 2**17
SETTLED = {torch.float32: 3e-6, torch.float64: 1e-12}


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
    guess = torch.stack(
        [geometry.distance(*seed).max() for seed in zip(whole.optimum, phi, strict=True)]
    )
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
    after = {
        "phi": moved[:, -1].clone(),
        "guess": guess[:, -1],
        "weight": state["weight"] + weights.sum(1),
        "doublings": state["doublings"] + (guess.diff() > 0).sum(1),
    }
    return Plan(phi, guess[:, :-1], distance, after)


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
        phi = torch.stack([plan.phi for plan in plans.values()], 2)
        eta = torch.stack([rates(problem, p.guess, span.sizes) for p in plans.values()], 2)
        played = play_span(problem, learner, span, phi, eta, mean=False)
        for slot, (index, plan) in enumerate(plans.items()):
            own = Play(*(values[:, :, slot] for values in played))
            results[index] = plan.after, curves(plan, eta[:, :, slot], own, plan.distance)
    return [results[index] for index in range(len(methods))]


def advance_on_iterates(
    problem: Problem, method: Fmrl, state: State, span: Span
) -> tuple[State, Curves]:
    """`fli_last` and `fli_average`, a stretch of tasks at a time."""
    seeds, tasks = span.sizes.shape
    width = SWEEP_NUMBERS // (seeds * (state["phi"][0].numel() + 64))
    # A stretch of a few tasks takes as many sweeps as it has tasks, and so saves nothing.
    width, pieces, done = width if width >= 8 else 1, [], 0
    while done < tasks:
        state, piece = _settle(problem, method, state, span.cut(done, done + width))
        pieces.append(piece)
        done += piece["loss"].shape[1]
    return state, join(pieces)


def _settle(problem: Problem, method: Fmrl, state: State, span: Span) -> tuple[State, Curves]:
    """Play every task from a guessed φ_t, see which φ_t that implies, and repeat until they agree.

    Sweep k makes the first k tasks exact. The rest usually follow in a few sweeps, because a task
    has a weight of only 1/t in φ, and its move u − φ changes little with φ. The result is for the
    first tasks of the span, as far as they have settled.
    """
    geometry, first, tasks = problem.geometry, state["phi"][:, None], span.sizes.shape[1]
    phi, guess = first.expand_as(span.optimum), state["guess"][:, None].expand_as(span.sizes)
    weights, mean = span.sizes.to(phi.dtype).sqrt(), method.type == "fli_average"
    share = each(weights / (state["weight"][:, None] + weights.cumsum(1)))
    for sweep in count(1):
        eta = rates(problem, guess, span.sizes)
        played = play_span(problem, method.learner, span, phi[:, :, None], eta[:, :, None], mean)
        targets, settled = played.iterate[:, :, 0], tasks
        if sweep == tasks:
            break
        moves = (geometry.interior(targets) - phi).mul_(share)
        implied = torch.cat([first, moves[:, :-1]], 1).cumsum_(1)
        distance = geometry.distance(targets, phi)
        grown = doubled_guess(state["guess"], distance, method.growth)
        implied_guess = torch.cat([guess[:, :1], grown[:, :-1]], 1)
        moving = norm(implied - phi) > SETTLED[phi.dtype] * geometry.reach
        moving = ((moving | (implied_guess != guess)) & distance.isfinite()).any(0)
        settled = max(sweep, int((moving.cumsum(0) == 0).sum()))
        if settled == tasks or sweep == MAX_SWEEPS:
            break
        # A guess may stray from Θ, which does harm only where the divergence is undefined there.
        phi, guess = implied.clamp_(min=1e-30) if geometry.fixed_sum else implied, implied_guess
    span, played = span.cut(0, settled), Play(*(values[:, :settled, 0] for values in played))
    plan = follow(problem, method, state, played.iterate, span.sizes)
    own = curves(plan, eta[:, :settled], played, geometry.distance(span.optimum, plan.phi))
    return plan.after, own | {"target_error": norm(played.iterate - span.optimum)}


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
