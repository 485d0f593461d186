"""Training and testing a built-in method, with its tasks and seeds side by side."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.adaptation import Fetch, Learner, adapt
from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.episodes import Episodes, Examples
from ftml.fewshot.evaluation import Predict
from ftml.fewshot.methods.batched import BatchedMethod, State, Step
from ftml.fewshot.steps import Steps


@dataclass(frozen=True)
class Descent:
    """A `Learned` that adapts by descent from φ."""

    network: BatchedNetwork
    learner: Learner

    def width(self, inputs: int) -> int:
        return self.network.width(inputs)

    def adapt(
        self, support: Examples, batches: Examples, noise: int, fetch: Fetch
    ) -> Steps[Predict]:
        adapted = yield from adapt(self.network, self.learner, batches, noise, fetch)
        return functools.partial(self._predict, adapted.theta.flatten(0, 1), fetch(support))

    def _predict(
        self, theta: Tensor, support: Tensor, queries: Tensor, transductive: bool
    ) -> Steps[Tensor]:
        if transductive:
            return self.network.logits(theta, queries)
        learners, count = queries.shape[:2]
        pairs, parts = torch.arange(learners * count, device=theta.device), []
        for chunk in torch.split(pairs, self.width(support.shape[1] + 1)):
            owners = chunk // count
            inputs = torch.cat([support[owners], queries[owners, chunk % count, None]], 1)
            parts.append(self.network.logits(theta.index_select(0, owners), inputs)[:, -1])
            yield
        return torch.cat(parts).view(learners, count, -1)

    def stored(self, row: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """φ under the module's own parameter names; `moment/NAME` and `rate/NAME` beside them."""
        learner = self.learner
        vectors, rate = {"": learner.phi, "moment/": learner.moment}, learner.rate
        if isinstance(rate, Tensor) and rate.shape[1] > 1:
            vectors["rate/"], scalar = rate, None
        else:
            scalar = float(rate[row] if isinstance(rate, Tensor) else rate)
        arrays = {
            prefix + name: value
            for prefix, vector in vectors.items()
            if vector is not None
            for name, value in self.network.export(vector[row]).items()
        }
        header = {name: getattr(learner, name) for name in ("age", "penalty_eta", "averaged")}
        return {"rate": scalar} | header, arrays


@dataclass(frozen=True)
class BatchedTrainer:
    method: BatchedMethod
    network: BatchedNetwork
    phi: Tensor

    def initial(self) -> State:
        return self.method.initial(self.phi)

    def step(self, state: State, done: int, episodes: Episodes, fetch: Fetch) -> Step:
        return self.method.step(self.network, state, done, episodes, fetch)

    def learned(self, state: State, done: int) -> Descent:
        return Descent(self.network, self.method.learner(state, done))
