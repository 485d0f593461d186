"""Replaying an inner step's gradient as a CUDA graph, which spares some hundred kernel launches."""

import torch
from torch import Tensor

from ftml.fewshot.convnet import ConvNet
from ftml.fewshot.plan import Architecture


class GraphedConvNet(ConvNet):
    """Captures once for each shape. For float32, whose convolutions read no cached indices."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, torch.float32)
        self._captured: dict[
            tuple[torch.Size, torch.Size],
            tuple[torch.cuda.CUDAGraph, list[Tensor], tuple[Tensor, Tensor]],
        ] = {}

    def gradient(
        self, theta: Tensor, inputs: Tensor, labels: Tensor, noise: int
    ) -> tuple[Tensor, Tensor]:
        given, key = (theta, inputs, labels), (inputs.shape, labels.shape)
        if key not in self._captured:
            slots = [tensor.clone() for tensor in given]
            graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream(theta.device)
            side.wait_stream(torch.cuda.current_stream(theta.device))
            with torch.cuda.stream(side):
                for _ in range(3):
                    super().gradient(slots[0], slots[1], slots[2], noise)
            torch.cuda.current_stream(theta.device).wait_stream(side)
            with torch.cuda.device(theta.device), torch.cuda.graph(graph, stream=side):
                results = super().gradient(slots[0], slots[1], slots[2], noise)
            self._captured[key] = graph, slots, results
        graph, slots, results = self._captured[key]
        for slot, tensor in zip(slots, given, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return results
