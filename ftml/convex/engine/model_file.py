"""What a run has learned, as a model file, and adapting from that file with no spec or service."""

from itertools import groupby
from typing import Any

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.engine.batches import SeedBatch
from ftml.convex.engine.runner import runner_of
from ftml.convex.method import Method
from ftml.convex.problem import Adaptation, Problem
from ftml.convex.tasks import Tasks
from ftml.registry import OneOf
from ftml.runtime import tensorfile
from ftml.specs.regret import Evaluate, RegretSpec


def model_files(
    spec: RegretSpec, batch: SeedBatch, method: Method, arrays: dict[str, Array]
) -> list[bytes]:
    """One file for each seed: the method's state, with all that is needed to go on from it."""
    header: dict[str, Any] = spec.model_dump(include={"loss", "domain"}) | {
        "kind": "regret",
        "method": method.model_dump(),
        "intercept": batch.problem.intercept,
        "adapt": (spec.evaluate or Evaluate()).adapt,
    }
    header["domain"]["radius"] = batch.problem.domain.size
    files: list[bytes] = []
    for _, sharing in groupby(batch.encodings, id):
        encoding, *others = sharing
        seeds = slice(len(files), len(files) + 1 + len(others))
        header["encoding"] = encoding and encoding.model_dump(mode="json")
        files += tensorfile.pack_each(header, {name: a[seeds] for name, a in arrays.items()})
    return files


class SavedMethod:
    """The contents of a model file, in the engine's units."""

    def __init__(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        self.method: Method = OneOf("method").parse(header["method"])
        self.adaptation: Adaptation = header["adapt"]
        domain = OneOf("geometry").parse(header["domain"]).sized(*arrays["phi"].shape)
        if any(count > most for count, most, _ in self.method.limits(*domain.shape, 1)):
            raise ValueError("no run is this large")
        loss = OneOf("loss").parse(header["loss"])
        self.problem = Problem(loss, domain, 1, intercept=bool(header["intercept"]))
        self._runner = runner_of(self.method)(self.method, self.problem, [0], np.ones(1))
        self._runner.load({name: array[None] for name, array in arrays.items()})

    @np.errstate(all="ignore")
    def adapt_tasks(self, x: Array, y: Array, task: Array, how: Adaptation | None) -> Array:
        """θ [tasks, K, d] for tasks numbered from 0, each from its own rows in their order.

        With no rows, it is the θ for one task that has none.
        """
        sizes, order = np.bincount(task, minlength=1), np.argsort(task, kind="stable")
        tasks = Tasks(
            np.require(x, float, ["C", "W"]), y.astype(float), order, sizes.cumsum() - sizes, sizes
        )
        theta = self._runner.adapt(tasks, np.zeros_like(sizes), how or self.adaptation)
        return theta.reshape(len(sizes), *self.problem.domain.shape)
