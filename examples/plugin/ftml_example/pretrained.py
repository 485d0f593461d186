"""A pretrained backbone, from the model hub or a local folder."""

from collections import Counter, OrderedDict
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ftml.errors import InputError
from ftml.fewshot import Footprint, Network, torch

FILE = "model.safetensors"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet(Network):
    """ResNet-18 or ResNet-34, with weights as timm and torchvision name them, and a new head."""

    type: Literal["resnet"]
    weights: str | None = None
    """A folder or a hub repository with a `model.safetensors`. Null: a small, untrained network."""
    size: Annotated[int, Field(ge=32, le=512)] = 64
    """Pictures are resized to this side."""
    tuned_stages: Annotated[int, Field(ge=0, le=4)] = 1
    """How many of the four stages go on learning, from the last. The others are frozen."""

    @property
    def pretrained(self):
        return self.weights is not None

    def build(self, inputs, outputs):
        nn = torch.nn
        if self.weights is None:
            width, parts = 4, _backbone(4, [1] * 4)
        else:
            stored = _read(self.weights)
            stages = Counter(name[:6] for name in stored if name.endswith(".conv2.weight"))
            width = len(stored["conv1.weight"])
            parts = _backbone(width, [stages[f"layer{stage}"] for stage in (1, 2, 3, 4)])
            body = {name: value for name, value in stored.items() if not name.startswith("fc.")}
            parts.load_state_dict(body)
            parts[: len(parts) - self.tuned_stages].requires_grad_(False)

        class Prepare(nn.Module):
            """From grey or colour in [0, 1] to what ImageNet's networks were trained on."""

            def __init__(self, size):
                super().__init__()
                self.size = size
                self.register_buffer("mean", torch.tensor(MEAN)[:, None, None])
                self.register_buffer("deviation", torch.tensor(DEVIATION)[:, None, None])

            def forward(self, x):
                x = nn.functional.interpolate(x, self.size, mode="bilinear")
                return (x - self.mean) / self.deviation

        end = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, outputs)
        return nn.Sequential(Prepare(self.size), parts, *end)

    def footprint(self, inputs, outputs):
        if self.weights is None:
            return super().footprint(inputs, outputs)
        return Footprint(11_200_000, 150 * self.size**2, 110_000 * self.size**2)


def _read(source):
    """Only safetensors, which holds numbers alone. A pickle could run code."""
    from safetensors.torch import load_file

    if Path(source).is_dir():
        if not (file := Path(source, FILE)).is_file():
            raise InputError("network.weights", f"the folder has no {FILE}")
        return load_file(file)
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(source, FILE))


def _backbone(width, depths):
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self, before, after):
            super().__init__()
            stride = after // before
            self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
            self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
            self.bn1, self.bn2 = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
            shortcut = nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)
            self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

        def forward(self, x):
            y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
            return (y + self.downsample(x)).relu()

    parts = OrderedDict(conv1=nn.Conv2d(3, width, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(width))
    parts |= {"relu": nn.ReLU(), "pool": nn.MaxPool2d(3, 2, 1)}
    before = width
    for stage, depth in enumerate(depths):
        after = width * 2**stage
        blocks = [Block(after if block else before, after) for block in range(depth)]
        parts[f"layer{stage + 1}"], before = nn.Sequential(*blocks), after
    return nn.Sequential(parts)
