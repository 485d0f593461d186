"""A multilayer perceptron, for tables, sinusoids and flattened pictures."""

import itertools
import math
from collections import OrderedDict
from typing import Annotated, Literal

from pydantic import Field

from ftml.fewshot.lazy import torch
from ftml.fewshot.network import Footprint, Network


class Mlp(Network):
    """Linear layers with ReLU between them. The default is that of the MAML paper's sinusoids.

    Args:
        hidden: The width of each hidden layer. With none, the network is linear.

    Example:
        >>> Mlp(type="mlp", hidden=[16]).build(inputs=(3,), outputs=1).head
        Linear(in_features=16, out_features=1, bias=True)
    """

    type: Literal["mlp"]
    hidden: list[Annotated[int, Field(ge=1, le=8_192)]] = Field([40, 40], max_length=16)
    """The width of each hidden layer. With none, the network is linear."""

    def build(self, inputs: tuple[int, ...], outputs: int) -> "torch.nn.Module":
        nn, widths = torch.nn, [math.prod(inputs), *self.hidden]
        parts: OrderedDict[str, torch.nn.Module] = OrderedDict(flatten=nn.Flatten())
        for layer, sizes in enumerate(itertools.pairwise(widths)):
            parts[f"linear{layer}"], parts[f"relu{layer}"] = nn.Linear(*sizes), nn.ReLU()
        parts["head"] = nn.Linear(widths[-1], outputs)
        return nn.Sequential(parts)

    def footprint(self, inputs: tuple[int, ...], outputs: int) -> Footprint:
        widths = [math.prod(inputs), *self.hidden, outputs]
        parameters = sum((before + 1) * after for before, after in itertools.pairwise(widths))
        return Footprint(parameters, 2 * sum(widths), 3 * parameters)
