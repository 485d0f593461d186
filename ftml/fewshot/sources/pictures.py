"""Episodes of a few classes each, from classes that no two splits share."""

import functools
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ftml.data.images.index import PictureIndex, Split, in_fixed_shuffle, read_index
from ftml.errors import InputError
from ftml.fewshot.episodes import Draws, Indices, Place, Protocol, Source, Stream, distinct, scaled
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import Supply
from ftml.fewshot.sources.interface import Data
from ftml.specs.fewshot import FewshotSpec

HELD_OUT: dict[Split, float] = {"test": 0.20, "validation": 0.16}


@dataclass(frozen=True, eq=False)
class PictureSet:
    """Examples with each class's adjacent. They may be any tensors, if they come from Python."""

    index: PictureIndex
    shape: tuple[int, ...]
    on: Callable[["torch.device"], Tensor]
    digests: Callable[[], Indices]
    """A checksum of each example."""


def stored_pictures(path: Path, field: str) -> PictureSet:
    status = path.stat()
    try:
        return _stored(path, status.st_size, status.st_mtime_ns)
    except InputError as error:
        advice = "; for a table, name `data.task_column` and `data.target_column`"
        cause = error.faults[0].cause + advice * (field == "data.dataset")
        raise InputError(field, cause) from None


@functools.lru_cache(maxsize=2)
def _stored(path: Path, *version: int) -> PictureSet:
    """The last data sets stay on the device between batches."""
    from safetensors import safe_open

    def on(device: "torch.device") -> Tensor:
        with safe_open(path, "pt") as file:
            pictures: Tensor = file.get_tensor("pictures")
        return pictures.to(device)

    def digests() -> Indices:
        with safe_open(path, "numpy") as file:
            pictures, ends = file.get_slice("pictures"), np.cumsum(index.counts).tolist()
            classes = (pictures[a:b] for a, b in zip([0, *ends], ends, strict=False))
            return checksums(picture for members in classes for picture in members)

    index = read_index(path)
    shape = index.channels, index.size, index.size
    return PictureSet(index, shape, functools.lru_cache(1)(on), functools.cache(digests))


def checksums(examples: Iterable[Any]) -> Indices:
    return np.array([zlib.crc32(np.asarray(example).tobytes()) for example in examples], np.int64)


class Pictures(Data):
    """With an `other` set, the test classes are that one's."""

    def __init__(self, spec: FewshotSpec, own: PictureSet, other: PictureSet | None = None) -> None:
        data, index = spec.data, own.index
        self.spec, self.own, self.other = spec, own, other
        self.inputs, self.outputs = own.shape, data.ways
        self.rotations = index.layout == "omniglot" if data.rotations is None else data.rotations
        self.classes = _split(index, data.ways)
        episode = data.shots + spec.evaluate.queries
        sizes = [index.counts[c] for c in self.classes["train"] if index.counts[c] >= episode]
        variants = len(sizes) * (4 if self.rotations else 1)
        self.supply = Supply("pictures", data.ways, data.shots, min(sizes, default=0), variants)

    def source(
        self, split: Split, protocol: Protocol, stream: Stream, field: str, notes: list[str]
    ) -> Source:
        pictures, classes, blamed = self.own, self.classes[split], "data.ways"
        if split == "test" and self.other:
            pictures, classes, blamed = self.other, self._unseen(notes), "evaluate.dataset"
        index, turned = pictures.index, self.rotations and split == "train"
        kept = self._usable(index, classes, split, protocol, field, notes)
        if len(kept) < (ways := self.spec.data.ways):
            raise InputError(
                blamed,
                f"{'is' if blamed == 'data.ways' else 'an episode needs'} {ways}, but only "
                f"{len(kept)} of the data set's {len(index.classes)} classes can be {split} "
                "classes; training and test classes must differ",
            )
        source = _Classes(protocol, stream, pictures, np.array(kept), turned, self.inputs)
        if protocol.ways > source.variants:
            cause = f"trains on {protocol.ways} classes at a time, but there are {source.variants}"
            raise InputError(field.rpartition(".")[0] if "methods" in field else "methods", cause)
        return source

    def unvalidated(self, protocol: Protocol) -> tuple[str, str] | None:
        classes, ways = self.classes["validation"], self.spec.data.ways
        kept = self._usable(self.own.index, classes, "validation", protocol, "data.shots", [])
        cause = f"is {ways}, but only {len(kept)} classes are left to validate on"
        return ("data.ways", cause) if len(kept) < ways else None

    def sample(self, place: Place) -> Tensor:
        inputs = self.own.on(place.device)
        if inputs.dtype == torch.uint8 or inputs.is_floating_point():
            return super().sample(place)
        # Such as tokens, of which a made-up one might not exist.
        differs = (inputs != inputs[0]).flatten(1).any(1)
        return inputs[[0, int(differs.int().argmax())]]

    def header(self) -> dict[str, Any]:
        return {"white": self.own.index.white}

    def resolved(self) -> dict[str, Any]:
        return {"data.rotations": self.rotations} if self.spec.data.rotations is None else {}

    def _usable(
        self,
        index: PictureIndex,
        classes: list[int],
        split: Split,
        protocol: Protocol,
        field: str,
        notes: list[str],
    ) -> list[int]:
        """The classes that have enough pictures for an episode."""
        need = protocol.shots + protocol.queries
        kept = [c for c in classes if index.counts[c] >= need]
        small = [c for c in classes if index.counts[c] < need]
        if small and (self.spec.data.small_classes == "refuse" or not kept):
            advice = "; `data.small_classes: drop` leaves such classes out" if kept else ""
            raise InputError(
                field,
                f"an episode takes {need} pictures of each class, queries included, but the "
                f"{split} class {index.classes[small[0]]!r} has {index.counts[small[0]]}{advice}",
            )
        if small:
            notes.append(f"Left out {len(small)} {split} classes with under {need} pictures.")
        return kept

    def _unseen(self, notes: list[str]) -> list[int]:
        """The other set's test classes, or all if it names none, less any that were learned."""
        assert self.other
        own, other = self.own.index, self.other.index
        named = [c for c, split in enumerate(other.splits) if split == "test"]
        classes, learned = named or range(len(other.classes)), np.ones(len(own.classes), bool)
        learned[self.classes["test"]] = False
        if self.other.shape == self.own.shape:
            known = np.isin(self.other.digests(), self.own.digests()[learned.repeat(own.counts)])
            starts = np.cumsum(other.counts) - other.counts
            seen = 2 * np.add.reduceat(known.astype(int), starts) > other.counts
            why = "most of whose pictures are"
        else:
            seen = np.isin(other.classes, np.array(own.classes)[learned])
            why = "whose names are"
            notes.append(f"The test pictures were converted to the shape {list(self.inputs)}.")
        kept, name = [c for c in classes if not seen[c]], self.spec.evaluate.dataset
        if count := len(classes) - len(kept):
            notes.append(f"Left out {count} test classes {why} in training or validation too.")
        notes.append(
            f"Tested on {len(kept)} classes of {name!r}." if name else "Tested on other classes."
        )
        return kept


def _split(index: PictureIndex, ways: int) -> dict[Split, list[int]]:
    """The data set's own splits. One that it lacks is taken from the training classes."""
    classes: dict[Split, list[int]] = {"train": [], "validation": [], "test": []}
    positions = {name: position for position, name in enumerate(index.classes)}
    for name in in_fixed_shuffle(index.classes):
        classes[index.splits[positions[name]]].append(positions[name])
    for split, share in HELD_OUT.items():
        count = max(ways, round(share * len(index.classes)))
        if not classes[split] and (split == "test" or len(classes["train"]) - count >= ways):
            classes[split], classes["train"] = classes["train"][:count], classes["train"][count:]
    return classes


@dataclass(frozen=True)
class _Classes(Source):
    """Where they are `turned`, each class counts four times."""

    pictures: PictureSet
    classes: Indices
    turned: bool
    shape: tuple[int, ...]

    @property
    def variants(self) -> int:
        return len(self.classes) * (4 if self.turned else 1)

    @functools.cached_property
    def _counts(self) -> Indices:
        return np.array(self.pictures.index.counts)

    def _examples(self, draws: Draws, tasks: int, place: Place) -> tuple[Tensor, Tensor, Tensor]:
        rngs, ways, counts = draws.generators, self.protocol.ways, self._counts
        each = self.protocol.shots + self.protocol.queries
        chosen = distinct(rngs, np.full((len(rngs), tasks), self.variants), ways)
        turns, classes = chosen // len(self.classes), self.classes[chosen % len(self.classes)]
        offsets = distinct(rngs, counts[classes], each)
        rows = (np.cumsum(counts) - counts)[classes][:, :, None] + offsets.swapaxes(2, 3)
        columns = np.broadcast_arrays(rows, turns[:, :, None], chosen[:, :, None], np.arange(ways))
        table = place.put(np.stack(columns).reshape(4, len(rngs) * tasks, -1))
        x = self.pictures.on(place.device).index_select(0, table[0].flatten())
        if self.turned:
            pixels = _turned_pixels(x.shape[2], place.device).index_select(0, table[1].flatten())
            x = x.flatten(2).gather(2, pixels.expand(-1, x.shape[1], -1)).view(x.shape)
        if x.shape[1:] != self.shape:
            x = _converted(scaled(x, place.dtype), self.shape)
        return torch.unflatten(x, 0, table.shape[1:]), table[3], table[2, :, :ways]


@functools.lru_cache(maxsize=1)
def _turned_pixels(side: int, device: "torch.device") -> Tensor:
    """`[quarter turns, 1, pixel]`: where each pixel comes from."""
    grid = torch.arange(side * side, device=device).view(side, side)
    return torch.stack([grid.rot90(turns) for turns in range(4)]).view(4, 1, -1)


def _converted(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As an upload's pictures are: colour to grey by ITU-R 601, and resized with smoothing."""
    if x.shape[1] == 3 and shape[0] == 1:
        x = 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]
    x = torch.nn.functional.interpolate(x, shape[1:], mode="bilinear", antialias=True)
    return x.expand(-1, *shape).contiguous()
