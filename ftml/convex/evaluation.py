"""Held-out tasks: adapt on a few rows of each from the learned state, and score on the rest."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ftml.convex.cohorts import Cohort
from ftml.convex.families import FAMILIES
from ftml.convex.guarantees import transfer_slack
from ftml.convex.problem import Curves, State
from ftml.specs.regret import Evaluate, RegretMethod, RegretSpec

BUDGET = 2**20


def remember_drawn(cohort: Cohort, state: State, curves: Curves, first: int) -> State:
    """Theorem 3 starts each new task from the φ and guess of a uniformly drawn training task."""
    tasks, held = cohort.train.sizes.shape[1], cohort.query.sizes.shape[1]
    draws = [np.random.default_rng([seed, 1]).integers(tasks, size=held) for seed in cohort.seeds]
    drawn = torch.tensor(np.stack(draws), device=curves["guess"].device) - first
    seed, task = ((drawn >= 0) & (drawn < curves["guess"].shape[1])).nonzero().unbind(1)
    kept = {}
    for name, values in (("_drawn_phi", curves["_phi"]), ("_drawn_guess", curves["guess"])):
        kept[name] = state.get(name, values.new_zeros(*drawn.shape, *values.shape[2:]))
        kept[name][seed, task] = values[seed, drawn[seed, task]]
    return kept


def score(
    spec: RegretSpec, cohort: Cohort, method: RegretMethod, state: State
) -> Generator[None, None, dict[str, Tensor]]:
    """Means over the query rows of each seed's held-out tasks. Yields between pieces of work."""
    theta = yield from _adapt(spec, cohort, method, state)
    problem, query = cohort.problem, cohort.query
    totals = theta.new_zeros(2, len(theta), dtype=torch.float64)
    for lanes, tasks in query.buckets(torch.arange(len(theta), device=theta.device), BUDGET):
        z = theta[lanes] @ tasks.x.mT
        if spec.classifies:
            # A tie among k classes is right one time in k.
            top = z == z.amax(1, keepdim=True)
            second = (top * tasks.y).sum(1) / top.sum(1)
        else:
            second = (z - tasks.y).square()[:, 0]
        totals[:, lanes] = (
            torch.stack([problem.loss.value(z, tasks.y), second]).double() * tasks.mask
        ).sum(2)
        yield
    loss, second = totals.view(2, *query.sizes.shape).sum(2) / query.sizes.sum(1)
    if spec.classifies:
        return {"test_loss": loss, "test_accuracy": second}
    if spec.loss == "linear":
        return {"test_loss": loss}
    units = loss.new_tensor([e.target_scale if e else 1 for e in cohort.encodings])
    return {"test_loss": loss, "test_rmse": second.sqrt() * units}


def _adapt(
    spec: RegretSpec, cohort: Cohort, method: RegretMethod, state: State
) -> Generator[None, None, Tensor]:
    """θ for every held-out task of every seed, [S · held, K, d]."""
    assert spec.evaluate
    problem, support = cohort.problem, cohort.support
    everyone = torch.arange(support.sizes.numel(), device=support.sizes.device)
    owner = everyone // support.sizes.shape[1]
    if spec.evaluate.state == "drawn":
        state = {name: state[f"_drawn_{name}"].flatten(0, 1) for name in ("phi", "guess")}
        problem, owner = replace(problem, lipschitz=problem.lipschitz[owner]), everyone
    theta = state["phi"][owner].to(support.x.dtype)
    for lanes, tasks in support.buckets(everyone, BUDGET) if spec.evaluate.shots else ():
        tasks = replace(tasks, seed=owner[lanes])
        adapted = FAMILIES[method.type].adapt(problem, method, state, tasks, spec.evaluate.adapt)
        theta[lanes] = adapted.to(theta.dtype)
        yield
    return theta


def transfer_bounds(spec: RegretSpec, cohort: Cohort, state: State) -> dict[str, Tensor]:
    """Theorem 3: E risk(θ̄) − E risk(θ*) ≤ R̄/m + slack.

    Its proof bounds E risk(θ̄) itself by the mean loss played plus the same slack, and that form
    can stand beside the measured test loss.
    """
    assert spec.evaluate
    tasks = cohort.train.sizes.shape[1]
    loss_range = cohort.greatest_loss * (2 if cohort.problem.loss.floor < 0 else 1)
    slack = transfer_slack(loss_range, tasks, spec.evaluate.delta)
    return {
        "excess_risk_bound": state["_regret_per_row"] / tasks + slack,
        "test_loss_bound": state["_loss_per_row"] / tasks + slack,
    }


def transfer_notes(spec: RegretSpec, cohort: Cohort, bound: Tensor) -> list[list[str]]:
    """For each seed: whether the bound says anything, and which of its assumptions fail."""
    assert spec.evaluate
    notes = []
    unequal = (cohort.train.sizes != spec.evaluate.shots).any(1).tolist()
    for vacuous, other_size in zip((bound >= cohort.greatest_loss).tolist(), unequal, strict=True):
        broken = _broken_assumptions(spec, spec.evaluate, other_size)
        notes.append(
            [f"Theorem 3's bound is no guarantee here: {'; '.join(broken)}."] * bool(broken)
            + ["Theorem 3's bound is vacuous: no loss in the domain is that large."] * vacuous
        )
    return notes


def _broken_assumptions(spec: RegretSpec, evaluate: Evaluate, other_size: bool) -> list[str]:
    assumptions = {
        "it needs `state: drawn`": evaluate.state != "drawn",
        "it needs `adapt: mean`": evaluate.adapt != "mean",
        "training tasks do not have `shots` rows": other_size,
        "tasks are not in random order": not spec.data.shuffle,
        "the rows of a synthetic task are not independent": spec.data.synthetic is not None,
    }
    return [text for text, broken in assumptions.items() if broken]
