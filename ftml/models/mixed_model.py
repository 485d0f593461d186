"""`auto`'s model of a table: the mixed model, with the table's names around its numbers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.data import conversion
from ftml.data.features import BLOCK_CELLS, LEAST_BLOCK_ROWS, Encoding
from ftml.data.tasks.suitability import LARGEST_VALUE
from ftml.errors import InputError
from ftml.models import fingerprints
from ftml.models.assessment import Assessment
from ftml.models.mixed.fitted import MixedFit
from ftml.models.mixed.observations import Observations
from ftml.models.straight import Straight
from ftml.models.table import DAMAGED, Adaptation, Floats, Reported, TableLike, TableModel
from ftml.models.task_index import UNNAMED, Codes, TaskIndex
from ftml.runtime import tensorfile

if TYPE_CHECKING:
    from ftml.data.tasks.grouping import TaskTable
    from ftml.models.explanation import Explanation

FINGERPRINTS = "row fingerprints"
BULK_ROWS = 1 << 15


@dataclass(frozen=True, eq=False, repr=False)
class MixedModel(TableModel):
    mixed: MixedFit
    seen: NDArray[np.uint64]
    """A fingerprint of each row that a task's fit rests on."""
    weight_column: str | None = None
    assessment: Assessment | None = None
    """How well tasks that were held out were predicted, if `fit` measured that."""
    order_found: bool = False
    """Whether the fit chose the order itself. A row may then lack it, as it may any feature."""

    @classmethod
    def of(cls, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Self:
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
            fits &= fingerprints.are_of(seen, len(model.task_index.names))
            nothing = Observations(np.zeros((1, len(encoding.columns))), np.full(1, -1))
            trial = model.mixed.predict(nothing)
            fits &= trial.shape == ((1, len(model.classes)) if model.classes else (1,))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError("", DAMAGED) from error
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
        return tensorfile.pack(header, arrays | {FINGERPRINTS: self.seen})

    def predict(self, rows: TableLike) -> NDArray[Any]:
        frame = self._frame(rows)
        given = rows if isinstance(rows, Reported) else frame
        if (
            frame.height < 2 * BULK_ROWS
            or not 0 < len(self.columns) <= 100
            or (straight := self._straight) is None
        ):
            return self._predict(self._asked(given), self.task_index.codes(frame))
        tasks, sources = self.task_index.codes(frame), self._sources(frame)
        result, room, usual = np.empty(frame.height), np.empty((len(sources), BULK_ROWS)), True
        for start in range(0, frame.height, BULK_ROWS):
            part = slice(start, start + BULK_ROWS)
            x = np.stack([source[part] for source in sources], out=room[:, : len(tasks[part])])
            if not straight.predict(x, tasks[part], result[part]):
                result[part], usual = self.mixed.predict(Observations(x.T, tasks[part])), False
        if not usual:
            self._asked(given)
        return result

    def update(self, rows: TableLike, targets: Iterable[Any] | None = None) -> Self:
        frame = self._asked(rows)
        if frame.height and self.task_index.cells(frame) is None:
            raise InputError("", f"the table lacks the column {self.task_index.column!r}")
        return self._learn(frame, self._targets(frame, targets), shared=True)

    def forget(self) -> Self:
        nobody = TaskIndex(self.task_index.column)
        return replace(self, task_index=nobody, mixed=self.mixed.forget(), seen=self.seen[:0])

    def explain(self) -> "Explanation":
        from ftml.models.explanation import of_auto

        return of_auto(self)

    def rows_of(self, table: "TaskTable", rows: NDArray[np.integer] | None) -> Observations:
        """Rows of the table that it was fitted on. Tasks that it lacks get codes past its own."""
        own = self.task_index.places
        codes = np.array([own.get(name, len(own) + at) for at, name in enumerate(table.names)])
        return table_rows(self.encoding, table, rows, codes)

    @property
    def order_column(self) -> str | None:
        order = self.mixed.design.columns.order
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

    @cached_property
    def _fences(self) -> list[tuple[float, float]]:
        return [(low, high) for low, high in self.mixed.fences.T.tolist()]

    @cached_property
    def _straight(self) -> Straight | None:
        """Rows that would be warned of lie past its limits."""
        near = [
            (0, len(c.levels)) if c.type == "category" else c.bounds or (-1e15, 1e15)
            for c in self.encoding.columns
        ]
        limits = np.array(near, float).T.clip(*self.mixed.fences)
        return Straight.of(self.mixed, len(self.task_index.names), limits)

    def _adapt(self, frame: pl.DataFrame, y: NDArray[Any], how: Adaptation | None) -> Self:
        return self._learn(frame, y, shared=False)

    def _learn(self, frame: pl.DataFrame, y: NDArray[Any], shared: bool) -> Self:
        """Rows add to their tasks, except that `adapt` starts afresh one whose rows come again."""
        task_index, tasks = self.task_index.with_examples(frame)
        task_index = task_index.without_examples() if shared else task_index
        if not len(y):
            return replace(self, task_index=task_index)
        if abs(y).max() > LARGEST_VALUE:
            raise InputError("examples", "hold values too large to adapt to")
        x = stacked(self._sources(frame), len(y))
        new = fingerprints.of(tasks, x, y)
        rows, model, seen = Observations(x, tasks, y, self._weights(frame)), self.mixed, self.seen
        if not shared:
            known = tasks < len(self.task_index.places)
            anew = task_index.unnamed and UNNAMED in self.task_index.places
            if len(again := tasks[:1] if anew else fingerprints.repeated(seen, new[known])):
                model, seen = model.forget(again), fingerprints.without(seen, again)
        model = model.update(rows) if shared else model.adapt(rows)
        return replace(self, task_index=task_index, mixed=model, seen=np.concatenate([seen, new]))

    def _predict(self, frame: pl.DataFrame, tasks: Codes) -> NDArray[Any]:
        if (shares := self._probabilities(frame, tasks)) is not None:
            return self.encoding.restore(shares.argmax(1))
        return self._by_blocks(self.mixed.predict, frame, tasks, ())

    def _probabilities(self, frame: pl.DataFrame, tasks: Codes) -> Floats | None:
        if self.classes is None:
            return None
        return self._by_blocks(self.mixed.predict, frame, tasks, (len(self.classes),))

    def _interval(self, frame: pl.DataFrame, tasks: Codes, level: float) -> Floats:
        return self._by_blocks(lambda rows: self.mixed.interval(rows, level), frame, tasks, (2,))

    def _by_blocks(
        self,
        compute: Callable[[Observations], Floats],
        frame: pl.DataFrame,
        tasks: Codes,
        shape: tuple[int, ...],
    ) -> Floats:
        """As many rows at a time as fit a cache."""
        result = np.empty((frame.height, *shape))
        sources = self._sources(frame) if frame.height else []
        weights = self._weights(frame)
        step = max(BLOCK_CELLS // (len(sources) + 1), LEAST_BLOCK_ROWS)
        for start in range(0, frame.height, step):
            part = slice(start, start + step)
            x = stacked([source[part] for source in sources], len(tasks[part]))
            own = None if weights is None else weights[part]
            result[part] = compute(Observations(x, tasks[part], None, own))
        return result

    def _sources(self, frame: pl.DataFrame) -> list[NDArray[Any]]:
        given = conversion.named(frame, self.columns)
        sources = [c.source(own) for c, own in zip(self.encoding.columns, given, strict=True)]
        order = None if self.order_found else self.mixed.design.columns.order
        if order is not None and not (known := np.isfinite(sources[order])).all():
            raise InputError(self.columns[order], f"row {np.argmin(known) + 1} has no value")
        return sources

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


def stacked(columns: list[NDArray[Any]], height: int) -> Floats:
    """[rows, columns], with each column contiguous."""
    return np.array(columns, float).reshape(len(columns), height).T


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
    x = stacked([column.source(given[column.name])[chosen] for column in encoding.columns], len(y))
    if table.classes and encoding.classes:
        places = {label: place for place, label in enumerate(encoding.classes)}
        y = np.array([places.get(label, -1) for label in table.classes])[y.astype(np.int64)]
    weights = None if table.weights is None else table.weights.to_numpy()[chosen]
    return Observations(x, tasks, y, weights)
