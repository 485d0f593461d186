"""Following a function to all the code and constants that it uses, to hash it or to compile it."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from enum import Enum, EnumMeta
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ftml.errors import InputError

LIBRARIES = {"llvmlite", "numba", "numpy", "scipy"} | sys.stdlib_module_names


class Uncompilable(InputError):
    """Numba cannot compile this code, at least in the way that was tried."""

    def __init__(self, cause: str) -> None:
        super().__init__("", cause)


def _followed(value: Any) -> Any:
    """A function or module that is not a library's, or None. A user's `njit` is looked through."""
    value = vars(value).get("py_func", value) if hasattr(type(value), "compile") else value
    if not isinstance(value, FunctionType | ModuleType):
        return None
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    return None if module.partition(".")[0] in LIBRARIES else value


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def names(function: Any) -> list[str]:
    """The globals and attributes that it mentions."""
    return sorted({name for code in _codes(function.__code__) for name in code.co_names})


def is_built_in(value: Any) -> bool:
    return bool((value.__module__ or "").partition(".")[0] == "ftml")


def digest(*values: Any) -> str:
    """A hash of these values as they are in memory. It changes with any code that they reach."""
    return hashlib.sha256(repr(_described(values, [], set())).encode()).hexdigest()[:32]


def _described(value: Any, used: list[str], seen: set[Any]) -> Any:
    if isinstance(value, tuple):
        return [_described(item, used, seen) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, EnumMeta):
        return _described(tuple(value.__members__.items()), used, seen)
    if hasattr(type(value), "ufunc") and hasattr(value, "__wrapped__"):  # From `numba.vectorize`.
        return _described(value.__wrapped__, used, seen)
    if isinstance(value, Enum | str | bytes | int | float | complex | np.generic | None):
        return value
    if (own := _followed(value)) is None:
        return getattr(value, "__name__", type(value).__name__)
    if (mark := (own, *used) if isinstance(own, ModuleType) else own) in seen:
        return own.__name__
    if isinstance(own, ModuleType):
        return _described(tuple(map(vars(own).get, used)), used, seen | {mark})
    return _built_in(own) if is_built_in(own) else _function(own, seen | {mark})


def _function(function: FunctionType, seen: set[Any]) -> Any:
    codes = [(c.co_code, c.co_names, c.co_consts, c.co_argcount) for c in _codes(function.__code__)]
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    used, defaults = (
        names(function),
        (function.__defaults__, *(function.__kwdefaults__ or {}).items()),
    )
    values = (*codes, *cells, defaults, *map(function.__globals__.get, used))
    return function.__name__, _described(values, used, seen)


@cache
def _built_in(function: FunctionType) -> str:
    """ftml's own code does not change while it runs. A notebook's does."""
    return hashlib.sha256(repr(_function(function, {function})).encode()).hexdigest()


def rebound(function: Any, translate: Callable[[Any], Any]) -> FunctionType:
    """A copy that calls `translate(f)` wherever the function calls a function f of plain Python."""
    used = names(function)

    def swap(value: Any, depth: int = 0) -> Any:
        if (own := _followed(value)) is None or depth > 3:
            return value
        if isinstance(own, FunctionType):
            return translate(own)
        module = ModuleType(own.__name__)
        vars(module).update({k: swap(v, depth + 1) for k, v in vars(own).items() if k in used})
        return module

    scope = function.__globals__
    scope = {name: swap(scope[name]) for name in (*used, "__name__") if name in scope}
    cells = tuple(CellType(swap(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    # Numba takes two functions of one name and number for the same, even from two processes.
    copy.__qualname__ = f"{function.__qualname__}_{digest(function)[:8]}"
    return copy
