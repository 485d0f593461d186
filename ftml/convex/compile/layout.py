"""Where an object's attributes lie in a lane's memory.

A lane has a row of float64 `numbers` and a row of `arrays` in its own precision. A table of
`shapes` says where each array starts and how long its axes are. So shapes are data, and a new one
compiles nothing.
"""

import math
import zlib
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.functions import digest, is_built_in
from ftml.convex.state import NUMBERS, Compilable, kept

SCALARS = NUMBERS | {str: "choice"}


class Attribute(NamedTuple):
    name: str
    kind: str
    """float, int, bool, choice, array, rows or object."""
    number: int
    """Its place, or its first, among the object's numbers."""
    shape: int
    """The same among the object's shapes."""
    detail: Any
    """An array's number of axes, or an object's layout."""


class Layout(NamedTuple):
    """All that compiled code depends on. An object's state leads its numbers and its arrays."""

    code: str
    attributes: tuple[tuple[Any, ...], ...]
    """The fields of each `Attribute`."""
    kept: int


class Memory:
    """The first contents of a lane, with so many rows to a block of an array `by_rows`."""

    def __init__(self, obj: Compilable, block: int) -> None:
        self.numbers: list[float] = []
        self.shapes: list[int] = []
        self.contents: list[tuple[int, Array]] = []
        self.size, self._block = 0, block
        self._scratch, self._starts = 0, list[int]()
        self.layout = self._place(obj)
        # Scratch arrays come after all the others, so that an object's own lie together.
        self.size += -self.size % 8
        for start in self._starts:
            self.shapes[start] += self.size
        self.size += self._scratch

    def rows(self, lanes: int, dtype: str) -> tuple[Array, Array, Array]:
        """The numbers and arrays of so many lanes, interleaved, and their shapes."""
        space = np.zeros(self.size * lanes + 16, dtype)
        skip = -space.__array_interface__["data"][0] % 64 // space.itemsize
        arrays = space[skip : skip + self.size * lanes].reshape(self.size, lanes)
        for start, array in self.contents:
            arrays[start : start + array.size] = array.reshape(-1, 1)
        numbers = np.array(self.numbers, float)[:, None].repeat(lanes, 1)
        return numbers, arrays, np.array(self.shapes)

    def _place(self, obj: Compilable) -> Layout:
        number, shape, attributes = len(self.numbers), len(self.shapes), list[Any]()
        (numbers, arrays), own = kept(obj), vars(obj)
        self.shapes += [self.size, sum(own[name].size for name in arrays), self._scratch, 0]
        self._starts.append(shape + 2)
        for name in dict.fromkeys([*numbers, *arrays, *own]):
            value, place = own[name], (len(self.numbers) - number, len(self.shapes) - shape)
            if kind := SCALARS.get(type(value)):
                self.numbers.append(choice(value) if kind == "choice" else value)
                attributes.append((name, kind, *place, None))
            elif isinstance(value, np.ndarray):
                attributes.append((name, self._place_array(value), *place, value.ndim))
            elif isinstance(value, Compilable):
                attributes.append((name, "object", *place, self._place(value)))
        self.shapes[shape + 3] = self._scratch - self.shapes[shape + 2]
        return Layout(code_of(type(obj)), tuple(attributes), len(numbers))

    def _place_array(self, array: Array) -> str:
        if type(array) is np.ndarray:
            self.contents.append((self.size, array))
            self.shapes += [self.size, *array.shape]
            self.size += array.size
            return "array"
        block = self._block if getattr(array, "by_rows", False) else 1
        shape = -(-len(array) // block), *array.shape[1:]
        self._starts.append(len(self.shapes))
        self.shapes += [self._scratch, *shape]
        self._scratch += -(-math.prod(shape) * block // 8) * 8
        return "rows" if block > 1 else "array"


def dtypes_of(data: Any) -> str:
    """All that compiled code depends on in the tables that it is given."""
    return "".join(map(dtypes_of, data)) if isinstance(data, tuple) else data.dtype.char


def choice(text: str) -> int:
    """A string is held as a number, which compiled code can compare with that of a literal."""
    return zlib.crc32(text.encode())


MEMBERS: dict[str, dict[str, Any]] = {}
"""The functions and constants of each class that has been laid out, by their hash."""


def code_of(cls: type) -> str:
    return _built_in_code(cls) if is_built_in(cls) else _code(cls)


def _code(cls: type) -> str:
    members = {
        name: value
        for base in reversed(cls.__mro__)
        if issubclass(base, Compilable) and base is not Compilable
        for name, value in vars(base).items()
        if name[:2] != "__" and isinstance(value, FunctionType | int | float)
    }
    code = f"{cls.__name__}_{digest(*members.items())}"
    MEMBERS[code] = members
    return code


_built_in_code = cache(_code)
