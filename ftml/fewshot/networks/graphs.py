"""Replaying steps as CUDA graphs. Launched one by one, their kernels leave a GPU mostly idle."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ftml.fewshot.networks.convnet import ConvNet
from ftml.fewshot.networks.convolutional import Architecture
from ftml.fewshot.steps import Result, Steps, finish


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    slots: list[Tensor]
    result: Any


class GraphedConvNet(ConvNet):
    """A call runs plainly the first time, and is recorded when its like comes again."""

    def __init__(
        self, architecture: Architecture, products: torch.dtype, device: torch.device
    ) -> None:
        super().__init__(architecture, products, device)
        self._recordings: dict[Hashable, _Recording | None] = {}
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def run(
        self, function: Callable[..., Steps[Result]], noise: int, *arguments: Any
    ) -> Steps[Result]:
        leaves = tree_leaves(arguments)
        key = function, *(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        if key not in self._recordings:
            self._recordings[key] = None
            return (yield from super().run(function, noise, *arguments))
        recording = self._recordings[key] or self._record(function, arguments)
        self._recordings[key] = recording
        for slot, tensor in zip(recording.slots, _tensors(arguments), strict=True):
            slot.copy_(tensor)
        recording.graph.replay()
        # The graphs share their memory, so the next replay may overwrite this one's result.
        result: Result = tree_map_only(Tensor, torch.clone, recording.result)
        yield
        return result

    def _record(self, function: Callable[..., Steps[Any]], arguments: Any) -> _Recording:
        graph, slots = torch.cuda.CUDAGraph(), tree_map_only(Tensor, torch.clone, arguments)
        with torch.cuda.graph(graph, self._pool, self._stream):
            result = finish(super().run(function, 0, *slots))
        return _Recording(graph, _tensors(slots), result)


def _tensors(arguments: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]
