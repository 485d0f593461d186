"""Held-out tasks: adapt on a few rows of each from the learned state, and score on the rest."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ftml.convex.cohorts import Cohort
from ftml.convex.families import FAMILIES
from ftml.convex.layout import CACHED_NUMBERS
from ftml.convex.ledger import Account
from ftml.convex.problem import Curves, State
from ftml.specs.regret import RegretMethod, RegretSpec


def remember_drawn(cohort: Cohort, account: Account, curves: Curves) -> None:
    """Theorem 3 starts each new task from the φ and guess of a uniformly drawn training task."""
    tasks, held = cohort.train.sizes.shape[1], cohort.query.sizes.shape[1]
    draws = [np.random.default_rng([seed, 1]).integers(tasks, size=held) for seed in cohort.seeds]
    drawn = torch.tensor(np.stack(draws), device=curves["guess"].device) - account.tasks
    seed, task = ((drawn >= 0) & (drawn < curves["guess"].shape[1])).nonzero().unbind(1)
    for name, values in (("drawn_phi", curves["_phi"]), ("drawn_guess", curves["guess"])):
        kept = account.totals.setdefault(name, values.new_zeros(*drawn.shape, *values.shape[2:]))
        kept[seed, task] = values[seed, drawn[seed, task]]


@dataclass
class Scores:
    """Means over the query rows of each seed's held-out tasks."""

    spec: RegretSpec
    cohort: Cohort
    metrics: dict[str, Tensor] = field(default_factory=dict)
    unscored: Tensor | None = None

    def measure(self, method: RegretMethod, state: State, account: Account) -> Iterator[None]:
        """Fill `metrics`, pausing between pieces of work."""
        theta = yield from self._adapt(method, state, account)
        loss, query = self.cohort.problem.loss, self.cohort.query
        totals = theta.new_zeros(3, len(theta), dtype=torch.float64)
        everyone = torch.arange(len(theta), device=theta.device)
        for lanes, tasks in query.buckets(everyone, CACHED_NUMBERS):
            z = theta[lanes] @ tasks.x.mT
            if self.spec.classifies:
                # A tie among k classes is right one time in k.
                top = z == z.amax(1, keepdim=True)
                merit = (top * tasks.y).sum(1) / top.sum(1)
            else:
                merit = (z - tasks.y).square()[:, 0]
            # A class that training never saw counts as wrong, but has no loss.
            known = tasks.y.sum(1) if self.spec.classifies else tasks.mask
            per_row = torch.stack([loss.value(z, tasks.y) * known, known, merit]) * tasks.mask
            totals[:, lanes] = per_row.sum(2, dtype=torch.float64)
            yield
        losses, scored, merits = totals.view(3, *query.sizes.shape)
        merit = merits.sum(1) / query.sizes.sum(1)
        self.unscored = scored.sum(1) == 0
        self.metrics["test_loss"] = losses.sum(1) / scored.sum(1)
        self.metrics["test_risk"] = (losses / scored).nanmean(1)
        if self.spec.classifies:
            self.metrics["test_accuracy"] = merit
        elif self.spec.loss != "linear":
            units = merit.new_tensor([e.target_scale if e else 1 for e in self.cohort.encodings])
            self.metrics["test_rmse"] = merit.sqrt() * units

    def enter(self, account: Account) -> None:
        """Where no row could be given a loss, the run has none, and has not failed."""
        if self.unscored is None:
            return
        account.add_metrics({n: v.masked_fill(self.unscored, 0) for n, v in self.metrics.items()})
        account.final |= self.metrics
        account.note("No held-out row has a class that training saw: no test loss.", self.unscored)

    def _adapt(
        self, method: RegretMethod, state: State, account: Account
    ) -> Generator[None, None, Tensor]:
        """θ for every held-out task of every seed, [S · held, K, d]."""
        evaluate, problem, support = self.spec.evaluate, self.cohort.problem, self.cohort.support
        assert evaluate
        everyone = torch.arange(support.sizes.numel(), device=support.sizes.device)
        owner = everyone // support.sizes.shape[1]
        if evaluate.state == "drawn":
            state = {
                name: account.totals[f"drawn_{name}"].flatten(0, 1) for name in ("phi", "guess")
            }
            problem, owner = replace(problem, lipschitz=problem.lipschitz[owner]), everyone
        theta, adapt = state["phi"][owner].to(support.x.dtype), FAMILIES[method.type].adapt
        for lanes, tasks in support.buckets(everyone, CACHED_NUMBERS) if self.spec.shots else ():
            tasks = replace(tasks, seed=owner[lanes])
            theta[lanes] = adapt(problem, method, state, tasks, evaluate.adapt).to(theta.dtype)
            yield
        return theta
