"""A 3×3 convolution and its two adjoints, each as a list of small matrix products.

Taps that would only read the padding are not on the list, which saves a third on a small picture.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.fewshot.compile.builder import Builder, Index, Pointer, Value, compiled
from ftml.fewshot.compile.matmul import Matrix, multiply, panel_width, transpose
from ftml.fewshot.fast.layers import Layer

Pairs = Callable[[], Iterator[list[Value]]]
Terms = Iterator[tuple[Matrix, Matrix]]

ROWS_IN_CACHE = 64
"""The rows of activations that a weight's gradient takes at a time, to stay in the first cache."""


def convolve(stride: int, x: Tensor, weight: Tensor) -> Layer:
    """The layer. It has as many outputs as inputs, and pads with one zero all round."""
    learners, side, _, count, channels = x.shape
    lists, sizes = _lists(side, stride, count), (x.dtype, count, channels)
    smaller = learners, *[-(-side // stride)] * 2, count, channels

    def forward(x: Tensor, weight: Tensor, y: Tensor | None = None) -> Tensor:
        return run(lists.outputs, True, x, weight, y, smaller)

    def to_input(dy: Tensor, weight: Tensor, dx: Tensor | None = None) -> Tensor:
        return run(lists.inputs, False, dy, weight, dx, x.shape)

    def run(
        sums: Tensor,
        transposed: bool,
        given: Tensor,
        weight: Tensor,
        onto: Tensor | None,
        shape: tuple[int, ...],
    ) -> Tensor:
        result = given.new_empty(shape) if onto is None else onto
        packed = given.new_empty(1, 9 * channels * channels)
        function = compiled(_with_weights, *sizes, transposed)
        function([onto is not None], result, given, weight, packed, sums)
        return result

    def to_weight(dy: Tensor, x: Tensor, d_weight: Tensor, adds: bool = False) -> None:
        compiled(_to_weights, *sizes)([adds], d_weight, dy, x, lists.weights)

    dy, d_weight = yield forward(x, weight)

    to_weight(dy, x, d_weight)
    x_, weight_ = yield to_input(dy, weight)

    dy_, d_weight_ = yield forward(x, weight_, forward(x_, weight))

    to_weight(dy_, x, d_weight_)
    to_weight(dy, x_, d_weight_, adds=True)
    yield to_input(dy, weight_, to_input(dy_, weight))


class _Lists(NamedTuple):
    """The products that make up each output pixel, each input pixel, and each tap's gradient."""

    outputs: Tensor
    inputs: Tensor
    weights: Tensor


@functools.lru_cache(maxsize=256)
def _lists(side: int, stride: int, count: int) -> _Lists:
    smaller, together = -(-side // stride), max(1, ROWS_IN_CACHE // count)
    outputs: list[list[tuple[int, int]]] = [[] for _ in range(smaller**2)]
    inputs: list[list[tuple[int, int]]] = [[] for _ in range(side**2)]
    weights = defaultdict(list, {(0, tap): list[tuple[int, int]]() for tap in range(9)})
    for output in range(smaller**2):
        for tap in range(9):
            row, column = output // smaller * stride + tap // 3, output % smaller * stride + tap % 3
            if 1 <= row <= side and 1 <= column <= side:
                pixel = (row - 1) * side + column - 1
                outputs[output].append((pixel, tap))
                inputs[pixel].append((output, tap))
                weights[output // together, tap].append((output, pixel))
    return _Lists(
        _table([(pixel, False, terms) for pixel, terms in enumerate(outputs)]),
        _table([(pixel, False, terms) for pixel, terms in enumerate(inputs)]),
        _table([(tap, part > 0, terms) for (part, tap), terms in sorted(weights.items())]),
    )


def _table(sums: list[tuple[int, bool, list[tuple[int, int]]]]) -> Tensor:
    """The number of sums; for each its target, whether it adds, and its span; then the terms."""
    heads, terms = [len(sums)], list[int]()
    for target, adds, pairs in sums:
        start = 1 + 4 * len(sums) + len(terms)
        heads += target, adds, start, start + 2 * len(pairs)
        terms += (number for pair in pairs for number in pair)
    return torch.tensor([heads + terms], device="cpu")


def _with_weights(
    builder: Builder, dtype: torch.dtype, count: int, channels: int, transposed: bool
) -> None:
    """Each pixel of the result is a sum of the given pixels, each times a tap's matrix.

    The weights are first packed as `[panel, tap, depth, lane]`, the order in which they are read.
    """
    (adds,), pixel = builder.integers(1), count * channels
    width = panel_width(dtype.itemsize)

    def panel(packed: Pointer, tap: Index, column: Index, lanes: int) -> Matrix:
        return Matrix(packed + column * (9 * channels) + tap * (channels * lanes), lanes)

    def terms(pairs: Pairs, given: Pointer, packed: Pointer, column: Index, lanes: int) -> Terms:
        for source, tap in pairs():
            yield Matrix(given + source * pixel, channels), panel(packed, tap, column, lanes)

    for result, given, weight, packed, table in builder.rows(*[dtype] * 4, torch.int64):
        for column, lanes in builder.vectors(channels, width):
            for tap in builder.loop(9):
                part = panel(packed, tap, column, lanes)
                taps = Matrix(weight + tap * channels, 9 * channels)
                if transposed:
                    transpose(builder, part, taps.part(column, 0), lanes, channels)
                    continue
                for k in builder.loop(channels):
                    part.at(k, 0).store(taps.at(k, column).load(lanes))

        for target, _, pairs in _sums(builder, table):
            y, own = result + target * pixel, functools.partial(terms, pairs, given, packed)
            multiply(builder, Matrix(y, channels), (count, channels, channels), own, adds > 0)


def _to_weights(builder: Builder, dtype: torch.dtype, count: int, channels: int) -> None:
    """Each tap's gradient is a sum of dyᵀx over the pairs of pixels that it joins."""
    (adds,), pixel = builder.integers(1), count * channels

    def terms(pairs: Pairs, dy: Pointer, x: Pointer, column: Index, _: int) -> Terms:
        for output, source in pairs():
            left = Matrix(dy + output * pixel, 1, channels)
            yield left, Matrix(x + source * pixel + column, channels)

    for d_weight, dy, x, table in builder.rows(*[dtype] * 3, torch.int64):
        for tap, more, pairs in _sums(builder, table):
            result = Matrix(d_weight + tap * channels, 9 * channels)
            own = functools.partial(terms, pairs, dy, x)
            multiply(builder, result, (channels, channels, count), own, (adds | more) > 0)


def _sums(builder: Builder, table: Pointer) -> Iterator[tuple[Value, Value, Pairs]]:
    """A loop over a table's sums: each one's target, whether it adds, and a loop over its terms."""

    def pairs(first: Value, last: Value) -> Iterator[list[Value]]:
        for term in builder.loop(last, first, 2):
            yield (table + term).items(2)

    for n in builder.loop(table.item()):
        target, adds, first, last = (table + n * 4 + 1).items(4)
        yield target, adds, functools.partial(pairs, first, last)
