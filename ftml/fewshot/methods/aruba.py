"""ARUBA for networks.

Khodak, Balcan and Talwalkar, Adaptive Gradient-Based Meta-Learning Methods (2019).
"""

from typing import Literal

from ftml.components import Positive
from ftml.fewshot import rules
from ftml.fewshot.adaptation import Fetch, Learner, adapt
from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.episodes import Episodes
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.methods.batched import InterpolatingMethod, State, Step, chunks


class DeepAruba(InterpolatingMethod):
    """Reptile's φ, with the learned rate √(b / g) for each parameter."""

    type: Literal["aruba"]
    inner_lr: Positive = 0.03
    """ε/ζ: every parameter's first rate."""
    zeta: Positive = 10.0
    """ζ: the larger it is, the longer the rates stay near `inner_lr`."""

    def initial(self, phi: Tensor) -> State:
        """The sums run over all tasks, so they are kept in float64."""
        zeta, ones = self.zeta, torch.ones_like(phi, dtype=torch.float64)
        return {"phi": phi, "b": ones * (self.inner_lr * zeta) ** 2, "g": ones * zeta**2}

    def learner(self, state: State, done: int) -> Learner:
        rate = rules.aruba_rate(state["b"], state["g"]).to(state["phi"].dtype)
        return Learner(state["phi"], rate, penalty_eta=self.penalty_eta)

    def step(
        self, network: BatchedNetwork, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Step:
        learner, phi = self.learner(state, done), state["phi"]
        total, b, g, losses = torch.zeros_like(phi), state["b"], state["g"], []
        seen = done * self.meta_batch
        for chunk in chunks(network, episodes):
            tasks = chunk.support.shape[1]
            adapted = yield from adapt(
                network, learner, chunk.batches, chunk.noise, fetch, _sum_of_squares
            )
            assert adapted.tallied is not None
            numbers = torch.arange(seen + 1, seen + tasks + 1, dtype=phi.dtype, device=phi.device)
            more_b, more_g = rules.aruba_increments(
                adapted.theta - phi[:, None],
                adapted.tallied,
                numbers[:, None],
                self.inner_lr * self.zeta,
                self.zeta,
            )
            b, g, seen = b + more_b.sum(1), g + more_g.sum(1), seen + tasks
            total += adapted.theta.sum(1)
            losses.append(adapted.loss)
        phi = self.interpolated(phi, total / self.meta_batch, done)
        return {"phi": phi, "b": b, "g": g}, {"train_loss": torch.cat(losses, 1).mean(1)}


def _sum_of_squares(total: Tensor | None, gradient: Tensor) -> Tensor:
    return gradient.square() if total is None else total.addcmul_(gradient, gradient)
