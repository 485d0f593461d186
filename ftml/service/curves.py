"""Reading curves: each seed's, and their means.

A curve rests on the seeds that have succeeded. Until one has, it is the part that every started
seed has reached, so that no mean changes its seeds part of the way along.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ftml.errors import InputError
from ftml.metrics import direction
from ftml.results import statistics
from ftml.results.statistics import MeanCurve, Moments, SeedCurves, rounding_of, thin
from ftml.schemas import Curve, Page
from ftml.service.context import Service
from ftml.service.db.schema import batches, curves, experiments, runs
from ftml.service.errors import Conflict
from ftml.service.experiments import layout
from ftml.service.queries import CurveQuery, Serial, read_cursor, write_cursor

MAX_PAGE_POINTS = 2_000_000
MAX_CELLS = 100_000_000
SEGMENT_CELLS = 8_000_000
# The mean of a curve with more values than this is combined from the moments of its chunks.
LARGE_CELLS = 50_000
READ_BYTES = 16_000_000

_SPEC = sa.select(experiments.c.spec).where(experiments.c.id == sa.bindparam("id"))
_CHUNKS = sa.select(curves.c.id).where(curves.c.id.in_(sa.bindparam("ids")))
_VALUES, _MOMENTS = (_CHUNKS.add_columns(column) for column in curves.c["y", "moments"])


class _Chunk(NamedTuple):
    """A stored matrix, and those of its rows that count."""

    id: int
    dtype: str
    x: bytes
    height: int
    rows: NDArray[np.intp]
    seeds: NDArray[np.int32]
    has_moments: bool
    """Whether the moments of exactly those rows are stored beside it."""


class _StoredCurve(NamedTuple):
    """One metric of one method at one point, before its values are read."""

    place: tuple[Any, ...]
    """Its position among the experiment's curves, for a cursor."""
    header: SeedCurves
    """Complete, but for its `values`."""
    chunks: Sequence[_Chunk]


class _Removed(Exception):
    """Some chunks were deleted after their headers had been read."""


def page(service: Service, experiment_id: str, query: CurveQuery) -> Page[Curve]:
    """A page of mean curves. It ends early once it holds two million points."""
    start = read_cursor(query.cursor, Serial, Serial, str) if query.cursor else ()
    items: list[Curve] = []
    size = 0
    for curve in _stored_curves(service, experiment_id, query, start):
        if len(items) == query.limit or size >= MAX_PAGE_POINTS:
            return Page(items=items, next_cursor=write_cursor(*curve.place))
        with suppress(_Removed):
            items.append(_mean(service, curve).plain())
            size += len(items[-1].x)
    return Page(items=items)


def mean_curves(service: Service, experiment_id: str, query: CurveQuery) -> Iterator[MeanCurve]:
    for curve in _stored_curves(service, experiment_id, query):
        with suppress(_Removed):
            yield _mean(service, curve)


def seed_curves(service: Service, experiment_id: str, query: CurveQuery) -> Iterator[SeedCurves]:
    """A curve of many values comes as several segments of x, one after the other."""
    for curve in _stored_curves(service, experiment_id, query):
        with suppress(_Removed):
            yield from _segments(service, curve)


def curve_metrics(service: Service, experiment_id: str) -> list[str]:
    """The names of the metrics that have stored curves."""
    query = sa.select(curves.c.metric).join(batches).filter_by(experiment_id=experiment_id)
    with service.database.read() as connection:
        return sorted(connection.scalars(query.distinct()))


def _stored_curves(
    service: Service, experiment_id: str, query: CurveQuery, start: tuple[Any, ...] = ()
) -> Iterator[_StoredCurve]:
    members = sa.select(*runs.c["point", "method", "seed", "state", "batch_id"]).filter_by(
        experiment_id=experiment_id,
        **query.model_dump(include={"point", "method", "seed"}, exclude_none=True),
    )
    headers = (
        sa.select(*curves.c["id", "batch_id", "method", "metric", "dtype", "seeds", "x"])
        .add_columns(sa.func.length(curves.c.moments).label("moments"))
        .filter_by(**query.model_dump(include={"method", "metric"}, exclude_none=True))
        .join(batches)
        .where(batches.c.experiment_id == experiment_id)
    )
    if query.point is not None:
        headers = headers.where(batches.c.id.in_(members.with_only_columns(runs.c.batch_id)))
    seeds: dict[Any, dict[str, dict[int, list[int]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    stored = defaultdict(list)
    # A method that a sweep leaves as it is has one batch for several points.
    served = defaultdict(set)
    # Most chunks have the same x as many others, and one copy is kept.
    axes: dict[bytes, bytes] = {}
    with service.database.read() as connection:
        experiment = layout(connection, experiment_id)
        experiment.require_method("method", query.method)
        rounding = rounding_of(connection.execute(_SPEC, {"id": experiment_id}).scalar_one())
        for point, method, seed, state, batch_id in connection.execute(members).all():
            stage = state if state in ("succeeded", "failed") else "unfinished"
            seeds[point, method][stage][batch_id].append(seed)
            served[batch_id, method].add(point)
        for header in connection.execute(headers.execution_options(yield_per=16)):
            own = np.frombuffer(header.seeds, "<i4")
            for point in served[header.batch_id, header.method]:
                stages = seeds[point, header.method]
                counted = stages["succeeded" if "succeeded" in stages else "unfinished"]
                rows = np.flatnonzero(np.isin(own, counted.get(header.batch_id, [])))
                if len(rows) and header.x:
                    x = axes.setdefault(header.x, header.x)
                    whole = bool(header.moments) and len(rows) == len(own)
                    chunk = _Chunk(header.id, header.dtype, x, len(own), rows, own[rows], whole)
                    stored[point, header.method, header.metric].append(chunk)
    for place, (point, method, metric) in sorted((experiment.order(*key), key) for key in stored):
        if place < start:
            continue
        stages, settings = seeds[point, method], experiment.points[point]
        failed, partial = sum(map(len, stages["failed"].values())), "succeeded" not in stages
        chunks = stored.pop((point, method, metric))
        every, steps = _extent(chunks, query.max_points)
        if len(steps):
            about = method, settings, metric, every, steps, np.empty(0), failed, partial, rounding
            yield _StoredCurve(place, SeedCurves(*about), chunks)


def _extent(
    chunks: Sequence[_Chunk], max_points: int | None
) -> tuple[list[int], NDArray[np.int64]]:
    """A curve's seeds, and the thinned x that all of them have."""
    seeds = np.unique(np.concatenate([chunk.seeds for chunk in chunks]))
    x = _common_x(chunks, len(seeds))
    x = x[thin(len(x), max_points)]
    if len(seeds) * len(x) > MAX_CELLS:
        most = MAX_CELLS // len(seeds)
        raise InputError("max_points", f"must be at most {most:,} for {len(seeds):,} seeds")
    return seeds.tolist(), x


def _common_x(chunks: Sequence[_Chunk], seeds: int) -> NDArray[np.int64]:
    heights: Counter[bytes] = Counter()
    for chunk in chunks:
        heights[chunk.x] += len(chunk.rows)
    axes = [np.frombuffer(x, "<i8") for x in heights]
    if list(heights.values()) == [seeds]:
        return axes[0]
    x, place = np.unique(np.concatenate(axes), return_inverse=True)
    cover = np.repeat(list(heights.values()), list(map(len, axes)))
    common: NDArray[np.int64] = x[np.bincount(place, cover) == seeds]
    return common


def _mean(service: Service, curve: _StoredCurve) -> MeanCurve:
    header, n = curve.header, len(curve.header.seeds)
    if n > 1 and sum(chunk.height * len(chunk.x) // 8 for chunk in curve.chunks) > LARGE_CELLS:
        found = _moments(service, curve)
        # Seeds that are all alike get no band, and only their values can tell if they are.
        spread = np.sqrt(found.squares[-1] / n)
        if spread > 2 * statistics.ROUNDING * abs(found.mean[-1]) or not direction(header.metric):
            about = header.method, header.point, header.metric, n, header.failed, header.partial
            return MeanCurve(*about, header.x, found.estimate())
    return statistics.mean_curve(_segments(service, curve))


def _moments(service: Service, curve: _StoredCurve) -> Moments:
    """From each chunk's stored moments, or else from its values. No whole curve is ever held."""
    x = curve.header.x
    total = Moments(np.zeros(len(x), np.int64), np.zeros(len(x)), np.zeros(len(x)))
    for stored in (True, False):
        chunks = [chunk for chunk in curve.chunks if chunk.has_moments == stored]
        for chunk, columns, matrix in _read(service, chunks, x, moments=stored):
            count = np.asarray(chunk.height)
            own = Moments(count, *matrix) if stored else statistics.moments(matrix[chunk.rows])
            so_far = Moments._make(part[columns] for part in total)
            for whole, part in zip(total, so_far.combined(own), strict=True):
                whole[columns] = part
    return total


def _segments(service: Service, curve: _StoredCurve) -> Iterator[SeedCurves]:
    seeds, x = np.array(curve.header.seeds), curve.header.x
    count = min(len(x), math.ceil(len(seeds) * len(x) / SEGMENT_CELLS))
    for number, segment in enumerate(np.array_split(x, count)):
        values = np.empty((len(seeds), len(segment)))
        try:
            for chunk, columns, matrix in _read(service, curve.chunks, segment):
                values[np.searchsorted(seeds, chunk.seeds), columns] = matrix[chunk.rows]
        except _Removed:
            if number:
                raise Conflict("", "the curves were removed while they were being read") from None
            raise
        yield curve.header._replace(x=segment, values=values)


def _read(
    service: Service, chunks: Sequence[_Chunk], x: NDArray[np.int64], moments: bool = False
) -> Iterator[tuple[_Chunk, slice, NDArray[Any]]]:
    """Each chunk that has a part of `x`, that part, and the chunk's values or moments there."""
    axes = {chunk.id: np.frombuffer(chunk.x, "<i8") for chunk in chunks}
    wanted = [c for c in chunks if axes[c.id][0] <= x[-1] and x[0] <= axes[c.id][-1]]
    for group in _groups(wanted):
        with service.database.read() as connection:
            ids = {"ids": [chunk.id for chunk in group]}
            found = connection.execute(_MOMENTS if moments else _VALUES, ids)
            blobs: dict[int, bytes] = dict(found.all())
        if len(blobs) < len(group):
            raise _Removed
        for chunk in group:
            own, dtype = axes[chunk.id], "<f8" if moments else chunk.dtype
            matrix = np.frombuffer(blobs[chunk.id], dtype).reshape(-1, len(own))
            first, stop = np.searchsorted(x, [own[0], own[-1] + 1])
            if stop - first < len(own):
                matrix = matrix.take(np.searchsorted(own, x[first:stop]), axis=1)
            yield chunk, slice(first, stop), matrix


def _groups(chunks: Sequence[_Chunk]) -> Iterator[list[_Chunk]]:
    """The chunks in groups small enough to fetch with one query."""
    ends = itertools.accumulate(max(c.height * len(c.x), 10_000) for c in chunks)
    pairs = zip(ends, chunks, strict=True)
    for _, group in itertools.groupby(pairs, key=lambda pair: pair[0] // READ_BYTES):
        yield [chunk for _, chunk in group]
