"""What every model of a table does, in that table's own names, units and labels."""

import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.conversion import Label
from ftml.data.datasets import ReadOptions
from ftml.data.features import Encoding
from ftml.data.tables import cells
from ftml.data.tables.reading import read_table
from ftml.errors import InputError
from ftml.models.task_index import NEW, UNNAMED, Codes, TaskIndex

if TYPE_CHECKING:
    from ftml.models.explanation import Explanation

TableLike = Any
"""A Polars or pandas frame, a mapping of columns, one row or a list of rows as mappings, the path
of a table, or an array with the model's `columns` in order."""
Adaptation = Literal["mean", "last", "regularised"]
Floats = NDArray[np.float64]

DAMAGED = "this model file is damaged"


class RangeWarning(UserWarning):
    """Some numbers lie far outside those of training, and are clipped or extrapolated."""


class Reported(NamedTuple):
    """Rows of which the caller reports what is out of range, so that the model does not warn."""

    frame: pl.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class TableModel(ABC):
    """It never changes: `adapt`, `update` and `forget` return another model."""

    loss: str
    encoding: Encoding
    task_index: TaskIndex

    @property
    def columns(self) -> list[str]:
        """The columns that it reads. Others in a table are ignored."""
        return [column.name for column in self.encoding.columns]

    @property
    def target(self) -> str:
        return self.encoding.target_column

    @property
    def classes(self) -> list[Label] | None:
        """The labels, in the order of `probabilities`; None for a numeric target."""
        return self.encoding.classes

    @property
    def tasks(self) -> list[str | None]:
        """The names of the tasks that have a fit of their own."""
        return [name for name in self.task_index.names if name != UNNAMED]

    @property
    def has_intervals(self) -> bool:
        return False

    @property
    def has_probabilities(self) -> bool:
        return self._probabilities(pl.DataFrame(), np.zeros(0, np.int64)) is not None

    def predict(self, rows: TableLike) -> NDArray[Any]:
        """A value in the target's units, or the likeliest label, for each row."""
        frame = self._asked(rows)
        return self._predict(frame, self.task_index.codes(frame))

    def probabilities(self, rows: TableLike) -> Floats:
        """[rows, classes], each row summing to 1."""
        frame = self._asked(rows)
        if (found := self._probabilities(frame, self.task_index.codes(frame))) is None:
            cause = f"a model trained with `{self.loss}` has no class probabilities"
            raise InputError("", f"{cause}; train with a loss that gives them, such as `logistic`")
        return found

    def interval(self, rows: TableLike, level: float = 0.9) -> Floats:
        """[rows, 2]: the ends between which each row's target lies with this probability."""
        if not 0 < level < 1:
            raise InputError("level", "must lie between 0 and 1, such as 0.9")
        if self.classes:
            raise InputError("", "classes have no interval; ask for their probabilities")
        frame = self._asked(rows)
        return self._interval(frame, self.task_index.codes(frame), level)

    def adapt(
        self,
        examples: TableLike,
        targets: Iterable[Any] | None = None,
        how: Adaptation | None = None,
    ) -> Self:
        """The model with each task of the examples fitted to them. What tasks share stays as it is.

        `targets` default to the examples' own target column. Examples with no task column are of
        one new task. `how` overrides the run's `evaluate.adapt`.
        """
        if how not in (None, *get_args(Adaptation)):
            raise InputError("how", "must be 'mean', 'last' or 'regularised'")
        frame = self._asked(examples)
        return self._adapt(frame, self._targets(frame, targets), how)

    def update(self, rows: TableLike, targets: Iterable[Any] | None = None) -> Self:
        """The model after more rows of known or new tasks, which also move what the tasks share."""
        raise self._lacks("can be updated")

    @abstractmethod
    def forget(self) -> Self:
        """The model without its tasks' names and fits, to which every task is new."""

    @abstractmethod
    def explain(self) -> "Explanation":
        """The coefficients, how much they vary between tasks, and each task's own."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The content of its file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `ftml.load`. It names the `tasks`, unless you `forget` them first."""
        Path(path).write_bytes(self.to_bytes())

    def has_examples(self, rows: TableLike) -> NDArray[np.bool_]:
        """For each row, whether its task has a fit of its own."""
        known: NDArray[np.bool_] = self.task_index.codes(self._frame(rows)) != NEW
        return known

    def unseen_categories(self, rows: TableLike) -> dict[str, list[Any]]:
        """By column, the categories that training never saw. They count as the average one."""
        known = [column for column in self.encoding.columns if column.type == "category"]
        given = conversion.named(self._frame(rows), [column.name for column in known])
        found = {
            column.name: own.filter(column.source(own) < 0).unique(maintain_order=True).to_list()
            for column, own in zip(known, given, strict=True)
        }
        return {name: values for name, values in found.items() if values}

    def out_of_range(self, rows: TableLike) -> dict[str, str]:
        """By column, a sentence on its numbers that lie far outside those of training."""
        frame, found = self._frame(rows), {}
        given = conversion.named(frame, self.columns) if frame.height else []
        for column, own, fences in zip(self.encoding.columns, given, self._fences, strict=False):
            if column.type == "category" or not column.scale:
                continue
            near = column.bounds or fences
            low, high = max(near[0], fences[0]), min(near[1], fences[1])
            values = column.source(own)
            if np.fmin.reduce(values) < low or np.fmax.reduce(values) > high:
                if (
                    endless := np.isinf(values) & (values >= fences[0]) & (values <= fences[1])
                ).any():
                    raise InputError(column.name, f"row {np.argmax(endless) + 1} is infinite")
                far = np.count_nonzero((values < low) | (values > high))
                cut = np.count_nonzero((values < fences[0]) | (values > fences[1]))
                fate = f"was clipped in {cut:,}" if cut else "its effect is extrapolated"
                found[column.name] = (
                    f"{column.name!r} lies far outside its range in training in {far:,} of "
                    f"{frame.height:,} rows, and {fate}."
                )
        return found

    def read(
        self, path: Path, options: ReadOptions | None = None, notes: list[str] | None = None
    ) -> pl.DataFrame:
        """A file's table. Tasks, categories and labels stay as written, so 1.10 is not 1.1."""
        settings = options or ReadOptions()
        frame = read_table(path, settings, notes)
        return self.as_named(frame, lambda: read_table(path, settings, as_text=True), settings)

    def as_named(
        self, frame: pl.DataFrame, written: Callable[[], pl.DataFrame], options: ReadOptions
    ) -> pl.DataFrame:
        """The frame with the `written` cells for names and labels that were read as numbers."""
        names = [column.name for column in self.encoding.columns if column.type == "category"]
        names += [self.encoding.task_column] if self.encoding.task_column else []
        names += [self.target] if self.classes and isinstance(self.classes[0], str) else []
        given = (conversion.optional(frame, name) for name in names)
        numeric = [c.name for c in given if c is not None and c.dtype.is_numeric()]
        texts = written()[numeric] if numeric else ()
        return frame.with_columns(cells.stripped(c, options) for c in texts if c.dtype == pl.String)

    def __repr__(self) -> str:
        return (
            f"TableModel(method={self._method!r}, target={self.target!r}, "
            f"columns={len(self.columns)}, tasks={len(self.tasks)})"
        )

    @property
    @abstractmethod
    def _method(self) -> str: ...

    @property
    def _fences(self) -> list[tuple[float, float]]:
        """For each column, the ends to which its numbers are clipped."""
        return [
            (c.type != "category" and c.scale and c.bounds) or (-math.inf, math.inf)
            for c in self.encoding.columns
        ]

    @abstractmethod
    def _predict(self, frame: pl.DataFrame, tasks: Codes) -> NDArray[Any]: ...

    @abstractmethod
    def _probabilities(self, frame: pl.DataFrame, tasks: Codes) -> Floats | None: ...

    def _interval(self, frame: pl.DataFrame, tasks: Codes, level: float) -> Floats:
        raise self._lacks("gives intervals")

    @abstractmethod
    def _adapt(self, frame: pl.DataFrame, y: NDArray[Any], how: Adaptation | None) -> Self: ...

    def _lacks(self, ability: str) -> InputError:
        return InputError("", f"only a mixed model {ability}; fit one with `ftml fit`")

    def _frame(self, rows: TableLike) -> pl.DataFrame:
        if isinstance(rows, Reported):
            return rows.frame
        if isinstance(rows, str | os.PathLike):
            return self.read(Path(rows))
        if isinstance(rows, np.ndarray):
            if rows.shape[1:] != (len(self.columns),):
                raise InputError("", f"an array must be [rows, {len(self.columns)}]")
            rows = dict(zip(self.columns, rows.T, strict=True))
        elif isinstance(rows, Mapping) and rows and not any(map(np.ndim, rows.values())):
            rows = [rows]
        return conversion.as_frame(rows)

    def _asked(self, rows: TableLike) -> pl.DataFrame:
        """The rows as a frame, with a warning if any column is out of range."""
        frame = self._frame(rows)
        if not isinstance(rows, Reported) and (found := self.out_of_range(frame)):
            warnings.warn(" ".join(found.values()), RangeWarning, stacklevel=3)
        return frame

    def _targets(self, frame: pl.DataFrame, targets: Iterable[Any] | None) -> NDArray[Any]:
        if targets is None:
            [targets] = conversion.named(frame, [self.target]) if frame.height else [pl.Series()]
        several = isinstance(targets, Iterable) and not isinstance(targets, str)
        y = self.encoding.targets(targets if several else [targets])
        if len(y) != frame.height:
            raise InputError("targets", f"there are {len(y)} for {frame.height} rows")
        return y
