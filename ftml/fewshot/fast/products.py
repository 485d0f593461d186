"""Ways to multiply activations by weights, each learner by its own, and the two adjoints.

Activations are `[learners, n, row, column, channel]`, and weights `[learners, out, ...]`.
Convolutions are 3×3, and pad with one zero all round.
"""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional


class Product(ABC):
    """y = `apply(spread(x), weight)`, for inputs of one shape."""

    @abstractmethod
    def spread(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def apply(self, spread: Tensor, weight: Tensor) -> Tensor: ...

    @abstractmethod
    def to_weight(self, dy: Tensor, spread: Tensor, weight: Tensor) -> Tensor:
        """The weight's gradient. Of `weight`, only the shape counts."""

    @abstractmethod
    def to_input(self, dy: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """The input's gradient. Of `x`, only the shape counts."""


class HeadProduct(Product):
    """The head, in `dtype`. Its features are in PyTorch's order: channel, row, column."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def spread(self, x: Tensor) -> Tensor:
        features = x.permute(0, 1, 4, 2, 3)
        return features.to(self.dtype, memory_format=torch.contiguous_format).flatten(2)

    def apply(self, spread: Tensor, weight: Tensor) -> Tensor:
        return torch.bmm(spread, weight.mT)

    def to_weight(self, dy: Tensor, spread: Tensor, weight: Tensor) -> Tensor:
        return torch.bmm(dy.mT, spread)

    def to_input(self, dy: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return self.gathered(torch.bmm(dy, weight), x)

    def gathered(self, features: Tensor, x: Tensor) -> Tensor:
        """The inverse of `spread`."""
        planes = features.view(*x.shape[:2], -1, *x.shape[2:4])
        return torch.empty_like(x).copy_(planes.permute(0, 1, 3, 4, 2))


class Patches(Product):
    """A convolution as one matrix product with the pictures' patches."""

    def __init__(self, stride: int) -> None:
        self.stride = stride

    def spread(self, x: Tensor) -> Tensor:
        padded = functional.pad(_words(x), (0, 0, 1, 1, 1, 1))
        windows = padded.unfold(2, 3, self.stride).unfold(3, 3, self.stride)
        return windows.permute(0, 1, 2, 3, 5, 6, 4).contiguous().flatten(4).view(x.dtype)

    def apply(self, spread: Tensor, weight: Tensor) -> Tensor:
        # Learners lie beside channels in memory, where batch norm wants them.
        y = spread.new_empty(*spread.shape[1:4], *weight.shape[:2]).movedim(3, 0)
        torch.bmm(spread.flatten(1, 3), weight.flatten(2).mT, out=y.flatten(1, 3))
        return y

    def to_weight(self, dy: Tensor, spread: Tensor, weight: Tensor) -> Tensor:
        # A CPU gains more by this copy than it costs.
        rows = (dy.contiguous() if dy.is_cpu else dy).flatten(1, 3)
        return torch.bmm(rows.mT, spread.flatten(1, 3)).view(weight.shape)

    def to_input(self, dy: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        if self.stride == 1:
            return self.apply(self.spread(dy), weight.flip(2, 3).transpose(1, 4))
        taps = torch.bmm(dy.flatten(1, 3), weight.flatten(2)).view(*dy.shape[:4], 3, 3, -1)
        # A patch's first row and column are the last of its neighbours. The rest cover the picture.
        taps[:, :, :-1, :, 2].add_(taps[:, :, 1:, :, 0])
        rows = taps[..., 1:, :, :].transpose(3, 4)
        inner = _words(rows)[..., 1:, :].contiguous().view(x.dtype)
        inner[..., :-1, 1, :].add_(rows[..., 1:, 0, :])
        return inner.flatten(4, 5).flatten(2, 3)[:, :, : x.shape[2], : x.shape[3]]


class Grouped(Product):
    """One library convolution, with a group for each learner."""

    def __init__(self, stride: int) -> None:
        self.stride = stride

    def spread(self, x: Tensor) -> Tensor:
        return x.movedim(0, 3).flatten(3).permute(0, 3, 1, 2)

    def apply(self, spread: Tensor, weight: Tensor) -> Tensor:
        y = functional.conv2d(spread, _filters(weight), None, self.stride, 1, 1, len(weight))
        return _by_learner(y, len(weight))

    def to_weight(self, dy: Tensor, spread: Tensor, weight: Tensor) -> Tensor:
        gradient = self._adjoints(dy, spread, weight, [False, True, False])[1]
        return gradient.permute(0, 2, 3, 1).view(weight.shape)

    def to_input(self, dy: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        blank = self.spread(x.new_empty(*x.shape[1:4], len(x), x.shape[4]).movedim(3, 0))
        return _by_learner(self._adjoints(dy, blank, weight, [True, False, False])[0], len(x))

    def _adjoints(
        self, dy: Tensor, spread: Tensor, weight: Tensor, wanted: list[bool]
    ) -> list[Tensor]:
        settings = None, [self.stride] * 2, [1, 1], [1, 1], False, [0, 0], len(weight), wanted
        backward = torch.ops.aten.convolution_backward
        return list(backward(self.spread(dy), spread, _filters(weight), *settings))


def _filters(weight: Tensor) -> Tensor:
    return weight.flatten(0, 1).permute(0, 3, 1, 2)


def _by_learner(grouped: Tensor, learners: int) -> Tensor:
    return torch.unflatten(grouped, 1, (learners, -1)).permute(1, 0, 3, 4, 2)


def _words(x: Tensor) -> Tensor:
    """The channels as the widest integers that fit, which a strided copy moves much faster."""
    return x.view(getattr(torch, f"int{8 * math.gcd(8, x.shape[-1] * x.itemsize)}"))
