"""Within a task: descent from φ, for many learners at once."""

from collections.abc import Callable
from typing import NamedTuple

from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.episodes import Examples
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.steps import Steps

Fetch = Callable[[Examples], Tensor]
Tally = Callable[[Tensor | None, Tensor], Tensor]
"""Adds the next gradient to what is known of those before, which is None at first."""

BETA2 = 0.999
ADAM_EPSILON = 1e-8


class Learner(NamedTuple):
    """Where and how each seed starts a task. Tensors are `[seeds, parameters]`.

    With a `moment`, the learner is Adam with β₁ = 0, `age` steps old. Without, it is plain descent,
    and `rate` may differ by seed and parameter. The loss is summed over a batch, unless descent
    has it `averaged`.
    """

    phi: Tensor
    rate: Tensor | float
    moment: Tensor | None = None
    age: int = 0
    penalty_eta: float | None = None
    averaged: bool = False


class Adapted(NamedTuple):
    """Tensors are `[seeds, tasks, ...]`. `loss` is the mean on the way."""

    theta: Tensor
    moment: Tensor | None
    loss: Tensor
    tallied: Tensor | None


def adapt(
    network: BatchedNetwork,
    learner: Learner,
    batches: Examples,
    noise: int,
    fetch: Fetch,
    tally: Tally | None = None,
) -> Steps[Adapted]:
    """Descend on `[seeds, tasks, steps, n]`. `tally` sees each gradient, penalty included."""
    seeds, tasks, steps, batch = batches.shape
    phi, moment = learner.phi[:, None], learner.moment
    moment = None if moment is None else moment[:, None]
    at = Adapted(phi, moment, phi.new_zeros(seeds, tasks), None)
    # What changes from call to call goes as a tensor, so that one recording serves them all.
    rule, span = learner._replace(moment=None, age=0), network.span(batch)
    for first in range(0, steps, span):
        examples = Examples(batches.table[..., first : first + span, :].movedim(3, 1))
        inputs = fetch(examples).unflatten(0, (-1, seeds * tasks))
        age = torch.full((), learner.age + first, dtype=torch.float32, device=phi.device)
        labels = examples.labels.flatten(1, 2)
        at = yield from network.run(_descend, noise + first, rule, at, age, inputs, labels, tally)
    return at._replace(theta=at.theta.expand(-1, tasks, -1), loss=at.loss / max(1, steps * batch))


def _descend(
    network: BatchedNetwork,
    noise: int,
    learner: Learner,
    start: Adapted,
    age: Tensor,
    inputs: Tensor,
    labels: Tensor,
    tally: Tally | None,
) -> Steps[Adapted]:
    def own(tensor: Tensor) -> Tensor:
        return tensor.expand(*start.loss.shape, -1).clone(memory_format=torch.contiguous_format)

    loss, theta = start.loss, own(start.theta)
    moment, tallied = (
        None if kept is None else own(kept) for kept in (start.moment, start.tallied)
    )
    # An averaged loss is descended as the sum, at a smaller rate, which spares a pass.
    count = labels.shape[2] if learner.averaged else 1
    for losses, flat in network.gradients(theta.flatten(0, 1), inputs, labels, noise):
        loss, gradient = loss + losses.view_as(loss), flat.view_as(theta)
        if learner.penalty_eta is not None:
            gradient.add_(theta - learner.phi[:, None], alpha=count / learner.penalty_eta)
        if tally is not None:
            tallied = tally(tallied, gradient)
        if moment is not None:
            age = age + 1
            # With β₁ = 0 the first moment is the gradient itself.
            adam_step(theta, gradient, gradient, moment, age, float(learner.rate), beta1=0.0)
        elif isinstance(learner.rate, torch.Tensor):
            theta.addcmul_(learner.rate[:, None], gradient, value=-1 / count)
        else:
            theta.sub_(gradient, alpha=learner.rate / count)
        yield
    return Adapted(theta, moment, loss, tallied)


def adam_step(
    theta: Tensor,
    gradient: Tensor,
    first: Tensor,
    second: Tensor,
    number: Tensor,
    rate: float,
    beta1: float,
) -> None:
    """Step `number`, from 1: one fused pass that updates theta and both moments in place."""
    # A GPU gives a tensor one block of threads for 65,536 entries, so it needs many tensors.
    size = 64 * -(-theta.numel() // (64 * (32 if theta.is_cuda else 1)))
    thetas, gradients, firsts, seconds = (
        tensor.view(-1).split(size) for tensor in (theta, gradient, first, second)
    )
    torch._fused_adam_(
        thetas,
        gradients,
        firsts,
        seconds,
        [],
        [number] * len(thetas),
        lr=rate,
        beta1=beta1,
        beta2=BETA2,
        weight_decay=0.0,
        eps=ADAM_EPSILON,
        amsgrad=False,
        maximize=False,
    )
