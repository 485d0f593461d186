"""The first block's products with its pictures, with the pooling and ReLU that follow them.

The block's convolution has the largest output of the network, which is never written to memory.
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from ftml.fewshot.compile.builder import (
    Builder,
    Index,
    Pointer,
    Value,
    Variable,
    compiled,
    register_bytes,
)
from ftml.fewshot.fast.cpu.pooling import Pool, Pooling, choose, follow, spread

LANES = 8
PLACES = list(itertools.product(range(3), repeat=2))
"""Of the kernel. A filter's taps are in the order of these, and then of the input channels."""


class CompiledPictures:
    """The `PatchProducts` of `layers.first_block`, from `[learners, n, channel, row, column]`.

    They are kept as `[learners, channel, row, column, n]` with a border, and with zeros up to whole
    vectors of pictures. Their mean is taken off, so that the covariance loses no digits. What is
    then left of each tap's mean goes into the shift.
    """

    def __init__(self, pictures: Tensor, stride: int, border: float) -> None:
        learners, count, self._inputs, size, columns = pictures.shape
        if columns != size:
            raise NotImplementedError("only square pictures have compiled layers")
        self._window, side, taps = 3 - stride, -(-size // stride), 9 * self._inputs
        width = -(-count // LANES) * LANES
        self._sizes = side, count, size + 2, width
        self._settings = pictures.dtype, stride, self._inputs
        self._values = pictures.new_zeros(learners, self._inputs, size + 2, size + 2, width)
        own, mean = self._values[..., :count], pictures.mean((1, 3, 4))[..., None, None, None]
        own.copy_(border - mean)
        torch.sub(pictures.movedim(1, 4), mean, out=own[:, :, 1:-1, 1:-1])
        sums = pictures.new_empty(learners, taps, taps + 1)
        compiled(_moments, *self._settings)(self._sizes, sums, self._values)
        moments, self._means = (sums / (side * side * count)).split(taps, 2)
        self.covariance = moments.addcmul(self._means, self._means.mT, value=-1)
        self._choices: Tensor | None = None

    def product(self, filters: Tensor, shift: Tensor) -> Tensor:
        """The first call chooses what pooling and ReLU let through, and later ones follow it."""
        (side, count, *_), (learners, _, channels) = self._sizes, filters.shape
        y = filters.new_empty(learners, *[-(-side // self._window)] * 2, count, channels)
        how = follow
        if self._choices is None:
            how, self._choices = choose, torch.empty_like(y, dtype=torch.uint8)
        shift = shift - (filters * self._means).sum(1)
        function = compiled(_product, *self._settings, channels, how)
        function(self._sizes, self._choices, self._values, y, filters.contiguous(), shift)
        return y

    def adjoint(self, dy: Tensor, d_shift: Tensor) -> Tensor:
        assert self._choices is not None
        sums = dy.new_zeros(len(dy), 9 * self._inputs + 1, dy.shape[4])
        function = compiled(_adjoint, *self._settings, dy.shape[4])
        function(self._sizes, self._choices, self._values, dy, sums)
        d_shift.copy_(sums[:, -1])
        return sums[:, :-1].addcmul(self._means, sums[:, -1:], value=-1)


class _Patches:
    """Where the taps of the convolution lie, from the function's integer arguments."""

    def __init__(self, builder: Builder, stride: int) -> None:
        self.side, self.count, self._size, self.width = builder.integers(4)
        self._stride = stride

    def corner(self, row: Index, column: Index) -> Value:
        return (self._size * row + column) * self.width * self._stride

    def tap(self, channel: Index, row: Index, column: Index) -> Value:
        return ((self._size * channel + row) * self._size + column) * self.width

    def taps(self, channel: Index) -> list[Value]:
        return [self.tap(channel, *place) for place in PLACES]


def _moments(builder: Builder, dtype: torch.dtype, stride: int, inputs: int) -> None:
    """For each tap, the sum of its products with every tap, and last its own sum."""
    patches, taps = _Patches(builder, stride), 9 * inputs

    def corners() -> Iterator[Value]:
        for row in builder.loop(patches.side):
            for column in builder.loop(patches.side):
                corner = patches.corner(row, column)
                for n in builder.loop(patches.width, step=LANES):
                    yield corner + n

    for sums, values in builder.rows(dtype, dtype):
        for tap in map(builder.index, builder.loop(taps)):
            first = values + patches.tap(tap % inputs, tap // inputs // 3, tap // inputs % 3)
            for channel in builder.loop(inputs):
                others = [values + offset for offset in patches.taps(channel)]
                totals = [Variable(builder.full(LANES, 0, dtype)) for _ in range(10)]
                for corner in corners():
                    own = (first + corner).load(LANES)
                    for total, other in zip(totals, others, strict=False):
                        total.value += own * (other + corner).load(LANES)
                    totals[9].value += own
                places = *(channel + n * inputs for n in range(9)), taps
                for total, place in zip(totals, places, strict=True):
                    (sums + tap * (taps + 1) + place).store(total.value.folded(Value.__add__))


def _product(
    builder: Builder, dtype: torch.dtype, stride: int, inputs: int, channels: int, how: Pool
) -> None:
    patches = _Patches(builder, stride)
    pooling = Pooling(builder, 3 - stride, patches.side, patches.count, channels)
    # Eight registers of sums keep the processor's multipliers busy.
    most = 8 // pooling.window**2 * register_bytes() // dtype.itemsize
    offsets = [patches.tap(c, *place) for place in PLACES for c in range(inputs)]
    for choices, values, y, filters, shift in builder.rows(torch.uint8, *[dtype] * 4):
        for row in builder.loop(pooling.pooled_side):
            for pooled, pixels in pooling.windows(row):
                corners = [values + patches.corner(*pixel) for pixel in pixels]
                for start, lanes in builder.vectors(channels, most):
                    for n in builder.loop(patches.count):
                        sums = [(shift + start).load(lanes)] * len(corners)
                        for tap, offset in enumerate(offsets):
                            weights = (filters + tap * channels + start).load(lanes)
                            for place, corner in enumerate(corners):
                                sums[place] += weights * (corner + n + offset).load(lanes, 0)
                        output = pooled + n * channels + start
                        how(sums, y + output, choices + output)


def _adjoint(builder: Builder, dtype: torch.dtype, stride: int, inputs: int, channels: int) -> None:
    """Adds to `[tap, channel]` the sum of each tap times the gradient, and last the gradient's."""
    patches = _Patches(builder, stride)
    pooling = Pooling(builder, 3 - stride, patches.side, patches.count, channels)

    def add_row(row: Index, channel: int, lanes: int, *pointers: Pointer) -> None:
        choices, dy, sums, values = pointers
        targets = [sums + (tap * inputs + channel) * channels for tap in range(9)]
        targets += [sums + 9 * inputs * channels] * (channel == 0)
        offsets = patches.taps(channel)
        totals = [Variable(builder.full(lanes, 0, dtype)) for _ in targets]
        for pooled, pixels in pooling.windows(row):
            for place, pixel in enumerate(pixels):
                corner = values + patches.corner(*pixel)
                taps = [corner + offset for offset in offsets]
                for n in builder.loop(patches.count):
                    d = spread(
                        dy + pooled + n * channels, choices + pooled + n * channels, place, lanes
                    )
                    terms = [*(d * (tap + n).load(lanes, 0) for tap in taps), d]
                    for total, term in zip(totals, terms, strict=False):
                        total.value += term
        for target, total in zip(targets, totals, strict=True):
            target.store(target.load(lanes) + total.value)

    for choices, values, dy, sums in builder.rows(torch.uint8, *[dtype] * 3):
        for row in builder.loop(pooling.pooled_side):
            for start, lanes in builder.vectors(channels, register_bytes() // dtype.itemsize):
                for channel in range(inputs):
                    add_row(row, channel, lanes, choices + start, dy + start, sums + start, values)
