"""Drawing episodes. Each draw follows from a seed, a stream and a number, and from nothing else."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ftml.fewshot.plan import Protocol

Indices = NDArray[np.int64]


class Stream(IntEnum):
    WEIGHTS = 0
    TRAIN = 1
    VALIDATION = 2
    TEST = 3
    PREDICT = 4


def generator(seed: int, stream: Stream, number: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, stream, number])


def distinct(rng: np.random.Generator, sizes: Indices, count: int) -> Indices:
    """`[..., count]`: for each size, different numbers below it, uniformly. Floyd's algorithm."""
    tops = sizes[..., None] + np.arange(-count, 0)
    chosen = rng.integers(tops + 1)
    for i in range(1, count):
        taken = (chosen[..., :i] == chosen[..., i, None]).any(-1)
        chosen[..., i] = np.where(taken, tops[..., i], chosen[..., i])
    return rng.permuted(chosen, axis=-1)


def minibatches(rng: np.random.Generator, tasks: int, rows: int, steps: int, batch: int) -> Indices:
    """`[tasks, steps, batch]`: passes over the rows, each in a fresh order, cut into batches."""
    passes = -(-steps * batch // rows)
    order = rng.permuted(np.broadcast_to(np.arange(rows), (tasks, passes, rows)), axis=-1)
    return order.reshape(tasks, passes * rows)[:, : steps * batch].reshape(tasks, steps, batch)


def scaled(inputs: Tensor, dtype: torch.dtype) -> Tensor:
    """Bytes become [0, 1]. Other integers, such as tokens, stay as they are."""
    if inputs.dtype == torch.uint8:
        return inputs.to(dtype).div_(255)
    return inputs.to(dtype) if inputs.is_floating_point() else inputs


@dataclass(frozen=True)
class Examples:
    """Rows of a bank, how far each is turned, and their labels: three tensors of one shape."""

    rows: Tensor
    turns: Tensor
    labels: Tensor

    def __getitem__(self, index: tuple[slice | int, ...]) -> "Examples":
        return Examples(self.rows[index], self.turns[index], self.labels[index])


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
        tasks = self.support.rows.shape[1]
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
    dtype: torch.dtype

    def fetch(self, examples: Examples, turned: bool) -> Tensor:
        """`[learners, n, ...]`, where the learners are the seeds and tasks of `examples`."""
        inputs = self.inputs.index_select(0, examples.rows.flatten())
        if turned:
            turns = examples.turns.reshape(-1, 1, 1, 1)
            inputs = torch.where(turns % 2 == 1, inputs.rot90(1, (2, 3)), inputs)
            inputs = torch.where(turns >= 2, inputs.flip(2, 3), inputs)
        return torch.unflatten(scaled(inputs, self.dtype), 0, (-1, examples.rows.shape[-1]))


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
        starts = np.cumsum(self.bank.counts) - self.bank.counts
        drawn = [
            np.concatenate([self._draw(seed, number, tasks, starts) for number in numbers], 1)
            for seed in seeds
        ]
        table = torch.from_numpy(np.stack(drawn, 1)).to(self.bank.inputs.device)
        ways, shots, queries, steps, batch = dataclasses.astuple(self.protocol)
        support, held_out, batches = torch.split(
            table, [ways * shots, ways * queries, steps * batch], -1
        )
        batches = torch.unflatten(batches, -1, (steps, batch))
        noise = hash((seeds[0], int(self.stream), numbers[0])) % 2**62
        return Episodes(Examples(*support), Examples(*held_out), Examples(*batches), noise)

    def _draw(self, seed: int, number: int, tasks: int, starts: Indices) -> Indices:
        """`[row | turn | label, task, support | queries | batches]`."""
        rng, shape = generator(seed, self.stream, number), self.protocol
        variants = len(self.classes) * (4 if self.rotations else 1)
        chosen = distinct(rng, np.full(tasks, variants), shape.ways)
        turns, classes = chosen // len(self.classes), self.classes[chosen % len(self.classes)]
        offsets = distinct(rng, self.bank.counts[classes], shape.shots + shape.queries)
        rows = starts[classes][:, None] + offsets.transpose(0, 2, 1)
        columns = np.broadcast_arrays(rows, turns[:, None], np.arange(shape.ways))
        table = np.stack(columns).reshape(3, tasks, -1)
        order = minibatches(rng, tasks, shape.ways * shape.shots, shape.steps, shape.batch)
        batches = np.take_along_axis(table, order.reshape(1, tasks, shape.steps * shape.batch), -1)
        return np.concatenate([table, batches], -1)
