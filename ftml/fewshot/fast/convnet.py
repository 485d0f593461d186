"""The fast path of the four-block networks, for many learners at once.

A learner is one task under one seed, with weights of its own. In torch, activations are
`[learners, n, row, column, channel]`, with whatever strides the last operation left. On a CPU the
blocks are those of `cpu` instead, unless they compute in bfloat16.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.fast import layers
from ftml.fewshot.fast.cpu import convolution, normalisation
from ftml.fewshot.fast.cpu.first_block import CompiledPictures
from ftml.fewshot.fast.layers import Layer, PicturePatches
from ftml.fewshot.fast.products import Grouped, HeadProduct, Patches, Product
from ftml.fewshot.networks.convolutional import Architecture

Views = list[list[Tensor]]
"""Of flat parameters, by layer."""

Layers = list[tuple[Callable[..., Layer], int]]

Linear = Callable[[Tensor], Tensor]
"""A derivative, as a linear map to `[learners, parameters]`. It can be called once."""


class ConvNet:
    """`theta` is `[learners, parameters]`, `inputs` `[learners, n, ...]`, `labels` `[learners, n]`.

    Convolutions run in `products`; the parameters and the head keep theta's type. Batch norm uses
    the statistics of a learner's own n inputs.
    """

    def __init__(
        self, architecture: Architecture, products: torch.dtype, device: torch.device
    ) -> None:
        self.architecture, self.products, self.device = architecture, products, device
        self.shapes = architecture.shapes
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.stride, self.border = architecture.stride, architecture.border
        # Each layer with its number of weights. The last weight, the head's bias, is the loss's.
        self._layers = self._compiled_blocks() if self.compiled else self._torch_blocks()
        self._head = HeadProduct(torch.promote_types(products, torch.float32))
        self._layers.append((functools.partial(layers.multiply, self._head), 1))

    @property
    def compiled(self) -> bool:
        """Whether the blocks are machine code of ftml's own, and not torch operations."""
        return self.device.type == "cpu" and self.products != torch.bfloat16

    def outputs(self, theta: Tensor, inputs: Tensor, head: bool) -> tuple[Tensor, Linear]:
        """The logits, or else the features, and the way back from a gradient in them."""
        weights = self._by_layer(theta)
        last, tape = self._forward(inputs, weights[: -1 if head else -2])

        def pullback(d: Tensor) -> Tensor:
            gradient = theta.new_empty(theta.shape)
            *views, (d_bias,) = self._by_layer(gradient)
            if head:
                torch.sum(d, 1, out=d_bias)
            else:
                d_bias.zero_()
                views.pop()[0].zero_()
            _backward(tape, d if head else self._head.gathered(d, last), views)
            return gradient

        return last + weights[-1][0][:, None] if head else self._head.spread(last), pullback

    def gradient(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, weight: float
    ) -> tuple[Tensor, Tensor]:
        """Each learner's loss, which is `weight` times the summed cross-entropy, and gradient."""
        losses, tape = self._loss(theta, inputs, labels, weight)
        gradient = theta.new_empty(theta.shape)
        _backward(tape, losses, self._by_layer(gradient))
        return losses, gradient

    def curvature(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, weight: float
    ) -> tuple[Tensor, Tensor, Linear]:
        """The same, and the product with each learner's Hessian."""
        losses, tape = self._loss(theta, inputs, labels, weight)
        shape, blank = theta.shape, theta.new_empty

        def sweep(vector: Tensor, order: int) -> Tensor:
            flowing = losses
            for layer, views in zip(tape[::order], self._by_layer(vector)[::order], strict=True):
                flowing = layer.send((flowing, *views))
            return vector

        def hessian(vector: Tensor) -> Tensor:
            sweep(vector, 1)
            return sweep(blank(shape), -1)

        return losses.clone(), sweep(blank(shape), -1), hessian

    def _compiled_blocks(self) -> Layers:
        block: Layers = [
            (functools.partial(convolution.convolve, self.stride), 1),
            (functools.partial(normalisation.normalise, 3 - self.stride), 2),
        ]
        return [(layers.first_block, 3), *block * 3, (_pictures_first, 0)]

    def _torch_blocks(self) -> Layers:
        end: Layers = (
            [(layers.relu, 0)] if self.stride == 2 else [(layers.pool, 0), (layers.relu, 0)]
        )
        blocks: Layers = [(layers.first_block, 3), *end]
        for area in self.architecture.areas[1:]:
            convolve = functools.partial(layers.multiply, self._convolution(area))
            blocks += [(convolve, 1), (layers.normalise, 2), *end]
        return blocks

    def _convolution(self, area: int) -> Product:
        """A GPU loops over a convolution's groups. A CPU is faster with them than with patches,
        except with a stride or on the smallest pictures.
        """
        pays = area > 4 and self.stride == 1 and self.device.type == "cpu"
        return (Grouped if pays else Patches)(self.stride)

    def _by_layer(self, theta: Tensor) -> Views:
        theta = theta if theta.stride(1) == 1 else theta.contiguous()
        parts = zip(theta.split(self._sizes, 1), self.shapes.values(), strict=True)
        views = (part.view(len(theta), *shape) for part, shape in parts)
        return [[next(views) for _ in range(count)] for _, count in self._layers] + [[*views]]

    def _forward(self, inputs: Tensor, weights: Views) -> tuple[Tensor, list[Layer]]:
        given = inputs, self.stride, self.border
        flowing: Any = (
            CompiledPictures(*given) if self.compiled else PicturePatches(*given, self.products)
        )
        tape = []
        for (layer, _), views in zip(self._layers, weights, strict=False):
            tape.append(layer(flowing, *views))
            flowing = next(tape[-1])
        return flowing, tape

    def _loss(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, weight: float
    ) -> tuple[Tensor, list[Layer]]:
        weights = self._by_layer(theta)
        product, tape = self._forward(inputs, weights)
        tape.append(layers.cross_entropy(labels, weight, product, *weights[-1]))
        return next(tape[-1]), tape


def _pictures_first(x: Tensor) -> Layer:
    """Between the compiled layers, which have the pictures on their fourth axis, and the head."""
    while True:
        (dy,) = yield x.movedim(3, 1)
        (x,) = yield dy.movedim(1, 3).contiguous()


def _backward(tape: list[Layer], flowing: Tensor, d_weights: Views) -> None:
    # Popped, each layer frees its memory for the next while that is still in the cache.
    for views in reversed(d_weights):
        flowing = tape.pop().send((flowing, *views))
