"""A network as the built-in methods run it: many learners, each with its own flat parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.steps import Result, Steps

Hessian = Callable[[Tensor], Tensor]
"""Multiplies each learner's vector by the Hessian of its loss. It can be called once."""


class BatchedNetwork(ABC):
    """`theta` is `[learners, parameters]`, `inputs` `[learners, n, ...]`, `labels` `[learners, n]`.

    The loss is the cross-entropy, summed over the inputs. Batch norm always uses the statistics of
    a learner's own n inputs. `noise` seeds the randomness of training, such as dropout.
    """

    shapes: Mapping[str, tuple[int, ...]]

    @abstractmethod
    def logits(self, theta: Tensor, inputs: Tensor) -> Tensor:
        """`[learners, n, ways]`, in theta's type."""

    @abstractmethod
    def gradients(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Each learner's loss and gradient, on each batch of `[steps, learners, n, ...]` in turn.

        In between, the caller may change theta in place. A gradient is the caller's until the next.
        """

    @abstractmethod
    def curvature(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> tuple[Tensor, Hessian]:
        """Each learner's gradient and Hessian."""

    def width(self, inputs: int) -> int:
        """How many learners of so many inputs each are best computed together."""
        return 1

    def span(self, inputs: int) -> int:
        """How many steps of so many inputs each are best prepared together."""
        return 1

    def run(
        self, function: Callable[..., Steps[Result]], noise: int, *arguments: Any
    ) -> Steps[Result]:
        """`function(self, noise, *arguments)`, which a GPU may record once and then replay.

        So the function reads nothing else, changes no argument, and never branches on a tensor.
        """
        return function(self, noise, *arguments)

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
