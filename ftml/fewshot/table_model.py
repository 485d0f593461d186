"""A network that was meta-trained on a table or on sinusoids, as a model of that table."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
import polars as pl
import torch
from numpy.typing import NDArray

from ftml.data.features import Encoding
from ftml.errors import InputError
from ftml.fewshot.model import Adapted, FewshotModel
from ftml.models.formula import RowTasks
from ftml.models.inputs import Floats, ModelInput
from ftml.models.table import DAMAGED, Adaptation, TableModel, Targets
from ftml.models.task_index import NEW, Codes, TaskIndex
from ftml.runtime import tensorfile

EXAMPLES = "_examples/"


class Examples(NamedTuple):
    """The encoded rows that it has adapted to, and the task of each."""

    x: NDArray[Any]
    y: NDArray[Any]
    task: Codes


@dataclass(frozen=True, eq=False, repr=False)
class NetworkModel(TableModel):
    """It keeps its tasks' examples, and adapts to those of a task when it is asked about it."""

    network: FewshotModel
    contents: tuple[dict[str, Any], dict[str, NDArray[Any]]]
    examples: Examples

    @classmethod
    def of(cls, header: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> Self:
        tasks, kept = (
            header.pop("tasks", None),
            [arrays.pop(EXAMPLES + n, None) for n in Examples._fields],
        )
        network = FewshotModel(header, arrays)
        try:
            encoding = Encoding.model_validate(network.header.encoding)
            column, targets = encoding.task_column, np.int64 if encoding.classes else np.float64
            task_index = TaskIndex.of(column, tasks) if tasks else TaskIndex(column)
            x, y, task = kept if tasks else [np.zeros(n) for n in ((0, encoding.width), 0, 0)]
            examples = Examples(
                np.asarray(x, float), np.asarray(y, targets), np.asarray(task, np.int64)
            )
        except (LookupError, TypeError, ValueError) as error:
            raise InputError("", DAMAGED) from error
        shape, outputs, rows = (
            network.header.network,
            len(encoding.classes or [0]),
            examples.task.size,
        )
        fits = shape and (shape.inputs, shape.ways) == ((encoding.width,), outputs)
        fits = fits and [part.shape for part in examples] == [
            (rows, encoding.width),
            (rows,),
            (rows,),
        ]
        if not fits or (encoding.classes and not np.isin(examples.y, range(outputs)).all()):
            raise InputError("", DAMAGED)
        loss = "logistic" if encoding.classes else "squared"
        return cls(loss, encoding, task_index, network, (header, arrays), examples)

    def module(self) -> torch.nn.Module:
        """A plain PyTorch module that holds φ. It takes `encoding.features(rows)`."""
        return self.network.module()

    def _forget(self) -> Self:
        none = Examples(*(part[:0] for part in self.examples))
        return replace(self, task_index=TaskIndex(self.task_index.column), examples=none)

    def _explain(self) -> NoReturn:
        raise InputError("", "a network has no coefficients to explain")

    def to_bytes(self) -> bytes:
        header, arrays = self.contents
        if not len(self.examples.task):
            return tensorfile.pack(header, arrays)
        kept = {EXAMPLES + name: part for name, part in self.examples._asdict().items()}
        return tensorfile.pack(header | {"tasks": self.task_index.stored()}, arrays | kept)

    @property
    def _method(self) -> str:
        return self.network.header.method

    def _adapt(self, rows: ModelInput, targets: Targets, how: Adaptation | None) -> Self:
        if how is not None:
            raise InputError("how", "does not apply to a network, which adapts as its method says")
        frame, y = rows.frame, self._targets(rows, targets)
        task_index, codes = self.task_index.with_examples(frame)
        if not len(y):
            return replace(self, task_index=task_index)
        others, new = (
            ~np.isin(self.examples.task, codes),
            (self.encoding.features(frame, float), y, codes),
        )
        joined = (
            np.concatenate([old[others], more])
            for old, more in zip(self.examples, new, strict=True)
        )
        return replace(self, task_index=task_index, examples=Examples(*joined))

    def _predict(self, rows: ModelInput, tasks: RowTasks) -> NDArray[Any]:
        outputs = self._outputs(rows.frame, tasks.codes).numpy()
        return self.encoding.restore(outputs.argmax(1) if self.classes else outputs[:, 0])

    def _probabilities(self, rows: ModelInput, tasks: RowTasks) -> Floats | None:
        return self._outputs(rows.frame, tasks.codes).softmax(1).numpy() if self.classes else None

    def _outputs(self, frame: pl.DataFrame, tasks: Codes) -> torch.Tensor:
        outputs = torch.empty(frame.height, self.network.header.ways, dtype=torch.float64)
        if not frame.height:
            return outputs
        x, order = self.encoding.features(frame, float), np.argsort(tasks, kind="stable")
        codes, starts = np.unique(tasks[order], return_index=True)
        by_task = np.argsort(self.examples.task, kind="stable")
        ends = self.examples.task[by_task].searchsorted([codes, codes + 1])
        for code, rows, first, last in zip(codes, np.split(order, starts[1:]), *ends, strict=True):
            own = by_task[first : first if code == NEW else last]
            given = torch.from_numpy(self.examples.x[own]), torch.from_numpy(self.examples.y[own])
            adapted = Adapted(self.network, *given, self.network.header.ways)
            outputs[rows] = adapted.outputs(torch.from_numpy(x[rows])).double()
        if not outputs.isfinite().all():
            raise InputError("examples", "adapting to these diverged, or a row holds a huge value")
        return outputs
