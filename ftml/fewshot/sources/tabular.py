"""A table's tasks. Its held-out tasks and their support rows are those of `kind: regret`."""

import functools
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np

from ftml.convex.tasks.sampling import Rows, Sample, TaskBounds, ranges, sample
from ftml.data.features import Encoding
from ftml.data.images.index import Split
from ftml.data.tasks.grouping import load_task_table
from ftml.errors import InputError
from ftml.fewshot.episodes import (
    PADDING,
    UNSEEN,
    Draws,
    Indices,
    Place,
    Protocol,
    Source,
    Stream,
    distinct,
)
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.method import MAX_BATCH, Supply
from ftml.fewshot.sources.interface import Data
from ftml.specs.fewshot import FewshotSpec

MAX_CELLS = 2**30


class TabularData(Data):
    """As one seed splits it. Its columns are scaled by that seed's training tasks alone."""

    same_for_all_seeds = False

    def __init__(self, spec: FewshotSpec, dataset: Path, seed: int) -> None:
        self.spec, self.dataset, self.seed = spec, dataset, seed
        regret = spec.as_regret("test")
        self.table = load_task_table(dataset, regret.data, regret.classifies)
        self.bounds = TaskBounds.of(self.table)
        chosen = self._sample(spec.scored_on)
        self.train = chosen.train
        known = ranges(self.bounds.starts[chosen.tasks], self.bounds.sizes[chosen.tasks])
        # A network does best on columns of variance 1, where a linear model wants rows of norm 1.
        fitted = Encoding.fit(self.table, known, spec.data.scale)
        self.targets, classes = fitted.table_targets(self.table), self.table.classes
        if classes:  # One that only held-out tasks have gets no output.
            seen = np.bincount(self.targets[known], minlength=len(classes)) > 0
            self.targets = np.where(seen, seen.cumsum() - 1, UNSEEN)[self.targets]
            if len(classes := list(compress(classes, seen))) < 2:
                raise InputError("data.target_column", "has only one class in the training tasks")
        self.encoding = fitted.model_copy(update={"gain": 1.0, "classes": classes})
        self.inputs, self.outputs = (self.encoding.width,), len(classes or [0])
        if (cells := len(self.table.targets) * self.encoding.width) > MAX_CELLS:
            cause = f"has {cells:,} cells once it is encoded; the limit is {MAX_CELLS:,}"
            raise InputError("data.dataset", cause)
        self.unit = self.encoding.target_scale
        self.supply = Supply("table", 1, spec.data.shots, MAX_BATCH, regresses=self.outputs == 1)
        self._placed: dict[Place, tuple[Tensor, Tensor]] = {}

    def for_seed(self, seed: int) -> Self:
        return self if seed == self.seed else type(self)(self.spec, self.dataset, seed)

    def source(
        self, split: Split, protocol: Protocol, stream: Stream, field: str, notes: list[str]
    ) -> Source:
        if split != "train":
            notes += [note for note in self.table.notes if note not in notes]
            chosen = self._sample(split)
            most = Protocol(
                1, protocol.shots, int(chosen.query.sizes.max()), protocol.steps, protocol.batch
            )
            return _HeldOut(most, stream, self, self._teachable(chosen.support), chosen.query)
        sizes = self.train.sizes
        usable = np.flatnonzero(sizes > bool(protocol.queries))
        if not len(usable):
            raise InputError(field, "every training task has one row, which leaves it no query")
        if len(usable) < len(sizes):
            count = len(sizes) - len(usable)
            notes.append(f"Left out {count:,} training task{'s' * (count > 1)} of one row.")
        return _Training(protocol, stream, self, (sizes.cumsum() - sizes)[usable], sizes[usable])

    def unvalidated(self, protocol: Protocol) -> tuple[str, str] | None:
        if self.spec.tune or "dev" in (self.table.splits or ()):
            return None
        return "data.split_column", "must name validation tasks, unless the spec has `tune`"

    def header(self) -> dict[str, Any]:
        return {"encoding": self.encoding.model_dump(mode="json")}

    def rows(self, rows: Indices, place: Place) -> tuple[Tensor, Tensor, Tensor]:
        """As `Source._examples` gives them. The row −1 is padding."""
        if place not in self._placed:
            dtype = np.float64 if place.dtype == torch.float64 else np.float32
            x = self.encoding.features(self.table.features, dtype)
            self._placed[place] = place.put(x), place.put(self.targets.copy())
        (inputs, targets), chosen = self._placed[place], place.put(rows)
        real, chosen = chosen >= 0, torch.where(chosen >= 0, chosen, chosen[:, :1])
        return inputs[chosen], targets[chosen].where(real, PADDING), 0 * chosen[:, :1]

    def _teachable(self, support: Rows) -> Rows:
        """A row of an unseen class gives way to another of its task, or else to a training row."""
        rows = support.order.reshape(len(support.sizes), shots := self.spec.data.shots)
        if self.outputs == 1 or (seen := self.targets[rows] != UNSEEN).all():
            return support
        count = seen.sum(1, keepdims=True)
        places = np.argsort(~seen, axis=1, kind="stable")
        places = np.take_along_axis(places, np.arange(shots) % count.clip(1), 1)
        spare = self.train.order[np.arange(shots) * len(self.train.order) // shots]
        order = np.where(count > 0, np.take_along_axis(rows, places, 1), spare)
        return support._replace(order=order.ravel())

    def _sample(self, split: Split) -> Sample:
        try:
            return sample(self.bounds, self.spec.as_regret(split), self.seed)
        except InputError as error:
            field, cause = error.faults[0]
            raise InputError(field.replace("evaluate.shots", "data.shots"), cause) from None


@dataclass(frozen=True)
class _Training(Source):
    """Each task is as likely. A small one repeats rows, but no query is in its support."""

    table: TabularData
    starts: Indices
    sizes: Indices

    def _examples(self, draws: Draws, tasks: int, place: Place) -> tuple[Tensor, Tensor, Tensor]:
        rngs, shots, queries = draws.generators, self.protocol.shots, self.protocol.queries
        chosen = np.stack([rng.integers(len(self.sizes), size=tasks) for rng in rngs])
        sizes, wanted = self.sizes[chosen], shots + queries
        drawn = distinct(rngs, sizes.clip(wanted), wanted).reshape(-1, wanted)
        sizes = sizes.reshape(-1, 1)
        # The rows that exist come first, and in their order if the table gives them one.
        ordered = self.table.spec.data.order_column is not None
        ranks = np.argsort(drawn if ordered else drawn >= sizes, axis=1, kind="stable")
        have = sizes.clip(max=wanted)
        given = (have - bool(queries)).clip(max=shots)
        asked = given + np.arange(queries) % (have - given).clip(1)
        places = np.take_along_axis(ranks, np.hstack([np.arange(shots) % given, asked]), 1)
        rows = self.starts[chosen].reshape(-1, 1) + np.take_along_axis(drawn, places, 1)
        return self.table.rows(self.table.train.order[rows], place)


@dataclass(frozen=True)
class _HeldOut(Source):
    """Episode n is the nth held-out task, with all its other rows as queries."""

    table: TabularData
    support: Rows
    query: Rows

    @property
    def count(self) -> int:
        return len(self.query.sizes)

    @functools.cached_property
    def _starts(self) -> Indices:
        starts: Indices = self.query.sizes.cumsum() - self.query.sizes
        return starts

    def _examples(self, draws: Draws, tasks: int, place: Place) -> tuple[Tensor, Tensor, Tensor]:
        numbers = [*draws.numbers] * len(draws.seeds)
        sizes = self.query.sizes[numbers]
        real = np.arange(sizes.max()) < sizes[:, None]
        queries = np.full(real.shape, -1)
        queries[real] = self.query.order[ranges(self._starts[numbers], sizes)]
        support = self.support.order.reshape(self.count, self.protocol.shots)[numbers]
        return self.table.rows(np.hstack([support, queries]), place)
