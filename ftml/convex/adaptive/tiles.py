"""Tasks of any sizes, walked side by side in chunks of rows with little padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.layout import CACHED_NUMBERS, at_once
from ftml.convex.tasks import Stream, Tasks

CHUNK = 32
# The rows of a chunk that is only summed, which costs nothing in the square of its length.
SUMMED = 256


class Chunk(NamedTuple):
    """Rows from `start` of a tile's first N tasks, in float64: x [N, n, d], y [N, n, K], mask."""

    start: int
    x: Tensor
    y: Tensor
    mask: Tensor

    @classmethod
    def of(cls, tasks: Tasks, start: int = 0) -> "Chunk":
        return cls(start, tasks.x.double(), tasks.y.mT.double(), tasks.mask.double())


@dataclass(frozen=True)
class Tile:
    """Tasks by their flat positions in a stream, longest first."""

    stream: Stream
    lanes: Tensor
    sizes: Tensor

    def chunks(self, most: int = CHUNK) -> Iterator[Chunk]:
        """They double in length up to `most`. Where a task is cut does not depend on the others."""
        sizes, start = self.sizes.tolist(), 0
        while start < sizes[0]:
            while sizes[-1] <= start:
                sizes.pop()
            count = min(max(CHUNK, start), most)
            yield Chunk.of(self.stream.gather(self.lanes[: len(sizes)], start, count), start)
            start += count


def tiles(stream: Stream) -> Iterator[Tile]:
    """The stream's tasks in groups that are small enough to stay in cache."""
    sizes, lanes = stream.sizes.flatten().sort(descending=True, stable=True)
    features, rows = stream.x.shape[1], min(CHUNK, int(sizes[0]))
    numbers = stream.outputs * (features**2 + rows * (features + rows))
    count = max(1, at_once(CACHED_NUMBERS, lanes) // numbers)
    for group in zip(lanes.split(count), sizes.split(count), strict=True):
        yield Tile(stream, *group)


def before_each_row(first: Tensor, sizes: Tensor, directions: Tensor) -> Tensor:
    """`first` [N, K, d] plus the moves of the rows j < i, for each row i: [N, n, K, d].

    A move is its `sizes` [N, n, K] times its `directions` [N, n, K or 1, d].
    """
    terms = first.new_empty(*sizes.shape, first.shape[2])
    terms[:, 0] = first
    torch.mul(sizes[:, :-1, :, None], directions[:, :-1], out=terms[:, 1:])
    return terms.cumsum_(1)
