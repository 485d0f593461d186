"""The model of an online method: a start φ, from which the method plays each task's examples."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml.components import KNOWN, is_plugin
from ftml.convex.engine.model_file import SavedMethod
from ftml.data.features import Encoding, Number
from ftml.errors import InputError
from ftml.models.formula import MISSING, NUMBER, Formula, RowTasks, TermList
from ftml.models.inputs import Floats, ModelInput
from ftml.models.table import DAMAGED, Adaptation, TableModel, Targets
from ftml.models.task_index import TaskIndex
from ftml.runtime import tensorfile

if TYPE_CHECKING:
    from ftml.models.explanation import Explanation

# No method's state can have a name with a space in it.
ADAPTED = "adapted tasks"


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(TableModel):
    """The model that a run of an online method leaves. See `TableModel` for its methods."""

    learned: SavedMethod
    contents: tuple[dict[str, Any], dict[str, NDArray[Any]]]
    """The header and the arrays that the run wrote."""
    theta: Floats
    """[1 + tasks, outputs, encoded columns]. The first is φ."""

    @classmethod
    def of(cls, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Self:
        # An empty array may claim any width, at no cost in bytes.
        if not all(array.size for array in arrays.values()):
            raise InputError("", DAMAGED)
        try:
            adapted, tasks = arrays.pop(ADAPTED, None), header.pop("tasks", None)
            learned = SavedMethod(header, arrays)
            loss = learned.problem.loss
            outputs, width = arrays["phi"].shape
            classes = list(range(outputs)) if loss.classifies else None
            generated = _generated(width, classes, loss.counts)
            encoding = Encoding.model_validate(header["encoding"] or generated)
            theta = learned.adapt_tasks(np.zeros((0, width)), np.zeros(0), np.zeros(0, int), None)
            theta = theta if adapted is None else np.concatenate([theta, adapted])
            column = encoding.task_column
            task_index = TaskIndex.of(column, tasks) if tasks else TaskIndex(column)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError("", _unfit(header)) from error
        fits = theta.shape == (
            1 + len(task_index.names),
            len(encoding.classes or [0]),
            encoding.width,
        )
        fits &= (classes is None) == (encoding.classes is None)
        fits &= learned.adaptation in get_args(Adaptation)
        if not fits or not all(np.isfinite(array).all() for array in (theta, *arrays.values())):
            raise InputError("", DAMAGED)
        return cls(loss.type, encoding, task_index, learned, (header, arrays), theta)

    def to_bytes(self) -> bytes:
        header, arrays = self.contents
        if len(self.theta) == 1:
            return tensorfile.pack(header, arrays)
        tasks = {"tasks": self.task_index.stored()}
        return tensorfile.pack(header | tasks, arrays | {ADAPTED: self.theta[1:]})

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as its file's contents, since kernels cannot be."""
        return self.of, tensorfile.unpack(self.to_bytes())

    @property
    def _method(self) -> str:
        return self.learned.method.type

    def _forget(self) -> Self:
        return replace(self, task_index=TaskIndex(self.task_index.column), theta=self.theta[:1])

    def _explain(self) -> "Explanation":
        from ftml.models.explanation import of_linear

        return of_linear(*self._coefficients, self.encoding, self.task_index.names)

    def _adapt(self, rows: ModelInput, targets: Targets, how: Adaptation | None) -> Self:
        """Each task of the examples starts from φ."""
        if how == "regularised" and not (method := self.learned.method).regularises:
            cause = f"`regularised` needs a scalar rate, which {method.label!r} does not have"
            raise InputError("how", cause)
        x, y = rows.matrix(), self._targets(rows, targets)
        task_index, codes = self.task_index.with_examples(rows.frame)
        if not len(y):
            return replace(self, task_index=task_index)
        present = np.bincount(codes) > 0
        [tasks], numbered = present.nonzero(), (present.cumsum() - 1)[codes]
        adapted = self.learned.adapt_tasks(self._features(rows, x), y, numbered, how)
        if not np.isfinite(adapted).all():
            raise InputError("examples", "hold values too large to adapt to")
        theta = np.empty((1 + len(task_index.names), *self.theta.shape[1:]))
        theta[: len(self.theta)], theta[1 + tasks] = self.theta, adapted
        return replace(self, task_index=task_index, theta=theta)

    def _predict(self, rows: ModelInput, tasks: RowTasks) -> NDArray[Any]:
        scores = self._scores(rows, tasks)
        if self.classes:
            return self.encoding.restore(scores.argmax(0))
        return self.encoding.restore(scores[0]) if self.encoding.counts else scores[0]

    def _probabilities(self, rows: ModelInput, tasks: RowTasks) -> Floats | None:
        return self.learned.problem.loss.probabilities(self._scores(rows, tasks).T)

    def _scores(self, rows: ModelInput, tasks: RowTasks) -> Floats:
        """[outputs, rows]. For a target of plain numbers, they are in its units."""
        scores, odd = rows.evaluate(self._formula, tasks)
        if len(odd):
            self._refuse_missing(rows.frame[odd])
        return scores

    def _features(self, rows: ModelInput, x: Floats) -> Floats:
        """What `encoding.features` gives, from the cells that have already been read."""
        values = self._terms.values(self._empty.clipped(x.T))
        if (intercept := self.encoding.intercept) is None:
            if np.isnan(x).any():
                self._refuse_missing(rows.frame)
            return values[1:].T
        features = np.empty(values.shape[::-1])
        features[:, :-1], features[:, -1] = values[1:].T, intercept
        return features

    def _refuse_missing(self, rows: pl.DataFrame) -> None:
        """Only `scale: none` cannot take a missing cell, and its encoding says which."""
        if self.encoding.scale == "none":
            self.encoding.features(rows)

    @cached_property
    def _formula(self) -> Formula:
        encoding, terms, theta = self.encoding, self._terms, self.theta.T
        weights = np.concatenate([theta[-1:] * (encoding.intercept or 0), theta[: len(terms) - 1]])
        if not (self.classes or encoding.counts):
            weights *= encoding.target_scale
            weights[0] += encoding.target_centre
        return self._empty.plus(
            terms.weighted(weights, "task"), len(terms.numbers) * theta.shape[1]
        )

    @property
    def _empty(self) -> Formula:
        return self._once("formula", lambda: Formula.of(self._terms, self._fences))

    @property
    def _terms(self) -> TermList:
        return self._once("terms", lambda: _terms_of(self.encoding))

    @cached_property
    def _coefficients(self) -> tuple[Floats, Floats]:
        """θ as constants [1 + tasks, outputs] and coefficients per unit of each raw term."""
        terms = self._terms
        raw = self.theta[..., : len(terms) - 1] / terms.scale[1:]
        return self.theta[..., -1] * (self.encoding.intercept or 0) - raw @ terms.centre[1:], raw


def _terms_of(encoding: Encoding) -> TermList:
    found = [(-1, NUMBER, 0.0, 1.0)]
    for at, column in enumerate(encoding.columns):
        if column.type == "category":
            levels = list(range(len(column.levels)))
        else:
            levels = [NUMBER] * bool(column.scale) + [MISSING] * bool(column.missing)
        pairs = zip(levels, column.terms(), strict=True)
        found += [(at, level, t.centre, t.scale / encoding.gain) for level, t in pairs]
    return TermList(*map(np.array, zip(*found, strict=True)))


def _unfit(header: dict[str, Any]) -> str:
    """A plug-in's settings or state may have changed since it wrote the file."""
    for key, role in (("method", "method"), ("loss", "loss"), ("domain", "geometry")):
        name = header[key].get("type") if isinstance(header.get(key), dict) else header.get(key)
        if (cls := KNOWN[role].get(str(name))) and is_plugin(cls):
            return f"{DAMAGED}, or was made by another version of the {role} {name!r}"
    return DAMAGED


def _generated(width: int, classes: list[int] | None, counts: bool) -> dict[str, Any]:
    """Generated tasks have no table, so their columns are called x0, x1, … and `target`."""
    columns = [Number(name=f"x{index}") for index in range(width)]
    return {"scale": "none", "columns": columns, "classes": classes, "counts": counts}
