"""Recording what a function does to rows, and the operations that it needs beyond NumPy's own."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = list[Array] | Array


class Step(NamedTuple):
    """One operation. It holds no number of the model's, so models of one shape share their code."""

    name: str
    operands: tuple[int, ...]
    """The places of earlier steps."""
    setting: Hashable


class Stored(NamedTuple):
    """Where something lies in the tape's words, and its shape for one row."""

    place: int
    shape: tuple[int, ...]
    whole: bool


class Tape:
    """The steps of a function, and the 8-byte words that they read: constants and addresses."""

    def __init__(self) -> None:
        self.steps, self.words, self.constants = list[Step](), bytearray(), 0
        self._addressed: list[Array] = []  # They must outlive the loop.

    @classmethod
    def of(cls, function: Callable[..., Any], columns: Columns, keys: Array) -> Self:
        """The tape of `function(x, keys)`. A single key is that of every row."""
        tape = cls()
        x = tape.record("stack", *(tape.record("column", setting=tape.address(c)) for c in columns))
        own = keys if len(keys) == 1 else tape.record("keys", setting=tape.address(keys))
        tape.record("result", function(x, own))
        return tape

    def record(self, name: str, *operands: Any, setting: Hashable = None) -> "Traced":
        places = [(o if isinstance(o, Traced) else self._constant(o)).place for o in operands]
        self.steps.append(Step(name, tuple(places), setting))
        return Traced(self, len(self.steps) - 1)

    def address(self, array: Array) -> Stored:
        """Keeps the address and the length of an array [entries, ...]."""
        self._addressed.append(array := _in_words(array))
        self.constants += math.prod(array.shape[1:])
        place = self._append(np.array([array.ctypes.data, len(array)], np.int64))
        return Stored(place, array.shape[1:], array.dtype != float)

    def _constant(self, value: Any) -> "Traced":
        if type(value) is int:
            return self.record("integer", setting=value)
        array = _in_words(value)
        self.constants += array.size
        stored = Stored(self._append(array), array.shape[:-1], array.dtype != float)
        return self.record("constant", setting=stored)

    def _append(self, array: Array) -> int:
        self.words += array.tobytes()
        return len(self.words) // 8 - array.size


def _in_words(values: Any) -> Array:
    return np.ascontiguousarray(values, float if np.asarray(values).dtype.kind == "f" else np.int64)


class Traced(NDArrayOperatorsMixin):
    """A stand-in for an array [..., rows], whose operations are recorded instead of done."""

    def __init__(self, tape: Tape, place: int) -> None:
        self.tape, self.place = tape, place

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        return self.tape.record(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, named: Any) -> Any:
        return self.tape.record(function.__name__, *operands)

    def __getitem__(self, index: int | slice | Array) -> "Traced":
        if isinstance(index, slice):
            return self.tape.record("slice", self, setting=(index.start, index.stop))
        chosen = index if isinstance(index, int) else tuple(index.tolist())
        return self.tape.record("choose", self, setting=chosen)

    def clip(self, low: Any, high: Any) -> Any:
        return self.tape.record("minimum", self.tape.record("maximum", self, low), high)

    def astype(self, kind: type[int]) -> "Traced":
        return self.tape.record("truncate", self)

    def all(self, axis: int) -> "Traced":
        return self.tape.record("all", self, setting=axis)


def lookup(table: Array, index: Any) -> Any:
    """`table[..., index]`. An index beyond either end counts as that end."""
    if not isinstance(index, Traced):
        return table.take(index, -1, mode="clip")
    stored = index.tape.address(np.moveaxis(table, -1, 0))
    return index.tape.record("lookup", index, setting=stored)


def dot(weights: Any, x: Any) -> Any:
    """The sum over terms of `weights` [terms, ..., rows] times `x` [terms, rows]."""
    if isinstance(x, Traced):
        return x.tape.record("dot", weights, x)
    if weights.shape[-1] == 1:
        return weights[..., 0].T @ x
    return np.einsum("t...n,tn->...n", weights, x)


def count_below(knots: Array, x: Any) -> Any:
    """How many of at most 255 knots lie below each x. For so few, that beats a binary search."""
    below = knots[:, None] < x
    if isinstance(below, Traced):
        return below.tape.record("count", below)
    return below.view(np.uint8).sum(0, np.uint8).astype(np.intp)


def summed(term: Callable[[Any], Any], most: Any, like: Any) -> Any:
    """The sum of `term(j)` for j from 0 to the greatest of `most`, for the rows of `like`.

    A row's terms beyond its own `most` must be 0.
    """
    if not isinstance(like, Traced):
        return term(np.arange(np.max(most, initial=0))[:, None]).sum(0)
    return like.tape.record("end", term(like.tape.record("begin", most)))


def shortened(index: Any) -> Any:
    """One entry in place of all the rows' if they are equal, which spares NumPy its look-ups."""
    if isinstance(index, Traced) or len(index) < 2 or np.count_nonzero(index != index[:1]):
        return index
    return index[:1]
