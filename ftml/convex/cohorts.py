"""From a spec to tensors: its seeds in cohorts, each as large as fits a fixed amount of memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ftml.convex import synthetic
from ftml.convex.geometry import AMPLE, GEOMETRIES, Geometry
from ftml.convex.losses import LOSSES
from ftml.convex.problem import Problem
from ftml.convex.sampling import Indices, Rows, Sample, TaskBounds, ranges, sample, synthetic_copies
from ftml.convex.tasks import Stream
from ftml.data.encoding import Encoding
from ftml.data.tasks import TaskTable, load_task_table
from ftml.specs.adaptive import state_bytes
from ftml.specs.regret import RegretSpec

COHORT_BYTES = {"cpu": 2**26, "cuda": 2**31}


class Pool(NamedTuple):
    """Encoded rows, shared by all seeds unless each generates or scales its own."""

    x: Tensor
    y: Tensor
    geometry: Geometry
    encoding: Encoding | None
    extent: Tensor
    """[3, rows]: each row's dual norm, greatest score and absolute target."""


class Draw(NamedTuple):
    seed: int
    pool: Pool
    sample: Sample
    identity: Indices
    """Per task played: its index where it has all its rows, which other seeds may share, or −1."""
    lipschitz: float
    greatest_loss: float


@dataclass(frozen=True)
class Cohort:
    """Seeds that are computed together."""

    seeds: list[int]
    problem: Problem
    train: Stream
    identity: Tensor
    """[S, T]: equal for tasks that have the same rows."""
    support: Stream
    query: Stream
    encodings: list[Encoding | None]
    greatest_loss: Tensor
    notes: list[str]


def first_cohort(
    spec: RegretSpec, dataset: Path | None, seeds: Sequence[int], device: torch.device, whole: bool
) -> Cohort:
    """The first of these seeds: as many as are alike and, unless `whole`, fit in memory."""
    table = load_task_table(dataset, spec.data, spec.classifies) if dataset else None
    # Where each seed holds out other tasks, those must not reach the scaling: no rows are shared.
    shared = None
    if table and not (spec.scaled and spec.evaluate):
        shared = _table_pool(spec, table, *_encoded(table, spec.data.scale))
    draws: list[Draw] = []
    room = math.inf if whole else COHORT_BYTES["cpu" if device.type == "cpu" else "cuda"]
    for seed in seeds:
        draw = _draw_table(spec, table, shared, seed) if table else _draw_synthetic(spec, seed)
        x, geometry = draw.pool.x, draw.pool.geometry
        if draws and geometry != draws[0].pool.geometry:
            break
        draws.append(draw)
        own_rows = 0 if draw.pool is shared else x.numel()
        numbers = len(draw.identity) * math.prod(geometry.shape) + own_rows
        size = numbers * x.element_size() + 8 * len(draw.sample.train.order)
        size += state_bytes(spec.methods, *geometry.shape)
        room -= size
        if room < size:
            break
    return _join(spec, draws, table, device)


def _draw_table(spec: RegretSpec, table: TaskTable, pool: Pool | None, seed: int) -> Draw:
    task_bounds = TaskBounds.of(table)
    chosen = sample(task_bounds, spec, seed)
    sizes = (task_bounds.scored - task_bounds.starts)[chosen.tasks]
    known = np.sort(ranges(task_bounds.starts[chosen.tasks], sizes)) if spec.evaluate else None
    if pool is None:
        encoding = Encoding.fit(table, known, "auto")
        pool = _table_pool(spec, table, encoding, encoding.features(table.features, np.float64))
    if known is not None and table.classes:
        pool = _without_unseen_classes(spec, table, pool, known)
    identity = np.where(chosen.train.sizes == sizes, chosen.tasks, -1)
    return Draw(seed, pool, chosen, identity, *_bounds(spec, pool, known))


def _without_unseen_classes(spec: RegretSpec, table: TaskTable, pool: Pool, known: Indices) -> Pool:
    """A class that only held-out tasks have gets no output, and its rows teach nothing."""
    seen = np.bincount(table.targets[known].astype(int), minlength=pool.geometry.shape[0]) > 0
    if seen.all() or pool.encoding is None:
        return pool
    classes = list(compress(table.classes or (), seen))
    y = torch.from_numpy(np.where(seen, seen.cumsum() - 1, -1))[pool.y]
    geometry, x = _geometry(spec, len(classes), pool.x.shape[1]), pool.x * (y >= 0)[:, None]
    encoding = pool.encoding.model_copy(update={"classes": classes})
    return Pool(x, y, geometry, encoding, _extent(geometry, x, y))


def _encoded(table: TaskTable, scale: Literal["auto", "none"]) -> tuple[Encoding, NDArray[Any]]:
    """Kept for as long as the table is, since a sweep encodes the same rows at every point."""
    known = _encodings.setdefault(table, {})
    if scale not in known:
        encoding = Encoding.fit(table, None, scale)
        known[scale] = encoding, encoding.features(table.features, np.float64)
    return known[scale]


_encodings: WeakKeyDictionary[TaskTable, dict[str, tuple[Encoding, NDArray[Any]]]]
_encodings = WeakKeyDictionary()


def _table_pool(spec: RegretSpec, table: TaskTable, encoding: Encoding, rows: NDArray[Any]) -> Pool:
    geometry = _geometry(spec, len(table.classes or [0]), encoding.width)
    x, y = torch.from_numpy(rows), torch.tensor(encoding.table_targets(table))
    extent = _extent(geometry, x, y)
    if not spec.scaled:
        x = x.to(_dtype(spec, float(extent[1].max())))
    return Pool(x, y, geometry, encoding, extent)


def _draw_synthetic(spec: RegretSpec, seed: int) -> Draw:
    settings, rows = spec.data.synthetic, spec.data.samples_per_task
    assert settings and rows
    geometry = _geometry(spec, settings.classes if spec.classifies else 1, settings.features)
    copies = synthetic_copies(spec)
    x, y = synthetic.generate(spec, seed, copies, _dtype(spec, geometry.radius))
    x, y = x.flatten(0, 2), y.flatten()
    pool = Pool(x, y, geometry, None, _extent(geometry, x, y))
    starts = np.arange(settings.tasks) * copies * rows
    chosen = sample(TaskBounds(starts, starts + copies * rows, starts + copies * rows), spec, seed)
    # Only a whole copy has the planted optimum, so training shuffles within the first.
    places = starts[chosen.tasks, None] + np.arange(rows)
    if copies > 1:
        if spec.data.shuffle:
            places = np.random.default_rng(seed).permuted(places, axis=1)
        chosen = chosen._replace(train=Rows(places.ravel(), chosen.train.sizes))
    bounds = _bounds(spec, pool, places.ravel())
    return Draw(seed, pool, chosen, np.full(len(chosen.tasks), -1), *bounds)


def _geometry(spec: RegretSpec, outputs: int, features: int) -> Geometry:
    """A scaled column has variance about 1/d, so a weight of √d moves a score by one deviation."""
    ample = AMPLE * math.sqrt(features)
    if spec.classifies and spec.domain.type == "ball":
        ample = 5 * math.sqrt(features * outputs)
    return GEOMETRIES[spec.domain.type]((outputs, features), spec.domain.radius or ample)


def _dtype(spec: RegretSpec, score: float) -> torch.dtype:
    """float32 where a row's loss is a few units at most, and regret is not a tiny part of it."""
    radius, synthetic = spec.domain.radius or 1, spec.data.synthetic
    gentle = spec.loss in ("logistic", "ova_logistic") and spec.domain.type == "ball"
    modest = 0.25 <= score <= 4 and 1e-3 < radius < 1e3
    apart = synthetic is None or synthetic.diameter >= 0.1
    single = gentle and modest and apart and spec.precision == "auto"
    return torch.float32 if single else torch.float64


def _extent(geometry: Geometry, x: Tensor, y: Tensor) -> Tensor:
    return torch.stack([geometry.dual_norm(x, 1), geometry.greatest_score(x), y.abs().to(x.dtype)])


def _bounds(spec: RegretSpec, pool: Pool, rows: Indices | None) -> tuple[float, float]:
    """The greatest gradient norm and loss that these rows can have anywhere in Θ."""
    extent = pool.extent if rows is None else pool.extent[:, rows]
    length, score, target = extent.amax(1).tolist()
    slope, value = LOSSES[spec.loss or ""].bounds(score, target, pool.geometry.shape[0])
    return slope * length or 1.0, value


def _join(
    spec: RegretSpec, draws: list[Draw], table: TaskTable | None, device: torch.device
) -> Cohort:
    shared = all(draw.pool is draws[0].pool for draw in draws)
    pools, geometry = [draw.pool for draw in draws[: 1 if shared else None]], draws[0].pool.geometry
    x = (pools[0].x if shared else torch.cat([pool.x for pool in pools])).to(device)
    y = torch.cat([pool.y for pool in pools]).to(device)
    shifts = np.arange(len(draws)) * (0 if shared else len(pools[0].x))

    def stream(parts: list[Rows]) -> Stream:
        order = np.concatenate([p.order + shift for p, shift in zip(parts, shifts, strict=True)])
        sizes = torch.tensor(np.stack([part.sizes for part in parts]), device=device)
        starts = sizes.flatten().cumsum(0).view_as(sizes) - sizes
        return Stream(x, y, geometry.shape[0], torch.from_numpy(order).to(device), starts, sizes)

    known = np.stack([draw.identity for draw in draws])
    identity = np.where(
        (known >= 0) & shared, -1 - known, np.arange(known.size).reshape(known.shape)
    )
    lipschitz = x.new_tensor([spec.lipschitz or draw.lipschitz for draw in draws])
    steepest = max(_bounds(spec, pool, None)[0] for pool in pools)
    dropped = table.dropped_rows if table else 0
    return Cohort(
        seeds=[draw.seed for draw in draws],
        problem=Problem(LOSSES[spec.loss or ""], geometry, lipschitz, steepest, spec.scaled),
        train=stream([draw.sample.train for draw in draws]),
        identity=torch.from_numpy(identity).to(device),
        support=stream([draw.sample.support for draw in draws]),
        query=stream([draw.sample.query for draw in draws]),
        encodings=[draw.pool.encoding for draw in draws],
        greatest_loss=x.new_tensor([draw.greatest_loss for draw in draws]),
        notes=[f"{dropped:,} rows with no target were left out."] if dropped else [],
    )
