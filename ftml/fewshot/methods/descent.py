"""What the methods that descend from φ share."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ftml.components import Positive
from ftml.fewshot.adam import adam
from ftml.fewshot.episodes import Protocol
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import (
    Batch,
    InnerSteps,
    MetaBatch,
    Method,
    Schedule,
    Shots,
    Supply,
    TestSteps,
    Trained,
)
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support
from ftml.fewshot.weights import Weights

USUAL_TRAIN_SHOTS = 10
USUAL_TEST_STEPS = 50

MetaStep = Annotated[float, Field(ge=0, le=10)]


class Descent(Weights):
    """The last θ of a task, with its mean loss on the way and any other statistics in `seen`."""

    def __init__(self, theta: Weights, support: Support, loss: Any, **seen: Any) -> None:
        """`loss` is the sum over all the steps' examples."""
        super().__init__(theta.flat, theta.layout)
        self.loss, self.seen = loss / max(1, support.order.numel()), seen


class Descending(Method):
    """A method that adapts by gradient steps, with an optional pull back towards φ."""

    penalty_eta: Positive | None = None
    """η: add ‖θ − φ‖²/2η to the inner loss, in training and at test."""
    test_steps: TestSteps | None = None
    """Adaptation steps at test, in place of `evaluate.steps`."""

    def slope(
        self, net: Net, theta: Weights, phi: Weights, x: Tensor, y: Tensor
    ) -> tuple[Tensor, Weights]:
        """The loss of one batch, and the gradient of that and the penalty."""
        loss, gradient = net.loss_and_gradient(theta, x, y, len(x) if self.sums_loss else 1)
        if self.penalty_eta is not None:
            gradient = gradient + (theta - phi) / self.penalty_eta
        return loss, gradient


class Optimising(Descending):
    """Adam with β₁ = 0, or plain descent, on the summed loss."""

    sums_loss = True
    optimiser: Literal["adam", "sgd"] = "adam"
    inner_lr: Positive = 0.001

    def start(self, net: Net, phi: Weights) -> State:
        if self.optimiser == "sgd":
            return {"phi": phi}
        age = torch.zeros((), dtype=torch.float64, device=net.device)
        return {"phi": phi, "moment": phi * 0, "age": age}

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        theta, total = state["phi"], 0.0
        moment = state["moment"].flat if "moment" in state else None
        for step, (x, y) in enumerate(support.batches(), 1):
            loss, gradient = self.slope(net, theta, state["phi"], x, y)
            total = total + loss  # type: ignore[assignment]
            if moment is None:
                theta = theta.step(gradient, self.inner_lr)
            else:
                number = state["age"] + step
                flat, _, moment = adam(
                    theta.flat, gradient.flat, None, moment, number, self.inner_lr
                )
                theta = theta.like(flat)
        return Descent(theta, support, total, moment=moment)


class LastIterate(Descending, Trained):
    """Meta-training that moves φ towards the last θ of minibatch descent on each task."""

    sums_loss = True
    train_shots: Shots | None = None
    """Examples in a training task, of each class for pictures. Default: 10, at least `shots`."""
    inner_steps: InnerSteps = 5
    inner_batch: Batch = 10
    meta_batch: MetaBatch = 5

    def descend(self, net: Net, state: State, support: Support) -> Descent:
        """Call `adapt`. If a subclass's gives plain weights, take the statistics at φ instead."""
        theta = self.adapt(net, state, support)
        if isinstance(theta, Descent):
            return theta
        loss, gradient = self.slope(net, state["phi"], state["phi"], support.x, support.y)
        total = loss * support.order.numel() / len(support.x)
        seen = {"squares": gradient * gradient, "largest": gradient.norm(), "moment": None}
        return Descent(net.weights(theta), support, total, **seen)

    def schedule(self, data: Supply) -> Schedule:
        support = self.train_shots or max(data.shots, min(USUAL_TRAIN_SHOTS, data.available))
        training = Protocol(data.ways, support, 0, self.inner_steps, self.inner_batch)
        steps = USUAL_TEST_STEPS if data.kind != "table" else self.inner_steps
        test = steps, self._batch(data.ways * data.shots)
        return Schedule(*test, training, self.meta_iterations, self.meta_batch)


class Interpolating(LastIterate):
    """A method whose φ moves a falling share of the way to the mean of its tasks' last θs."""

    meta_lr: MetaStep = 1.0
    meta_lr_final: MetaStep = 0.0
    """The meta step falls linearly from `meta_lr` to this."""

    def interpolated(self, phi: Weights, mean: Weights, done: int) -> Weights:
        return phi.lerp(mean, self._falling(self.meta_lr, self.meta_lr_final, done))
