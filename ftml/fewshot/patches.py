"""A 3×3 convolution of channels-last pictures, as one matrix product with their patches.

Patches are gathered rows, and their adjoint sums rows. Each is the other's gradient, so both can
be differentiated any number of times at the same low cost.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class _Taps(NamedTuple):
    pixels: Tensor
    """The pixel that each tap reads."""
    padding: Tensor
    """The taps that fall outside the picture."""
    readers: Tensor
    """The other taps, sorted by pixel."""
    offsets: Tensor
    """Where each pixel's readers start."""


def convolve(pictures: Tensor, kernel: Tensor, stride: int) -> Tensor:
    """`pictures` is `[learners, n, side, side, in]`, and `kernel` `[learners, out, 3, 3, in]`."""
    learners, count, side, _, channels = pictures.shape
    taps = _taps(learners * count, side, stride, pictures.device)
    rows = _gather(pictures.reshape(-1, channels), taps).view(learners, -1, 9 * channels)
    side = -(-side // stride)
    return _product(rows, kernel.flatten(2)).view(learners, count, side, side, -1)


@functools.lru_cache(maxsize=32)
def _taps(count: int, side: int, stride: int, device: torch.device) -> _Taps:
    total = count * side * side
    grid = torch.arange(total, device=device).view(count, side, side)
    padded = functional.pad(grid, (1, 1, 1, 1), value=total)
    pixels = padded.unfold(1, 3, stride).unfold(2, 3, stride).flatten()
    padding = (pixels == total).nonzero().flatten()
    readers = pixels.argsort(stable=True)[: len(pixels) - len(padding)]
    offsets = torch.searchsorted(pixels[readers], grid.flatten())
    return _Taps(pixels.clamp(max=total - 1), padding, readers, offsets)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pixels: Tensor, taps: _Taps) -> Tensor:
        context.taps = taps
        return pixels.index_select(0, taps.pixels).index_fill_(0, taps.padding, 0)

    @staticmethod
    def backward(context: Any, rows: Tensor) -> Any:
        return _sum(rows, context.taps), None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, taps: _Taps) -> Tensor:
        context.taps = taps
        table = rows.detach().contiguous()
        return functional.embedding_bag(taps.readers, table, taps.offsets, mode="sum")

    @staticmethod
    def backward(context: Any, pixels: Tensor) -> Any:
        return _gather(pixels, context.taps), None


class _Product(torch.autograd.Function):
    """rows · kernelᵀ. Autograd's own gradient would come transposed, at the cost of a slow copy."""

    @staticmethod
    def forward(context: Any, rows: Tensor, kernel: Tensor) -> Tensor:
        context.save_for_backward(rows, kernel)
        return torch.bmm(rows, kernel.mT)

    @staticmethod
    def backward(context: Any, output: Tensor) -> Any:
        (rows, kernel), output = context.saved_tensors, output.contiguous()
        return torch.bmm(output, kernel), torch.bmm(output.mT, rows)


_gather: Callable[[Tensor, _Taps], Tensor] = _Gather.apply
_sum: Callable[[Tensor, _Taps], Tensor] = _Sum.apply
_product: Callable[[Tensor, Tensor], Tensor] = _Product.apply
