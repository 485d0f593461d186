"""Reptile.

Nichol, Achiam and Schulman, On First-Order Meta-Learning Algorithms (2018).
"""

from typing import Literal

from ftml.components import Positive
from ftml.fewshot.adaptation import BETA2, Fetch, Learner, adapt
from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.episodes import Episodes
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.methods.batched import InterpolatingMethod, State, Step, chunks


class Reptile(InterpolatingMethod):
    """φ ← φ + α (mean θ − φ). Adam's second moment is carried from task to task, and to test."""

    type: Literal["reptile"]
    optimiser: Literal["adam", "sgd"] = "adam"
    inner_lr: Positive = 0.001

    def initial(self, phi: Tensor) -> State:
        adam = self.optimiser == "adam"
        return {"phi": phi} | ({"moment": torch.zeros_like(phi)} if adam else {})

    def learner(self, state: State, done: int) -> Learner:
        age = done * self.meta_batch * self.inner_steps
        return Learner(state["phi"], self.inner_lr, state.get("moment"), age, self.penalty_eta)

    def step(
        self, network: BatchedNetwork, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Step:
        learner = self.learner(state, done)
        means, losses = {name: torch.zeros_like(value) for name, value in state.items()}, []
        for chunk in chunks(network, episodes):
            adapted = yield from adapt(network, learner, chunk.batches, chunk.noise, fetch)
            means["phi"].add_(adapted.theta.sum(1), alpha=1 / self.meta_batch)
            if adapted.moment is not None:
                means["moment"].add_(adapted.moment.sum(1), alpha=1 / self.meta_batch)
            losses.append(adapted.loss)
        after = {"phi": self.interpolated(state["phi"], means["phi"], done)}
        if learner.moment is not None:
            # The tasks ran side by side. Let the moment forget as if they had run in turn.
            kept = BETA2**self.inner_steps
            pace = (1 - kept**self.meta_batch) / (1 - kept)
            after["moment"] = learner.moment.lerp(means["moment"], pace).clamp_(min=0)
        return after, {"train_loss": torch.cat(losses, 1).mean(1)}
