"""Reading curves: each seed's, and their means.

A curve rests on the seeds that have succeeded. Until one has, it is the stretch that every started
seed has reached, so that no mean changes its seeds part of the way along.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from ftml.errors import InputError
from ftml.schemas import Curve, Page
from ftml.service.context import Service
from ftml.service.experiments import layout
from ftml.service.queries import CurveQuery, Serial, read_cursor, write_cursor
from ftml.service.tables import Row, batches, curves, runs
from ftml.statistics import SeedCurves, summarise, thin

MAX_PAGE_POINTS = 2_000_000
MAX_CELLS = 100_000_000
READ_BYTES = 32_000_000

_VALUES = sa.select(*curves.c["id", "y"]).where(curves.c.id.in_(sa.bindparam("ids")))


class _Chunk(NamedTuple):
    """A stored matrix, and those of its rows that count."""

    id: int
    dtype: str
    x: NDArray[np.int64]
    height: int
    rows: NDArray[np.intp]
    seeds: NDArray[np.int32]


def page(service: Service, experiment_id: str, query: CurveQuery) -> Page[Curve]:
    """A page ends early once it holds two million points."""
    start = read_cursor(query.cursor, Serial, Serial, str) if query.cursor else ()
    items: list[Curve] = []
    size = 0
    for place, found in _placed(service, experiment_id, query, start):
        if len(items) == query.limit or size >= MAX_PAGE_POINTS:
            return Page(items=items, next_cursor=write_cursor(*place))
        items.append(_mean(found))
        size += len(found.x)
    return Page(items=items)


def mean_curves(service: Service, experiment_id: str, query: CurveQuery) -> Iterator[Curve]:
    return map(_mean, seed_curves(service, experiment_id, query))


def seed_curves(service: Service, experiment_id: str, query: CurveQuery) -> Iterator[SeedCurves]:
    return (found for _, found in _placed(service, experiment_id, query, ()))


def curve_metrics(service: Service, experiment_id: str) -> list[str]:
    """The names of the metrics that have stored curves."""
    query = sa.select(curves.c.metric).join(batches).filter_by(experiment_id=experiment_id)
    with service.database.read() as connection:
        return sorted(connection.scalars(query.distinct()))


def _mean(found: SeedCurves) -> Curve:
    return Curve(
        method=found.method,
        point=found.point,
        metric=found.metric,
        failed=found.failed,
        partial=found.partial,
        x=found.x.tolist(),
        **summarise(found.values).plain() | {"n": len(found.seeds)},
    )


def _placed(
    service: Service, experiment_id: str, query: CurveQuery, start: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], SeedCurves]]:
    members = sa.select(*runs.c["point", "method", "seed", "state", "batch_id"]).filter_by(
        experiment_id=experiment_id,
        **query.model_dump(include={"point", "method", "seed"}, exclude_none=True),
    )
    headers = (
        sa.select(*curves.c["id", "batch_id", "method", "metric", "dtype", "seeds", "x"])
        .filter_by(**query.model_dump(include={"method", "metric"}, exclude_none=True))
        .add_columns(batches.c.point)
        .join(batches)
        .where(batches.c.experiment_id == experiment_id)
    )
    if query.point is not None:
        headers = headers.where(batches.c.point == query.point)
    seeds: dict[Any, dict[str, dict[int, list[int]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    stored = defaultdict(list)
    with service.database.read() as connection:
        experiment = layout(connection, experiment_id)
        experiment.require_method("method", query.method)
        for point, method, seed, state, batch_id in connection.execute(members).all():
            stage = state if state in ("succeeded", "failed") else "unfinished"
            seeds[point, method][stage][batch_id].append(seed)
        for header in connection.execute(headers):
            stored[header.point, header.method, header.metric].append(header)
    for place, (point, method, metric) in sorted((experiment.order(*key), key) for key in stored):
        if place < start:
            continue
        stages = seeds[point, method]
        partial = "succeeded" not in stages
        chunks = _chunks(
            stored.pop((point, method, metric)), stages["unfinished" if partial else "succeeded"]
        )
        if chunks and (matrix := _assemble(service, chunks, query.max_points)):
            failed = sum(map(len, stages["failed"].values()))
            settings = experiment.points[point]
            yield place, SeedCurves(method, settings, metric, *matrix, failed, partial)


def _chunks(headers: Sequence[Row], seeds_by_batch: dict[int, list[int]]) -> list[_Chunk]:
    chunks = []
    for header in headers:
        seeds = np.frombuffer(header.seeds, "<i4")
        rows = np.flatnonzero(np.isin(seeds, seeds_by_batch.get(header.batch_id, [])))
        if len(rows) and header.x:
            x = np.frombuffer(header.x, "<i8")
            chunks.append(_Chunk(header.id, header.dtype, x, len(seeds), rows, seeds[rows]))
    return chunks


def _assemble(
    service: Service, chunks: Sequence[_Chunk], max_points: int | None
) -> tuple[list[int], NDArray[np.int64], NDArray[np.float64]] | None:
    """The seeds, the thinned x that all of them have, and the values there."""
    seeds = np.unique(np.concatenate([chunk.seeds for chunk in chunks]))
    x, place = np.unique(np.concatenate([chunk.x for chunk in chunks]), return_inverse=True)
    cover = np.repeat([len(chunk.rows) for chunk in chunks], [len(chunk.x) for chunk in chunks])
    x = x[np.bincount(place, cover) == len(seeds)]
    x = x[thin(len(x), max_points)]
    if len(seeds) * len(x) > MAX_CELLS:
        most = MAX_CELLS // len(seeds)
        raise InputError("max_points", f"must be at most {most:,} for {len(seeds):,} seeds")
    values = np.empty((len(seeds), len(x)))
    for group in _reads(chunks):
        with service.database.read() as connection:
            found = connection.execute(_VALUES, {"ids": [chunk.id for chunk in group]})
            blobs: dict[int, bytes] = dict(found.all())
        if len(blobs) < len(group):
            return None  # They were deleted after their headers were read.
        for chunk in group:
            matrix = np.frombuffer(blobs[chunk.id], chunk.dtype).reshape(chunk.height, -1)
            first, stop = np.searchsorted(x, [chunk.x[0], chunk.x[-1] + 1])
            if stop - first < len(chunk.x):
                matrix = matrix.take(np.searchsorted(chunk.x, x[first:stop]), axis=1)
            values[np.searchsorted(seeds, chunk.seeds), first:stop] = matrix[chunk.rows]
    return (seeds.tolist(), x, values) if len(x) else None


def _reads(chunks: Sequence[_Chunk]) -> Iterator[list[_Chunk]]:
    """The chunks in groups small enough to fetch with one query."""
    ends = itertools.accumulate(max(8 * c.height * len(c.x), 10_000) for c in chunks)
    pairs = zip(ends, chunks, strict=True)
    for _, group in itertools.groupby(pairs, key=lambda pair: pair[0] // READ_BYTES):
        yield [chunk for _, chunk in group]
