"""How tensors are shaped for speed: how much work to do at once, and where the lanes lie.

Matrix products want the lanes on the first axis. Everything else is vectorised along the last.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

CACHED_NUMBERS = 2**20


def at_once(numbers: int, like: Tensor) -> int:
    """`numbers` is what stays in a CPU's cache. A GPU gains more from fewer, wider operations."""
    return numbers if like.is_cpu else 64 * numbers


def replayed(work: Callable[..., None]) -> Callable[..., None]:
    """For work on a GPU that is repeated on tensors of the same shapes, and writes its results to
    the same memory. It is recorded as a CUDA graph, which is launched as one operation.
    """
    graph, slots = torch.cuda.CUDAGraph(), list[Tensor]()

    def replay(*inputs: Tensor) -> None:
        with torch.cuda.device(inputs[0].device):
            if not slots:
                slots.extend(tensor.clone() for tensor in inputs)
                with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                    work(*slots)
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor)
            graph.replay()

    return replay


def even_slices(count: int, most: int) -> list[slice]:
    """range(count) in as few parts of at most `most` as can be, with no narrow one at the end."""
    length = math.ceil(count / math.ceil(count / max(most, 1)))
    return [slice(first, first + length) for first in range(0, count, length)]


def transposed(matrix: Tensor) -> Tensor:
    """`matrix.t().contiguous()`.

    On a CPU, shuffling the channels of one channels-last pixel is the same permutation, and the
    only form of it that torch vectorises.
    """
    if not matrix.is_cpu:
        return matrix.t().contiguous()
    size = matrix.numel()
    pixel = matrix.contiguous().as_strided((1, size, 1, 1), (size, 1, size, size))
    return torch.channel_shuffle(pixel, len(matrix)).view(-1, len(matrix))


def lanes_last(values: Tensor) -> Tensor:
    """[N, ...] to a contiguous [..., N]."""
    return transposed(values.flatten(1)).view(*values.shape[1:], -1)


def lanes_first(values: Tensor) -> Tensor:
    """[..., N] to a contiguous [N, ...]."""
    return transposed(values.flatten(0, -2)).view(-1, *values.shape[:-1])
