"""A model's prediction as a sum of parts, each of which is a function of a row's cells and task.

All that does not depend on the row is worked out when a part is made. What is left is written for
`fused`, which compiles it when the rows are many.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from ftml.models.fusion import fused
from ftml.models.fusion.tracing import Array, Columns, dot, lookup, shortened

NUMBER, MISSING = -1, -2
"""What a term has in place of a level, if it is a number or the mark of a missing one."""
NEW = -1
"""The code of a task that the model does not know."""


class RowTasks(NamedTuple):
    """The task of each row, as a key. Keys are looked up only when their rows are predicted."""

    keys: Array
    table: Array | None = None
    """The code of each key from `first` on, with `NEW` at both ends. With none, a key is a code."""
    first: int = 0

    @classmethod
    def all_of(cls, code: int, height: int) -> Self:
        """So many rows of one task. Their keys take no memory."""
        return cls(np.ndarray(height, np.int64, np.array(code), strides=0))

    def code(self, keys: Any) -> Any:
        return keys if self.table is None else lookup(self.table, keys - np.int64(self.first))

    @property
    def codes(self) -> Array:
        return np.asarray(self.code(self.keys))


class Cells(NamedTuple):
    """Some rows as a part is given them."""

    x: Any
    """[columns, rows]. A missing number is at its centre, and an unseen category is −1."""
    missing: Any
    """Which of those were missing, or None if none was."""
    task: Any
    """The code plus 1, so that a new task is 0."""
    known: Any
    """1 for a known task, and 0 for a new one."""


Part = Callable[[Cells], Any]


@dataclass(frozen=True, eq=False)
class TermList:
    """Term j is (value − centre[j]) / scale[j], or 0 where the value is missing or unseen."""

    column: Array
    """−1 for the intercept, which comes first."""
    level: Array
    """The category that it marks, or `NUMBER` or `MISSING`."""
    centre: Array
    scale: Array

    def __len__(self) -> int:
        return len(self.column)

    def only(self, which: Array) -> "TermList":
        """These terms, after the intercept if they lack it."""
        which = np.r_[0, which[which > 0]]
        return TermList(*(a[which] for a in (self.column, self.level, self.centre, self.scale)))

    def values(self, x: Array) -> Array:
        """[terms, rows], from the cells [columns, rows]."""
        result = x.take(self.column, 0) if len(x) else np.empty((len(self), x.shape[1]))
        if len(self.marks):
            result[self.marks] = np.isnan(result[self.marks])
        for column, own in self.categories.items():
            result[own] = np.where(x[column] >= 0, x[column] == self.level[own, None], np.nan)
        result -= self.centre[:, None]
        result *= self._factors
        result[0] = 1
        if math.isnan(np.vdot(result, result)):
            np.putmask(result, np.isnan(result), 0)
        return result

    @cached_property
    def numbers(self) -> Array:
        """The intercept and the terms of numbers."""
        return np.flatnonzero(self.level == NUMBER)

    @cached_property
    def marks(self) -> Array:
        """The terms that mark a missing number."""
        return np.flatnonzero(self.level == MISSING)

    @cached_property
    def categories(self) -> dict[int, Array]:
        """The terms of each column of categories."""
        columns = dict.fromkeys(self.column[self.level >= 0].tolist())
        return {column: np.flatnonzero(self.column == column) for column in columns}

    @cached_property
    def numeric(self) -> Array | slice:
        """The columns of the numbers. A slice, if they are the first, spares NumPy a copy."""
        columns = self.column[self.numbers[1:]]
        return slice(0, len(columns)) if (columns == np.arange(len(columns))).all() else columns

    @cached_property
    def _factors(self) -> Array:
        return 1 / self.scale[:, None]

    def weighted(self, weights: Array, by: str) -> "LinearTerms":
        """Their sum with `weights` [terms, ..., choices], of which a row's cell `by` picks one."""
        raw = (weights.T / self.scale).T
        slopes, jumps, tables = raw.take(self.numbers, 0), raw.take(self.marks, 0), {}
        slopes[0] -= (raw.T @ self.centre).T
        for column, own in self.categories.items():
            # The first entry is an unseen level, and the last stands for any that has no term.
            tables[column] = table = np.zeros((*raw.shape[1:], self.level[own].max() + 3))
            table[..., 0] = (raw[own].T @ self.centre[own]).T
            table[..., self.level[own] + 1] = np.moveaxis(raw[own], 0, -1)
        return LinearTerms(self, by, slopes, jumps, tables)


@dataclass(eq=False)
class LinearTerms:
    """A weighted sum of terms, in the columns' own units."""

    terms: TermList
    by: str
    slopes: Array
    """The constant, and then the slope of each number."""
    jumps: Array
    """What each missing number adds."""
    tables: dict[int, Array]
    """For each column of categories, what each of them adds, as [..., choices, categories]."""

    def __call__(self, cells: Cells) -> Any:
        terms, choice = self.terms, getattr(cells, self.by)
        slopes = lookup(self.slopes, choice)
        total = slopes[0] + dot(slopes[1:], cells.x[terms.numeric])
        if cells.missing is not None and len(self.jumps):
            total += dot(lookup(self.jumps, choice), cells.missing[terms.column[terms.marks]])
        for column, table in self.tables.items():
            size = np.int64(table.shape[-1])
            place = (cells.x[column] + 1).clip(0, size - 1.0).astype(int)
            total += lookup(table.reshape(*table.shape[:-2], -1), choice * size + place)
        return total


@dataclass(eq=False)
class Formula:
    """The sum of some parts. Its arrays are [columns, 1]."""

    centre: Array
    floor: Array
    ceiling: Array
    """Cells are clipped to these."""
    parts: tuple[Part, ...] = ()
    cells: int = 1
    """About how many numbers the parts work on for each row."""

    @classmethod
    def of(cls, terms: TermList, fences: Array, farthest: float = np.inf) -> Self:
        """One with no parts, which clips to `fences` [2, columns] and to so many of the scales."""
        centre, reach = np.zeros(fences.shape[1]), np.full(fences.shape[1], np.inf)
        centre[terms.numeric] = terms.centre[terms.numbers[1:]]
        reach[terms.numeric] = farthest * terms.scale[terms.numbers[1:]]
        centre[list(terms.categories)] = -1
        floor, ceiling = (
            np.maximum(fences[0], centre - reach),
            np.minimum(fences[1], centre + reach),
        )
        return cls(centre[:, None], floor[:, None], ceiling[:, None], cells=len(centre) + 1)

    def plus(self, part: Part, cells: int = 0) -> Self:
        """With one more part, which works on so many more numbers for each row."""
        return type(self)(
            self.centre, self.floor, self.ceiling, (*self.parts, part), self.cells + cells
        )

    def __call__(
        self, columns: Columns, tasks: RowTasks, limits: Array | None = None
    ) -> tuple[Array, Array]:
        """The values [..., rows], and which rows have a cell that is missing or out of bounds.

        The bounds are the `limits` [2, columns, 1] and those for clipping. Few rows break them, so
        all are first taken to need no care, and those few are then done again.
        """
        low, high = self.floor, self.ceiling
        if limits is not None:
            low, high = np.maximum(low, limits[0]), np.minimum(high, limits[1])
        ordinary = partial(self._ordinary, low, high, tasks)
        values, odd = fused(ordinary, columns, tasks.keys, self.cells)
        if len(odd):
            some, keys = [column[odd] for column in columns], tasks.keys[odd]
            values[..., odd] = fused(partial(self._careful, tasks), some, keys, self.cells)[0]
        return values, odd

    def clipped(self, x: Any) -> Any:
        return np.minimum(np.maximum(x, self.floor), self.ceiling)

    def _ordinary(self, low: Array, high: Array, tasks: RowTasks, x: Any, keys: Any) -> Any:
        total = self._sum(x, None, tasks.code(keys))
        return np.where(((low <= x) & (x <= high)).all(0), total, np.nan)

    def _careful(self, tasks: RowTasks, x: Any, keys: Any) -> Any:
        x = np.where(missing := np.isnan(x), self.centre, self.clipped(x))
        return self._sum(x, missing, tasks.code(keys))

    def _sum(self, x: Any, missing: Any, code: Any) -> Any:
        cells = Cells(x, missing, task := code + 1, shortened(np.minimum(task, 1)))
        total, *others = [part(cells) for part in self.parts]
        return sum(others, total)
