"""MAML: Adam on the query loss after descent on the support set, differentiated through it."""

import torch
from torch import Tensor

from ftml.fewshot.adaptation import Fetch, Learner, Steps, adam_step, adapt
from ftml.fewshot.episodes import Episodes
from ftml.fewshot.methods import MetaLearner, State
from ftml.specs.fewshot import DeepMaml


class Maml(MetaLearner[DeepMaml]):
    def initial(self, phi: Tensor) -> State:
        return {"phi": phi, "first": torch.zeros_like(phi), "second": torch.zeros_like(phi)}

    def learner(self, state: State, done: int) -> Learner:
        spec = self.settings
        return Learner(state["phi"], spec.inner_lr, penalty_eta=spec.penalty_eta, averaged=True)

    def step(
        self, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Steps[tuple[State, dict[str, Tensor]]]:
        loss, gradient = yield from self.meta_gradient(state, episodes, fetch)
        phi, first, second = (state[name].clone() for name in ("phi", "first", "second"))
        age = torch.full((), done, dtype=torch.float32, device=phi.device)
        adam_step(phi, gradient, first, second, age, self.settings.meta_lr, beta1=0.9)
        return {"phi": phi, "first": first, "second": second}, {"train_loss": loss}

    def meta_gradient(
        self, state: State, episodes: Episodes, fetch: Fetch
    ) -> Steps[tuple[Tensor, Tensor]]:
        """By seed, the mean query loss and its gradient in φ."""
        spec, phi = self.settings, state["phi"]
        _, tasks, queries = episodes.queries.rows.shape
        support = episodes.support.rows.shape[2]
        held = max(support, queries) if spec.first_order else spec.inner_steps * support + queries
        loss, gradient = phi.new_zeros(len(phi)), torch.zeros_like(phi)
        for chunk in self.chunks(episodes, held):
            solve = self._first_order if spec.first_order else self._second_order
            losses, gradients = yield from solve(state, chunk, fetch)
            loss += losses.view(len(phi), -1).sum(1)
            gradient += gradients.view(len(phi), -1, phi.shape[1]).sum(1)
        return loss / (tasks * queries), gradient.div_(tasks * queries)

    def _query(self, theta: Tensor, chunk: Episodes, fetch: Fetch) -> tuple[Tensor, Tensor]:
        noise = chunk.noise + self.settings.inner_steps
        return self.network.gradient(theta, fetch(chunk.queries), chunk.queries.labels, noise)

    def _first_order(
        self, state: State, chunk: Episodes, fetch: Fetch
    ) -> Steps[tuple[Tensor, Tensor]]:
        adapted = yield from adapt(self.network, self.learner(state, 0), chunk, fetch)
        return self._query(adapted.theta.flatten(0, 1), chunk, fetch)

    def _second_order(
        self, state: State, chunk: Episodes, fetch: Fetch
    ) -> Steps[tuple[Tensor, Tensor]]:
        """Reverse mode, one step at a time.

        A step is θ' = θ − α∇L(θ) − c(θ − φ), with c = α/η. So the query gradient v goes back as
        v ← (1 − c)v − α∇²L(θ)v, and leaves cv with φ at each step.
        """
        spec, (_, tasks, support) = self.settings, chunk.support.rows.shape
        rate = spec.inner_lr / support
        pull = spec.inner_lr / spec.penalty_eta if spec.penalty_eta else 0.0
        inputs, labels = fetch(chunk.support), chunk.support.labels
        theta = phi = state["phi"][:, None].repeat(1, tasks, 1).flatten(0, 1)
        tape = []
        for step in range(spec.inner_steps):
            with torch.enable_grad():
                point = theta.detach().requires_grad_()
                loss = self.network.loss(point, inputs, labels, chunk.noise + step, twice=True)
                (gradient,) = torch.autograd.grad(loss.sum(), point, create_graph=True)
            tape.append((point, gradient))
            theta = (theta.lerp(phi, pull) if pull else theta).sub(gradient.detach(), alpha=rate)
            yield
        losses, adjoint = self._query(theta, chunk, fetch)
        left = torch.zeros_like(adjoint) if pull else None
        while tape:
            point, gradient = tape.pop()
            (curved,) = torch.autograd.grad(gradient, point, adjoint)
            if left is not None:
                left.add_(adjoint, alpha=pull)
                adjoint *= 1 - pull
            adjoint.sub_(curved, alpha=rate)
            yield
        return losses, adjoint if left is None else adjoint + left
