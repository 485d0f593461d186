"""The two standard four-block networks, for many learners at once.

`strided` has stride-2 convolutions, and `pooled` 2×2 max pooling. Activations are
`[learners, n, row, column, channel]`, with whatever strides the last operation left.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ftml.fewshot import patches
from ftml.fewshot.episodes import Stream, generator
from ftml.fewshot.network import Network
from ftml.fewshot.plan import Architecture

NORM_EPSILON = 1e-3
# Floats in flight. A CPU is fastest while they fit its cache, and a GPU once it is full.
CPU_FLOATS, GPU_FLOATS = 8_000_000, 500_000_000


class ConvNet(Network):
    """Convolutions run in `products`; the parameters and the head keep theta's type."""

    def __init__(self, architecture: Architecture, products: torch.dtype) -> None:
        self.architecture, self.products = architecture, products
        self.shapes = architecture.shapes
        self.stride = 2 if architecture.type == "strided" else 1
        # Drawings are on white, and a border of black would look like a stroke.
        self.border = 1.0 if architecture.type == "strided" else 0.0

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

    def width(self, inputs: int, device: torch.device) -> int:
        floats = inputs * self.architecture.floats_per_picture + 2 * self.architecture.parameters
        budget = CPU_FLOATS if device.type == "cpu" else GPU_FLOATS
        return max(1, budget * 4 // self.products.itemsize // floats)

    def logits(
        self, theta: Tensor, inputs: Tensor, noise: int | None = None, twice: bool = False
    ) -> Tensor:
        weights, hidden = self.unflatten(theta), inputs
        for block in range(4):
            kernel = weights[f"conv{block}.weight"]
            scale, shift = weights[f"norm{block}.weight"], weights[f"norm{block}.bias"]
            if block == 0:
                hidden = self._first_block(inputs, kernel, scale, shift)
            else:
                hidden = _normalise(self._convolve(hidden, kernel, twice), scale, shift)
            hidden = (_pool(hidden) if self.stride == 1 else hidden).relu()
        features = hidden.permute(0, 1, 4, 2, 3).flatten(2).to(theta.dtype)
        return torch.baddbmm(weights["head.bias"][:, None], features, weights["head.weight"].mT)

    def _first_block(self, inputs: Tensor, kernel: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """Convolution and batch norm in one product, which spares the largest activation.

        With the patches p centred and of covariance Σ, filter w's output has mean 0 and variance
        wᵀΣw. So batch norm only rescales w, and adds its shift through a row of ones.
        """
        learners, count = inputs.shape[:2]
        padded = functional.pad(inputs, (1, 1, 1, 1), value=self.border)
        windows = padded.unfold(3, 3, self.stride).unfold(4, 3, self.stride)
        side, taps = windows.shape[3], 9 * inputs.shape[2]
        columns = inputs.new_empty(learners, taps + 1, count * side * side)
        centred = columns[:, :taps]
        centred.view(learners, 3, 3, -1, count, side, side).copy_(
            windows.permute(0, 5, 6, 2, 1, 3, 4)
        )
        centred -= centred.mean(2, keepdim=True)
        columns[:, taps] = 1
        covariance = (columns @ columns.mT)[:, :taps, :taps] / columns.shape[2]
        kernel = kernel.flatten(2)
        variance = (kernel @ covariance * kernel).sum(2).clamp(min=0)
        kernel = kernel * (scale * (variance + NORM_EPSILON).rsqrt())[..., None]
        folded = torch.cat([kernel, shift[..., None]], 2).to(self.products)
        return (columns.to(self.products).mT @ folded.mT).view(learners, count, side, side, -1)

    def _convolve(self, hidden: Tensor, kernel: Tensor, twice: bool) -> Tensor:
        learners, kernel = len(hidden), kernel.to(self.products)
        # A grouped convolution is the faster in float32, but its second derivative loops over
        # the groups, and on small pictures in bfloat16 it has half the speed of a matrix product.
        if twice or (self.products == torch.bfloat16 and self.stride == 2):
            return patches.convolve(hidden, kernel, self.stride)
        grouped = hidden.permute(1, 2, 3, 0, 4).flatten(3).permute(0, 3, 1, 2)
        kernel = kernel.flatten(0, 1).permute(0, 3, 1, 2)
        output = functional.conv2d(grouped, kernel, None, self.stride, 1, groups=learners)
        return torch.unflatten(output, 1, (learners, -1)).permute(1, 0, 3, 4, 2)

    def export(self, theta: Tensor) -> dict[str, Tensor]:
        named = self.unflatten(theta)
        return {name: w.permute(0, 3, 1, 2) if w.dim() == 4 else w for name, w in named.items()}

    def flatten(self, parameters: Mapping[str, Tensor]) -> Tensor:
        return super().flatten(
            {name: w.permute(0, 2, 3, 1) if w.dim() == 4 else w for name, w in parameters.items()}
        )

    def module(self) -> nn.Sequential:
        """The same network in plain PyTorch, whose state dict is what `export` gives."""
        shape, inputs = self.architecture, self.architecture.channels
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        layers["border"] = nn.ConstantPad2d(1, self.border)
        for block in range(4):
            padding = 1 if block else 0
            layers[f"conv{block}"] = nn.Conv2d(
                inputs, shape.filters, 3, self.stride, padding, bias=False
            )
            layers[f"norm{block}"] = nn.BatchNorm2d(
                shape.filters, NORM_EPSILON, track_running_stats=False
            )
            if self.stride == 1:
                layers[f"pool{block}"] = nn.MaxPool2d(2, ceil_mode=True)
            layers[f"relu{block}"], inputs = nn.ReLU(), shape.filters
        layers["flatten"] = nn.Flatten()
        layers["head"] = nn.Linear(self.shapes["head.weight"][1], shape.ways)
        return nn.Sequential(layers)


def _normalise(hidden: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """One batch norm whose channels are those of all learners."""
    by_pixel = hidden.permute(1, 2, 3, 0, 4)
    rows = by_pixel.reshape(-1, scale.numel())
    rows = functional.batch_norm(
        rows, None, None, scale.flatten(), shift.flatten(), training=True, eps=NORM_EPSILON
    )
    return rows.view(by_pixel.shape).permute(3, 0, 1, 2, 4)


def _pool(hidden: Tensor) -> Tensor:
    pictures = hidden.flatten(0, 1).permute(0, 3, 1, 2)
    pooled = functional.max_pool2d(pictures, 2, ceil_mode=True)
    return torch.unflatten(pooled.permute(0, 2, 3, 1), 0, hidden.shape[:2])
