"""Tasks as tensors: each seed's stream of them, a span of that stream, and tasks side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.layout import at_once, even_slices, lanes_last

BLOCK = 16


@dataclass(frozen=True)
class Tasks:
    """N tasks side by side, one to a lane, padded with zero rows, which have no gradient."""

    x: Tensor
    """[N, m, d]"""
    y: Tensor
    """[N, K, m]"""
    mask: Tensor
    """[N, m]: 1 for a row, 0 for padding."""
    seed: Tensor
    """[N]: the position of each lane's seed."""

    def part(self, lanes: slice) -> "Tasks":
        """Adjacent lanes, which share this one's blocks."""
        return _Part(self.x[lanes], self.y[lanes], self.mask[lanes], self.seed[lanes], self, lanes)

    @cached_property
    def blocks(self) -> list["Block"]:
        y, mask = lanes_last(self.y).transpose(0, 1)[:, None], lanes_last(self.mask)[:, None]
        return [
            Block.of(self.x[:, rows], y[rows], mask[rows]) for rows in even_slices(len(y), BLOCK)
        ]


@dataclass(frozen=True)
class _Part(Tasks):
    whole: Tasks
    lanes: slice

    @cached_property
    def blocks(self) -> list["Block"]:
        return [
            Block(x[self.lanes], *(values[..., self.lanes] for values in rest))
            for x, *rest in self.whole.blocks
        ]


class Block(NamedTuple):
    """Some consecutive rows of every task. All but x have the lanes last."""

    x: Tensor
    """[N, b, d]"""
    y: Tensor
    """[b, 1, K, N]"""
    mask: Tensor
    """[b, 1, N]"""
    squares: Tensor
    """‖x_i‖², [b, 1, N]"""
    couplings: Tensor
    """For each row i in turn, ‖x_i‖²/2 and then ⟨x_i, x_j⟩ for j > i: [b (b + 1) / 2, 1, 1, N]."""

    @classmethod
    def of(cls, x: Tensor, y: Tensor, mask: Tensor) -> "Block":
        gram = lanes_last(x @ x.mT)
        squares = gram.diagonal().t()[:, None].clone(memory_format=torch.contiguous_format)
        gram.diagonal().div_(2)
        row, column = torch.triu_indices(len(gram), len(gram), device=x.device)
        couplings = gram.flatten(0, 1).index_select(0, row * len(gram) + column)
        return cls(x, y, mask, squares, couplings[:, None, None])


@dataclass(frozen=True)
class Stream:
    """T tasks for each of S seeds, as indices into one table of rows."""

    x: Tensor
    """[rows, d]"""
    y: Tensor
    """[rows]: values, or class codes, with −1 for a held-out row whose class training never saw."""
    outputs: int
    order: Tensor
    """Rows of the table in the order of play, task after task and seed after seed."""
    starts: Tensor
    """[S, T]: where each task starts in `order`."""
    sizes: Tensor
    """[S, T]"""

    def gather(self, lanes: Tensor, first: int = 0, count: int | None = None) -> Tasks:
        """Up to `count` rows, from the `first`, of the tasks at these flat positions in [S, T]."""
        sizes = self.sizes.flatten().index_select(0, lanes) - first
        shortest, longest = torch.stack(sizes.aminmax()).clamp(0, count).tolist()
        steps = torch.arange(longest, device=lanes.device)
        positions = self.starts.flatten().index_select(0, lanes)[:, None] + (first + steps)
        mask = self.x.new_ones(len(lanes), longest)
        if shortest < longest:
            real = steps < sizes[:, None]
            positions, mask = positions * real, mask * real
        rows = self.order.index_select(0, positions.flatten())
        x = self.x.index_select(0, rows).view(len(lanes), longest, self.x.shape[1])
        y = self.y.index_select(0, rows).view(len(lanes), 1, longest)
        if not y.is_floating_point():
            classes = torch.arange(self.outputs, device=x.device, dtype=x.dtype)[:, None]
            y = torch.eq(y.to(x.dtype), classes, out=x.new_empty(len(x), self.outputs, longest))
        if shortest < longest:
            x *= mask[..., None]
        return Tasks(x, y, mask, lanes // self.sizes.shape[1])

    def buckets(self, lanes: Tensor, budget: int | None = None) -> Iterator[tuple[Tensor, Tasks]]:
        """These tasks in groups of like size, each of about `budget` numbers at most on a CPU.

        Sizes in a group are within a factor of two, which bounds the cost of padding.
        """
        sizes = self.sizes.flatten()[lanes]
        octave = sizes.clamp(min=1).log2().ceil()
        for value in octave.unique():
            members = octave == value
            numbers = (int(sizes[members].max()) + self.outputs) * self.x.shape[1]
            most = max(1, at_once(budget, self.x) // numbers) if budget else len(lanes)
            for part in lanes[members].split(most):
                yield part, self.gather(part)


@dataclass(frozen=True)
class Span:
    """W consecutive tasks of every seed's stream, with their hindsight optima."""

    stream: Stream
    optimum: Tensor
    """[S, W, K, d]"""
    first: int = 0
    """How many tasks came before."""

    @property
    def sizes(self) -> Tensor:
        return self.stream.sizes

    @cached_property
    def buckets(self) -> list[tuple[Tensor, Tasks]]:
        """All its tasks in groups of like size, each with its flat positions in [S, W].

        Within a group, every seed's first task comes before any second task, and so on.
        """
        lanes = torch.arange(self.sizes.numel(), device=self.sizes.device)
        return list(self.stream.buckets(lanes.view_as(self.sizes).t().flatten()))

    def window(self, start: int, stop: int) -> list[tuple[Tensor, Tasks]]:
        """The parts of its `buckets` that hold the tasks from `start` to `stop`, each with its flat
        positions in [stop − start, S].
        """
        return [
            (turns[lanes] - start * len(self.sizes), tasks.part(lanes))
            for tasks, turns, firsts in self._turns
            if (lanes := slice(firsts[start], firsts[stop])).start < lanes.stop
        ]

    @cached_property
    def _turns(self) -> list[tuple[Tasks, Tensor, list[int]]]:
        """Each bucket, with its flat positions in [W, S] and the lane at which each task starts."""
        (seeds, width), found = self.sizes.shape, []
        edges = seeds * torch.arange(width + 1, device=self.sizes.device)
        for lanes, tasks in self.buckets:
            turns = lanes % width * seeds + lanes // width
            found.append((tasks, turns, torch.searchsorted(turns, edges).tolist()))
        return found

    def cut(self, start: int, stop: int) -> "Span":
        if start == 0 and stop >= self.sizes.shape[1]:
            return self
        stream = replace(
            self.stream,
            starts=self.stream.starts[:, start:stop].contiguous(),
            sizes=self.sizes[:, start:stop].contiguous(),
        )
        return Span(stream, self.optimum[:, start:stop], self.first + start)
