"""Objects whose functions can be compiled, and the state that they keep from task to task."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ftml.convex.arithmetic import Array

NUMBERS: dict[type, str] = {
    **dict.fromkeys([float, np.float64, np.float32], "float"),
    **dict.fromkeys([int, np.int64, np.int32], "int"),
    **dict.fromkeys([bool, np.bool_], "bool"),
}


class Part:
    """Compiled code sees its numbers, strings, arrays of floats and other parts.

    An array belongs to its part, so assigning one copies it.
    """

    given: ClassVar[tuple[str, ...]] = ()
    """Attributes that come from the problem, and so are not part of what is learned."""

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if old is None and "sealed" in vars(self):
            raise AttributeError(f"`{name}` is not a number, array or curve that `start` has set")
        fresh = "by_rows" in vars(value) if type(value) is Scratch else False
        if isinstance(value, np.ndarray) and not (value is old or fresh):
            value = np.array(value, float).view(Scratch if type(old) is Scratch else np.ndarray)
        elif isinstance(old, float) and type(value) in NUMBERS:
            value = np.float64(value)
        vars(self)[name] = value


class Scratch(np.ndarray[Any, Any]):
    by_rows = False


def scratch(*shape: int, by_rows: bool = False) -> Array:
    """An array for working in. It is not saved, and holds zeros when a task begins.

    Where it is `by_rows`, compiled code may hold several entries of its first axis as one.
    """
    array = np.zeros(shape).view(Scratch)
    array.by_rows = by_rows
    return array


class Curves(Part):
    """The numbers that a method records for each task, as attributes with these names."""

    hidden: tuple[str, ...] = ()
    """Those that mean nothing under the method's present settings, and are not stored."""

    def __init__(self, *names: str) -> None:
        vars(self).update(dict.fromkeys(names, 0.0))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> float: ...


def kept(part: Part) -> tuple[list[str], list[str]]:
    """The names of the numbers and of the arrays that make up its state."""
    numbers, arrays, given = [], [], part.given
    for name, value in vars(part).items():
        if (kind := type(value)) in NUMBERS and name not in given:
            numbers.append(name)
        elif kind is np.ndarray:
            arrays.append(name)
    return numbers, arrays


class State(NamedTuple):
    """What a part keeps, with a row for each seed."""

    numbers: Array
    arrays: Array

    @classmethod
    def of(cls, part: Part, seeds: int) -> "State":
        numbers, arrays = ([vars(part)[name] for name in names] for names in kept(part))
        rows = np.array(numbers, float), np.concatenate([[], *map(np.ravel, arrays)])
        return cls(*(row[None].repeat(seeds, 0) for row in rows))

    def take(self, seeds: Any) -> "State":
        return State(self.numbers[seeds], self.arrays[seeds])

    def assign(self, seeds: Any, other: "State") -> None:
        self.numbers[seeds], self.arrays[seeds] = other

    def named(self, part: Part) -> dict[str, Array]:
        """Views [seeds, ...] by the names of the part's attributes."""
        numbers, arrays = kept(part)
        views, start = dict(zip(numbers, self.numbers.T, strict=True)), 0
        for name in arrays:
            array = getattr(part, name)
            columns = self.arrays[:, start : (start := start + array.size)]
            views[name] = columns.reshape(len(columns), *array.shape)
        return views


def within(part: Part) -> Iterator[Part]:
    """The part, and all those that it holds."""
    yield part
    for value in vars(part).values():
        if isinstance(value, Part):
            yield from within(value)
