"""The fast path of the four-block networks, for many learners at once.

Activations are `[learners, n, row, column, channel]`, with whatever strides the last operation
left.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ftml.fewshot.batched import BatchedNetwork, Hessian
from ftml.fewshot.episodes import Stream, generator
from ftml.fewshot.networks import layers
from ftml.fewshot.networks.convolutional import Architecture
from ftml.fewshot.networks.layers import Columns, Layer
from ftml.fewshot.networks.products import Dense, Grouped, Patches, Product
from ftml.fewshot.steps import Result, Steps

# Floats in flight. A CPU is fastest while they fit its cache, and a GPU once it is full.
CPU_FLOATS, GPU_FLOATS = 8_000_000, 250_000_000
MAX_SPAN = 10

Weights = list[list[Tensor]]
"""Views of flat parameters, by layer."""


class ConvNet(BatchedNetwork):
    """Convolutions run in `products`; the parameters and the head keep theta's type."""

    def __init__(
        self, architecture: Architecture, products: torch.dtype, device: torch.device
    ) -> None:
        self.architecture, self.products, self.device = architecture, products, device
        self.shapes = architecture.shapes
        strided = architecture.type == "strided"
        self.stride, self.border = architecture.stride, architecture.border
        end = [(layers.relu, 0)] if strided else [(layers.pool, 0), (layers.relu, 0)]
        # Each layer with its number of weights. The last weight, the head's bias, is the loss's.
        self._layers: list[tuple[Callable[..., Layer], int]] = [(layers.first_block, 3), *end]
        for area in architecture.areas[1:]:
            convolve = functools.partial(layers.multiply, self._convolution(area))
            self._layers += [(convolve, 1), (layers.normalise, 2), *end]
        head = Dense(torch.promote_types(products, torch.float32))
        self._layers.append((functools.partial(layers.multiply, head), 1))

    def initial(self, seed: int) -> Tensor:
        """Glorot-uniform weights, as in the Reptile paper's code."""
        rng, parts = generator(seed, Stream.WEIGHTS), []
        for name, shape in self.shapes.items():
            if len(shape) == 1:
                parts.append(np.full(shape, float(name.endswith("weight"))))
            else:
                bound = math.sqrt(6 / (math.prod(shape[1:]) + math.prod(shape[:-1])))
                parts.append(rng.uniform(-bound, bound, math.prod(shape)))
        return torch.from_numpy(np.concatenate(parts))

    def width(self, inputs: int) -> int:
        floats = inputs * self.architecture.floats_per_picture + 2 * self.architecture.parameters
        budget = CPU_FLOATS if self.device.type == "cpu" else GPU_FLOATS
        return max(1, budget * 4 // self.products.itemsize // floats)

    def span(self, inputs: int) -> int:
        """The same on a GPU, where it bounds the time that a recording takes."""
        return max(1, min(MAX_SPAN, CPU_FLOATS // (inputs * self.architecture.floats_per_picture)))

    def run(
        self, function: Callable[..., Steps[Result]], noise: int, *arguments: Any
    ) -> Steps[Result]:
        return torch.inference_mode()(function)(self, noise, *arguments)

    def logits(self, theta: Tensor, inputs: Tensor) -> Tensor:
        weights = self._by_layer(theta)
        return self._forward(self._columns(inputs), weights)[0] + weights[-1][0][:, None]

    def gradients(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        gradient = torch.empty_like(theta)
        weights, d_weights = self._by_layer(theta), self._by_layer(gradient)
        prepared = (part.split(len(theta)) for part in self._columns(inputs.flatten(0, 1)))
        for values, covariance, batch in zip(*prepared, labels, strict=True):
            losses, tape = self._loss(Columns(values, covariance), batch, weights)
            flowing = losses
            # Popped, each layer frees its memory for the next while that is still in the cache.
            for views in reversed(d_weights):
                flowing = tape.pop().send((flowing, *views))
            yield losses, gradient

    def curvature(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> tuple[Tensor, Hessian]:
        losses, tape = self._loss(self._columns(inputs), labels, self._by_layer(theta))

        def sweep(vector: Tensor, order: int) -> Tensor:
            flowing = losses
            for layer, views in zip(tape[::order], self._by_layer(vector)[::order], strict=True):
                flowing = layer.send((flowing, *views))
            return vector

        def hessian(vector: Tensor) -> Tensor:
            sweep(vector, 1)
            return sweep(torch.empty_like(vector), -1)

        return sweep(torch.empty_like(theta), -1), hessian

    def export(self, theta: Tensor) -> dict[str, Tensor]:
        named = self.unflatten(theta)
        return {name: w.permute(0, 3, 1, 2) if w.dim() == 4 else w for name, w in named.items()}

    def flatten(self, parameters: Mapping[str, Tensor]) -> Tensor:
        return super().flatten(
            {name: w.permute(0, 2, 3, 1) if w.dim() == 4 else w for name, w in parameters.items()}
        )

    def _convolution(self, area: int) -> Product:
        """A GPU loops over a convolution's groups. A CPU is faster with them than with patches,
        except on the smallest pictures, or with a stride in a type other than float32.
        """
        pays = area > 4 and (self.stride == 1 or self.products == torch.float32)
        return (Grouped if pays and self.device.type == "cpu" else Patches)(self.stride)

    def _columns(self, inputs: Tensor) -> Columns:
        return Columns.of(inputs, self.stride, self.border, self.products)

    def _by_layer(self, theta: Tensor) -> Weights:
        views = iter(self.unflatten(theta).values())
        return [[next(views) for _ in range(count)] for _, count in self._layers] + [[*views]]

    def _forward(self, columns: Columns, weights: Weights) -> tuple[Tensor, list[Layer]]:
        flowing: Any = columns
        tape = []
        for (layer, _), views in zip(self._layers, weights, strict=False):
            tape.append(layer(flowing, *views))
            flowing = next(tape[-1])
        return flowing, tape

    def _loss(
        self, columns: Columns, labels: Tensor, weights: Weights
    ) -> tuple[Tensor, list[Layer]]:
        product, tape = self._forward(columns, weights)
        tape.append(layers.cross_entropy(labels, product, *weights[-1]))
        return next(tape[-1]), tape
