"""Drawing episodes. Each draw follows from a seed, a stream and a number, and from nothing else."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ftml.fewshot.lazy import Tensor, torch

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Protocol:
    """The shape of an episode: pictures of each class, and the minibatches of the support set."""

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


def generator(seed: int, stream: Stream, number: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, stream, number])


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
        return inputs.to(dtype).div_(255)
    return inputs.to(dtype) if inputs.is_floating_point() else inputs


@dataclass(frozen=True)
class Examples:
    """`table` is `[row of a bank | quarter turns | label, ...]`."""

    table: Tensor

    @property
    def shape(self) -> "torch.Size":
        return self.table.shape[1:]

    @property
    def rows(self) -> Tensor:
        return self.table[0]

    @property
    def turns(self) -> Tensor:
        return self.table[1]

    @property
    def labels(self) -> Tensor:
        return self.table[2]

    def __getitem__(self, index: tuple[slice | int, ...]) -> "Examples":
        return Examples(self.table[:, *index])


@dataclass(frozen=True)
class Episodes:
    """`support` and `queries` are `[seeds, tasks, n]`; `batches` is `[seeds, tasks, steps, n]`.

    `noise` seeds a network's own randomness, such as dropout.
    """

    support: Examples
    queries: Examples
    batches: Examples
    noise: int

    def chunks(self, most: int) -> Iterator["Episodes"]:
        """Nearly equal parts of at most `most` tasks."""
        tasks = self.support.shape[1]
        parts = -(-tasks // most)
        for part in range(parts):
            index = slice(None), slice(part * tasks // parts, (part + 1) * tasks // parts)
            noise = self.noise + (part << 16)
            yield Episodes(self.support[index], self.queries[index], self.batches[index], noise)


@dataclass(frozen=True)
class Bank:
    """All examples, on the device, each class's adjacent."""

    inputs: Tensor
    counts: Indices
    dtype: "torch.dtype"

    def fetch(self, examples: Examples, turned: bool) -> Tensor:
        """`[learners, n, ...]`, where the learners are all but the last axis of `examples`."""
        inputs = self.inputs.index_select(0, examples.rows.flatten())
        if turned:
            pixels = self._turned_pixels.index_select(0, examples.turns.flatten())
            inputs = inputs.flatten(2).gather(2, pixels.expand(-1, inputs.shape[1], -1))
        return scaled(inputs, self.dtype).view(-1, examples.shape[-1], *self.inputs.shape[1:])

    @functools.cached_property
    def _turned_pixels(self) -> Tensor:
        """`[quarter turns, 1, pixel]`: where each pixel comes from."""
        side = self.inputs.shape[2]
        grid = torch.arange(side * side, device=self.inputs.device).view(side, side)
        return torch.stack([grid.rot90(turns) for turns in range(4)]).view(4, 1, -1)


@dataclass(frozen=True)
class Source:
    """Episodes of one shape from one split. With `rotations`, each class counts four times."""

    bank: Bank
    classes: Indices
    protocol: Protocol
    stream: Stream
    rotations: bool = False

    def fetch(self, examples: Examples) -> Tensor:
        return self.bank.fetch(examples, self.rotations)

    def draw(self, seeds: Sequence[int], numbers: Sequence[int], tasks: int) -> Episodes:
        """For each seed, `tasks` tasks from each of the numbered draws."""
        rngs = [generator(seed, self.stream, number) for seed in seeds for number in numbers]
        drawn = self._draw(rngs, tasks).reshape(3, len(seeds), len(numbers) * tasks, -1)
        table = torch.from_numpy(drawn).to(self.bank.inputs.device, non_blocking=True)
        ways, shots, queries, steps, batch = dataclasses.astuple(self.protocol)
        support, held_out, batches = torch.split(
            table, [ways * shots, ways * queries, steps * batch], -1
        )
        batches = torch.unflatten(batches, -1, (steps, batch))
        noise = hash((seeds[0], int(self.stream), numbers[0])) % 2**62
        return Episodes(Examples(support), Examples(held_out), Examples(batches), noise)

    def _draw(self, rngs: Sequence[np.random.Generator], tasks: int) -> Indices:
        """`[row | turn | label, rng, task, support | queries | batches]`."""
        shape, counts = self.protocol, self.bank.counts
        variants = len(self.classes) * (4 if self.rotations else 1)
        chosen = distinct(rngs, np.full((len(rngs), tasks), variants), shape.ways)
        turns, classes = chosen // len(self.classes), self.classes[chosen % len(self.classes)]
        offsets = distinct(rngs, counts[classes], shape.shots + shape.queries)
        rows = (np.cumsum(counts) - counts)[classes][:, :, None] + offsets.swapaxes(2, 3)
        columns = np.broadcast_arrays(rows, turns[:, :, None], np.arange(shape.ways))
        table = np.stack(columns).reshape(3, len(rngs), tasks, -1)
        order = minibatches(rngs, tasks, shape.ways * shape.shots, shape.steps, shape.batch)
        return np.concatenate([table, np.take_along_axis(table, order[None], -1)], -1)
