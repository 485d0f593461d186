"""Using a meta-trained network: adapt to a few pictures, then predict."""

import copy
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

from ftml.data.images.decoding import decode, flatten, squared
from ftml.errors import InputError
from ftml.fewshot.building import calling, first_that_works
from ftml.fewshot.episodes import Stream, generator, minibatches, scaled
from ftml.fewshot.functional import Mode
from ftml.fewshot.model_file import Shape, unpack_model
from ftml.fewshot.tasks import Support
from ftml.runtime import tensorfile

Picture = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]
Inputs = Sequence[Picture] | Tensor
"""Pictures of any size, or a tensor `[n, ...]` such as the network takes."""


class FewshotModel:
    """A meta-trained network, which can adapt to a few labelled examples of new classes.

    Open one with `FewshotModel.load`, or take it from a run of `meta_train`.

    Example:
        >>> import torch
        >>> from ftml.fewshot.library import Classes, meta_train
        >>> labels = torch.arange(10).repeat(3)
        >>> classes = Classes.of(torch.eye(10)[labels], labels)
        >>> module = torch.nn.Sequential(torch.nn.Linear(10, 8), torch.nn.Linear(8, 2))
        >>> method = {"type": "protonet", "meta_iterations": 2}
        >>> spec = {"data": {"ways": 2}, "methods": [method], "evaluate": {"episodes": 2}}
        >>> (run,) = meta_train(spec, classes, module)
        >>> classifier = run.model.adapt(torch.eye(10)[:2], ["ash", "elm"])
        >>> classifier.predict(torch.eye(10)[[1, 0]])
        ['elm', 'ash']
    """

    def __init__(
        self,
        header: Mapping[str, Any],
        arrays: Mapping[str, NDArray[Any]],
        module: nn.Module | None = None,
    ) -> None:
        self.header, self.learned = unpack_model(header, arrays, module)

    @classmethod
    def load(
        cls, file: bytes | str | os.PathLike[str], module: nn.Module | None = None
    ) -> "FewshotModel":
        """Open a model file. Nothing in the file is executed.

        Args:
            file: Its path or its bytes.
            module: A module like the one that was given to `meta_train`, if one was.

        Raises:
            InputError: If the file is damaged, or needs a module or a plug-in that is missing.
        """
        content = file if isinstance(file, bytes) else Path(file).read_bytes()
        return cls(*tensorfile.unpack(content), module)

    def module(self) -> nn.Module:
        """A plain PyTorch module that holds φ. It takes pictures scaled to [0, 1]."""
        net, statistics = self.learned.net, self.learned.statistics
        module = copy.deepcopy(net.module)
        module.load_state_dict(net.layout.split(self.learned.state["phi"]), strict=False)
        for path, value in statistics.items():
            layer, _, name = path.rpartition(".")
            setattr(module.get_submodule(layer), name, value.clone())
        return module.train(not (statistics or net.pretrained))

    def adapt(
        self, pictures: Inputs, labels: Sequence[Hashable], steps: int | None = None
    ) -> "AdaptedClassifier":
        """Learn from a few labelled pictures as a test episode did. The model is unchanged.

        Args:
            pictures: Paths, Pillow images or uint8 arrays of any size, or a tensor of inputs.
            labels: The class of each. There may be from 2 classes to as many as in training.
            steps: The adaptation steps. The default is that of the run's test.

        Returns:
            A classifier for those classes.

        Raises:
            InputError: If the pictures and labels do not fit the model, or adapting diverges.
        """
        if self.header.encoding is not None:
            raise InputError("", "this model takes a table's rows: open it with `ftml.load`")
        labels = labels.tolist() if isinstance(labels, Tensor | np.ndarray) else list(labels)
        classes = list(dict.fromkeys(labels))
        if len(labels) != _count(pictures):
            raise InputError("labels", f"there are {len(labels)} for {len(pictures)} pictures")
        if not 2 <= len(classes) <= self.header.ways:
            cause = f"name {len(classes)} classes; this model tells 2 to {self.header.ways} apart"
            raise InputError("labels", cause)
        support, targets = self.inputs(pictures), [classes.index(label) for label in labels]
        adapted = Adapted(self, support, torch.tensor(targets), len(classes), steps)
        if not adapted.outputs(support[:1]).isfinite().all():
            raise InputError("pictures", "adapting to these diverged; try fewer `steps`")
        return AdaptedClassifier(classes, self, adapted)

    def inputs(self, pictures: Inputs) -> Tensor:
        """What the network takes: pictures are prepared as those of the data set were."""
        shape = self.header.network
        if not isinstance(pictures, Tensor):
            if shape is None:
                raise InputError("pictures", "a custom network takes a tensor of its inputs")
            white = self.header.white
            pictures = torch.from_numpy(np.stack([_pixels(p, shape, white) for p in pictures]))
        if shape and pictures.shape[1:] != shape.inputs:
            raise InputError(
                "pictures", f"a tensor must hold pictures of shape {list(shape.inputs)}"
            )
        return scaled(pictures.cpu(), self.learned.net.dtype)


class Adapted:
    """A model that has learned one task's examples as a test episode did."""

    def __init__(
        self, model: FewshotModel, x: Tensor, y: Tensor, ways: int, steps: int | None = None
    ) -> None:
        self._learned, header, dtype = model.learned, model.header, model.learned.net.dtype
        steps, batch = header.steps if steps is None else steps, header.batch or len(x)
        order = torch.zeros(0, batch, dtype=torch.int64)
        if len(x) and steps:
            drawn = minibatches([generator(0, Stream.PREDICT)], 1, len(x), steps, batch)
            order = torch.from_numpy(drawn).view(steps, batch)
        self._support = Support(scaled(x, dtype), scaled(y, dtype), ways, order)
        self._by_mode: dict[Mode, Any] = {}

    def outputs(self, x: Tensor) -> Tensor:
        learned = self._learned

        def attempt(mode: Mode) -> Tensor:
            net = learned.net_in(mode)
            if mode not in self._by_mode:
                with calling(net, 0, learned.guarded):
                    self._by_mode[mode] = learned.adapt(net, self._support)
            with calling(net, 1, learned.guarded):
                return learned.predict(
                    net, self._by_mode[mode], self._support, scaled(x, net.dtype)
                )

        return first_that_works(learned.net.mode, attempt, learned.guarded)[1]


@dataclass(frozen=True)
class AdaptedClassifier:
    """A model adapted to one task. A prediction does not depend on the other pictures asked."""

    classes: list[Any]
    _model: FewshotModel
    _adapted: Adapted

    def probabilities(self, pictures: Inputs) -> NDArray[np.float32]:
        """The probability of each class, `[pictures, classes]`, in the order of `classes`."""
        parts = [torch.empty(0, len(self.classes))]
        for start in range(0, _count(pictures), 256):
            queries = self._model.inputs(pictures[start : start + 256])
            logits = self._adapted.outputs(queries)
            parts.append(logits[:, : len(self.classes)].softmax(1).float())
        return torch.cat(parts).numpy()

    def predict(self, pictures: Inputs) -> list[Any]:
        """The most probable class of each picture."""
        return [self.classes[best] for best in self.probabilities(pictures).argmax(1)]


def _count(pictures: Inputs) -> int:
    """One picture is refused, or its rows or the letters of its path would be taken for many."""
    if isinstance(pictures, str | os.PathLike | Image.Image) or (
        isinstance(pictures, np.ndarray) and pictures.shape[2:] in ((), (3,), (4,))
    ):
        raise InputError("pictures", "must be a list of pictures, even if there is only one")
    return len(pictures)


def _pixels(picture: Picture, shape: Shape, white: int) -> NDArray[np.uint8]:
    assert shape.size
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
