"""The base class of networks, from which a plug-in derives its own."""

import math
from typing import ClassVar, NamedTuple

from ftml.components import Component
from ftml.fewshot.lazy import torch

OWN = "ftml.fewshot.method", "ftml.fewshot.networks."


class Footprint(NamedTuple):
    """Rough sizes, from which a spec is admitted and its batches are planned."""

    parameters: int
    floats: int
    """What a backward pass keeps for one input."""
    multiplications: int
    """For one input, forwards and backwards."""


class Network(Component):
    """A recipe for a `torch.nn.Module`. Its fields are its settings.

    Define `build`, and a field `type` whose literal value is the network's name in a spec. The
    methods that use features take the layer named `head` as the head, or else the last linear one.

    Example:
        >>> class Linear(Network):
        ...     def build(self, inputs, outputs):
        ...         return torch.nn.Linear(inputs[0], outputs)
        >>> Linear(type="linear").build((4,), 2)
        Linear(in_features=4, out_features=2, bias=True)
    """

    role = "network"
    pretrained: ClassVar[bool] = False
    """Whether batch norm keeps the running statistics that the module comes with."""

    def build(self, inputs: tuple[int, ...], outputs: int) -> "torch.nn.Module":
        """Make a fresh module. The run has seeded torch, so its first weights follow from the seed.

        Args:
            inputs: The shape of one example, such as `(channels, rows, columns)`.
            outputs: The number of classes, or 1 for regression.

        Returns:
            A module from `[n, *inputs]` to `[n, outputs]`.
        """
        raise NotImplementedError(f"the network {self.type!r} must define `build`")

    def footprint(self, inputs: tuple[int, ...], outputs: int) -> Footprint:
        """Estimate its sizes without torch. The default is about that of the standard networks."""
        return Footprint(100_000, 100 * math.prod(inputs), 10_000 * math.prod(inputs))


def is_own(function: object) -> bool:
    """Whether a function or class is ftml's, and so needs no guard against what it might do."""
    return getattr(function, "__module__", "").startswith(OWN)
