"""What a network is."""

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
    """A recipe for a `torch.nn.Module`. Its fields are its settings."""

    role = "network"
    pretrained: ClassVar[bool] = False
    """Whether batch norm keeps the running statistics that the module comes with."""

    def build(self, inputs: tuple[int, ...], outputs: int) -> "torch.nn.Module":
        """A fresh module from `[n, *inputs]` to `[n, outputs]`. The run has seeded torch."""
        raise NotImplementedError(f"the network {self.type!r} must define `build`")

    def footprint(self, inputs: tuple[int, ...], outputs: int) -> Footprint:
        """Worked out without torch. The default is about that of the standard networks."""
        return Footprint(100_000, 100 * math.prod(inputs), 10_000 * math.prod(inputs))


def is_own(function: object) -> bool:
    """Whether a function or class is ftml's, and so needs no guard against what it might do."""
    return getattr(function, "__module__", "").startswith(OWN)
