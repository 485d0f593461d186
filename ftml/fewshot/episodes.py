"""Drawing episodes. Each draw follows from a seed, a stream and a number, and from nothing else."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ftml.fewshot.lazy import Tensor, torch

Indices = NDArray[np.int64]

PADDING = -(2**60)
UNSEEN = -1
"""The label of a held-out query whose class no training task has: always wrong, with no loss."""


@dataclass(frozen=True)
class Protocol:
    """The shape of an episode: examples of each class, and the minibatches of the support set.

    Other tasks than of pictures count as one way.
    """

    ways: int
    shots: int
    queries: int
    steps: int
    batch: int


class Stream(IntEnum):
    WEIGHTS = 0
    TRAIN = 1
    VALIDATION = 2
    TEST = 3
    PREDICT = 4


def noise(seed: int, stream: Stream, number: int) -> int:
    """A seed for torch, and so for a network's own randomness, such as dropout."""
    return hash((seed, int(stream), number)) % 2**62


def generator(seed: int, stream: Stream, number: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, stream, number])


@dataclass(frozen=True)
class Draws:
    """Each of the numbered draws of a stream, for each seed in turn."""

    seeds: Sequence[int]
    stream: Stream
    numbers: Sequence[int]

    @cached_property
    def generators(self) -> list[np.random.Generator]:
        return [generator(seed, self.stream, n) for seed in self.seeds for n in self.numbers]

    def uniform(self, count: int) -> NDArray[np.float64]:
        """`[draws, count]` numbers in [0, 1), far sooner than from a generator for each draw.

        A seed has one long sequence, of which a draw's number selects a stretch.
        """
        first, parts = min(self.numbers), []
        rows = np.array(self.numbers) - first
        for seed in self.seeds:
            bits = np.random.PCG64([seed, self.stream, 0, 1]).advance(first * count)
            parts.append(np.random.Generator(bits).random((rows.max() + 1, count))[rows])
        return np.concatenate(parts)


def distinct(rngs: Sequence[np.random.Generator], sizes: Indices, count: int) -> Indices:
    """`[rng, ..., count]`: for each size, different numbers below it, uniformly (Floyd)."""
    tops = sizes[..., None] + np.arange(-count, 0)
    chosen = np.stack([rng.integers(own) for rng, own in zip(rngs, tops + 1, strict=True)])
    for i in range(1, count):
        taken = (chosen[..., :i] == chosen[..., i, None]).any(-1)
        chosen[..., i] = np.where(taken, tops[..., i], chosen[..., i])
    return _shuffled(rngs, chosen)


def minibatches(
    rngs: Sequence[np.random.Generator], tasks: int, rows: int, steps: int, batch: int
) -> Indices:
    """`[rng, tasks, steps × batch]`: passes over the rows, each in a fresh order."""
    passes = -(-steps * batch // rows)
    order = _shuffled(rngs, np.tile(np.arange(rows), (len(rngs), tasks, passes, 1)))
    return order.reshape(len(rngs), tasks, passes * rows)[..., : steps * batch]


def _shuffled(rngs: Sequence[np.random.Generator], numbers: Indices) -> Indices:
    for rng, own in zip(rngs, numbers, strict=True):
        rng.permuted(own, axis=-1, out=own)
    return numbers


def scaled(inputs: Tensor, dtype: "torch.dtype") -> Tensor:
    """Bytes become [0, 1]. Other integers, such as tokens, stay as they are."""
    if inputs.dtype == torch.uint8:
        return inputs.to(dtype) / 255
    return inputs.to(dtype) if inputs.is_floating_point() else inputs


class Episodes(NamedTuple):
    """Tasks as tensors, on leading axes that they share. Pictures are still bytes.

    Where tasks have unequal numbers of queries, those that only fill up have the label `PADDING`.
    """

    x: Tensor
    y: Tensor
    order: Tensor
    """`[..., steps, batch]`: the rows of `x` in each step."""
    query_x: Tensor
    query_y: Tensor
    classes: Tensor

    def at(self, index: Any) -> "Episodes":
        return Episodes(*(part[index] for part in self))


class Place(NamedTuple):
    device: "torch.device"
    dtype: "torch.dtype"

    def put(self, array: NDArray[Any]) -> Tensor:
        """Real numbers take the run's type."""
        tensor = torch.from_numpy(array)
        dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(dtype).to(self.device, non_blocking=True)


@dataclass(frozen=True)
class Source(ABC):
    """Episodes of one shape from one split."""

    protocol: Protocol
    stream: Stream

    @property
    def count(self) -> int | None:
        """How many episodes there are, if they are fixed and not drawn."""
        return None

    @property
    def variants(self) -> int:
        """How many classes of pictures there are to draw, with their turns."""
        return 0

    def draw(
        self, seeds: Sequence[int], numbers: Sequence[int], tasks: int, place: Place
    ) -> Episodes:
        """`[seeds, numbers × tasks, ...]`: so many tasks from each of the numbered draws."""
        draws = Draws(seeds, self.stream, numbers)
        x, y, classes = self._examples(draws, tasks, place)
        ways, shots, _, steps, batch = dataclasses.astuple(self.protocol)
        given, lead = ways * shots, (len(seeds), len(numbers) * tasks)
        if batch == given or not steps:
            order = torch.arange(batch, device=place.device).expand(*lead, steps, batch)
        else:
            order = place.put(minibatches(draws.generators, tasks, given, steps, batch).copy())
        x, y, classes = (part.unflatten(0, lead) for part in (x, y, classes))
        order = order.view(*lead, steps, batch)
        return Episodes(
            x[:, :, :given], y[:, :, :given], order, x[:, :, given:], y[:, :, given:], classes
        )

    @abstractmethod
    def _examples(self, draws: Draws, tasks: int, place: Place) -> tuple[Tensor, Tensor, Tensor]:
        """x, y and classes, `[draws × tasks, ...]`. A task's support comes before its queries."""
