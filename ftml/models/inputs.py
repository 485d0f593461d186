"""A table's columns as the numbers that a model reads, converted and checked only once."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.features import Category, Number
from ftml.errors import InputError
from ftml.models.formula import RowTasks
from ftml.models.fusion import in_blocks, stacked

Floats = NDArray[np.float64]
Predictor = Callable[[list[NDArray[Any]], RowTasks, Floats], tuple[Floats, NDArray[Any]]]
"""It is called as a `Formula` is."""

_FINITE = -sys.float_info.max, sys.float_info.max


class ColumnLimits:
    """The columns that a model reads, and the `fences` [2, columns] to which it clips them."""

    def __init__(self, columns: Sequence[Number | Category], fences: Floats) -> None:
        self.columns, self.fences = columns, fences
        self.names = [column.name for column in columns]
        near = [(c.type != "category" and c.scale and c.bounds) or _FINITE for c in columns]
        low, high = np.reshape(near, (-1, 2)).T
        self.ordinary = np.array([np.maximum(low, fences[0]), np.minimum(high, fences[1])])[
            ..., None
        ]
        """[2, columns, 1]: the ends between which a cell needs no remark."""

    def hold(self, x: Floats) -> bool:
        """Whether no cell of x [columns, rows] lies beyond the ordinary ends."""
        return not np.count_nonzero((x < self.ordinary[0]) | (x > self.ordinary[1]))


class ModelInput:
    """Rows for a model with these limits.

    A model that is given one does not warn of numbers out of range. That is left to its maker.
    """

    def __init__(self, frame: pl.DataFrame, limits: ColumnLimits) -> None:
        self.frame, self.height = frame, frame.height
        self._columns, self._limits = limits.columns, limits
        self._checked = False
        self._far: dict[str, str] = {}

    @cached_property
    def sources(self) -> list[NDArray[Any]]:
        """Each column's numbers, with NaN if missing, or its codes, with −1 if unseen."""
        if not self.height:
            return [np.zeros(0)] * len(self._columns)
        return list(map(_source, self._columns, self._given))

    def matrix(self) -> Floats:
        """All the sources as [rows, columns], with each column contiguous."""
        self._check(x := stacked(self.sources, self.height))
        self._checked = True
        return x.T

    def map(self, compute: Callable[[Floats, slice], Floats], *shape: int) -> Floats:
        """The results of `compute(x, rows)` for each block of rows. A row's has this `shape`."""
        result = np.empty((self.height, *shape))

        def block(at: slice) -> None:
            self._check(x := stacked([source[at] for source in self.sources], at.stop - at.start))
            result[at] = compute(x.T, at)

        in_blocks(block, self.height, len(self.sources) + 1)
        self._checked = True
        return result

    def evaluate(self, predict: Predictor, tasks: RowTasks) -> tuple[Floats, NDArray[Any]]:
        """What `predict` gives. It checks the cells as it reads them, which saves a pass."""
        values, odd = predict(self.sources, tasks, self._limits.ordinary)
        if len(odd):
            self._check(stacked([source[odd] for source in self.sources], len(odd)))
        self._checked = True
        return values, odd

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
        unseen = []
        for column, values in self.unseen_categories().items():
            shown = ("a missing cell" if v is None else f"{v!r:.60}" for v in values[:5])
            unseen.append(
                f"{column!r} has categories that training never saw, such as {', '.join(shown)}. "
                "They count as the average one."
            )
        return [f"{name}: {sentence}" for sentence in (*unseen, *self.out_of_range().values())]

    def _check(self, x: Floats) -> None:
        if not self._limits.hold(x):
            self.out_of_range()

    @cached_property
    def _given(self) -> list[pl.Series]:
        return conversion.named(self.frame, self._limits.names)

    def _report(self, at: int) -> str | None:
        column, (floor, ceiling) = self._columns[at], self._limits.fences[:, at]
        low, high = self._limits.ordinary[:, at, 0]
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


def _source(column: Number | Category, cells: pl.Series) -> NDArray[Any]:
    """Floats and integers are read where they lie."""
    if column.type == "number" and type(cells.dtype) in (pl.Float64, pl.Int64):
        return cells.to_numpy()
    return column.source(cells)
