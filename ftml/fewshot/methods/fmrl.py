"""Follow-the-Meta-Regularized-Leader for networks.

A meta-batch's tasks start from one φ and D, so D grows at most once for all of them. With one task
to a batch this is the convex `fli_last`, on an unbounded domain.
"""

import math
from typing import Annotated, Literal

from pydantic import Field

from ftml.components import Positive
from ftml.fewshot import rules
from ftml.fewshot.adaptation import Adapted, Fetch, Learner, adapt
from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.episodes import Episodes
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.methods.batched import (
    MinibatchMethod,
    State,
    Step,
    chunks,
)
from ftml.fewshot.steps import Steps


class DeepFmrl(MinibatchMethod):
    """The last-iterate algorithm: φ is the mean of the last iterates, and η = D/(G√steps)."""

    type: Literal["fmrl"]
    guess: Positive = 10.0
    """D_1, the first guess at how far a task's last iterate lies from φ."""
    growth: Annotated[float, Field(ge=1, le=1e3)] = 2.0
    lipschitz: Positive | None = None
    """G. Default: the largest gradient norm so far."""
    memory: Annotated[int, Field(ge=1, le=10**10)] | None = None
    """Weigh the past as at most this many tasks, so that φ forgets. Default: the plain mean."""

    def initial(self, phi: Tensor) -> State:
        ones = phi.new_ones(len(phi))
        lipschitz = ones * (self.lipschitz or 0)
        return {"phi": phi, "guess": ones * self.guess, "lipschitz": lipschitz}

    def learner(self, state: State, done: int) -> Learner:
        guess, lipschitz = state["guess"], state["lipschitz"]
        rate = rules.step_size(guess, lipschitz, torch.full_like(guess, self.inner_steps))
        # Until a gradient has been seen there is no G, and the learner only measures it.
        rate = torch.where(lipschitz > 0, rate, 0)[:, None]
        return Learner(state["phi"], rate, penalty_eta=self.penalty_eta)

    def step(
        self, network: BatchedNetwork, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Step:
        phi = state["phi"]
        norms, tally = [state["lipschitz"]], None if self.lipschitz else _largest_norm

        def descend(state: State, chunk: Episodes) -> Steps[Adapted]:
            adapted = yield from adapt(
                network, self.learner(state, done), chunk.batches, chunk.noise, fetch, tally
            )
            if adapted.tallied is not None:
                norms.append(adapted.tallied.amax((1, 2)))
            return adapted

        if done == 0 and self.lipschitz is None:
            for chunk in chunks(network, episodes):
                yield from descend(state, chunk)
            state = state | {"lipschitz": torch.stack(norms).amax(0)}
        total, distances, losses = torch.zeros_like(phi), [], []
        for chunk in chunks(network, episodes):
            adapted = yield from descend(state, chunk)
            total += adapted.theta.sum(1)
            distances.append(torch.linalg.vector_norm(adapted.theta - phi[:, None], dim=2))
            losses.append(adapted.loss)
        guess, farthest = state["guess"], torch.cat(distances, 1).amax(1)
        guess = torch.where(rules.exceeds(farthest, guess), guess * self.growth, guess)
        # Every task has the same number of steps, so the same weight.
        ones = torch.ones_like(guess)
        past = ones * min(done * self.meta_batch, self.memory or math.inf)
        target = total[:, None] / self.meta_batch
        phi = rules.running_mean(phi, past, target, ones[:, None] * self.meta_batch)[:, 0]
        after = {"phi": phi, "guess": guess, "lipschitz": torch.stack(norms).amax(0)}
        return after, {"train_loss": torch.cat(losses, 1).mean(1), "guess": guess}


def _largest_norm(largest: Tensor | None, gradient: Tensor) -> Tensor:
    norm = torch.linalg.vector_norm(gradient, dim=2, keepdim=True)
    return norm if largest is None else largest.maximum(norm)
