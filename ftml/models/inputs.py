"""A table's columns as the numbers that a model reads, converted and checked only once."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.features import Category, Number
from ftml.errors import InputError
from ftml.models.linear_form import LinearForm
from ftml.runtime.threads import one_blas_thread, run_all

Floats = NDArray[np.float64]
Ends = tuple[float, float]

BLOCK_CELLS, LEAST_BLOCK_ROWS = 360_000, 512
"""Rows are predicted in blocks of about this many cells, which stay in the processor's cache."""
BULK_ROWS = 2**13
"""From so many rows, a linear form saves more time than it takes to make."""
_HUGE = 1e15
_FINITE = -sys.float_info.max, sys.float_info.max


class ModelInput:
    """Rows for a model that reads these `columns`, and clips each to its `fences`.

    A model that is given one does not warn of numbers out of range. That is left to its maker.
    """

    def __init__(
        self, frame: pl.DataFrame, columns: Sequence[Number | Category], fences: Sequence[Ends]
    ) -> None:
        self.frame, self.height = frame, frame.height
        self._columns, self._fences = columns, fences
        self._checked = False
        self._far: dict[str, str] = {}

    @cached_property
    def sources(self) -> list[NDArray[Any]]:
        """Each column's numbers, with NaN if missing, or its codes, with −1 if unseen."""
        if not self.height:
            return [np.zeros(0)] * len(self._columns)
        return [column.source(own) for column, own in zip(self._columns, self._given, strict=True)]

    def matrix(self) -> Floats:
        """All the sources as [rows, columns]."""
        x = stacked(self.sources, self.height)
        self._checked = self._checked or self._is_ordinary(x)
        self.out_of_range()
        return x

    def map(self, compute: Callable[[Floats, slice], Floats], *shape: int) -> Floats:
        """The results of `compute(x, rows)` for each block of rows. A row's has this `shape`."""
        result = np.empty((self.height, *shape))
        self._in_blocks(partial(self._compute, compute, result))
        return result

    def map_linear(
        self, compute: Callable[[Floats, slice], Floats], form: LinearForm, tasks: NDArray[np.int64]
    ) -> Floats:
        """As `map`, but by the model's linear form in each block that has only ordinary cells."""
        result, limits = np.empty(self.height), self._limits.clip(-_HUGE, _HUGE)

        def block(at: slice) -> None:
            cells = [source[at] for source in self.sources]
            if not form.predict(cells, tasks[at], limits, result[at]):
                self._compute(compute, result, at)

        self._in_blocks(block)
        return result

    def out_of_range(self) -> dict[str, str]:
        """By column, a sentence on its numbers that lie far outside those of training."""
        if self.height and not self._checked:
            found = ((c.name, self._report(at)) for at, c in enumerate(self._columns))
            self._far = {name: sentence for name, sentence in found if sentence}
            self._checked = True
        return self._far

    def unseen_categories(self) -> dict[str, list[Any]]:
        """By column, the categories that training never saw."""
        return {
            column.name: self._given[at].filter(unseen).unique(maintain_order=True).to_list()
            for at, column in enumerate(self._columns)
            if column.type == "category" and (unseen := self.sources[at] < 0).any()
        }

    def cautions(self, name: str) -> list[str]:
        """A sentence for each of those findings, which begins with the table's `name`."""
        unseen = [
            f"{column!r} has categories that training never saw, such as "
            f"{', '.join(f'{v!r:.60}' for v in values[:5])}. They count as the average one."
            for column, values in self.unseen_categories().items()
        ]
        return [f"{name}: {sentence}" for sentence in (*unseen, *self.out_of_range().values())]

    def _in_blocks(self, work: Callable[[slice], None]) -> None:
        """The work must check each block's cells. Several blocks are shared among the cores."""
        step = max(BLOCK_CELLS // (len(self.sources) + 1), LEAST_BLOCK_ROWS)
        starts = range(0, self.height, step)
        jobs = [partial(work, slice(first, min(first + step, self.height))) for first in starts]
        with one_blas_thread(self.height):
            run_all(jobs)
        self._checked = True

    def _compute(self, compute: Callable[[Floats, slice], Floats], out: Floats, at: slice) -> None:
        x = stacked([source[at] for source in self.sources], at.stop - at.start)
        if not self._is_ordinary(x):
            self.out_of_range()
        out[at] = compute(x, at)

    @cached_property
    def _given(self) -> list[pl.Series]:
        return conversion.named(self.frame, [column.name for column in self._columns])

    @cached_property
    def _limits(self) -> Floats:
        """[2, columns]: the ends between which a cell is ordinary, and needs no remark."""
        near = [
            (0, len(c.levels)) if c.type == "category" else (c.scale and c.bounds) or _FINITE
            for c in self._columns
        ]
        low, high, floor, ceiling = (
            np.array([(*a, *b) for a, b in zip(near, self._fences, strict=True)]).reshape(-1, 4).T
        )
        return np.array([np.maximum(low, floor), np.minimum(high, ceiling)])

    def _is_ordinary(self, x: Floats) -> bool:
        low, high = self._limits
        least, greatest = x.min(0, initial=np.inf), x.max(0, initial=-np.inf)
        return bool(((low <= least) & (greatest <= high)).all())

    def _report(self, at: int) -> str | None:
        column, (low, high), (floor, ceiling) = (
            self._columns[at],
            self._limits.T[at],
            self._fences[at],
        )
        if column.type == "category" or not column.scale:
            return None
        values = self.sources[at]
        if not (np.fmin.reduce(values) < low or np.fmax.reduce(values) > high):
            return None
        clipped = (values < floor) | (values > ceiling)
        if (endless := np.isinf(values) & ~clipped).any():
            raise InputError(column.name, f"row {np.argmax(endless) + 1} is infinite")
        far, cut = np.count_nonzero((values < low) | (values > high)), np.count_nonzero(clipped)
        fate = f"was clipped in {cut:,}" if cut else "its effect is extrapolated"
        return (
            f"{column.name!r} lies far outside its range in training in {far:,} of "
            f"{self.height:,} rows, and {fate}."
        )


def stacked(columns: Sequence[NDArray[Any]], height: int) -> Floats:
    """[rows, columns], with each column contiguous."""
    return np.array(columns, float).reshape(len(columns), height).T
