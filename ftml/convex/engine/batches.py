"""From a spec to tasks: its seeds in batches, each as large as fits a fixed amount of memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.lanes import WIDTH
from ftml.convex.engine.runner import compile_jobs
from ftml.convex.geometries import Ball, Geometry
from ftml.convex.problem import Problem
from ftml.convex.solvers.hindsight import Hindsight
from ftml.convex.tasks import Tasks
from ftml.convex.tasks.generators import Request
from ftml.convex.tasks.sampling import (
    Rows,
    Sample,
    TaskBounds,
    hold_out,
    ranges,
    sample,
    synthetic_copies,
)
from ftml.errors import InputError
from ftml.specs.regret import RegretSpec

if TYPE_CHECKING:
    from ftml.data.features import Encoding
    from ftml.data.tasks.grouping import TaskTable

BATCH_BYTES = 2**26

_encoded: "WeakKeyDictionary[TaskTable, tuple[object, EncodedRows]]" = WeakKeyDictionary()
"""A table's last encoding is kept with it, since a sweep encodes the same rows at every point."""
_tried: "list[tuple[object, SeedBatch]]" = []
"""The batch of the last trials, which the next ones are likely to play too."""


class EncodedRows(NamedTuple):
    """Encoded rows, shared by all seeds unless each generates or scales its own."""

    x: Array
    y: Array
    domain: Geometry
    encoding: "Encoding | None"
    extent: Array
    """[3, rows]: each row's dual norm, greatest score and absolute target."""
    greatest: Array
    """The greatest of each."""

    @classmethod
    def of(cls, x: Array, y: Array, domain: Geometry, encoding: "Encoding | None") -> "EncodedRows":
        extent = np.array([*domain.extents(x), np.abs(y)], float)
        return cls(
            np.require(x, requirements=["C", "W"]),
            y.astype(float),
            domain,
            encoding,
            extent,
            extent.max(1),
        )


class Draw(NamedTuple):
    """One seed's tasks."""

    seed: int
    encoded: EncodedRows
    sample: Sample
    whole: Array | None
    """For each task played: where it starts in the table if it has all its rows, or else −1."""
    known: Array | None
    """The rows that training may know of, if not all."""
    planted: Array | None = None
    """The optimum of each task played, where that is known."""


@dataclass(frozen=True)
class SeedBatch:
    """Seeds that are computed together. Their tasks lie end to end."""

    seeds: list[int]
    problem: Problem
    lipschitz: Array
    train: Tasks
    distinct: Tasks
    """Tasks that have the same rows in another order are one of these, and are solved once."""
    identity: Array
    """For each task of `train`, which that is."""
    planted: list[Array]
    """Each seed's optima, where they are known and only need certifying."""
    support: Tasks
    query: Tasks
    encodings: "list[Encoding | None]"
    greatest_loss: Array
    notes: list[str]
    solved: dict[str, Hindsight] = field(default_factory=dict)
    """The optima that earlier trials have found."""
    table: "TaskTable | None" = None

    @property
    def sizes(self) -> Array:
        return self.train.sizes.reshape(len(self.seeds), -1)


def first_batch(
    spec: RegretSpec, dataset: Path | None, seeds: Sequence[int], device: str, whole: bool
) -> SeedBatch:
    """The first of these seeds: as many as are alike and, unless `whole`, fit in memory."""

    def key(batch: SeedBatch) -> object:
        problem = spec.data, spec.loss, spec.domain, spec.lipschitz, spec.precision, spec.evaluate
        shape = *batch.problem.domain.shape, batch.sizes.shape[1]
        memory = sum(method.memory(*shape) for method in spec.methods)
        version = dataset and dataset.stat().st_mtime_ns
        return problem, spec.tune, dataset, version, list(seeds), device, whole, memory

    for known, batch in _tried:
        if spec.is_trial and known == key(batch):
            return batch
        del batch
    _tried.clear()
    batch = _draw_batch(spec, dataset, seeds, device, whole)
    if spec.is_trial:
        _tried.append((key(batch), batch))
    return batch


def _draw_batch(
    spec: RegretSpec, dataset: Path | None, seeds: Sequence[int], device: str, whole: bool
) -> SeedBatch:
    source = _Table(spec, dataset) if dataset else _Generated(spec, device)
    draws: list[Draw] = []
    room = math.inf if whole else BATCH_BYTES * (32 if device.startswith("cuda") else 1)
    for seed in seeds:
        draw = source.draw(seed)
        x, shape = draw.encoded.x, draw.encoded.domain.shape
        if draws and shape != draws[0].encoded.domain.shape:
            break
        draws.append(draw)
        numbers = len(draw.sample.tasks) * math.prod(shape) + x.size * (
            draw.encoded is not source.shared
        )
        size = numbers * x.itemsize + 8 * len(draw.sample.train.order)
        size += sum(method.memory(*shape, len(draw.sample.tasks)) for method in spec.methods)
        room -= size
        # Eight seeds run together, and fewer take just as long.
        if room < size * (WIDTH if len(draws) % WIDTH == 0 else 1):
            break
    return replace(_join(spec, draws, device, source.notes), table=source.table)


class _Table:
    def __init__(self, spec: RegretSpec, dataset: Path) -> None:
        from ftml.data.tasks.grouping import load_task_table  # Generated tasks need no Polars.

        self.spec = spec
        self.table = load_task_table(dataset, spec.data, spec.classifies, spec.counts)
        self.bounds, self.notes = TaskBounds.of(self.table), self.table.notes
        # Where each seed holds out other tasks, those must not reach the scaling.
        self.shared = None
        if spec.sealed or not (spec.scaled and spec.evaluate):
            every = np.arange(len(self.table.names))
            tasks = hold_out(self.bounds, spec, every)[0] if spec.sealed else every[:0]
            key = spec.data.scale, spec.loss, spec.domain, spec.precision, tasks.tobytes()
            if _encoded.get(self.table, [None])[0] != key:
                _encoded.pop(self.table, None)
                _encoded[self.table] = key, self._encode(self._rows(tasks) if spec.sealed else None)
            self.shared = _encoded[self.table][1]

    def _rows(self, tasks: Array) -> Array:
        return np.sort(ranges(self.bounds.starts[tasks], self.bounds.sizes[tasks]))

    def _encode(self, known: Array | None) -> EncodedRows:
        from ftml.data.features import Encoding

        spec, table = self.spec, self.table
        encoding = Encoding.fit(table, known, spec.data.scale)
        domain = spec.domain.sized(len(table.classes or [0]), encoding.width, spec.classifies)
        x = encoding.features(table.features, np.float64)
        encoded = EncodedRows.of(x, encoding.table_targets(table), domain, encoding)
        if known is not None and table.classes:
            encoded = self._without_unseen_classes(encoded, known)
        score = encoded.greatest[1] if known is None else encoded.extent[1, known].max()
        single = not spec.scaled and suits_float32(spec, score)
        return encoded._replace(x=encoded.x.astype(np.float32)) if single else encoded

    def draw(self, seed: int) -> Draw:
        chosen = sample(self.bounds, self.spec, seed)
        starts, sizes = self.bounds.starts[chosen.tasks], self.bounds.sizes[chosen.tasks]
        known = self._rows(chosen.tasks) if self.spec.holds_out else None
        encoded = self.shared or self._encode(known)
        if known is not None and self.table.classes and self.shared and not self.spec.sealed:
            encoded = self._without_unseen_classes(encoded, known)
        whole = (
            np.where(chosen.train.sizes == sizes, starts, -1) if encoded is self.shared else None
        )
        return Draw(seed, encoded, chosen, whole, known)

    def _without_unseen_classes(self, encoded: EncodedRows, known: Array) -> EncodedRows:
        """A class that only held-out tasks have gets no output, and its rows teach nothing."""
        seen = np.bincount(encoded.y[known].astype(int), minlength=encoded.domain.shape[0]) > 0
        if seen.all() or encoded.encoding is None:
            return encoded
        classes = list(compress(self.table.classes or (), seen))
        y = np.where(seen, seen.cumsum() - 1, -1)[encoded.y.astype(int)]
        domain = self.spec.domain.sized(len(classes), encoded.x.shape[1], True)
        encoding = encoded.encoding.model_copy(update={"classes": classes})
        return EncodedRows.of(encoded.x * (y >= 0)[:, None], y, domain, encoding)


class _Generated:
    """Each seed draws tasks of its own, unless the spec seals its test tasks."""

    notes, table = (), None

    def __init__(self, spec: RegretSpec, device: str) -> None:
        assert spec.data.synthetic and spec.data.samples_per_task
        self.spec, self.generator = spec, spec.data.synthetic
        domain = spec.domain.sized(
            self.generator.classes if spec.classifies else 1, self.generator.features
        )
        single = self.generator.gentle and suits_float32(spec, domain.size)
        dtype = np.float32 if single else np.float64
        self.problem = _problem(spec, domain, np.array(spec.data.samples_per_task), dtype, device)
        self.drawn = synthetic_copies(spec) * self.problem.longest
        self.sealed = self._generate(spec.tune.split_seed) if spec.tune else None
        self.shared = self.sealed[0] if self.sealed else None

    def _generate(self, seed: int) -> tuple[EncodedRows, list[Array]]:
        spec, generator, drawn = self.spec, self.generator, self.drawn
        x, y, *optima = map(np.asarray, generator.draw(Request(seed, self.problem, drawn)))
        if (x.shape, y.shape) != (
            wanted := (shape := (generator.tasks, drawn, generator.features), shape[:2])
        ):
            raise InputError("data.synthetic", f"drew the shapes {x.shape, y.shape}, not {wanted}")
        x = x.reshape(y.size, -1).astype(self.problem.dtype, copy=False)
        encoded = EncodedRows.of(x, y.ravel(), self.problem.domain, None)
        if not np.isfinite(encoded.greatest).all():
            raise InputError("data.synthetic", "drew a number that is not finite")
        if spec.classifies and not np.isin(y, np.arange(generator.classes)).all():
            raise InputError("data.synthetic", f"drew a class outside 0 to {generator.classes - 1}")
        return encoded, optima

    def draw(self, seed: int) -> Draw:
        spec, rows, drawn = self.spec, self.problem.longest, self.drawn
        encoded, optima = self.sealed or self._generate(seed)
        starts = np.arange(self.generator.tasks) * drawn
        chosen = sample(TaskBounds(starts, starts + drawn, starts + drawn), spec, seed)
        # Training plays a task's first rows, in the seed's order.
        places = starts[chosen.tasks, None] + np.arange(rows)
        if drawn > rows:
            if spec.data.shuffle:
                places = np.random.default_rng(seed).permuted(places, axis=1)
            chosen = chosen._replace(train=Rows(places.ravel(), chosen.train.sizes))
        planted = optima[0][chosen.tasks] if optima and isinstance(spec.domain, Ball) else None
        return Draw(
            seed, encoded, chosen, None, places.ravel() if spec.holds_out else None, planted
        )


def suits_float32(spec: RegretSpec, score: float) -> bool:
    """Where a row's loss is a few units at most, and regret is not a tiny part of it."""
    gentle = bool(spec.loss and spec.loss.gentle) and isinstance(spec.domain, Ball)
    modest = 0.25 <= score <= 4 and 1e-3 < (spec.domain.radius or 1) < 1e3
    return gentle and modest and spec.precision == "auto"


def _problem(spec: RegretSpec, domain: Geometry, sizes: Array, dtype: type, device: str) -> Problem:
    assert spec.loss
    problem = Problem(spec.loss, domain, int(sizes.max()), dtype, device, spec.scaled)
    return replace(
        problem, compile_jobs=list(compile_jobs(spec.methods, problem, sizes.min() == sizes.max()))
    )


def _join(spec: RegretSpec, draws: list[Draw], device: str, notes: Sequence[str]) -> SeedBatch:
    shared, encoded = all(draw.encoded is draws[0].encoded for draw in draws), draws[0].encoded
    x = encoded.x if shared else np.concatenate([draw.encoded.x for draw in draws])
    y = encoded.y if shared else np.concatenate([draw.encoded.y for draw in draws])

    def joined(parts: list[Rows]) -> Tasks:
        orders = [p.order if shared else p.order + i * len(encoded.x) for i, p in enumerate(parts)]
        sizes = np.concatenate([part.sizes for part in parts])
        return Tasks(x, y, np.concatenate(orders), sizes.cumsum() - sizes, sizes)

    train = joined([draw.sample.train for draw in draws])
    problem = _problem(spec, encoded.domain, train.sizes, x.dtype.type, device)
    # The greatest gradient norm and loss that the known rows can have anywhere in Θ.
    lipschitz, greatest_loss = np.empty((2, len(draws)))
    for index, (_, own, _, _, known, _) in enumerate(draws):
        length, score, target = own.greatest if known is None else own.extent[:, known].max(1)
        slope, greatest_loss[index] = problem.loss.bounds(score, target, encoded.domain.shape[0])
        lipschitz[index] = spec.lipschitz or slope * length or 1.0
    return SeedBatch(
        [draw.seed for draw in draws],
        problem,
        lipschitz,
        train,
        *_distinct(train, draws, 0 if shared else len(encoded.x)),
        [draw.planted for draw in draws if draw.planted is not None],
        joined([draw.sample.support for draw in draws]),
        joined([draw.sample.query for draw in draws]),
        [draw.encoded.encoding for draw in draws],
        greatest_loss,
        [*notes, *_told(spec)],
    )


def _told(spec: RegretSpec) -> list[str]:
    """What a learner has from the data before it plays its first row."""
    facts = ["G"] * (spec.lipschitz is None) + ["the columns' encoding and scaling"] * spec.scaled
    if not facts:
        return []
    tasks = "training tasks" if spec.holds_out else "tasks, later ones included"
    return [f"Told in advance: {' and '.join(facts)}, derived from the rows of all {tasks}."]


def _distinct(train: Tasks, draws: list[Draw], stride: int) -> tuple[Tasks, Array]:
    """A whole task is solved in the table's order, so that no seed's order reaches another's."""
    whole = np.concatenate(
        [
            np.full(len(draw.sample.tasks), -1) if draw.whole is None else draw.whole
            for draw in draws
        ]
    )
    if (whole < 0).all():
        return train, np.arange(len(whole))
    whole += stride * np.arange(len(draws)).repeat(len(whole) // len(draws)) * (whole >= 0)
    starts = np.where(whole < 0, len(train.x) + train.starts, whole)
    starts, first, identity = np.unique(starts, return_index=True, return_inverse=True)
    order = np.concatenate([np.arange(len(train.x)), train.order])
    return Tasks(train.x, train.y, order, starts, train.sizes[first]), identity
