"""Across tasks: each method is a state, the learner that it gives, and a step to the next state.

A state is a dict of tensors with the seeds on their first axis. A step never changes the state
that it was given, so a checkpoint may be taken at any moment.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from ftml.fewshot import rules
from ftml.fewshot.adaptation import BETA2, Adapted, Fetch, Learner, adapt
from ftml.fewshot.episodes import Episodes
from ftml.fewshot.network import Network
from ftml.fewshot.steps import Steps
from ftml.specs import fewshot as specs

State = dict[str, Tensor]
Settings = TypeVar("Settings", bound=specs.DeepMethod)


@dataclass(frozen=True)
class MetaLearner(ABC, Generic[Settings]):
    """`done` always counts the meta-iterations behind a state."""

    settings: Settings
    network: Network

    @abstractmethod
    def initial(self, phi: Tensor) -> State: ...

    @abstractmethod
    def learner(self, state: State, done: int) -> Learner: ...

    def step(
        self, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Steps[tuple[State, dict[str, Tensor]]]:
        """The next state, and this iteration's metrics by seed."""
        raise TypeError(f"{self.settings.type} does not meta-train")

    def chunks(self, episodes: Episodes, inputs: int | None = None) -> Iterator[Episodes]:
        seeds, _, _, batch = episodes.batches.shape
        return episodes.chunks(max(1, self.network.width(inputs or batch) // seeds))


def _interpolated(phi: Tensor, mean: Tensor, done: int, spec: specs.InterpolatingMethod) -> Tensor:
    share = done / spec.meta_iterations
    return phi.lerp(mean, (1 - share) * spec.meta_lr + share * spec.meta_lr_final)


class Scratch(MetaLearner[specs.Scratch]):
    def initial(self, phi: Tensor) -> State:
        return {"phi": phi}

    def learner(self, state: State, done: int) -> Learner:
        spec, phi = self.settings, state["phi"]
        moment = torch.zeros_like(phi) if spec.optimiser == "adam" else None
        return Learner(phi, spec.inner_lr, moment, penalty_eta=spec.penalty_eta)


class Reptile(MetaLearner[specs.Reptile]):
    """φ ← φ + α (mean θ − φ). Adam's second moment is carried from task to task, and to test."""

    def initial(self, phi: Tensor) -> State:
        adam = self.settings.optimiser == "adam"
        return {"phi": phi} | ({"moment": torch.zeros_like(phi)} if adam else {})

    def learner(self, state: State, done: int) -> Learner:
        spec = self.settings
        age = done * spec.meta_batch * spec.inner_steps
        return Learner(state["phi"], spec.inner_lr, state.get("moment"), age, spec.penalty_eta)

    def step(
        self, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Steps[tuple[State, dict[str, Tensor]]]:
        spec, learner = self.settings, self.learner(state, done)
        means, losses = {name: torch.zeros_like(value) for name, value in state.items()}, []
        for chunk in self.chunks(episodes):
            adapted = yield from adapt(self.network, learner, chunk, fetch)
            means["phi"].add_(adapted.theta.sum(1), alpha=1 / spec.meta_batch)
            if adapted.moment is not None:
                means["moment"].add_(adapted.moment.sum(1), alpha=1 / spec.meta_batch)
            losses.append(adapted.loss)
        after = {"phi": _interpolated(state["phi"], means["phi"], done, spec)}
        if learner.moment is not None:
            # The tasks ran side by side. Let the moment forget as if they had run in turn.
            kept = BETA2**spec.inner_steps
            pace = (1 - kept**spec.meta_batch) / (1 - kept)
            after["moment"] = learner.moment.lerp(means["moment"], pace).clamp_(min=0)
        return after, {"train_loss": torch.cat(losses, 1).mean(1)}


class Aruba(MetaLearner[specs.Aruba]):
    """Reptile's φ, and the rate √(b / g) for each parameter.

    The sums run over all tasks, so they are kept in float64.
    """

    def initial(self, phi: Tensor) -> State:
        zeta, ones = self.settings.zeta, torch.ones_like(phi, dtype=torch.float64)
        return {"phi": phi, "b": ones * (self.settings.inner_lr * zeta) ** 2, "g": ones * zeta**2}

    def learner(self, state: State, done: int) -> Learner:
        rate = rules.aruba_rate(state["b"], state["g"]).to(state["phi"].dtype)
        return Learner(state["phi"], rate, penalty_eta=self.settings.penalty_eta)

    def step(
        self, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Steps[tuple[State, dict[str, Tensor]]]:
        spec, learner, phi = self.settings, self.learner(state, done), state["phi"]
        total, b, g, losses = torch.zeros_like(phi), state["b"], state["g"], []
        seen = done * spec.meta_batch
        for chunk in self.chunks(episodes):
            tasks = chunk.support.shape[1]
            adapted = yield from adapt(self.network, learner, chunk, fetch, _sum_of_squares)
            assert adapted.tallied is not None
            numbers = torch.arange(seen + 1, seen + tasks + 1, dtype=phi.dtype, device=phi.device)
            more_b, more_g = rules.aruba_increments(
                adapted.theta - phi[:, None],
                adapted.tallied,
                numbers[:, None],
                spec.inner_lr * spec.zeta,
                spec.zeta,
            )
            b, g, seen = b + more_b.sum(1), g + more_g.sum(1), seen + tasks
            total += adapted.theta.sum(1)
            losses.append(adapted.loss)
        phi = _interpolated(phi, total / spec.meta_batch, done, spec)
        return {"phi": phi, "b": b, "g": g}, {"train_loss": torch.cat(losses, 1).mean(1)}


def _sum_of_squares(total: Tensor | None, gradient: Tensor) -> Tensor:
    return gradient.square() if total is None else total.addcmul_(gradient, gradient)


def _largest_norm(largest: Tensor | None, gradient: Tensor) -> Tensor:
    norm = torch.linalg.vector_norm(gradient, dim=2, keepdim=True)
    return norm if largest is None else largest.maximum(norm)


class Fmrl(MetaLearner[specs.DeepFmrl]):
    """Descent at η = D / (G √steps); φ is the mean last iterate, and D grows when one is farther.

    A meta-batch's tasks start from one φ and D, so D grows at most once for all of them. With one
    task to a batch this is the convex `fli_last`, on an unbounded domain.
    """

    def initial(self, phi: Tensor) -> State:
        ones = phi.new_ones(len(phi))
        lipschitz = ones * (self.settings.lipschitz or 0)
        return {"phi": phi, "guess": ones * self.settings.guess, "lipschitz": lipschitz}

    def learner(self, state: State, done: int) -> Learner:
        spec, guess, lipschitz = self.settings, state["guess"], state["lipschitz"]
        rate = rules.step_size(guess, lipschitz, torch.full_like(guess, spec.inner_steps))
        # Until a gradient has been seen there is no G, and the learner only measures it.
        rate = torch.where(lipschitz > 0, rate, 0)[:, None]
        return Learner(state["phi"], rate, penalty_eta=spec.penalty_eta)

    def step(
        self, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Steps[tuple[State, dict[str, Tensor]]]:
        spec, phi = self.settings, state["phi"]
        norms, tally = [state["lipschitz"]], None if spec.lipschitz else _largest_norm

        def descend(state: State, chunk: Episodes) -> Steps[Adapted]:
            adapted = yield from adapt(self.network, self.learner(state, done), chunk, fetch, tally)
            if adapted.tallied is not None:
                norms.append(adapted.tallied.amax((1, 2)))
            return adapted

        if done == 0 and spec.lipschitz is None:
            for chunk in self.chunks(episodes):
                yield from descend(state, chunk)
            state = state | {"lipschitz": torch.stack(norms).amax(0)}
        total, distances, losses = torch.zeros_like(phi), [], []
        for chunk in self.chunks(episodes):
            adapted = yield from descend(state, chunk)
            total += adapted.theta.sum(1)
            distances.append(torch.linalg.vector_norm(adapted.theta - phi[:, None], dim=2))
            losses.append(adapted.loss)
        guess, farthest = state["guess"], torch.cat(distances, 1).amax(1)
        guess = torch.where(rules.exceeds(farthest, guess), guess * spec.growth, guess)
        # Every task has the same number of steps, so the same weight.
        ones = torch.ones_like(guess)
        past = ones * min(done * spec.meta_batch, spec.memory or math.inf)
        target = total[:, None] / spec.meta_batch
        phi = rules.running_mean(phi, past, target, ones[:, None] * spec.meta_batch)[:, 0]
        after = {"phi": phi, "guess": guess, "lipschitz": torch.stack(norms).amax(0)}
        return after, {"train_loss": torch.cat(losses, 1).mean(1), "guess": guess}
