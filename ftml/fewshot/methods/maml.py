"""MAML.

Finn, Abbeel and Levine, Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks (2017).
"""

from typing import Literal

from ftml.components import Positive
from ftml.fewshot.adaptation import Fetch, Learner, adam_step, adapt
from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.episodes import Episodes, Protocol
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import InnerSteps, Iterations, Schedule, Shots, Tasks
from ftml.fewshot.methods.batched import BatchedMethod, State, Step, chunks
from ftml.fewshot.steps import Steps


class DeepMaml(BatchedMethod):
    """Adam on the query loss after descent on the support set, differentiated through it."""

    type: Literal["maml"]
    first_order: bool = False
    train_shots: Shots | None = None
    """Support pictures of each class in a training task. Default: `shots`."""
    train_queries: Shots | None = None
    """Query pictures of each class in a training task. Default: `shots`."""
    inner_steps: InnerSteps = 1
    inner_lr: Positive = 0.4
    meta_batch: Tasks = 32
    meta_iterations: Iterations = 1_000
    meta_lr: Positive = 0.001
    """The rate of the outer Adam."""

    def make_schedule(self, ways: int, shots: int, available: int) -> Schedule:
        support, queries = self.train_shots or shots, self.train_queries or shots
        training = Protocol(ways, support, queries, self.inner_steps, ways * support)
        test = max(self.inner_steps, 3), ways * shots
        return Schedule(
            *test, training, self.meta_iterations, self.meta_batch, not self.first_order
        )

    def initial(self, phi: Tensor) -> State:
        return {"phi": phi, "first": torch.zeros_like(phi), "second": torch.zeros_like(phi)}

    def learner(self, state: State, done: int) -> Learner:
        return Learner(state["phi"], self.inner_lr, penalty_eta=self.penalty_eta, averaged=True)

    def step(
        self, network: BatchedNetwork, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Step:
        loss, gradient = yield from self.meta_gradient(network, state, episodes, fetch)
        phi, first, second = (state[name].clone() for name in ("phi", "first", "second"))
        number = torch.full((), done + 1, dtype=torch.float32, device=phi.device)
        adam_step(phi, gradient, first, second, number, self.meta_lr, beta1=0.9)
        return {"phi": phi, "first": first, "second": second}, {"train_loss": loss}

    def meta_gradient(
        self, network: BatchedNetwork, state: State, episodes: Episodes, fetch: Fetch
    ) -> Steps[tuple[Tensor, Tensor]]:
        """By seed, the mean query loss and its gradient in φ."""
        phi = state["phi"]
        _, tasks, queries = episodes.queries.shape
        support = episodes.support.shape[2]
        held = max(support, queries) if self.first_order else self.inner_steps * support + queries
        loss, gradient = phi.new_zeros(len(phi)), torch.zeros_like(phi)
        for chunk in chunks(network, episodes, held):
            held_out = fetch(chunk.queries), chunk.queries.labels.flatten(0, 1)
            if self.first_order:
                adapted = yield from adapt(
                    network, self.learner(state, 0), chunk.batches, chunk.noise, fetch
                )
                noise = chunk.noise + self.inner_steps
                steps = network.run(_first_order, noise, adapted.theta, *held_out)
            else:
                given = fetch(chunk.support), chunk.support.labels.flatten(0, 1)
                steps = network.run(_second_order, chunk.noise, self, phi, *given, *held_out)
            losses, gradients = yield from steps
            loss += losses
            gradient += gradients
        return loss / (tasks * queries), gradient.div_(tasks * queries)


def _first_order(
    network: BatchedNetwork, noise: int, theta: Tensor, queries: Tensor, answers: Tensor
) -> Steps[tuple[Tensor, Tensor]]:
    """By seed, the sums of the query loss and of its gradient at θ, `[seeds, tasks, ...]`."""
    ((losses, gradient),) = network.gradients(
        theta.flatten(0, 1), queries[None], answers[None], noise
    )
    yield
    return losses.view(len(theta), -1).sum(1), gradient.view_as(theta).sum(1)


def _second_order(
    network: BatchedNetwork,
    noise: int,
    spec: DeepMaml,
    phi: Tensor,
    support: Tensor,
    labels: Tensor,
    queries: Tensor,
    answers: Tensor,
) -> Steps[tuple[Tensor, Tensor]]:
    """By seed, the sums of the query loss and of its gradient in φ, in reverse mode.

    A step is θ' = θ − α∇L(θ) − c(θ − φ), with c = α/η. So the query gradient v goes back as
    v ← (1 − c)v − α∇²L(θ)v, and leaves cv with φ at each step.
    """
    rate = spec.inner_lr / labels.shape[1]
    pull = spec.inner_lr / spec.penalty_eta if spec.penalty_eta else 0.0
    start = phi[:, None].expand(-1, len(labels) // len(phi), -1)
    theta, tape = start.flatten(0, 1), []
    for step in range(spec.inner_steps):
        gradient, hessian = network.curvature(theta, support, labels, noise + step)
        tape.append(hessian)
        pulled = theta.view_as(start).lerp(start, pull).flatten(0, 1) if pull else theta
        theta = pulled.sub(gradient, alpha=rate)
        yield
    noise += spec.inner_steps
    ((losses, adjoint),) = network.gradients(theta, queries[None], answers[None], noise)
    left = torch.zeros_like(phi)
    while tape:
        curved = tape.pop()(adjoint)
        if pull:
            left.add_(adjoint.view_as(start).sum(1), alpha=pull)
            adjoint *= 1 - pull
        adjoint.sub_(curved, alpha=rate)
        yield
    return losses.view(len(phi), -1).sum(1), left + adjoint.view_as(start).sum(1)
