"""The baseline that learns nothing across tasks."""

from typing import Literal

from ftml.components import Positive
from ftml.fewshot.adaptation import Learner
from ftml.fewshot.lazy import torch
from ftml.fewshot.methods.batched import BatchedMethod, State


class Scratch(BatchedMethod):
    """No meta-training: each test episode is learned from a random network."""

    type: Literal["scratch"]
    optimiser: Literal["adam", "sgd"] = "adam"
    inner_lr: Positive = 0.001

    def learner(self, state: State, done: int) -> Learner:
        phi = state["phi"]
        moment = torch.zeros_like(phi) if self.optimiser == "adam" else None
        return Learner(phi, self.inner_lr, moment, penalty_eta=self.penalty_eta)
