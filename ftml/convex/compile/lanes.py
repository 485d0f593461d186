"""Moving numbers between a lane and the tables that all lanes share, as plain Python.

A lane is one seed or one task. Where several run together in a vector register, an index has a
value for each, and the compiler has its own form of these functions.
"""

from ftml.convex.arithmetic import Array, flat
from ftml.convex.parts import NUMBERS, Part, Scratch, State, within


def fetch(array: Array, table: Array, row: int) -> None:
    array = flat(array)
    for j in range(len(array)):
        array[j] = table[row, j]


def put(table: Array, row: int, array: Array) -> None:
    array = flat(array)
    for j in range(len(array)):
        table[row, j] = array[j]


def expect(table: Array, row: int) -> None:
    """Say that this row will be fetched soon."""


def greatest(count: int) -> int:
    """The greatest among the lanes that run together."""
    return count


def restore(part: Part, state: State, row: int) -> None:
    for name, values in state.named(part).items():
        whole = NUMBERS.get(type(getattr(part, name)), "float") != "float"
        setattr(part, name, int(values[row]) if whole else values[row])


def save(state: State, row: int, part: Part) -> None:
    for name, values in state.named(part).items():
        values[row] = getattr(part, name)


def clear(part: Part) -> None:
    """Zero its scratch arrays, and those of the parts that it holds."""
    for value in (value for own in within(part) for value in vars(own).values()):
        if isinstance(value, Scratch):
            value.fill(0)


# An array that is `by_rows` holds a block of rows in each entry. Here a block is one row.


def block_size(array: Array) -> int:
    return 1


def set_row(array: Array, index: int, row: int, value: float) -> None:
    """Set one row's value in the block at this index."""
    array[index] = value


def across_rows(array: Array, block: float) -> float:
    """The sum over a block's rows, for a lane that holds this array."""
    return block
