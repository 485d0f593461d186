"""Max pooling and ReLU, as loops that the layer before them includes.

The first pass notes for each output which pixel of its window it took, or that ReLU made it zero.
Every later pass follows those choices. Without pooling, a window is one pixel.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ftml.fewshot.compile.builder import Builder, Index, Pointer, Value

NONE = 255
"""The choice where ReLU gave zero."""


@dataclass(frozen=True)
class Pooling:
    """Over `[side, side, count, channels]`. The last windows of an odd side are cut short."""

    builder: Builder
    window: int
    side: Value
    count: Value
    channels: int

    @property
    def pooled_side(self) -> Value:
        return (self.side + (self.window - 1)) // self.window

    def offset(self, row: Index, column: Index, side: Value) -> Value:
        return (side * row + column) * self.count * self.channels

    def windows(self, row: Index) -> Iterator[tuple[Value, list[tuple[Value, Value]]]]:
        """A loop over a row of outputs: each one's offset, and the pixels of its window."""

        def within(corner: Index, step: int) -> Value:
            place = self.builder.index(corner * self.window + step)
            return (place < self.side).select(place, self.side - 1) if step else place

        for column in self.builder.loop(self.pooled_side):
            steps = [divmod(n, self.window) for n in range(self.window**2)]
            pixels = [(within(row, down), within(column, right)) for down, right in steps]
            yield self.offset(row, column, self.pooled_side), pixels

    def pixels(self) -> Iterator[tuple[Value, Value, Value]]:
        """A loop over the inputs: each one's offset, its output's, and its place in the window."""
        window = self.window
        for row in map(self.builder.index, self.builder.loop(self.side)):
            for column in map(self.builder.index, self.builder.loop(self.side)):
                own = self.offset(row, column, self.side)
                pooled = self.offset(row // window, column // window, self.pooled_side)
                place = row % window * window + column % window
                for n in self.builder.loop(self.count * self.channels, step=self.channels):
                    yield own + n, pooled + n, place


def choose(values: list[Value], y: Pointer, choices: Pointer) -> None:
    """Write ReLU of the largest value, and its place. As in torch, the first of equals wins."""
    best, choice = values[0], values[0].like(0)
    for place, value in enumerate(values[1:], 1):
        larger = value > best
        best, choice = larger.select(value, best), larger.select(place, choice)
    y.store((best <= 0).select(0, best))
    choices.store((best <= 0).select(NONE, choice))


def follow(values: list[Value], y: Pointer, choices: Pointer) -> None:
    """Write the value at the place that was chosen before."""
    choice, result = choices.load(values[0].lanes).to(torch.int32), values[0].like(0)
    for place, value in enumerate(values):
        result = choice.equals(place).select(value, result)
    y.store(result)


def spread(dy: Pointer, choices: Pointer, place: Index, lanes: int) -> Value:
    """The gradient that reaches this place of a window."""
    wanted = place.to(torch.int32).repeated(lanes) if isinstance(place, Value) else place
    return choices.load(lanes).to(torch.int32).equals(wanted).select(dy.load(lanes), 0)


Pool = Callable[[list[Value], Pointer, Pointer], None]
