"""Tasks as tensors: each seed's stream of them, a span of that stream, and tasks side by side."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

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

    @cached_property
    def blocks(self) -> list["Block"]:
        parts = self.x.split(BLOCK, 1), self.y.split(BLOCK, 2), self.mask.split(BLOCK, 1)
        return [Block.of(*part) for part in zip(*parts, strict=True)]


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
    rows: list[tuple[Tensor, Tensor]]
    """For row i: its y, and ‖x_i‖²/2 followed by ⟨x_i, x_j⟩ for j > i, as [b − i, 1, 1, N]."""

    @classmethod
    def of(cls, x: Tensor, y: Tensor, mask: Tensor) -> "Block":
        gram, y = lanes_last(x @ x.mT), y.permute(2, 1, 0).contiguous()[:, None]
        squares = gram.diagonal().t()[:, None].clone()
        gram.diagonal().div_(2)
        couplings = (row[i:] for i, row in enumerate(gram[:, :, None, None]))
        return cls(x, y, lanes_last(mask)[:, None], squares, list(zip(y, couplings, strict=True)))


def lanes_last(values: Tensor) -> Tensor:
    """[N, ...] to a contiguous [..., N]. torch transposes two axes much faster than three."""
    return values.flatten(1).t().contiguous().view(*values.shape[1:], -1)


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
        sizes = self.sizes.flatten()[lanes, None] - first
        longest = int(sizes.max().clamp(0, count))
        steps = torch.arange(longest, device=lanes.device)
        real = steps < sizes
        positions = (self.starts.flatten()[lanes, None] + first + steps) * real
        rows = self.order.index_select(0, positions.flatten())
        x = self.x.index_select(0, rows).view(len(lanes), longest, self.x.shape[1])
        y = self.y.index_select(0, rows).view(len(lanes), 1, longest)
        if not y.is_floating_point():
            y = (y == torch.arange(self.outputs, device=y.device)[:, None]).to(x.dtype)
        if not real.all():
            x[~real] = 0
        return Tasks(x, y, real.to(x.dtype), lanes // self.sizes.shape[1])

    def buckets(self, lanes: Tensor, budget: int) -> Iterator[tuple[Tensor, Tasks]]:
        """These tasks in groups of like size, each of about `budget` numbers at most.

        Sizes in a group are within a factor of two, which bounds the cost of padding.
        """
        sizes = self.sizes.flatten()[lanes]
        octave = sizes.clamp(min=1).log2().ceil()
        for value in octave.unique():
            members = octave == value
            numbers = (int(sizes[members].max()) + self.outputs) * self.x.shape[1]
            for part in lanes[members].split(max(1, budget // numbers)):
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
        """All its tasks in groups of like size, each with its flat positions in [S, W]."""
        lanes = torch.arange(self.sizes.numel(), device=self.sizes.device)
        return list(self.stream.buckets(lanes, budget=2**62))

    def in_turn(self) -> Iterator[Tasks]:
        """Each of the W tasks in order, with a lane for each seed."""
        lanes = torch.arange(self.sizes.numel(), device=self.sizes.device)
        return map(self.stream.gather, lanes.view_as(self.sizes).t())

    def cut(self, start: int, stop: int) -> "Span":
        if start == 0 and stop >= self.sizes.shape[1]:
            return self
        stream = replace(
            self.stream,
            starts=self.stream.starts[:, start:stop].contiguous(),
            sizes=self.sizes[:, start:stop].contiguous(),
        )
        return Span(stream, self.optimum[:, start:stop], self.first + start)
