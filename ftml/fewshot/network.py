"""What the engine asks of a network: to run many learners, each with its own flat parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional


class Network(ABC):
    """`theta` is `[learners, parameters]`, and `inputs` `[learners, n, ...]`.

    Batch norm always uses the statistics of a learner's own n inputs.
    """

    shapes: Mapping[str, tuple[int, ...]]

    @abstractmethod
    def logits(
        self, theta: Tensor, inputs: Tensor, noise: int | None = None, twice: bool = False
    ) -> Tensor:
        """`[learners, n, ways]`, in theta's type.

        `noise` seeds the randomness of training, and is None for prediction. `twice` says that
        the gradient will itself be differentiated.
        """

    @abstractmethod
    def width(self, inputs: int, device: torch.device) -> int:
        """How many learners of so many inputs each are best computed together."""

    def loss(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int, twice: bool = False
    ) -> Tensor:
        """`[learners]`: the cross-entropy, summed over the inputs."""
        logits = self.logits(theta, inputs, noise, twice)
        losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        return losses.view(len(theta), -1).sum(1)

    def gradient(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> tuple[Tensor, Tensor]:
        """Each learner's loss and its gradient, which is the caller's until the next call."""
        with torch.enable_grad():
            theta = theta.detach().requires_grad_()
            losses = self.loss(theta, inputs, labels, noise)
            return losses.detach(), torch.autograd.grad(losses.sum(), theta)[0]

    def unflatten(self, theta: Tensor) -> dict[str, Tensor]:
        """Views of the last axis by parameter."""
        parts = torch.split(theta, [math.prod(shape) for shape in self.shapes.values()], -1)
        return {
            name: part.view(*theta.shape[:-1], *shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def export(self, theta: Tensor) -> dict[str, Tensor]:
        """One learner's parameters by name, laid out as in a `torch.nn.Module`."""
        return self.unflatten(theta)

    def flatten(self, parameters: Mapping[str, Tensor]) -> Tensor:
        """The inverse of `export`."""
        return torch.cat([parameters[name].flatten() for name in self.shapes])
