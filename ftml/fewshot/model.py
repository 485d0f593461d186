"""A meta-trained network as one file, and its use: adapt to a few pictures, then predict."""

import copy
import dataclasses
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from ftml import tensorfile
from ftml.components import Positive, Section
from ftml.data.images_decoding import decode, flatten, squared
from ftml.data.images_index import FULL_WHITE
from ftml.errors import InputError
from ftml.fewshot.adaptation import Learner, adapt
from ftml.fewshot.convnet import ConvNet
from ftml.fewshot.episodes import Episodes, Examples, Stream, generator, minibatches, scaled
from ftml.fewshot.evaluation import logits_one_by_one
from ftml.fewshot.modules import ModuleNetwork, seeded
from ftml.fewshot.network import Network
from ftml.fewshot.plan import Architecture, Course
from ftml.fewshot.steps import finish
from ftml.specs.fewshot import Batch, NetworkName, TestSteps

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
Inputs = Sequence[Picture] | Tensor
"""Pictures of any size, or a tensor `[n, ...]` such as the network takes."""

CPU = torch.device("cpu")


class _Shape(Section):
    type: NetworkName
    filters: Annotated[int, Field(ge=1, le=512)]
    channels: Annotated[int, Field(ge=1, le=512)]
    size: Annotated[int, Field(ge=1, le=4_096)]
    ways: Annotated[int, Field(ge=2, le=1_000)]


class _Header(Section):
    """`network` is None for a user's own module, and `rate` where it is stored by parameter."""

    kind: Literal["fewshot"]
    method: str
    network: _Shape | None
    ways: Annotated[int, Field(ge=2, le=1_000)]
    steps: TestSteps
    batch: Batch | None
    rate: Annotated[float, Field(ge=0)] | None
    age: Annotated[int, Field(ge=0, le=2**63)]
    penalty_eta: Positive | None
    averaged: bool
    white: Annotated[int, Field(ge=1, le=FULL_WHITE)] = FULL_WHITE


def pack_model(network: Network, learner: Learner, row: int, course: Course) -> bytes:
    """φ under the module's own parameter names; `moment/NAME` and `rate/NAME` beside them."""
    vectors, rate = {"": learner.phi, "moment/": learner.moment}, learner.rate
    if isinstance(rate, Tensor) and rate.shape[1] > 1:
        vectors["rate/"] = rate
    shape = network.architecture if isinstance(network, ConvNet) else None
    test = course.testing
    header = _Header(
        kind="fewshot",
        method=course.method.type,
        network=_Shape(**dataclasses.asdict(shape)) if shape else None,
        ways=test.ways,
        steps=test.steps,
        batch=None if learner.averaged and test.batch == test.ways * test.shots else test.batch,
        rate=None if "rate/" in vectors else float(rate[row] if isinstance(rate, Tensor) else rate),
        age=learner.age,
        penalty_eta=learner.penalty_eta,
        averaged=learner.averaged,
        white=course.white,
    )
    arrays = {
        prefix + name: value.numpy()
        for prefix, vector in vectors.items()
        if vector is not None
        for name, value in network.export(vector[row].cpu()).items()
    }
    return tensorfile.pack(header.model_dump(exclude_defaults=True), arrays)


class FewshotModel:
    """The learned start of every task. A model of a user's own network needs that `module`."""

    def __init__(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any]],
        module: nn.Module | None = None,
    ) -> None:
        try:
            self.header = _Header.model_validate(header)
        except ValueError as error:
            raise InputError("", "this few-shot model file is damaged") from error
        self._network: ConvNet | ModuleNetwork
        if self.header.network is not None:
            self._network = ConvNet(Architecture(**dict(self.header.network)), torch.float32, CPU)
        elif module is not None:
            self._network = ModuleNetwork(module, self.header.ways, CPU, torch.float32)
        else:
            cause = "this model is of a custom network: use FewshotModel.load(file, module)"
            raise InputError("module", cause)
        adam = any(name.startswith("moment/") for name in arrays)
        self._learner = Learner(
            phi=self._vector(arrays, ""),
            rate=self._vector(arrays, "rate/") if self.header.rate is None else self.header.rate,
            moment=self._vector(arrays, "moment/") if adam else None,
            age=self.header.age,
            penalty_eta=self.header.penalty_eta,
            averaged=self.header.averaged,
        )

    @classmethod
    def load(
        cls, file: bytes | str | os.PathLike[str], module: nn.Module | None = None
    ) -> "FewshotModel":
        content = file if isinstance(file, bytes) else Path(file).read_bytes()
        return cls(*tensorfile.unpack(content), module)

    def module(self) -> nn.Module:
        """A plain PyTorch module that holds φ. It takes pictures scaled to [0, 1]."""
        network = self._network
        with seeded(0, CPU):
            plain = network.module() if isinstance(network, ConvNet) else network.module
        plain = copy.deepcopy(plain)
        plain.load_state_dict(network.export(self._learner.phi[0]), strict=False)
        return plain

    def adapt(
        self, pictures: Inputs, labels: Sequence[Hashable], steps: int | None = None
    ) -> "Classifier":
        """Learn from a few labelled pictures as a test episode did. The model is unchanged."""
        labels = labels.tolist() if isinstance(labels, Tensor | np.ndarray) else list(labels)
        classes = list(dict.fromkeys(labels))
        if len(labels) != _count(pictures):
            raise InputError("labels", f"there are {len(labels)} for {len(pictures)} pictures")
        if not 2 <= len(classes) <= self.header.ways:
            cause = f"name {len(classes)} classes; this model tells 2 to {self.header.ways} apart"
            raise InputError("labels", cause)
        support, count = self.inputs(pictures), len(labels)
        targets = torch.tensor([classes.index(label) for label in labels])
        steps = self.header.steps if steps is None else steps
        rng, batch = generator(0, Stream.PREDICT), self.header.batch or count
        order = torch.from_numpy(minibatches([rng], 1, count, steps, batch))
        order = order.view(1, 1, steps, batch)
        batches = Examples(torch.stack([order, order, targets[order]]))
        episodes = Episodes(batches, batches, batches, noise=0)
        adapted = finish(
            adapt(
                self._network, self._learner, episodes, lambda batch: support[batch.rows[:, 0, 0]]
            )
        )
        if not adapted.theta.isfinite().all():
            raise InputError("pictures", "adapting to these diverged; try fewer `steps`")
        return Classifier(classes, self, self._network, adapted.theta[0], support)

    def inputs(self, pictures: Inputs) -> Tensor:
        """What the network takes: pictures are prepared as those of the data set were."""
        shape = self.header.network
        if not isinstance(pictures, Tensor):
            if shape is None:
                raise InputError("pictures", "a custom network takes a tensor of its inputs")
            white = self.header.white
            pictures = torch.from_numpy(np.stack([_pixels(p, shape, white) for p in pictures]))
        if shape and pictures.shape[1:] != (expected := (shape.channels, shape.size, shape.size)):
            raise InputError("pictures", f"a tensor must hold pictures of shape {list(expected)}")
        return scaled(pictures.cpu(), torch.float32)

    def _vector(self, arrays: Mapping[str, NDArray[Any]], prefix: str) -> Tensor:
        network = self._network
        size = sum(int(np.prod(shape)) for shape in network.shapes.values())
        parameters = {}
        for name, expected in network.export(torch.empty(size, device="meta")).items():
            array = arrays.get(prefix + name)
            if array is None or array.shape != expected.shape or not np.isfinite(array).all():
                cause = f"the model file lacks a finite {prefix + name} of shape"
                raise InputError("", f"{cause} {list(expected.shape)}")
            parameters[name] = torch.tensor(array, dtype=torch.float32)
        return network.flatten(parameters)[None]


@dataclass(frozen=True)
class Classifier:
    """A model adapted to one task. A prediction does not depend on the other pictures asked."""

    classes: list[Any]
    _model: FewshotModel
    _network: Network
    _theta: Tensor
    _support: Tensor

    def probabilities(self, pictures: Inputs) -> NDArray[np.float32]:
        """`[pictures, classes]`."""
        parts = [torch.empty(0, len(self.classes))]
        for start in range(0, _count(pictures), 256):
            queries = self._model.inputs(pictures[start : start + 256])
            steps = logits_one_by_one(
                self._network, self._theta, self._support[None], queries[None]
            )
            parts.append(finish(steps)[0, :, : len(self.classes)].softmax(1))
        return torch.cat(parts).numpy()

    def predict(self, pictures: Inputs) -> list[Any]:
        return [self.classes[best] for best in self.probabilities(pictures).argmax(1)]


def _count(pictures: Inputs) -> int:
    """One picture is refused, or its rows or the letters of its path would be taken for many."""
    if isinstance(pictures, str | os.PathLike | Image.Image) or (
        isinstance(pictures, np.ndarray) and pictures.shape[2:] in ((), (3,), (4,))
    ):
        raise InputError("pictures", "must be a list of pictures, even if there is only one")
    return len(pictures)


def _pixels(picture: Picture, shape: _Shape, white: int) -> NDArray[np.uint8]:
    if isinstance(picture, np.ndarray):
        if picture.dtype != np.uint8 or picture.shape[2:] not in ((), (3,), (4,)):
            raise InputError(
                "pictures", "an array must be uint8 [row, column] or [row, column, RGB]"
            )
        picture = Image.fromarray(picture)
    if isinstance(picture, Image.Image):
        flat = flatten(picture, white).pixels
    else:
        flat = decode(str(picture), Path(picture).read_bytes(), shape.size, white).pixels
    planes = squared(flat.convert("L") if shape.channels == 1 else flat, shape.size)
    return np.broadcast_to(planes, (shape.channels, shape.size, shape.size))
