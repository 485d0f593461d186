"""ResNet-12.

Oreshkin, Rodríguez and Lacoste, TADAM (2018). `widths: [64, 160, 320, 640]` gives the wider one
of Lee, Maji, Ravichandran and Soatto, Meta-Learning with Differentiable Convex Optimization (2019).
"""

from collections import OrderedDict
from typing import Annotated, Literal

from pydantic import Field

from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.network import Footprint, Network

Width = Annotated[int, Field(ge=1, le=2_048)]
LEAK = 0.1


class ResNet12(Network):
    """Four residual blocks of three convolutions and 2×2 pooling, then a mean and a linear head.

    Args:
        widths: The filters of each block.

    Example:
        >>> ResNet12(type="resnet12", widths=[4, 8, 8, 16]).build((3, 84, 84), outputs=5).head
        Linear(in_features=16, out_features=5, bias=True)
    """

    type: Literal["resnet12"]
    widths: list[Width] = Field([64, 128, 256, 512], min_length=4, max_length=4)
    """The filters of each block."""

    def build(self, inputs: tuple[int, ...], outputs: int) -> "torch.nn.Module":
        nn = torch.nn

        def convolve(before: int, after: int, side: int) -> list["torch.nn.Module"]:
            convolution = nn.Conv2d(before, after, side, padding=side // 2, bias=False)
            nn.init.kaiming_normal_(convolution.weight, LEAK, "fan_out")
            return [convolution, nn.BatchNorm2d(after, track_running_stats=False)]

        class Block(torch.nn.Module):
            def __init__(self, before: int, after: int) -> None:
                super().__init__()
                self.body = nn.Sequential(
                    *convolve(before, after, 3),
                    nn.LeakyReLU(LEAK),
                    *convolve(after, after, 3),
                    nn.LeakyReLU(LEAK),
                    *convolve(after, after, 3),
                )
                self.shortcut = nn.Sequential(*convolve(before, after, 1))
                self.end = nn.Sequential(nn.LeakyReLU(LEAK), nn.MaxPool2d(2, ceil_mode=True))

            def forward(self, x: Tensor) -> Tensor:
                y: Tensor = self.end(self.body(x) + self.shortcut(x))
                return y

        parts: OrderedDict[str, torch.nn.Module] = OrderedDict()
        for block, sizes in enumerate(zip([inputs[0], *self.widths], self.widths, strict=False)):
            parts[f"block{block}"] = Block(*sizes)
        parts["mean"], parts["flatten"] = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        parts["head"] = nn.Linear(self.widths[-1], outputs)
        return nn.Sequential(parts)

    def footprint(self, inputs: tuple[int, ...], outputs: int) -> Footprint:
        before, side, _ = inputs
        parameters = floats = products = 0
        for width in self.widths:
            weights = 10 * before * width + 18 * width**2
            parameters += weights + 8 * width
            floats, products = floats + 12 * width * side**2, products + 3 * weights * side**2
            before, side = width, -(-side // 2)
        return Footprint(parameters + (before + 1) * outputs, floats, products)
