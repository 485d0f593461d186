"""Reading curves: each seed's, and their means.

A curve rests on the seeds that have succeeded. Until one has, it is the segment that every started
seed has reached, so that no mean changes its seeds part of the way along.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ftml.errors import InputError
from ftml.results.statistics import Estimate, SeedCurves, rounding_of, summarise_curves, thin
from ftml.schemas import Curve, Page
from ftml.service.context import Service
from ftml.service.db.schema import batches, curves, experiments, runs
from ftml.service.errors import Conflict
from ftml.service.experiments import layout
from ftml.service.queries import CurveQuery, Serial, read_cursor, write_cursor

MAX_PAGE_POINTS = 2_000_000
MAX_CELLS = 100_000_000
SEGMENT_CELLS = 8_000_000
READ_BYTES = 16_000_000

_SPEC = sa.select(experiments.c.spec).where(experiments.c.id == sa.bindparam("id"))
_VALUES = sa.select(*curves.c["id", "y"]).where(curves.c.id.in_(sa.bindparam("ids")))


class _Chunk(NamedTuple):
    """A stored matrix, and those of its rows that count."""

    id: int
    dtype: str
    x: bytes
    height: int
    rows: NDArray[np.intp]
    seeds: NDArray[np.int32]


def page(service: Service, experiment_id: str, query: CurveQuery) -> Page[Curve]:
    """A page ends early once it holds two million points."""
    start = read_cursor(query.cursor, Serial, Serial, str) if query.cursor else ()
    items: list[Curve] = []
    size = 0
    for place, segments in _placed(service, experiment_id, query, start):
        if len(items) == query.limit or size >= MAX_PAGE_POINTS:
            return Page(items=items, next_cursor=write_cursor(*place))
        items.append(_mean(segments))
        size += len(items[-1].x)
    return Page(items=items)


def mean_curves(service: Service, experiment_id: str, query: CurveQuery) -> Iterator[Curve]:
    return (_mean(segments) for _, segments in _placed(service, experiment_id, query, ()))


def seed_curves(service: Service, experiment_id: str, query: CurveQuery) -> Iterator[SeedCurves]:
    """A curve of many values comes as several segments of x, one after the other."""
    for _, segments in _placed(service, experiment_id, query, ()):
        yield from segments


def curve_metrics(service: Service, experiment_id: str) -> list[str]:
    """The names of the metrics that have stored curves."""
    query = sa.select(curves.c.metric).join(batches).filter_by(experiment_id=experiment_id)
    with service.database.read() as connection:
        return sorted(connection.scalars(query.distinct()))


def _mean(segments: Iterable[SeedCurves]) -> Curve:
    parts = []
    for found in segments:
        parts.append((found.x, *summarise_curves(found)))
    x, *summary = map(np.concatenate, zip(*parts, strict=True))
    return Curve(
        method=found.method,
        point=found.point,
        metric=found.metric,
        failed=found.failed,
        partial=found.partial,
        x=x.tolist(),
        **Estimate(*summary).plain() | {"n": len(found.seeds)},
    )


def _placed(
    service: Service, experiment_id: str, query: CurveQuery, start: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], Iterator[SeedCurves]]]:
    members = sa.select(*runs.c["point", "method", "seed", "state", "batch_id"]).filter_by(
        experiment_id=experiment_id,
        **query.model_dump(include={"point", "method", "seed"}, exclude_none=True),
    )
    headers = (
        sa.select(*curves.c["id", "batch_id", "method", "metric", "dtype", "seeds", "x"])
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
                    chunk = _Chunk(header.id, header.dtype, x, len(own), rows, own[rows])
                    stored[point, header.method, header.metric].append(chunk)
    for place, (point, method, metric) in sorted((experiment.order(*key), key) for key in stored):
        if place < start:
            continue
        stages, settings = seeds[point, method], experiment.points[point]
        failed, partial = sum(map(len, stages["failed"].values())), "succeeded" not in stages
        segments = (
            SeedCurves(method, settings, metric, *matrix, failed, partial, rounding)
            for matrix in _matrices(service, stored.pop((point, method, metric)), query.max_points)
        )
        if first := next(segments, None):
            yield place, itertools.chain([first], segments)


def _matrices(
    service: Service, chunks: Sequence[_Chunk], max_points: int | None
) -> Iterator[tuple[list[int], NDArray[np.int64], NDArray[np.float64]]]:
    """The seeds, a segment of the thinned x that all of them have, and the values there."""
    seeds = np.unique(np.concatenate([chunk.seeds for chunk in chunks]))
    x = _common_x(chunks, len(seeds))
    x = x[thin(len(x), max_points)]
    if len(seeds) * len(x) > MAX_CELLS:
        most = MAX_CELLS // len(seeds)
        raise InputError("max_points", f"must be at most {most:,} for {len(seeds):,} seeds")
    count = -(-len(seeds) * len(x) // SEGMENT_CELLS)
    for number, segment in enumerate(np.array_split(x, count) if count else ()):
        if (values := _values(service, chunks, seeds, segment)) is not None:
            yield seeds.tolist(), segment, values
        elif number:
            raise Conflict("", "the curves were removed while they were being read")
        else:
            return


def _common_x(chunks: Sequence[_Chunk], seeds: int) -> NDArray[np.int64]:
    heights: Counter[bytes] = Counter()
    for chunk in chunks:
        heights[chunk.x] += len(chunk.rows)
    axes = [np.frombuffer(x, "<i8") for x in heights]
    x, place = np.unique(np.concatenate(axes), return_inverse=True)
    cover = np.repeat(list(heights.values()), list(map(len, axes)))
    common: NDArray[np.int64] = x[np.bincount(place, cover) == seeds]
    return common


def _values(
    service: Service, chunks: Sequence[_Chunk], seeds: NDArray[np.int32], x: NDArray[np.int64]
) -> NDArray[np.float64] | None:
    """None if the chunks were deleted after their headers were read."""
    values = np.empty((len(seeds), len(x)))
    axes = {chunk.id: np.frombuffer(chunk.x, "<i8") for chunk in chunks}
    for group in _reads([c for c in chunks if axes[c.id][0] <= x[-1] and x[0] <= axes[c.id][-1]]):
        with service.database.read() as connection:
            found = connection.execute(_VALUES, {"ids": [chunk.id for chunk in group]})
            blobs: dict[int, bytes] = dict(found.all())
        if len(blobs) < len(group):
            return None
        for chunk in group:
            own = axes[chunk.id]
            matrix = np.frombuffer(blobs[chunk.id], chunk.dtype).reshape(chunk.height, -1)
            first, stop = np.searchsorted(x, [own[0], own[-1] + 1])
            if stop - first < len(own):
                matrix = matrix.take(np.searchsorted(own, x[first:stop]), axis=1)
            values[np.searchsorted(seeds, chunk.seeds), first:stop] = matrix[chunk.rows]
    return values


def _reads(chunks: Sequence[_Chunk]) -> Iterator[list[_Chunk]]:
    """The chunks in groups small enough to fetch with one query."""
    ends = itertools.accumulate(max(c.height * len(c.x), 10_000) for c in chunks)
    pairs = zip(ends, chunks, strict=True)
    for _, group in itertools.groupby(pairs, key=lambda pair: pair[0] // READ_BYTES):
        yield [chunk for _, chunk in group]
