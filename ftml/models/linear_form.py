"""Predicting many rows from a model that is linear in their columns, without encoding them.

Such a prediction is bound by memory, so it costs as much as the passes that it makes over the
table. NumPy needs four to check and weigh the cells, and a compiled loop needs one. Compiling takes
as long as tens of millions of rows do, so a process compiles only once it has predicted so many.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

COMPILE_AFTER_ROWS, MOST_COMPILED_COLUMNS = 30_000_000, 64
NUMBER, MISSING = -1, -2
"""What a term has in place of a level, if it is a number or the mark of a missing one."""

_bulk_rows = 0


def is_worth_compiling(rows: int, columns: int) -> bool:
    """Counts a request's rows, and says whether to predict them with the compiled loops."""
    global _bulk_rows
    _bulk_rows += rows
    return _bulk_rows > COMPILE_AFTER_ROWS and 0 < columns <= MOST_COMPILED_COLUMNS


@dataclass(frozen=True, eq=False)
class LinearForm:
    """A constant, then a coefficient for each term: a column's number, or the mark of a level."""

    column: Integers
    """Each term's column. The first term is the constant."""
    level: Integers
    """The category that it marks, or `NUMBER` or `MISSING`."""
    shared: Floats
    """The coefficients to which a known task's effects are added."""
    new: Floats
    """The coefficients of a new task."""
    varying: Integers
    """The terms in which tasks differ. The constant is the first."""
    effects: Floats
    """[varying, tasks]"""
    bounds: tuple[float | None, float | None] = (None, None)

    def predict(
        self,
        sources: Sequence[NDArray[Any]],
        tasks: Integers,
        limits: Floats,
        out: Floats,
        compiled: bool,
    ) -> bool:
        """Writes a block's predictions to `out`, and says whether it could.

        It cannot if a cell is missing or past its `limits`, or if only some of the tasks are new.
        """
        distinct = tasks if tasks.strides[0] else tasks[:1]  # One task comes as a broadcast.
        first, last = distinct.min(), distinct.max()
        if first < 0 <= last or last >= self.effects.shape[1]:
            return False
        coefficients = self.new if last < 0 else self.shared.copy()
        if first == last >= 0:
            coefficients[self.varying] += self.effects[:, first]
        numbers, slopes = self.level == NUMBER, np.zeros(len(sources) + 1)
        slopes[self.column[numbers]] = coefficients[numbers]
        columns = tuple(map(_read_only, sources))
        weigh, add_own = _loops() if compiled else (_weigh, _add_own)
        if not weigh(out, columns, slopes, limits):
            return False
        for at in dict.fromkeys(self.column[self.level >= 0].tolist()):
            table = np.zeros(int(limits[1, at]) + 1)
            marks = (self.column == at) & (self.level >= 0)
            table[self.level[marks]] = coefficients[marks]
            out += table.take(sources[at])
        for term, effects in zip(self.varying, self.effects, strict=True) if first < last else ():
            if not term:
                add_own(out, None, effects, tasks)
            elif (level := self.level[term]) != MISSING:
                values = columns[self.column[term]]
                values = values if level == NUMBER else _read_only(values == level)
                add_own(out, values, effects, tasks)
        if self.bounds != (None, None):
            np.clip(out, self.bounds[0], self.bounds[1], out=out)
        return True


def _weigh(out: Floats, columns: tuple[Floats, ...], slopes: Floats, limits: Floats) -> bool:
    """Each row's weighted sum, plus the last of the `slopes`. False if a cell is past a limit."""
    x = np.array(columns).reshape(len(columns), len(out))
    if inside := bool(((limits[0] <= x.min(1)) & (x.max(1) <= limits[1])).all()):
        np.matmul(slopes[:-1], x, out=out)
        out += slopes[-1]
    return inside


def _add_own(out: Floats, values: Floats | None, effects: Floats, tasks: Integers) -> None:
    """Adds each row's task's effect, times its value if it has one."""
    out += effects.take(tasks) if values is None else effects.take(tasks) * values


def _weigh_loop(out: Floats, columns: tuple[Floats, ...], slopes: Floats, limits: Floats) -> bool:
    inside = 0
    for row in range(len(out)):
        total = slopes[len(columns)]
        for at in range(len(columns)):
            value = columns[at][row]
            inside += (limits[0, at] <= value) & (value <= limits[1, at])
            total += slopes[at] * value
        out[row] = total
    return inside == len(out) * len(columns)


def _add_own_loop(out: Floats, values: Floats | None, effects: Floats, tasks: Integers) -> None:
    for row in range(len(out)):
        effect = effects[np.uint64(tasks[row])]
        out[row] += effect if values is None else effect * values[row]


def _read_only(values: NDArray[Any]) -> Floats:
    """Numba indexes a tuple only if all its arrays are of one type, down to their flags."""
    view = np.ascontiguousarray(values, np.float64).view()
    view.flags.writeable = False
    return view


@cache
def _loops() -> tuple[Callable[..., bool], Callable[..., None]]:
    import numba

    return numba.njit(_weigh_loop, nogil=True), numba.njit(_add_own_loop, nogil=True)
