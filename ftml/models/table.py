"""What every model of a table does, in that table's own names, units and labels."""

import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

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
from ftml.models.formula import NEW, RowTasks
from ftml.models.inputs import ColumnLimits, Floats, ModelInput
from ftml.models.task_index import UNNAMED, Codes, TaskIndex

if TYPE_CHECKING:
    from ftml.models.explanation import Explanation

TableLike = Any
"""A Polars or pandas frame, a mapping of columns, one row or a list of rows as mappings, the path
of a table, or an array with the model's `columns` in order."""
Adaptation = Literal["mean", "last", "regularised"]
Targets = Iterable[Any] | None
Result = TypeVar("Result")

DAMAGED = "this model file is damaged"


class RangeWarning(UserWarning):
    """Some numbers lie far outside those of training, and are clipped or extrapolated."""


@dataclass(frozen=True, eq=False, repr=False)
class TableModel(ABC):
    """A model that predicts one column of a table from the others, for known and for new tasks.

    `ftml.fit` and `ftml.load` make one. It never changes: `adapt`, `update` and `forget` return
    another model.

    Wherever a method takes rows, they may be a Polars or pandas frame, a mapping of columns, one
    row or a list of rows as mappings, the path of a table, or an array with `columns` in order.

    Attributes:
        loss: The name of the loss with which it was fitted, such as "squared".
    """

    loss: str
    encoding: Encoding
    task_index: TaskIndex
    _shared: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """What has been worked out that also holds for every model that is made from this one."""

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
        """Whether `interval` can be used, as it can with a mixed model of numbers or counts."""
        return False

    @property
    def has_probabilities(self) -> bool:
        """Whether `probabilities` can be used."""
        if self.classes is None:
            return False
        return self._probabilities(self.input(pl.DataFrame()), RowTasks.all_of(NEW, 0)) is not None

    def predict(self, rows: TableLike) -> NDArray[Any]:
        """Predict the target of each row.

        A row of a task that the model knows is predicted from that task's own fit, and any other
        row as one of a new task.

        Args:
            rows: The rows to predict. They need the model's `columns`.

        Returns:
            For each row, the expected value in the target's units, or the likeliest label.

        Raises:
            InputError: If a column is missing, or holds cells of the wrong kind.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> model.predict({"shop": ["a", "b"], "price": [1, 2]}).round()
            array([9., 3.])
        """
        given = self.input(rows)
        return self._warning(rows, given, self._predict(given, self.task_index.find(given.frame)))

    def probabilities(self, rows: TableLike) -> Floats:
        """Predict the probability of each class.

        Args:
            rows: The rows to predict.

        Returns:
            An array [rows, classes], in the order of `classes`. Each row sums to 1.

        Raises:
            InputError: If the model's loss gives no probabilities.

        Example:
            >>> import ftml
            >>> days = {"shop": list("ab") * 6, "price": [1, 2, 3] * 4, "full": [1, 1, 0] * 4}
            >>> model = ftml.fit(days, task="shop", target="full")
            >>> model.classes, model.probabilities({"price": [1, 3]}).round().tolist()
            ([0, 1], [[0.0, 1.0], [1.0, 0.0]])
        """
        given = self.input(rows)
        if (found := self._probabilities(given, self.task_index.find(given.frame))) is None:
            cause = f"a model trained with `{self.loss}` has no class probabilities"
            raise InputError("", f"{cause}; train with a loss that gives them, such as `logistic`")
        return self._warning(rows, given, found)

    def interval(self, rows: TableLike, level: float = 0.9) -> Floats:
        """Give a prediction interval for each row.

        It allows for the row's noise, and for what is unknown of its task and of what tasks share.

        Args:
            rows: The rows to predict.
            level: The probability with which a row's target lies in its interval.

        Returns:
            An array [rows, 2] of the lower and the upper ends.

        Raises:
            InputError: If the model is not a mixed model of numbers or counts.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> [[low, high]] = model.interval({"shop": "a", "price": 1}, level=0.8)
            >>> bool(low < 9.2 < high)
            True
        """
        if not 0 < level < 1:
            raise InputError("level", "must lie between 0 and 1, such as 0.9")
        if self.classes:
            raise InputError("", "classes have no interval; ask for their probabilities")
        given = self.input(rows)
        ends = self._interval(given, self.task_index.codes(given.frame), level)
        return self._warning(rows, given, ends)

    def adapt(
        self,
        examples: TableLike,
        targets: Iterable[Any] | None = None,
        how: Adaptation | None = None,
    ) -> Self:
        """Fit each task of the examples to them. What tasks share stays as it is.

        Args:
            examples: Rows of new or known tasks. With no task column, they are of one new task.
            targets: One for each example. By default they are the examples' own target column.
            how: For a linear model from an experiment, it overrides the run's `evaluate.adapt`:
                "mean", "last" or "regularised".

        Returns:
            A model that also knows these tasks.

        Raises:
            InputError: If an example has no target, or a label that the model does not know.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> adapted = model.adapt({"shop": "c", "price": 1, "sold": 7.2})
            >>> adapted.predict({"shop": "c", "price": 2}).round()
            array([6.])
        """
        if how is not None and how not in get_args(Adaptation):
            raise InputError("how", "must be 'mean', 'last' or 'regularised'")
        given = self.input(examples)
        return self._warning(examples, given, self._adapt(given, targets, how))

    def update(self, rows: TableLike, targets: Iterable[Any] | None = None) -> Self:
        """Learn from more rows, which also move what the tasks share.

        The variances, the categories and the choice of curves stay as they were fitted.

        Args:
            rows: Rows that the model has not seen, of known or new tasks, with the task column.
            targets: One for each row. By default they are the rows' own target column.

        Returns:
            The model after these rows.

        Raises:
            InputError: If the model is not a mixed model.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> model.update({"shop": ["c", "c"], "price": [1, 2], "sold": [7.2, 6.2]}).tasks
            ['a', 'b', 'c']
        """
        given = self.input(rows)
        return self._warning(rows, given, self._update(given, targets))

    def forget(self) -> Self:
        """Drop the tasks' names and fits, and keep what the tasks share.

        Returns:
            A model to which every task is new. Its file gives no single task away.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> model.tasks, model.forget().tasks
            (['a', 'b'], [])
        """
        return self._forget()

    def explain(self) -> "Explanation":
        """Report the coefficients, how much they vary between tasks, and each task's own.

        Returns:
            An `Explanation`, which prints as a table and can be plotted.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> model.explain().coefficients["term"].to_list()
            ['(intercept)', 'price']
        """
        return self._explain()

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The content of the model's file, which `ftml.load` opens."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file for `ftml.load`.

        The file names the model's `tasks` and holds their fits, unless you `forget` them first.

        Args:
            path: Where to write it. A file that is there is replaced.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> model.save("sales.ftml")
            >>> ftml.load("sales.ftml").tasks
            ['a', 'b']
        """
        Path(path).write_bytes(self.to_bytes())

    def has_examples(self, rows: TableLike) -> NDArray[np.bool_]:
        """Tell which rows are of a task that has a fit of its own.

        Args:
            rows: Rows, of which only the task column is read.

        Returns:
            A boolean for each row.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> model.has_examples({"shop": ["a", "z"]}).tolist()
            [True, False]
        """
        known: NDArray[np.bool_] = self.task_index.codes(self.input(rows).frame) != NEW
        return known

    def unseen_categories(self, rows: TableLike) -> dict[str, list[Any]]:
        """Find the categories that training never saw. They count as the average one.

        Args:
            rows: Rows, of which only the columns of categories are read.

        Returns:
            For each column that has any, those categories.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "sky": ["sun", "rain"] * 2, "sold": [9.5, 7, 4, 2]}
            >>> ftml.fit(sales, "shop", "sold").unseen_categories({"sky": ["sun", "snow"]})
            {'sky': ['snow']}
        """
        categories = [column for column in self.encoding.columns if column.type == "category"]
        limits = ColumnLimits(categories, np.zeros((2, len(categories))))
        return ModelInput(self.input(rows).frame, limits).unseen_categories()

    def out_of_range(self, rows: TableLike) -> dict[str, str]:
        """Find the numbers that lie far outside those of training, as `predict` warns of them.

        Args:
            rows: The rows to check.

        Returns:
            For each column that has any, a sentence that says how many, and what becomes of them.

        Example:
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> list(model.out_of_range({"price": [1, 500]}))
            ['price']
        """
        return self.input(rows).out_of_range()

    def read(
        self, path: Path, options: ReadOptions | None = None, notes: list[str] | None = None
    ) -> pl.DataFrame:
        """Read a table, keeping tasks, categories and labels as written, so 1.10 is not 1.1.

        Args:
            path: The table's file.
            options: Settings for a file that is ambiguous, such as its separator.
            notes: A list to which remarks on the file are added.

        Returns:
            The table as a Polars frame.

        Example:
            >>> from pathlib import Path
            >>> import ftml
            >>> sales = {"shop": list("aabb"), "price": [1, 2, 1, 2], "sold": [9.2, 8.2, 4.2, 3.2]}
            >>> model = ftml.fit(sales, task="shop", target="sold")
            >>> _ = Path("rows.csv").write_text("shop,price\\n1.10,2\\n")
            >>> model.read(Path("rows.csv")).row(0)
            ('1.10', 2)
        """
        settings = options or ReadOptions()
        frame = read_table(path, settings, notes)
        return self.as_named(frame, lambda: read_table(path, settings, as_text=True), settings)

    def input(self, rows: TableLike) -> ModelInput:
        """Rows in a form that is read only once, however many methods are given it."""
        if isinstance(rows, ModelInput):
            return rows
        return ModelInput(self._frame(rows), self._limits)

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

    def _once(self, name: str, make: Callable[[], Result]) -> Result:
        if name not in self._shared:
            self._shared[name] = make()
        found: Result = self._shared[name]
        return found

    @property
    def _limits(self) -> ColumnLimits:
        return self._once("limits", lambda: ColumnLimits(self.encoding.columns, self._fences))

    @property
    def _fences(self) -> Floats:
        """[2, columns]: the ends to which each column's numbers are clipped."""
        ends = [
            (c.type != "category" and c.scale and c.bounds) or (-math.inf, math.inf)
            for c in self.encoding.columns
        ]
        return np.reshape(ends, (-1, 2)).T

    @abstractmethod
    def _predict(self, rows: ModelInput, tasks: RowTasks) -> NDArray[Any]: ...

    @abstractmethod
    def _probabilities(self, rows: ModelInput, tasks: RowTasks) -> Floats | None: ...

    def _interval(self, rows: ModelInput, tasks: Codes, level: float) -> Floats:
        raise self._lacks("gives intervals")

    @abstractmethod
    def _adapt(self, rows: ModelInput, targets: Targets, how: Adaptation | None) -> Self: ...

    def _update(self, rows: ModelInput, targets: Targets) -> Self:
        raise self._lacks("can be updated")

    @abstractmethod
    def _forget(self) -> Self: ...

    @abstractmethod
    def _explain(self) -> "Explanation": ...

    def _lacks(self, ability: str) -> InputError:
        return InputError("", f"only a mixed model {ability}; fit one with `ftml fit`")

    def _frame(self, rows: TableLike) -> pl.DataFrame:
        if isinstance(rows, pl.DataFrame):
            return rows
        if isinstance(rows, str | os.PathLike):
            return self.read(Path(rows))
        if isinstance(rows, np.ndarray):
            if rows.shape[1:] != (len(self.columns),):
                raise InputError("", f"an array must be [rows, {len(self.columns)}]")
            rows = dict(zip(self.columns, rows.T, strict=True))
        elif isinstance(rows, Mapping) and rows and not any(map(np.ndim, rows.values())):
            rows = [rows]
        return conversion.as_frame(rows)

    def _warning(self, rows: TableLike, given: ModelInput, result: Result) -> Result:
        """The result, after a warning if any column is out of range."""
        if (found := given.out_of_range()) and rows is not given:
            warnings.warn(" ".join(found.values()), RangeWarning, stacklevel=3)
        return result

    def _targets(self, rows: ModelInput, targets: Targets) -> NDArray[Any]:
        if targets is None:
            [targets] = (
                conversion.named(rows.frame, [self.target]) if rows.height else [pl.Series()]
            )
        several = isinstance(targets, Iterable) and not isinstance(targets, str)
        y = self.encoding.targets(targets if several else [targets])
        if len(y) != rows.height:
            raise InputError("targets", f"there are {len(y)} for {rows.height} rows")
        return y
