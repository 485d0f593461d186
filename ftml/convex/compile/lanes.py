"""Moving numbers between a lane and the tables that all lanes share, as plain Python.

A lane is one seed or one task. Where several run together in a vector register, an index has a
value for each, and the compiler has its own form of these functions.
"""

import numpy as np
from numpy.typing import DTypeLike

from ftml.convex.arithmetic import Array, each, flat
from ftml.convex.state import NUMBERS, Compilable, ScratchArray, State, within

WIDTH = 8
"""The entries in a SIMD vector, except as `lanes_at_once` says."""
AVX512 = bool(
    {"AVX512F", "X86_V4"} & {*np.show_config("dicts")["SIMD Extensions"].get("found", ())}
)


def lanes_at_once(dtype: DTypeLike) -> int:
    """How many lanes run together in this precision. AVX-512 has room for twice as many float32."""
    return 2 * WIDTH if AVX512 and np.dtype(dtype) == np.float32 else WIDTH


def fetch(array: Array, table: Array, row: int) -> None:
    array = flat(array)
    for j in each(len(array)):
        array[j] = table[row, j]


def put(table: Array, row: int, array: Array) -> None:
    array = flat(array)
    for j in each(len(array)):
        table[row, j] = array[j]


def expect(table: Array, row: int) -> None:
    """Say that this row will be fetched soon."""


def by_lapack(matrix: Array, values: Array) -> bool:
    """Turn a finite symmetric matrix's rows into its eigenvectors, if this lane can call LAPACK."""
    return False


def greatest(count: int) -> int:
    """The greatest among the lanes that run together."""
    return count


def restore(obj: Compilable, state: State, row: int) -> None:
    for name, values in state.named(obj).items():
        whole = NUMBERS.get(type(getattr(obj, name)), "float") != "float"
        setattr(obj, name, int(values[row]) if whole else values[row])


def save(state: State, row: int, obj: Compilable) -> None:
    for name, values in state.named(obj).items():
        values[row] = getattr(obj, name)


def clear(obj: Compilable) -> None:
    """Zero its scratch arrays, and those of the objects that it holds."""
    for value in (value for own in within(obj) for value in vars(own).values()):
        if isinstance(value, ScratchArray):
            value.fill(0)


# An array that is `by_rows` holds a block of rows in each entry. Here a block is one row.


def blocks(array: Array) -> Array:
    """A view with the last axis in blocks, whose length must be a multiple of `WIDTH`."""
    return array


def block_size(array: Array) -> int:
    return 1


def get_row(array: Array, index: int, row: int) -> float:
    """One row's value in the block at this index."""
    value: float = array[index]
    return value


def set_row(array: Array, index: int, row: int, value: float) -> None:
    """Set one row's value in the block at this index."""
    array[index] = value


def across_rows(array: Array, block: float) -> float:
    """The sum over a block's rows, for a lane that holds this array."""
    return block
