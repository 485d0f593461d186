"""The model that `ftml.fit` and `auto` give: a `MixedFit`, with its table's names and units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.features import Encoding
from ftml.data.tasks.suitability import LARGEST_VALUE
from ftml.errors import InputError
from ftml.models import fingerprints
from ftml.models.assessment import Assessment
from ftml.models.formula import RowTasks
from ftml.models.fusion import stacked
from ftml.models.inputs import Floats, ModelInput
from ftml.models.mixed.fitted import MixedFit
from ftml.models.mixed.means import Means
from ftml.models.mixed.observations import Observations
from ftml.models.table import DAMAGED, Adaptation, TableModel, Targets
from ftml.models.task_index import Codes, TaskIndex
from ftml.runtime import tensorfile

if TYPE_CHECKING:
    from ftml.data.tasks.grouping import TaskTable
    from ftml.models.explanation import Explanation

FINGERPRINTS = "row fingerprints"


@dataclass(frozen=True, eq=False, repr=False)
class MixedModel(TableModel):
    """A mixed model of a table. See `TableModel` for its methods.

    Attributes:
        assessment: How well tasks that were held out were predicted, if `ftml.fit` measured that.
        order_column: The column along which tasks drift, if they do.
    """

    fit: MixedFit
    fit_rows: NDArray[np.uint64]
    """A fingerprint of each row that `fit` rests on."""
    weight_column: str | None = None
    assessment: Assessment | None = None
    order_found: bool = False
    """Whether the fit chose the order itself. A row may then lack it, as it may any feature."""
    examples: Observations | None = None
    """The last examples, if they are of new tasks. They are not in `fit`, since predicting a mean
    needs much less of them than an interval or a file does."""

    @classmethod
    def of(cls, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Self:
        """The model in a file's header and arrays."""
        try:
            encoding = Encoding.model_validate(header["encoding"])
            seen, assessed = arrays.pop(FINGERPRINTS), header["assessment"]
            model = cls(
                str(header["loss"]),
                encoding,
                TaskIndex.of(encoding.task_column, header["tasks"]),
                MixedFit.unpack(header["mixed"], arrays),
                seen,
                header["weight_column"] and str(header["weight_column"]),
                assessed and Assessment.model_validate(assessed),
                bool(header["order_found"]),
            )
            fits = model.mixed.design.columns.levels == levels(encoding)
            codes = model.fit.posteriors[0].known.codes
            fits &= np.array_equal(codes, np.arange(len(model.task_index.names)))
            fits &= fingerprints.are_of(seen, len(model.task_index.names))
            nothing = Observations(np.zeros((1, len(encoding.columns))), np.full(1, -1))
            trial = model.mixed.predict(nothing)
            fits &= trial.shape == ((1, len(model.classes)) if model.classes else (1,))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError("", f"{DAMAGED}, or was made by an unreleased ftml") from error
        if not (fits and np.isfinite(trial).all()):
            raise InputError("", DAMAGED)
        return model

    def to_bytes(self) -> bytes:
        own, arrays = self.mixed.pack()
        header = {
            "kind": "mixed",
            "loss": self.loss,
            "encoding": self.encoding.model_dump(mode="json"),
            "weight_column": self.weight_column,
            "assessment": self.assessment and self.assessment.model_dump(mode="json"),
            "order_found": self.order_found,
            "tasks": self.task_index.stored(),
            "mixed": own,
        }
        return tensorfile.pack(header, arrays | {FINGERPRINTS: self._seen})

    @cached_property
    def mixed(self) -> MixedFit:
        """The fit with all that the model knows."""
        return self.fit if self.examples is None else self.fit.adapt(self.examples)

    def rows_of(self, table: "TaskTable", rows: NDArray[np.integer] | None) -> Observations:
        """Rows of the table that it was fitted on. Tasks that it lacks get codes past its own."""
        own = self.task_index.places
        codes = np.array([own.get(name, len(own) + at) for at, name in enumerate(table.names)])
        return table_rows(self.encoding, table, rows, codes)

    @property
    def order_column(self) -> str | None:
        order = self.fit.design.columns.order
        return None if order is None else self.columns[order]

    @property
    def notes(self) -> list[str]:
        """What the fit decided that its user should know."""
        found = (
            f"Tasks drift along {self.order_column!r}, so the model takes it as their order. It "
            "holds their rows unless it forgets its tasks."
        )
        return [found] * self.order_found

    @property
    def has_intervals(self) -> bool:
        return self.classes is None

    @property
    def _method(self) -> str:
        return "auto"

    @property
    def _fences(self) -> Floats:
        return self.fit.fences

    @cached_property
    def _seen(self) -> NDArray[np.uint64]:
        if (rows := self.examples) is None:
            return self.fit_rows
        return np.concatenate([self.fit_rows, fingerprints.of(rows.task, rows.x, rows.targets)])

    @cached_property
    def _means(self) -> Means | None:
        quick = None if self.examples is None else self.fit.means_after(self.examples)
        return quick or self.mixed.means

    def _forget(self) -> Self:
        nobody, none = TaskIndex(self.task_index.column), self.fit_rows[:0]
        return replace(
            self, task_index=nobody, fit=self.mixed.forget(), fit_rows=none, examples=None
        )

    def _explain(self) -> "Explanation":
        from ftml.models.explanation import of_mixed

        return of_mixed(self.mixed.explain(), self.encoding, self.task_index.names)

    def _adapt(self, rows: ModelInput, targets: Targets, how: Adaptation | None) -> Self:
        """Rows add to their tasks, except that one whose rows all come again starts afresh."""
        index, new = self._observations(rows, targets)
        if not len(new):
            return replace(self, task_index=index)
        fit, seen, known = self.mixed, self._seen, len(self.task_index.names)
        if new.task.min() >= known:
            return replace(self, task_index=index, fit=fit, fit_rows=seen, examples=new)
        prints = fingerprints.of(new.task, new.x, new.targets)
        old = prints[new.task < known]
        if len(again := new.task[:1] if index.unnamed else fingerprints.repeated(seen, old)):
            fit, seen = fit.forget(again), fingerprints.without(seen, again)
        seen = np.concatenate([seen, prints])
        return replace(self, task_index=index, fit=fit.adapt(new), fit_rows=seen, examples=None)

    def _update(self, rows: ModelInput, targets: Targets) -> Self:
        if rows.height and self.task_index.cells(rows.frame) is None:
            raise InputError("", f"the table lacks the column {self.task_index.column!r}")
        index, new = self._observations(rows, targets)
        seen = np.concatenate([self._seen, fingerprints.of(new.task, new.x, new.targets)])
        fit, index = self.mixed.update(new), index.without_examples()
        return replace(self, task_index=index, fit=fit, fit_rows=seen, examples=None)

    def _observations(self, rows: ModelInput, targets: Targets) -> tuple[TaskIndex, Observations]:
        """The index with these rows' tasks, and a copy of the rows as numbers."""
        x, y = rows.matrix(), self._targets(rows, targets)
        if abs(y).max(initial=0) > LARGEST_VALUE:
            raise InputError("examples", "hold values too large to adapt to")
        self._require_order(rows)
        index, tasks = self.task_index.with_examples(rows.frame)
        weights = self._weights(rows.frame)
        return index, Observations(x, tasks, y, None if weights is None else weights.copy())

    def _predict(self, rows: ModelInput, tasks: RowTasks) -> NDArray[Any]:
        if (shares := self._probabilities(rows, tasks)) is not None:
            return self.encoding.restore(shares.argmax(1))
        if not self._means:
            return rows.map(self._block(self.mixed.predict, rows, tasks.codes))
        self._require_order(rows)
        self._weights(rows.frame)  # A mean needs no weights, but bad ones are refused.
        return rows.evaluate(self._means.predict, tasks)[0]

    def _probabilities(self, rows: ModelInput, tasks: RowTasks) -> Floats | None:
        if self.classes is None:
            return None
        return rows.map(self._block(self.mixed.predict, rows, tasks.codes), len(self.classes))

    def _interval(self, rows: ModelInput, tasks: Codes, level: float) -> Floats:
        return rows.map(self._block(partial(self.mixed.interval, level=level), rows, tasks), 2)

    def _block(
        self, compute: Callable[[Observations], Floats], rows: ModelInput, tasks: Codes
    ) -> Callable[[Floats, slice], Floats]:
        """`compute` for a block of the rows, given its cells and where it lies."""
        self._require_order(rows)
        weights = self._weights(rows.frame)

        def block(x: Floats, at: slice) -> Floats:
            return compute(
                Observations(x, tasks[at], None, None if weights is None else weights[at])
            )

        return block

    def _require_order(self, rows: ModelInput) -> None:
        order = None if self.order_found else self.fit.design.columns.order
        if order is not None and not (known := np.isfinite(rows.sources[order])).all():
            raise InputError(self.columns[order], f"row {np.argmin(known) + 1} has no value")

    def _weights(self, frame: pl.DataFrame) -> Floats | None:
        """Rows that come without them have the usual weight."""
        name = self.weight_column
        if name is None or (column := conversion.optional(frame, name)) is None:
            return None
        weights = conversion.numbers(column)
        if not (fine := (weights > 0) & np.isfinite(weights)).all():
            cause = f"row {np.argmin(fine) + 1} is not a positive number"
            raise InputError(name, cause)
        return weights


def levels(encoding: Encoding) -> tuple[int, ...]:
    """For each column, the number of its categories, or 0 for numbers."""
    return tuple(len(c.levels) if c.type == "category" else 0 for c in encoding.columns)


def table_columns(table: "TaskTable") -> list[pl.Series]:
    """The features, the order if it is not among them, and the groups, with a cell for each row."""
    columns = table.features.get_columns()
    if table.order is not None and table.order.name not in table.features:
        columns.append(table.order)
    return columns if table.groups is None else columns + table.groups[table.owners].get_columns()


def table_rows(
    encoding: Encoding, table: "TaskTable", rows: NDArray[np.integer] | None, codes: Codes
) -> Observations:
    """These rows of a table, or all, given the code of each of its tasks."""
    given = {column.name: column for column in table_columns(table)}
    chosen = slice(None) if rows is None else rows
    tasks, y = codes[table.owners[chosen]], table.targets[chosen]
    x = stacked(
        [column.source(given[column.name])[chosen] for column in encoding.columns], len(y)
    ).T
    if table.classes and encoding.classes:
        places = {label: place for place, label in enumerate(encoding.classes)}
        y = np.array([places.get(label, -1) for label in table.classes])[y.astype(np.int64)]
    weights = None if table.weights is None else table.weights.to_numpy()[chosen]
    return Observations(x, tasks, y, weights)
