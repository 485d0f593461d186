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


class Compilable:
    """An object whose functions can be compiled, such as a method, a loss or a solver.

    Compiled code sees those of its attributes that are numbers, strings, arrays of floats or other
    such objects. An array belongs to its object, so assigning one copies it.
    """

    given: ClassVar[tuple[str, ...]] = ()
    """Attributes that come from the problem, and so are not part of what is learned."""

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if old is None and "sealed" in vars(self):
            raise AttributeError(f"`{name}` is not a number, array or curve that `start` has set")
        fresh = "by_rows" in vars(value) if type(value) is ScratchArray else False
        if isinstance(value, np.ndarray) and not (value is old or fresh):
            value = np.array(value, float).view(
                ScratchArray if type(old) is ScratchArray else np.ndarray
            )
        elif isinstance(old, float) and type(value) in NUMBERS:
            value = np.float64(value)
        vars(self)[name] = value


class ScratchArray(np.ndarray[Any, Any]):
    """The class that marks an array as working memory, and so as no part of the state."""

    by_rows = False


def scratch(*shape: int, by_rows: bool = False) -> Array:
    """Make an array for working in. It is not saved, and holds zeros when a task begins.

    Args:
        shape: The length of each axis.
        by_rows: For the solvers. Compiled code may then hold several entries of the first axis in
            one SIMD vector.

    Example:
        >>> scratch(2, 3).shape
        (2, 3)
    """
    array = np.zeros(shape).view(ScratchArray)
    array.by_rows = by_rows
    return array


class Curves(Compilable):
    """The numbers that a method records for each task, as attributes with these names.

    A method sets `self.curves` in `start`. What each holds when a task ends is a point of a curve.

    Args:
        names: The name of each curve in the results.

    Example:
        >>> curves = Curves("distance", "step_size")
        >>> curves.distance = 0.5
        >>> print(curves.distance, curves.step_size)
        0.5 0.0
    """

    hidden: tuple[str, ...] = ()
    """Those that mean nothing under the method's present settings, and are not stored."""

    def __init__(self, *names: str) -> None:
        vars(self).update(dict.fromkeys(names, 0.0))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> float: ...


def kept(obj: Compilable) -> tuple[list[str], list[str]]:
    """The names of the numbers and of the arrays that make up its state."""
    numbers, arrays, given = [], [], obj.given
    for name, value in vars(obj).items():
        if (kind := type(value)) in NUMBERS and name not in given:
            numbers.append(name)
        elif kind is np.ndarray:
            arrays.append(name)
    return numbers, arrays


class State(NamedTuple):
    """What an object keeps, with a row for each seed."""

    numbers: Array
    arrays: Array

    @classmethod
    def of(cls, obj: Compilable, seeds: int) -> "State":
        numbers, arrays = ([vars(obj)[name] for name in names] for names in kept(obj))
        rows = np.array(numbers, float), np.concatenate([[], *map(np.ravel, arrays)])
        return cls(*(row[None].repeat(seeds, 0) for row in rows))

    def take(self, seeds: Any) -> "State":
        return State(self.numbers[seeds], self.arrays[seeds])

    def assign(self, seeds: Any, other: "State") -> None:
        self.numbers[seeds], self.arrays[seeds] = other

    def named(self, obj: Compilable) -> dict[str, Array]:
        """Views [seeds, ...] by the names of the object's attributes."""
        numbers, arrays = kept(obj)
        views, start = dict(zip(numbers, self.numbers.T, strict=True)), 0
        for name in arrays:
            array = getattr(obj, name)
            columns = self.arrays[:, start : (start := start + array.size)]
            views[name] = columns.reshape(len(columns), *array.shape)
        return views


def within(obj: Compilable) -> Iterator[Compilable]:
    """The object, and all those that it holds."""
    yield obj
    for value in vars(obj).values():
        if isinstance(value, Compilable):
            yield from within(value)
