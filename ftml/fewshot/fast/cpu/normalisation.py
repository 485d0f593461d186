"""Batch norm, pooling and ReLU as one layer, in at most three passes over its input.

With z = (x − mean)/σ and `inverse` = 1/σ, batch norm gives scale · z + shift. If d is the gradient
in that, then dx = scale · inverse · (d − mean d − z mean(dz)). The tangent passes differentiate
these two formulas. z takes the place of x in memory, and z_ that of x_.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ftml.fewshot.compile.builder import Builder, Pointer, Value, Variable, compiled, register_bytes
from ftml.fewshot.fast.cpu.pooling import Pool, Pooling, choose, follow, spread
from ftml.fewshot.fast.layers import Layer
from ftml.fewshot.networks.convolutional import NORM_EPSILON


def normalise(window: int, x: Tensor, scale: Tensor, shift: Tensor) -> Layer:
    learners, side, _, count, channels = x.shape
    y = x.new_empty(learners, *[-(-side // window)] * 2, count, channels)
    choices, inverse = torch.empty_like(y, dtype=torch.uint8), torch.empty_like(scale)

    def run(generator: Callable[..., None], result: Tensor, *others: Tensor) -> Tensor:
        function = compiled(_pass, generator, x.dtype, window, channels, len(others))
        function([side, count], choices, x, scale, inverse, result, *others)
        return result

    dy, d_scale, d_shift = yield run(_forward, y, shift)
    x_, scale_, shift_ = yield run(_backward, torch.empty_like(x), dy, d_scale, d_shift)
    stretch = torch.empty_like(scale)
    y_ = run(_forward_tangent, torch.empty_like(y), x_, scale_, shift_, stretch)
    dy_, d_scale_, d_shift_ = yield y_
    given = dy, x_, scale_, stretch, dy_, d_scale_, d_shift_
    yield run(_backward_tangent, torch.empty_like(x), *given)


class _Channels:
    """A few adjacent channels of one learner, to which all the pointers have been moved."""

    def __init__(
        self, pooling: Pooling, lanes: int, choices: Pointer, z: Pointer, *vectors: Pointer
    ) -> None:
        self.pooling, self.lanes, self.choices, self.z = pooling, lanes, choices, z
        self.scale, self.inverse = vectors[0].load(lanes), vectors[1]
        rows = pooling.side * pooling.side * pooling.count
        self.rows = rows.to(z.dtype).repeated(lanes)

    def sums(self, count: int, terms: Callable[..., Sequence[Value]]) -> list[Value]:
        """Of `terms(offset, gradient)` over the inputs. `gradient(dy)` is what reaches one."""
        totals = [Variable(self.scale.like(0)) for _ in range(count)]
        for offset, gradient in self.inputs():
            for total, term in zip(totals, terms(offset, gradient), strict=True):
                total.value += term
        return [total.value for total in totals]

    def inputs(self) -> Iterator[tuple[Value, Callable[[Pointer], Value]]]:
        def gradient(pooled: Value, place: Value, dy: Pointer) -> Value:
            return spread(dy + pooled, self.choices + pooled, place, self.lanes)

        for own, pooled, place in self.pooling.pixels():
            yield own, functools.partial(gradient, pooled, place)

    def pool(self, how: Pool, y: Pointer, value: Callable[[Value], Value]) -> None:
        pooling = self.pooling
        for row in pooling.builder.loop(pooling.pooled_side):
            for pooled, pixels in pooling.windows(row):
                starts = [pooling.offset(*pixel, pooling.side) for pixel in pixels]
                for n in pooling.builder.loop(
                    pooling.count * pooling.channels, 0, pooling.channels
                ):
                    values = [value(start + n) for start in starts]
                    how(values, y + pooled + n, self.choices + pooled + n)

    def read(self, pointer: Pointer, offset: Value | int = 0) -> Value:
        return (pointer + offset).load(self.lanes)


def _pass(
    builder: Builder,
    generator: Callable[..., None],
    dtype: torch.dtype,
    window: int,
    channels: int,
    others: int,
) -> None:
    side, count = builder.integers(2)
    pooling = Pooling(builder, window, side, count, channels)
    for pointers in builder.rows(torch.uint8, *[dtype] * (4 + others)):
        for start, lanes in builder.vectors(channels, 4 * register_bytes() // dtype.itemsize):
            moved = [pointer + start for pointer in pointers]
            generator(_Channels(pooling, lanes, *moved[:4]), *moved[4:])


def _forward(own: _Channels, y: Pointer, shift: Pointer) -> None:
    x, read = own.z, own.read
    mean = own.sums(1, lambda n, _: [read(x, n)])[0] / own.rows
    squares = own.sums(1, lambda n, _: [(centred := read(x, n) - mean) * centred])[0]
    own.inverse.store(inverse := 1 / (squares / own.rows + NORM_EPSILON).sqrt())
    for n, _ in own.inputs():
        (x + n).store((read(x, n) - mean) * inverse)
    own.pool(choose, y, lambda n: read(own.z, n) * own.scale + read(shift))


def _backward(own: _Channels, dx: Pointer, dy: Pointer, d_scale: Pointer, d_shift: Pointer) -> None:
    z, read = own.z, own.read
    total, along = own.sums(2, lambda n, gradient: [d := gradient(dy), d * read(z, n)])
    d_shift.store(total)
    d_scale.store(along)
    gain, a, b = own.scale * read(own.inverse), total / own.rows, along / own.rows
    for n, gradient in own.inputs():
        (dx + n).store(gain * (gradient(dy) - a - read(z, n) * b))


def _forward_tangent(
    own: _Channels, y_: Pointer, x_: Pointer, scale_: Pointer, shift_: Pointer, stretch: Pointer
) -> None:
    """`stretch` becomes the rate of change of σ."""
    z, read = own.z, own.read
    total, along = own.sums(2, lambda n, _: [read(x_, n), read(x_, n) * read(z, n)])
    a, b = total / own.rows, along / own.rows
    stretch.store(b)
    for n, _ in own.inputs():
        (x_ + n).store(read(own.inverse) * (read(x_, n) - a - read(z, n) * b))
    own.pool(
        follow, y_, lambda n: read(z, n) * read(scale_) + read(x_, n) * own.scale + read(shift_)
    )


def _backward_tangent(own: _Channels, dx_: Pointer, *given: Pointer) -> None:
    dy, z_, scale_, stretch, dy_, d_scale_, d_shift_ = given
    z, read = own.z, own.read

    def terms(n: Value, gradient: Callable[[Pointer], Value]) -> list[Value]:
        d, d_ = gradient(dy), gradient(dy_)
        return [d, d * read(z, n), d_, d_ * read(z, n) + d * read(z_, n)]

    sums = own.sums(4, terms)
    d_shift_.store(sums[2])
    d_scale_.store(sums[3])
    a, b, a_, b_ = (total / own.rows for total in sums)
    gain = own.scale * read(own.inverse)
    gain_ = (read(scale_) - gain * read(stretch)) * read(own.inverse)
    for n, gradient in own.inputs():
        moved = gradient(dy_) - a_ - read(z_, n) * b - read(z, n) * b_
        (dx_ + n).store(gain_ * (gradient(dy) - a - read(z, n) * b) + gain * moved)
