"""The kinds of operation that a recorded meta-iteration is made of, and their loops."""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from ftml.fewshot.compile.builder import (
    Builder,
    Compiled,
    Index,
    Pointer,
    Value,
    Variable,
    compiled,
)
from ftml.fewshot.compile.matmul import Matrix, multiply, transpose

Sizes = tuple[int, ...]


def _exp(x: Value) -> Value:
    """LLVM would call the C library for each entry. In float32 this is 2ⁿ·exp(r) instead."""
    if x.dtype != torch.float32:
        return x.apply("exp")
    n = (x * math.log2(math.e)).apply("rint")
    n = (n < 128).select(n, 127)
    # ln 2 in two parts, of which the first has so few digits that its product is exact.
    r, series = x - n * 0.693359375 + n * 2.1219444005469058e-4, x.like(1 / math.factorial(7))
    for k in reversed(range(7)):
        series = series * r + 1 / math.factorial(k)
    power = ((n > -127).select(n, -127).to(torch.int32) + 127) * 2**23
    return (x < -87).select(0, series * power.reinterpreted(x))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge")},
    "div": operator.truediv,
    "eq": Value.equals,
    "ne": Value.differs,
    "where": Value.select,
    "copy": lambda x: x,
    "sqrt": Value.sqrt,
    "exp": _exp,
    "log": lambda x: x.apply("log"),
    "pow": lambda x, power: x.apply("pow", power),
    # As in torch, these two pass a NaN on, so that a run that diverges is seen to.
    "maximum": lambda x, y: ((x > y) | x.differs(x)).select(x, y),
    "minimum": lambda x, y: ((x < y) | x.differs(x)).select(x, y),
}
BLOCK = 72
"""A large product takes so many rows of each factor at a time, which then stay in the cache."""
DEEPEST = 32
"""Of a fused formula. A sum over hundreds of steps would otherwise keep all its terms in memory."""
NEUTRAL = {"add": 0.0, "maximum": -math.inf, "minimum": math.inf}


@dataclass(eq=False)
class TensorBuffer:
    """The memory of a tensor and its views."""

    size: int
    """In bytes."""
    constant: torch.Tensor | None = None
    """What it holds, if that is the same in every iteration."""


class TensorView(NamedTuple):
    """A tensor's place in its buffer. In a loop over tasks, it moves by `step` for each."""

    buffer: TensorBuffer
    dtype: torch.dtype
    offset: int
    shape: Sizes
    strides: Sizes
    step: int = 0


class Expression(NamedTuple):
    """One of `FUNCTIONS`, of views, numbers and other formulas, which it first converts."""

    name: str
    dtypes: tuple[torch.dtype, ...]
    arguments: tuple[Any, ...]

    def views(self) -> Iterator[TensorView]:
        for argument in self.arguments:
            if isinstance(argument, Expression):
                yield from argument.views()
            elif isinstance(argument, TensorView):
                yield argument

    def depth(self) -> int:
        return 1 + max((a.depth() for a in self.arguments if isinstance(a, Expression)), default=0)

    def replacing(self, change: Callable[[TensorView], Any]) -> "Expression":
        """With `change(view)` in place of each view."""
        arguments = (
            a.replacing(change)
            if isinstance(a, Expression)
            else change(a)
            if type(a) is TensorView
            else a
            for a in self.arguments
        )
        return self._replace(arguments=tuple(arguments))


class Operand(NamedTuple):
    """What stands for a view in a compiled formula: its place among the function's arguments."""

    place: int


@dataclass(frozen=True)
class Operation:
    result: TensorView

    @property
    def operands(self) -> list[TensorView]:
        raise NotImplementedError

    @property
    def written(self) -> list[TensorBuffer]:
        return [self.result.buffer]

    def function(self) -> Compiled:
        raise NotImplementedError

    def arguments(self) -> list[TensorView | int]:
        """Those of `function`, where a view stands for its address."""
        return [self.result, *self.operands]


@dataclass(frozen=True)
class KernelCall(Operation):
    """A function that is compiled already, on one row of each view. It may change any of them."""

    others: tuple[TensorView, ...]
    called: Compiled
    integers: tuple[int, ...]

    @property
    def operands(self) -> list[TensorView]:
        return [self.result, *self.others]

    @property
    def written(self) -> list[TensorBuffer]:
        return [view.buffer for view in self.operands if view.buffer.constant is None]

    def function(self) -> Compiled:
        return self.called

    def arguments(self) -> list[TensorView | int]:
        return [*self.integers, 1, *(part for view in self.operands for part in (view, 0))]


@dataclass(frozen=True)
class Entrywise(Operation):
    """A formula of views that all have the result's shape.

    With a `reduction`, that function combines the values along the axes where the result's stride
    is 0.
    """

    formula: Expression
    reduction: str | None = None

    @property
    def operands(self) -> list[TensorView]:
        return [*dict.fromkeys(self.formula.views())]

    def function(self) -> Compiled:
        views = [self.result, *self.operands]
        formula = self.formula.replacing(lambda view: Operand(views.index(view, 1)))
        axes = _merged(self.result.shape, [view.strides for view in views])
        return compiled(_entrywise, tuple(v.dtype for v in views), axes, formula, self.reduction)

    def absorbing(self, producer: "Entrywise") -> "Entrywise | None":
        """This operation, with the producer's formula where it read the producer's result.

        It is None unless that is read once, as a whole, and with at most its axes reordered.
        """
        if producer.formula.depth() >= DEEPEST:
            return None
        made = producer.result
        read, *others = (view for view in self.formula.views() if view.buffer is made.buffer)
        axes = {axis: n for n, axis in enumerate(zip(made.shape, made.strides, strict=True))}
        order = [axes.get(axis) for axis in zip(read.shape, read.strides, strict=True)]
        found = math.prod(made.shape[n] for n in {*order} if n is not None)
        if others or not math.prod(read.shape) == math.prod(made.shape) == found:
            return None

        def reordered(view: TensorView) -> TensorView:
            strides = tuple(0 if n is None else view.strides[n] for n in order)
            return view._replace(shape=read.shape, strides=strides)

        stored = Expression("copy", (made.dtype,), (producer.formula.replacing(reordered),))
        # An entry of the result must not be written before another entry has read it.
        if any(v.buffer is self.result.buffer and v != self.result for v in stored.views()):
            return None
        return replace(self, formula=self.formula.replacing(lambda v: stored if v == read else v))


class Joining(Entrywise):
    """The copy of one tensor to its part of a concatenation."""


@dataclass(frozen=True)
class MatrixProduct(Operation):
    """`left @ right`. The result and `right` have their columns adjacent."""

    left: TensorView
    right: TensorView

    @property
    def operands(self) -> list[TensorView]:
        return [self.left, self.right]

    def function(self) -> Compiled:
        sizes = *self.result.shape, self.left.shape[1]
        return compiled(_product, self.left.dtype, sizes, self.left.strides, self.right.strides[0])


@dataclass(frozen=True)
class Relayout(Operation):
    """A copy of a matrix whose rows are adjacent, with its columns adjacent."""

    matrix: TensorView

    @property
    def operands(self) -> list[TensorView]:
        return [self.matrix]

    def function(self) -> Compiled:
        return compiled(_relayout, self.matrix.dtype, self.matrix.shape, self.matrix.strides[1])


@dataclass(frozen=True)
class Gather(Operation):
    """`table[rows]`, where the three tensors are contiguous. No index is checked."""

    table: TensorView
    rows: TensorView

    @property
    def operands(self) -> list[TensorView]:
        return [self.table, self.rows]

    def function(self) -> Compiled:
        sizes = math.prod(self.rows.shape), self.table.shape[0], math.prod(self.table.shape[1:])
        return compiled(_gather, self.table.dtype, *sizes)


class _Axis(NamedTuple):
    size: int
    strides: Sizes
    """Of the result, and then of each operand."""

    def cost(self) -> float:
        """Roughly the instructions for one entry, if vectors lie along this axis."""
        lanes = min(self.size, 8)
        scattered = sum(stride > 1 for stride in self.strides)
        return (2 + 2 * lanes * scattered + (not self.strides[0])) / lanes


def _merged(shape: Sizes, strides: Sequence[Sizes]) -> tuple[_Axis, ...]:
    """The fewest axes that visit the same entries. The last is the best one for vectors."""
    found = [_Axis(size, tuple(own)) for size, *own in zip(shape, *strides, strict=True)]
    axes: list[_Axis] = []
    for axis in sorted((a for a in found if a.size > 1), key=lambda a: sum(a.strides)):
        if axes and axis.strides == tuple(axes[-1].size * s for s in axes[-1].strides):
            axes[-1] = axes[-1]._replace(size=axes[-1].size * axis.size)
        else:
            axes.append(axis)
    best = min(axes, key=_Axis.cost, default=_Axis(1, (1,) * len(strides)))
    return *(axis for axis in reversed(axes) if axis is not best), best


def _pointers(builder: Builder, *dtypes: torch.dtype) -> list[Pointer]:
    return [*map(builder.pointer, builder.integers(len(dtypes)), dtypes)]


def _entrywise(
    builder: Builder,
    dtypes: tuple[torch.dtype, ...],
    axes: tuple[_Axis, ...],
    formula: Expression,
    reduction: str | None,
) -> None:
    *outer, inner = axes
    reduced = [axis for axis in outer if not axis.strides[0]]

    def visits(pointers: list[Pointer], axes: Sequence[_Axis]) -> Iterator[list[Pointer]]:
        if not axes:
            yield pointers
            return
        for n in builder.loop(axes[0].size):
            moved = [p + n * stride for p, stride in zip(pointers, axes[0].strides, strict=True)]
            yield from visits(moved, axes[1:])

    def vectors(pointers: list[Pointer]) -> Iterator[tuple[list[Pointer], int]]:
        for n, lanes in builder.vectors(inner.size, 8 if max(inner.strides) > 1 else 32):
            yield [p + n * stride for p, stride in zip(pointers, inner.strides, strict=True)], lanes

    def value(term: Any, dtype: torch.dtype, pointers: list[Pointer], lanes: int) -> Value:
        if isinstance(term, Operand):
            return pointers[term.place].load(lanes, inner.strides[term.place]).to(dtype)
        if not isinstance(term, Expression):
            return builder.full(lanes, term, dtype)
        arguments = zip(term.arguments, term.dtypes, strict=True)
        return FUNCTIONS[term.name](*(value(*a, pointers, lanes) for a in arguments)).to(dtype)

    def combined(pointers: list[Pointer], lanes: int) -> Value:
        if reduction is None or not reduced:
            return value(formula, dtypes[0], pointers, lanes)
        total = Variable(builder.full(lanes, NEUTRAL[reduction], dtypes[0]))
        for own in visits(pointers, reduced):
            total.value = FUNCTIONS[reduction](total.value, value(formula, dtypes[0], own, lanes))
        return total.value

    for pointers in visits(_pointers(builder, *dtypes), [a for a in outer if a.strides[0]]):
        if reduction is None or inner.strides[0]:
            for own, lanes in vectors(pointers):
                own[0].store(combined(own, lanes), inner.strides[0])
            continue
        combine = FUNCTIONS[reduction]
        total = Variable(builder.full(1, NEUTRAL[reduction], dtypes[0]))
        for own, lanes in vectors(pointers):
            total.value = combine(total.value, combined(own, lanes).folded(combine))
        pointers[0].store(total.value)


def _product(
    builder: Builder, dtype: torch.dtype, sizes: tuple[int, int, int], strides: Sizes, down: int
) -> None:
    result, left, right = _pointers(builder, dtype, dtype, dtype)
    (rows, columns, depth), a, b = sizes, Matrix(left, *strides), Matrix(right, down)

    def terms(top: Index, first: Index, column: Index, _: int) -> list[tuple[Matrix, Matrix]]:
        return [(a.part(top, first), b.part(first, column))]

    for first, count in builder.pieces(depth, BLOCK):
        for top, height in builder.pieces(rows, BLOCK):
            block, own = Matrix(result, columns).part(top, 0), functools.partial(terms, top, first)
            adds = builder.index(first) > 0 if depth > BLOCK else None
            multiply(builder, block, (height, columns, count), own, adds)


def _relayout(builder: Builder, dtype: torch.dtype, shape: Sizes, across: int) -> None:
    result, matrix = _pointers(builder, dtype, dtype)
    transpose(builder, Matrix(result, shape[1]), Matrix(matrix, across), shape[1], shape[0])


def _gather(builder: Builder, dtype: torch.dtype, count: int, height: int, width: int) -> None:
    result, table, rows = _pointers(builder, dtype, dtype, torch.int64)
    for n in builder.loop(count):
        index = (rows + n).item()
        row = table + (index < 0).select(index + height, index) * width
        for start, lanes in builder.vectors(width, 32):
            (result + n * width + start).store((row + start).load(lanes))
