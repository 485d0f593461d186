"""The four-block networks of the MAML and Reptile papers."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ftml.fewshot.episodes import Stream, generator
from ftml.fewshot.lazy import torch
from ftml.fewshot.network import Footprint, Network

NORM_EPSILON = 1e-3

Filters = Annotated[int, Field(ge=1, le=512)]


class Convolutional(Network):
    """Four blocks of 3×3 convolution, batch norm and ReLU, then a linear head.

    These are the standard networks of the MAML and Reptile papers. They are the fastest that ftml
    has, since their derivatives are written out.

    Args:
        type: `strided` convolves with a stride of 2, and `pooled` has 2×2 max pooling. `auto` is
            `strided` for pictures of up to 32 pixels a side.
        filters: The channels of each block. The default is 64 if `strided`, and 32 if `pooled`.

    Example:
        >>> Convolutional(type="strided").build(inputs=(1, 28, 28), outputs=5).head
        Linear(in_features=256, out_features=5, bias=True)
    """

    type: Literal["auto", "strided", "pooled"]
    """Stride-2 convolutions, or 2×2 pooling. `auto` is `strided` up to 32 pixels a side."""
    filters: Filters | None = None
    """Default: 64 if `strided`, 32 if `pooled`."""

    def build(self, inputs: tuple[int, ...], outputs: int) -> "torch.nn.Module":
        nn, shape = torch.nn, self.architecture(inputs, outputs)
        channels, filters = shape.channels, shape.filters
        parts: OrderedDict[str, torch.nn.Module] = OrderedDict()
        parts["border"] = nn.ConstantPad2d(1, shape.border)
        for block in range(4):
            padding = 1 if block else 0
            parts[f"conv{block}"] = nn.Conv2d(
                channels, filters, 3, shape.stride, padding, bias=False
            )
            parts[f"norm{block}"] = nn.BatchNorm2d(filters, NORM_EPSILON, track_running_stats=False)
            if shape.stride == 1:
                parts[f"pool{block}"] = nn.MaxPool2d(2, ceil_mode=True)
            parts[f"relu{block}"], channels = nn.ReLU(), filters
        parts["flatten"] = nn.Flatten()
        parts["head"] = nn.Linear(shape.shapes["head.weight"][1], outputs)
        return nn.Sequential(parts)

    def footprint(self, inputs: tuple[int, ...], outputs: int) -> Footprint:
        shape = self.architecture(inputs, outputs)
        first, *rest = shape.areas
        products = 27 * shape.filters * (first * shape.channels + sum(rest) * shape.filters)
        return Footprint(shape.parameters, shape.floats_per_picture, products)

    def architecture(self, inputs: tuple[int, ...], outputs: int) -> "Architecture":
        channels, size, _ = inputs
        strided = self.type == "strided" or (self.type != "pooled" and size <= 32)
        filters = self.filters or (64 if strided else 32)
        return Architecture("strided" if strided else "pooled", filters, channels, size, outputs)


@dataclass(frozen=True)
class Architecture:
    """The network's sizes, once those of its pictures are known."""

    type: str
    filters: int
    channels: int
    size: int
    ways: int

    @property
    def stride(self) -> int:
        return 2 if self.type == "strided" else 1

    @property
    def border(self) -> float:
        """Drawings are on white, and a border of black would look like a stroke."""
        return 1.0 if self.type == "strided" else 0.0

    @property
    def sides(self) -> list[int]:
        """The side of each block's input, and of the last one's output."""
        return [-(-self.size // 2**block) for block in range(5)]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Kernels are `[out, row, column, in]`. Batch norm would cancel a convolution's bias."""
        shapes: dict[str, tuple[int, ...]] = {}
        for block in range(4):
            inputs = self.filters if block else self.channels
            shapes[f"conv{block}.weight"] = (self.filters, 3, 3, inputs)
            shapes[f"norm{block}.weight"] = shapes[f"norm{block}.bias"] = (self.filters,)
        features = self.sides[4] ** 2 * self.filters
        return shapes | {"head.weight": (self.ways, features), "head.bias": (self.ways,)}

    def initial(self, seed: int) -> NDArray[np.float64]:
        """Glorot-uniform weights, as in the Reptile paper's code, in the order of `shapes`."""
        rng, parts = generator(seed, Stream.WEIGHTS), []
        for name, shape in self.shapes.items():
            if len(shape) == 1:
                parts.append(np.full(shape, float(name.endswith("weight"))))
            else:
                bound = math.sqrt(6 / (math.prod(shape[1:]) + math.prod(shape[:-1])))
                parts.append(rng.uniform(-bound, bound, math.prod(shape)))
        return np.concatenate(parts)

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def floats_per_picture(self) -> int:
        """Roughly what a backward pass keeps: each block's patches and two activations."""
        first, *rest = self.areas
        return first * (9 * self.channels + 2 * self.filters) + sum(rest) * 11 * self.filters

    @property
    def areas(self) -> list[int]:
        """The pixels that each convolution computes for one picture."""
        sides = self.sides[1:] if self.type == "strided" else self.sides[:4]
        return [side**2 for side in sides]


def standard(network: Network, inputs: tuple[int, ...], outputs: int) -> Architecture | None:
    """The sizes of a network that has the fast path, which a subclass loses by its own `build`."""
    if isinstance(network, Convolutional) and type(network).build is Convolutional.build:
        return network.architecture(inputs, outputs)
    return None
