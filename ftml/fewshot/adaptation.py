"""Within a task: descent from φ, for many learners at once.

Long computations here are generators that yield after every step, so that whoever drives them can
report progress or stop.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.optim.adam import adam

from ftml.fewshot.episodes import Episodes, Examples
from ftml.fewshot.network import Network

Result = TypeVar("Result")
Steps = Generator[None, None, Result]
Fetch = Callable[[Examples], Tensor]

BETA2 = 0.999
ADAM_EPSILON = 1e-8


def finish(steps: Steps[Result]) -> Result:
    """Run to the end without a pause."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: Result = stop.value
            return result


@dataclass(frozen=True)
class Learner:
    """Where and how each seed starts a task. Tensors are `[seeds, parameters]`.

    With a `moment`, the learner is Adam with β₁ = 0, `age` steps old. Without, it is plain descent,
    and `rate` may differ by seed and parameter. The loss is summed over a batch, or averaged.
    """

    phi: Tensor
    rate: Tensor | float
    moment: Tensor | None = None
    age: int = 0
    penalty_eta: float | None = None
    averaged: bool = False


class Adapted(NamedTuple):
    """`theta` and `moment` are `[seeds, tasks, parameters]`. `loss` is the mean on the way."""

    theta: Tensor
    moment: Tensor | None
    loss: Tensor


def adapt(
    network: Network,
    learner: Learner,
    episodes: Episodes,
    fetch: Fetch,
    observe: Callable[[Tensor], object] | None = None,
) -> Steps[Adapted]:
    """Descend on each episode's batches. `observe` sees each gradient, penalty included."""
    seeds, tasks, steps, batch = episodes.batches.rows.shape
    phi = learner.phi[:, None]
    theta = phi.repeat(1, tasks, 1)
    moment = None if learner.moment is None else learner.moment[:, None].repeat(1, tasks, 1)
    age = torch.full((), learner.age, dtype=torch.float32, device=phi.device)
    total = phi.new_zeros(seeds * tasks)
    for step in range(steps):
        examples = episodes.batches[:, :, step]
        losses, gradient = network.gradient(
            theta.flatten(0, 1), fetch(examples), examples.labels, episodes.noise + step
        )
        total += losses
        gradient = gradient.view_as(theta)
        if learner.averaged:
            gradient /= batch
        if learner.penalty_eta is not None:
            gradient.add_(theta - phi, alpha=1 / learner.penalty_eta)
        if observe is not None:
            observe(gradient)
        if moment is not None:
            # With β₁ = 0 the first moment is the gradient itself.
            adam_step(theta, gradient, gradient, moment, age, float(learner.rate), beta1=0.0)
        elif isinstance(learner.rate, Tensor):
            theta.addcmul_(learner.rate[:, None], gradient, value=-1)
        else:
            theta.sub_(gradient, alpha=learner.rate)
        yield
    return Adapted(theta, moment, total.view(seeds, tasks) / max(1, steps * batch))


def adam_step(
    theta: Tensor,
    gradient: Tensor,
    first: Tensor,
    second: Tensor,
    age: Tensor,
    rate: float,
    beta1: float,
) -> None:
    """One fused pass that updates theta, both moments and the age in place."""
    adam(
        [theta],
        [gradient],
        [first],
        [second],
        [],
        [age],
        fused=True,
        amsgrad=False,
        beta1=beta1,
        beta2=BETA2,
        lr=rate,
        weight_decay=0.0,
        eps=ADAM_EPSILON,
        maximize=False,
    )
