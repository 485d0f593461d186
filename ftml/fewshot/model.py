"""Using a meta-trained network: adapt to a few pictures, then predict."""

import copy
import functools
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ftml import tensorfile
from ftml.data.images_decoding import decode, flatten, squared
from ftml.errors import InputError
from ftml.fewshot.episodes import Bank, Examples, Stream, generator, minibatches, scaled
from ftml.fewshot.evaluation import Predict
from ftml.fewshot.model_file import Shape, unpack_model
from ftml.fewshot.steps import finish

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
Inputs = Sequence[Picture] | Tensor
"""Pictures of any size, or a tensor `[n, ...]` such as the network takes."""


class FewshotModel:
    """The learned start of every task. One of a module given to `meta_train` needs `module`."""

    def __init__(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any]],
        module: nn.Module | None = None,
    ) -> None:
        self.header, self._net, self.learned = unpack_model(header, arrays, module)

    @classmethod
    def load(
        cls, file: bytes | str | os.PathLike[str], module: nn.Module | None = None
    ) -> "FewshotModel":
        content = file if isinstance(file, bytes) else Path(file).read_bytes()
        return cls(*tensorfile.unpack(content), module)

    def module(self) -> nn.Module:
        """A plain PyTorch module that holds φ. It takes pictures scaled to [0, 1]."""
        return copy.deepcopy(self._net.module).train()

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
        given, batches = (
            Examples(torch.stack([rows, 0 * rows, targets[rows]]))
            for rows in (torch.arange(count)[None, None], order)
        )
        fetch = functools.partial(
            Bank(support, np.array([count]), self._net.dtype).fetch, turned=False
        )
        predict = finish(self.learned.adapt(given, batches, 0, fetch))
        if not finish(predict(fetch(given)[:, :1], False)).isfinite().all():
            raise InputError("pictures", "adapting to these diverged; try fewer `steps`")
        return Classifier(classes, self, predict)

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
        return scaled(pictures.cpu(), self._net.dtype)


@dataclass(frozen=True)
class Classifier:
    """A model adapted to one task. A prediction does not depend on the other pictures asked."""

    classes: list[Any]
    _model: FewshotModel
    _predict: Predict

    def probabilities(self, pictures: Inputs) -> NDArray[np.float32]:
        """`[pictures, classes]`."""
        parts = [torch.empty(0, len(self.classes))]
        for start in range(0, _count(pictures), 256):
            queries = self._model.inputs(pictures[start : start + 256])
            (logits,) = finish(self._predict(queries[None], False))
            parts.append(logits[:, : len(self.classes)].softmax(1).float())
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


def _pixels(picture: Picture, shape: Shape, white: int) -> NDArray[np.uint8]:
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
