"""From a spec to tasks: its seeds in batches, each as large as fits a fixed amount of memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.compile.lanes import lanes_at_once
from ftml.convex.engine.runner import compile_jobs
from ftml.convex.geometries import Ball, Geometry
from ftml.convex.problem import Problem
from ftml.convex.solvers.hindsight import Hindsight
from ftml.convex.tasks import Tasks
from ftml.convex.tasks.generators import Request
from ftml.convex.tasks.sampling import (
    Rows,
    Sampler,
    TaskBounds,
    TaskOrder,
    ranges,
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
    greatest: tuple[float, ...]
    """The greatest of each, among the rows that training may know of."""

    @classmethod
    def of(cls, x: Array, y: Array, domain: Geometry, encoding: "Encoding | None") -> "EncodedRows":
        extent, x = (
            np.array([*domain.extents(x), np.abs(y)], float),
            np.require(x, None, ["C", "W"]),
        )
        return cls(x, y.astype(float), domain, encoding, extent, tuple(extent.max(1)))

    def knowing(self, rows: Array) -> "EncodedRows":
        return self._replace(greatest=tuple(self.extent[:, rows].max(1)))


class Draw(NamedTuple):
    """One seed's tasks."""

    seed: int
    encoded: EncodedRows
    order: TaskOrder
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
    table: "TaskTable | None"
    solved: dict[str, Hindsight] = field(default_factory=dict)
    """The optima that earlier trials have found."""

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
    draws = [first := source.draw(seeds[0])]
    x, shape, tasks = first.encoded.x, first.encoded.domain.shape, first.order.played
    size = x.itemsize * len(tasks) * math.prod(shape) + x.nbytes * (source.shared is None)
    size += 8 * source.sampler.bounds.sizes[tasks].clip(0, spec.data.samples_per_task).sum()
    size += sum(method.memory(*shape, len(tasks)) for method in spec.methods)
    own, left = 0, BATCH_BYTES * (32 if device.startswith("cuda") else 1) - size
    width = lanes_at_once(x.dtype)
    for seed in seeds[1:]:
        # So many seeds run together, and fewer take just as long.
        if not whole and left < (size + own) * (width if len(draws) % width == 0 else 1):
            break
        if (draw := source.draw(seed)).encoded.domain.shape != shape:
            break
        draws.append(draw)
        # A seed that drops a class has its own copy even of rows that are shared.
        own = x.nbytes * (source.shared is not None and draw.encoded.x is not x)
        left -= size + own
    return _join(spec, source, draws, device)


class _Table:
    def __init__(self, spec: RegretSpec, dataset: Path) -> None:
        from ftml.data.tasks.grouping import load_task_table  # Generated tasks need no Polars.

        self.spec = spec
        self.table = load_task_table(dataset, spec.data, spec.classifies, spec.counts)
        self.sampler = Sampler(TaskBounds.of(self.table), spec)
        # Where each seed holds out other tasks, those must not reach the scaling.
        self.shared = None
        if spec.sealed or not (spec.scaled and spec.evaluate):
            tasks = self.sampler.parts[0]
            key = spec.data.scale, spec.loss, spec.domain, spec.precision, tasks.tobytes()
            if _encoded.get(self.table, [None])[0] != key:
                _encoded.pop(self.table, None)
                _encoded[self.table] = key, self._encode(tasks if spec.sealed else None)
            self.shared = _encoded[self.table][1]

    def draw(self, seed: int) -> Draw:
        order, encoded = self.sampler.order(seed), self.shared
        if encoded is None:
            encoded = self._encode(order.played)
        elif self.spec.evaluate and not self.spec.sealed:
            encoded = self._knowing(encoded, self._rows(order.played))
        return Draw(seed, encoded, order)

    def _rows(self, tasks: Array) -> Array:
        bounds, tasks = self.sampler.bounds, np.sort(tasks)
        return ranges(bounds.starts[tasks], bounds.sizes[tasks])

    def _encode(self, tasks: Array | None) -> EncodedRows:
        """From what these tasks show, or all."""
        from ftml.data.features import Encoding

        spec, table, known = self.spec, self.table, None if tasks is None else self._rows(tasks)
        encoding = Encoding.fit(table, known, spec.data.scale)
        domain = spec.domain.sized(len(table.classes or [0]), encoding.width, spec.classifies)
        x = encoding.features(table.features, np.float64)
        encoded = EncodedRows.of(x, encoding.table_targets(table), domain, encoding)
        encoded = encoded if known is None else self._knowing(encoded, known)
        single = not spec.scaled and suits_float32(spec, encoded.greatest[1])
        return encoded._replace(x=encoded.x.astype(np.float32)) if single else encoded

    def _knowing(self, encoded: EncodedRows, known: Array) -> EncodedRows:
        """A class that only held-out tasks have gets no output, and its rows teach nothing."""
        every, encoding = self.table.classes or (), encoded.encoding
        seen = np.isin(np.arange(len(every)), encoded.y[known].astype(int) if every else [])
        if encoding and not seen.all():
            y = np.where(seen, seen.cumsum() - 1, -1)[encoded.y.astype(int)]
            domain = self.spec.domain.sized(int(seen.sum()), encoded.x.shape[1], True)
            encoding = encoding.model_copy(update={"classes": list(compress(every, seen))})
            encoded = EncodedRows.of(encoded.x * (y >= 0)[:, None], y, domain, encoding)
        return encoded.knowing(known)


class _Generated:
    """Each seed draws tasks of its own, unless the spec seals its test tasks."""

    table = None

    def __init__(self, spec: RegretSpec, device: str) -> None:
        assert spec.data.synthetic and spec.data.samples_per_task
        self.spec, self.generator = spec, spec.data.synthetic
        domain = spec.domain.sized(
            self.generator.classes if spec.classifies else 1, self.generator.features
        )
        single = self.generator.stable_in_float32 and suits_float32(spec, domain.size)
        dtype = np.float32 if single else np.float64
        self.problem = _problem(spec, domain, np.array(spec.data.samples_per_task), dtype, device)
        self.drawn = synthetic_copies(spec) * self.problem.longest
        starts = np.arange(self.generator.tasks) * self.drawn
        self.sampler = Sampler(TaskBounds(starts, starts + self.drawn, starts + self.drawn), spec)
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
        if (
            spec.classifies
            and (encoded.y != encoded.y.round().clip(0, generator.classes - 1)).any()
        ):
            raise InputError("data.synthetic", f"drew a class outside 0 to {generator.classes - 1}")
        return encoded, optima

    def draw(self, seed: int) -> Draw:
        order, (encoded, optima) = self.sampler.order(seed), self.sealed or self._generate(seed)
        if self.spec.holds_out:
            encoded = encoded.knowing(self._first_rows(order).ravel())
        on_ball = isinstance(self.spec.domain, Ball)
        return Draw(seed, encoded, order, optima[0][order.played] if optima and on_ball else None)

    def first_copies(self, draw: Draw) -> Array:
        """Training plays each task's first rows, in the seed's order."""
        rows, random = self._first_rows(draw.order), np.random.default_rng(draw.seed)
        return (random.permuted(rows, axis=1) if self.spec.data.shuffle else rows).ravel()

    def _first_rows(self, order: TaskOrder) -> Array:
        return order.played[:, None] * self.drawn + np.arange(self.problem.longest)


def suits_float32(spec: RegretSpec, score: float) -> bool:
    """Where a row's loss is a few units at most, and regret is not a tiny part of it."""
    stable = bool(spec.loss and spec.loss.stable_in_float32) and isinstance(spec.domain, Ball)
    modest = 0.25 <= score <= 4 and 1e-3 < (spec.domain.radius or 1) < 1e3
    return stable and modest and spec.precision == "auto"


def _problem(spec: RegretSpec, domain: Geometry, sizes: Array, dtype: type, device: str) -> Problem:
    assert spec.loss
    problem = Problem(spec.loss, domain, int(sizes.max()), dtype, device, spec.scaled)
    return replace(
        problem, compile_jobs=list(compile_jobs(spec.methods, problem, sizes.min() == sizes.max()))
    )


def _join(
    spec: RegretSpec, source: _Table | _Generated, draws: list[Draw], device: str
) -> SeedBatch:
    x, y, domain, *_ = draws[0].encoded
    stride = 0 if all(draw.encoded.x is x for draw in draws) else len(x)
    if stride:
        x, y = (np.concatenate([draw.encoded[part] for draw in draws]) for part in (0, 1))
    chosen = source.sampler.sample([draw.order for draw in draws], stride)
    if isinstance(source, _Generated) and spec.shots:
        rows = [source.first_copies(draw) + index * stride for index, draw in enumerate(draws)]
        chosen = chosen._replace(train=Rows(np.concatenate(rows), chosen.train.sizes))
    train, support, query = (
        Tasks(x, y, order, sizes.cumsum() - sizes, sizes) for order, sizes in chosen[1:]
    )
    problem = _problem(spec, domain, train.sizes, x.dtype.type, device)

    @cache
    def greatest(length: float, score: float, target: float) -> tuple[float, float]:
        """The gradient norm and the loss that such rows can have anywhere in Θ."""
        slope, loss = problem.loss.bounds(score, target, domain.shape[0])
        return spec.lipschitz or slope * length or 1.0, loss

    lipschitz, loss = np.array([greatest(*draw.encoded.greatest) for draw in draws], float).T
    whole = np.full(len(train.sizes), -1)
    if source.table:
        bounds, shifts = source.sampler.bounds, stride * np.arange(len(draws))
        starts = bounds.starts[chosen.tasks] + shifts.repeat(len(whole) // len(draws))
        whole = np.where(train.sizes == bounds.sizes[chosen.tasks], starts, whole)
    return SeedBatch(
        [draw.seed for draw in draws],
        problem,
        lipschitz,
        train,
        *_distinct(train, whole),
        [draw.planted for draw in draws if draw.planted is not None],
        support,
        query,
        [draw.encoded.encoding for draw in draws],
        loss,
        [*(source.table.notes if source.table else ()), *_told(spec)],
        source.table,
    )


def _told(spec: RegretSpec) -> list[str]:
    """What a learner has from the data before it plays its first row."""
    facts = ["G"] * (spec.lipschitz is None) + ["the columns' encoding and scaling"] * spec.scaled
    if not facts:
        return []
    tasks = "training tasks" if spec.holds_out else "tasks, later ones included"
    return [f"Told in advance: {' and '.join(facts)}, derived from the rows of all {tasks}."]


def _distinct(train: Tasks, whole: Array) -> tuple[Tasks, Array]:
    """A whole task is solved in the table's order, so that no seed's order reaches another's.

    `whole` has each task's start in the table if it has all its rows, or else −1.
    """
    if (whole < 0).all():
        return train, np.arange(len(whole))
    starts = np.where(whole < 0, len(train.x) + train.starts, whole)
    starts, first, identity = np.unique(starts, return_index=True, return_inverse=True)
    order = np.concatenate([np.arange(len(train.x)), train.order])
    return Tasks(train.x, train.y, order, starts, train.sizes[first]), identity
