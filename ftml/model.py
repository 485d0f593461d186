"""Using a run's model file with no server: load it, adapt it to a new task, and predict."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ftml import tensorfile
from ftml.components import KNOWN, Unknown, is_plugin
from ftml.convex.learned import Learned
from ftml.convex.problem import Adaptation
from ftml.data import cells, conversion
from ftml.data.datasets import ReadOptions
from ftml.data.encoding import Encoding, Number
from ftml.data.tables import read_table
from ftml.data.tasks import Label
from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.fewshot.model import FewshotModel

Rows = Any
"""A Polars or pandas frame, a mapping of columns, one row or a list of rows as mappings, the path
of a table, or an array with the model's `columns` in order."""

DAMAGED = "this model file is damaged"


def load(file: bytes | str | os.PathLike[str]) -> "TableModel | FewshotModel":
    """The model in a file, or in the file's content. Nothing in it is executed."""
    content = file if isinstance(file, bytes) else Path(file).read_bytes()
    header, arrays = tensorfile.unpack(content)
    if header.get("kind") not in ("regret", "fewshot"):
        raise InputError("", "this is not an ftml model file")
    try:
        if header["kind"] == "regret":
            return TableModel.of(header, arrays)
        from ftml.fewshot.model import FewshotModel

        return FewshotModel(header, arrays)
    except InputError as error:
        # A reader takes any name that it does not know for damage.
        unknown = error if isinstance(error, Unknown) else error.__cause__
        if not (isinstance(unknown, Unknown) and isinstance(unknown.name, str)):
            raise
        cause = f"this model needs the {unknown.role} {unknown.name!r:.80}, which is not installed"
        advice = unknown.failures or ["install its plug-in, or name its module in FTML_PLUGINS"]
        raise InputError("", "; ".join([cause, *advice])) from None


@dataclass(frozen=True, eq=False, repr=False)
class TableModel:
    """A linear model in the units and labels of the user's table. `adapt` returns another."""

    loss: str
    encoding: Encoding
    learned: Learned
    theta: NDArray[np.float64]
    """[1 + adapted tasks, outputs, encoded columns]. The first is φ."""
    tasks: pl.Series | None = None
    """The adapted tasks, if the examples named them."""

    @classmethod
    def of(cls, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Self:
        # An empty array may claim any width, at no cost in bytes.
        if not all(array.size for array in arrays.values()):
            raise InputError("", DAMAGED)
        try:
            learned = Learned(header, arrays)
            loss = learned.problem.loss
            outputs, width = arrays["phi"].shape
            classes = list(range(outputs)) if loss.classifies else None
            encoding = Encoding.model_validate(header["encoding"] or _generated(width, classes))
            start = learned.adapt_tasks(np.zeros((0, width)), np.zeros(0), np.zeros(0, int), None)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError("", _unfit(header)) from error
        fits = (outputs, width) == (len(encoding.classes or [0]), encoding.width)
        fits &= (classes is None) == (encoding.classes is None)
        fits &= learned.adaptation in get_args(Adaptation)
        if not fits or not all(np.isfinite(array).all() for array in (start, *arrays.values())):
            raise InputError("", DAMAGED)
        return cls(loss.type, encoding, learned, start)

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

    def adapt(
        self, examples: Rows, targets: Iterable[Any] | None = None, how: Adaptation | None = None
    ) -> Self:
        """The model after these examples, starting from φ.

        `targets` default to the examples' own target column. If the examples have the task column,
        each task in it is adapted to its own rows. `how` overrides the run's `evaluate.adapt`.
        """
        frame = self._frame(examples)
        if how not in (None, *get_args(Adaptation)):
            raise InputError("how", "must be 'mean', 'last' or 'regularised'")
        if how == "regularised" and not (method := self.learned.method).regularises:
            cause = f"`regularised` needs a scalar rate, which {method.label!r} does not have"
            raise InputError("how", cause)
        if targets is None and not frame.height:
            return replace(self, theta=self.theta[:1], tasks=None)
        if targets is None:
            [targets] = conversion.named(frame, [self.target])
        y = self.encoding.targets(
            targets if isinstance(targets, Iterable) and not isinstance(targets, str) else [targets]
        )
        if len(y) != frame.height:
            raise InputError("targets", f"there are {len(y)} for {frame.height} rows")
        names, task = None, np.zeros(len(y), np.int64)
        if len(y) and (column := self._task_column(frame)) is not None:
            names = column.unique(maintain_order=True)
            task = conversion.positions(column, names)
        x = self.encoding.features(frame, np.float64)
        adapted = self.learned.adapt_tasks(x, y, task, how)
        if not np.isfinite(adapted).all():
            raise InputError("examples", "hold values too large to adapt to")
        return replace(self, theta=np.concatenate([self.theta[:1], adapted]), tasks=names)

    def predict(self, rows: Rows) -> NDArray[Any]:
        """A value in the target's units, or the likeliest label, for each row."""
        scores = self._scores(self._frame(rows))
        return self.encoding.restore(scores.argmax(0) if self.classes else scores[0])

    def probabilities(self, rows: Rows) -> NDArray[np.float64]:
        """[rows, classes], each row summing to 1."""
        found = self.learned.problem.loss.probabilities(self._scores(self._frame(rows)).T)
        if found is None:
            cause = f"a model trained with `{self.loss}` has no class probabilities"
            raise InputError("", f"{cause}; train with a loss that gives them, such as `logistic`")
        return found

    def has_examples(self, rows: Rows) -> NDArray[np.bool_]:
        """For each row, whether its task was adapted to. The others are predicted from φ."""
        return self._owners(self._frame(rows)) > 0

    def unseen_categories(self, rows: Rows) -> dict[str, list[Any]]:
        """By column, the categories that training never saw. They count as the average one."""
        known = [column for column in self.encoding.columns if column.type == "category"]
        given = conversion.named(self._frame(rows), [column.name for column in known])
        found = {
            column.name: own.filter(column.source(own) < 0).unique(maintain_order=True).to_list()
            for column, own in zip(known, given, strict=True)
        }
        return {name: values for name, values in found.items() if values}

    def __repr__(self) -> str:
        return (
            f"TableModel(method={self.learned.method.type!r}, target={self.target!r}, "
            f"columns={len(self.columns)}, adapted_tasks={len(self.theta) - 1})"
        )

    def read(
        self, path: Path, options: ReadOptions | None = None, notes: list[str] | None = None
    ) -> pl.DataFrame:
        """A file's table. Tasks, categories and labels stay as written, so 1.10 is not 1.1."""
        options = options or ReadOptions()
        frame, numeric = read_table(path, options, notes), list[str]()
        names = [column.name for column in self.encoding.columns if column.type == "category"]
        names += [self.encoding.task_column] if self.encoding.task_column else []
        names += [self.target] if self.classes and isinstance(self.classes[0], str) else []
        for name in names:
            with suppress(InputError):
                numeric += [c.name for c in conversion.named(frame, [name]) if c.dtype.is_numeric()]
        if not numeric:
            return frame
        written = read_table(path, options, as_text=True)[numeric]
        return frame.with_columns(
            cells.stripped(c, options) for c in written if c.dtype == pl.String
        )

    def _frame(self, rows: Rows) -> pl.DataFrame:
        if isinstance(rows, str | os.PathLike):
            return self.read(Path(rows))
        if isinstance(rows, np.ndarray):
            if rows.shape[1:] != (len(self.columns),):
                raise InputError("", f"an array must be [rows, {len(self.columns)}]")
            rows = dict(zip(self.columns, rows.T, strict=True))
        elif isinstance(rows, Mapping) and rows and not any(map(np.ndim, rows.values())):
            rows = [rows]
        return conversion.as_frame({} if isinstance(rows, list) and not rows else rows)

    def _task_column(self, frame: pl.DataFrame) -> pl.Series | None:
        name = self.encoding.task_column
        try:
            return None if name is None else conversion.named(frame, [name])[0]
        except InputError:
            return None

    def _owners(self, frame: pl.DataFrame) -> NDArray[np.int64]:
        """Which θ each row takes."""
        if self.tasks is not None and (column := self._task_column(frame)) is not None:
            if column.dtype == self.tasks.dtype:
                return conversion.positions(column, self.tasks) + 1
            # Two files may have been read differently: 7 in one, and "7" beside "7b" in the other.
            return conversion.codes(column, self.tasks.cast(pl.String).to_list()) + 1
        if len(self.theta) > 2:
            cause = f"the examples are of {len(self.theta) - 1} tasks, so the rows need the column"
            raise InputError("", f"{cause} {self.encoding.task_column!r} too")
        return np.full(frame.height, len(self.theta) - 1)

    def _scores(self, frame: pl.DataFrame) -> NDArray[np.float64]:
        """[outputs, rows]"""
        scores = np.empty((self.theta.shape[1], frame.height))
        if not frame.height:
            return scores
        owners, by_output = self._owners(frame), np.ascontiguousarray(self.theta.swapaxes(0, 1))
        for rows, x in self.encoding.blocks(frame):
            owner = owners[rows]
            if (owner == owner[0]).all():
                np.matmul(self.theta[owner[0]], x, out=scores[:, rows])
                continue
            for theta, out in zip(by_output, scores[:, rows], strict=True):
                np.einsum("nd,dn->n", theta.take(owner, axis=0), x, out=out)
        return scores


def _unfit(header: dict[str, Any]) -> str:
    """A plug-in's settings or state may have changed since it wrote the file."""
    for key, role in (("method", "method"), ("loss", "loss"), ("domain", "geometry")):
        name = header[key].get("type") if isinstance(header.get(key), dict) else header.get(key)
        if (cls := KNOWN[role].get(str(name))) and is_plugin(cls):
            return f"{DAMAGED}, or was made by another version of the {role} {name!r}"
    return DAMAGED


def _generated(width: int, classes: list[int] | None) -> dict[str, Any]:
    """Generated tasks have no table, so their columns are called x0, x1, … and `target`."""
    columns = [Number(name=f"x{index}") for index in range(width)]
    return {"scale": "none", "columns": columns, "classes": classes}
