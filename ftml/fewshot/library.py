"""Meta-training from Python, with no service: a named network or any `torch.nn.Module`."""

import functools
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from ftml.data import archives
from ftml.data.images.index import PictureIndex, Split, read_index
from ftml.data.images.storing import store_pictures
from ftml.errors import InputError
from ftml.fewshot.building import seeded, sized
from ftml.fewshot.engine import run_on
from ftml.fewshot.episodes import Place
from ftml.fewshot.model import FewshotModel
from ftml.fewshot.network import Network
from ftml.fewshot.sources.pictures import Pictures, PictureSet, checksums
from ftml.runtime.devices import choose_device
from ftml.runtime.progress import CurveChunk
from ftml.specs.fewshot import FewshotSpec


@dataclass(frozen=True)
class Classes:
    """Labelled examples for `meta_train`. Make them with `Classes.of` or `Classes.read`.

    `inputs` is `[example, ...]` with each class's examples adjacent, and `index` lists the classes.

    Example:
        >>> classes = Classes.of(torch.rand(4, 8), ["ash", "elm", "ash", "ash"], {"elm": "test"})
        >>> classes.index.counts, classes.index.splits
        ([3, 1], ['train', 'test'])
    """

    inputs: Tensor
    index: PictureIndex

    @classmethod
    def read(cls, *files: str | os.PathLike[str], size: int | None = None) -> "Classes":
        """Read archives of pictures, as `ftml data add` does.

        Args:
            files: Zip or tar archives, in any of the layouts that ftml knows.
            size: The side to which pictures are resized. The default depends on the layout.

        Raises:
            InputError: If an archive or a picture is damaged, or the layout is not known.
        """
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "pictures.safetensors"
            store_pictures(archives.members(map(Path, files)), path, size)
            return cls(load_file(path)["pictures"].clone(), read_index(path))

    @classmethod
    def of(
        cls,
        inputs: Tensor | NDArray[Any],
        labels: Sequence[Hashable] | Tensor | NDArray[Any],
        splits: Mapping[Any, Split] | None = None,
    ) -> "Classes":
        """Take examples from memory.

        Args:
            inputs: `[example, ...]`. Bytes are scaled to [0, 1] before a network sees them.
            labels: Each example's class.
            splits: `train`, `validation` or `test` by label. A label that it lacks is `train`, and
                a split that has no class is taken from those.

        Raises:
            InputError: If the three do not fit each other, or an input is not finite.
        """
        tensor, splits = torch.as_tensor(inputs), splits or {}
        names = labels.tolist() if isinstance(labels, Tensor | np.ndarray) else list(labels)
        if len(names) != len(tensor) or tensor.dim() < 2:
            raise InputError("labels", f"there are {len(names)} for inputs of {list(tensor.shape)}")
        if tensor.is_floating_point() and not tensor.isfinite().all():
            raise InputError("inputs", "must be finite")
        rows = defaultdict(list)
        for row, name in enumerate(names):
            rows[name].append(row)
        for name, split in splits.items():
            if name not in rows or split not in get_args(Split):
                raise InputError("splits", f"{name!r} must be a label, in one of {get_args(Split)}")
        index = PictureIndex(
            layout="folders",
            size=tensor.shape[-1],
            channels=tensor.shape[1],
            classes=[repr(name) for name in rows],
            counts=[len(members) for members in rows.values()],
            splits=[splits.get(name, "train") for name in rows],
        )
        return cls(tensor.detach()[[row for members in rows.values() for row in members]], index)

    def pictures(self) -> PictureSet:
        on = functools.cache(self.inputs.to)
        digests = functools.cache(
            lambda: checksums(self.inputs.cpu().contiguous().view(torch.uint8))
        )
        return PictureSet(self.index, tuple(self.inputs.shape[1:]), on, digests)


@dataclass(frozen=True)
class FewshotRun:
    """One method and seed. `curves` maps a metric to meta-iterations and values.

    A run that diverged has an `error`, and no metrics or model. `file` is the model's file.
    """

    method: str
    seed: int
    metrics: dict[str, float]
    curves: dict[str, tuple[NDArray[np.int64], NDArray[np.floating]]]
    notes: Sequence[str]
    model: FewshotModel | None
    file: bytes | None
    error: str | None


class Given(Network):
    """A module, or a function that builds one. With no name of its own, it is in no spec."""

    module: Callable[..., Any]

    def build(self, inputs: tuple[int, ...], outputs: int) -> nn.Module:
        return self.module if isinstance(self.module, nn.Module) else self.module()


def meta_train(
    spec: Mapping[str, Any],
    classes: Classes,
    module: nn.Module | Callable[[], nn.Module] | None = None,
    test_classes: Classes | None = None,
) -> list[FewshotRun]:
    """Meta-train and test methods on examples in memory, with a named network or any module.

    Args:
        spec: A few-shot spec with no sweep. It needs neither `kind` nor `data.dataset`.
        classes: The examples, whose classes are split into training, validation and test ones.
        module: Maps a batch of inputs to `ways` logits each. Every seed starts from its weights,
            and it is left unchanged. If it is a function, each seed calls it for a fresh module.
            The default is the spec's `network`, which needs square pictures.
        test_classes: Other examples to test on.

    Returns:
        A run for each method and seed.

    Raises:
        InputError: If the spec is not valid, or asks for more than the examples allow.

    Example:
        >>> labels = torch.arange(10).repeat(3)
        >>> classes = Classes.of(torch.eye(10)[labels], labels)
        >>> module = torch.nn.Sequential(torch.nn.Linear(10, 8), torch.nn.Linear(8, 2))
        >>> method = {"type": "protonet", "meta_iterations": 2}
        >>> spec = {"data": {"ways": 2}, "methods": [method], "evaluate": {"episodes": 2}}
        >>> (run,) = meta_train(spec, classes, module)
        >>> run.method, run.metrics["test_accuracy"]
        ('protonet', 1.0)
    """
    data = {"dataset": "in memory", **spec.get("data", {})}
    parsed = FewshotSpec.parse({"kind": "fewshot", **spec, "data": data})
    if parsed.sweep:
        raise InputError("sweep", "meta_train runs one point; call it in a loop")
    device = torch.device(choose_device(parsed.device))
    if parsed.data.kind != "pictures" or parsed.ranges:
        raise InputError("spec", "meta_train takes classes and fixed settings; use `ftml.run`")
    inputs = classes.inputs
    tested = (test_classes or classes).inputs
    if tested.shape[1:] != inputs.shape[1:] and {inputs.dim(), tested.dim()} != {4}:
        raise InputError("test_classes", f"must have inputs of shape {list(inputs.shape[1:])}")
    if inputs.dim() != 4 or inputs.shape[2] != inputs.shape[3]:
        square = "square pictures, [example, channel, row, column]"
        if module is None:
            raise InputError("module", f"is required: a spec's networks take {square}")
        if parsed.data.rotations:
            raise InputError("data.rotations", f"needs {square}")

    def module_of(seed: int) -> nn.Module | None:
        if module is None:
            return None
        with seeded(seed, device):
            built = parsed.network.build(source.inputs, source.outputs)
            return sized(built, source.inputs, source.sample(Place(device, torch.float32)))

    if module is not None:
        parsed = parsed.model_copy(update={"network": Given(type="given", module=module)})
    runs = []
    chunks: defaultdict[tuple[str, int], dict[str, list[CurveChunk]]] = defaultdict(dict)
    source = Pictures(parsed, classes.pictures(), test_classes.pictures() if test_classes else None)
    for report in run_on(parsed, source, device):
        for chunk in report.curves:
            (seed,) = chunk.seeds
            chunks[chunk.method, seed].setdefault(chunk.metric, []).append(chunk)
        for end in report.outcomes:
            curves = {
                metric: (np.hstack([c.x for c in parts]), np.hstack([c.values[0] for c in parts]))
                for metric, parts in chunks.pop((end.method, end.seed), {}).items()
            }
            model = FewshotModel.load(end.model, module_of(end.seed)) if end.model else None
            runs.append(
                FewshotRun(
                    end.method,
                    end.seed,
                    end.metrics,
                    curves,
                    end.notes,
                    model,
                    end.model,
                    end.error,
                )
            )
    return runs
