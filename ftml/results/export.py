"""Results as data frames, CSV and Parquet. A user's text stays text in each."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from ftml.data.tables import parquet
from ftml.metrics import setting_text
from ftml.results.statistics import MeanCurve
from ftml.schemas import Result

Point = Mapping[str, Any]

FRAME_ROWS = 250_000

_FORMULA = r"^(\s*[=+\-@])"
_ABOUT = {"method": pl.String(), "metric": pl.String(), "n": pl.Int64(), "failed": pl.Int64()}
_ESTIMATES = dict.fromkeys(("mean", "ci_low", "ci_high"), pl.Float64())
_RUN = {
    "method": pl.String(),
    "point": pl.Int64(),
    "seed": pl.Int64(),
    "id": pl.Int64(),
    "state": pl.String(),
    "error": pl.String(),
}
_FINAL = {"id": pl.Int64(), "name": pl.String(), "value": pl.Float64()}


def results_frame(results: Iterable[Result]) -> pl.DataFrame:
    """A row for each method, point and metric, with a column for each swept setting."""
    items = list(results)
    frame = pl.DataFrame([item.model_dump() for item in items], _ABOUT | _ESTIMATES)
    return _with_settings(frame, [item.point for item in items], np.arange(len(items)))


def curve_frames(curves: Iterable[MeanCurve], points: Sequence[Point]) -> Iterator[pl.DataFrame]:
    """A row for each x of each mean curve, in one or more frames of bounded size."""
    numbers = {repr(point): number for number, point in enumerate(points)}
    empty = pl.DataFrame(schema={"x": pl.Int64()} | _ESTIMATES)
    about: list[tuple[Any, ...]] = []
    series: list[pl.DataFrame] = []

    def frame() -> pl.DataFrame:
        owners = np.repeat(np.arange(len(about)), [len(part) for part in series])
        schema = {"point": pl.Int64()} | _ABOUT | {"partial": pl.Boolean()}
        rows = pl.DataFrame(about, schema, orient="row")[owners]
        rows = rows.hstack(pl.concat([empty, *series]).fill_nan(None))
        return _with_settings(rows.drop("point"), points, rows["point"].to_numpy())

    size = 0
    for curve in curves:
        _, *estimates = curve.estimate
        finite = (np.where(np.isfinite(values), values, np.nan) for values in estimates)
        whole = pl.DataFrame([curve.x, *finite], empty.schema, orient="col")
        own = curve.method, curve.metric, curve.n, curve.failed, curve.partial
        for part in whole.iter_slices(FRAME_ROWS):
            if size + len(part) > FRAME_ROWS:
                yield frame()
                about, series, size = [], [], 0
            about.append((numbers[repr(curve.point)], *own))
            series.append(part)
            size += len(part)
    yield frame()


def runs_frame(
    runs: Sequence[Sequence[Any]], finals: Sequence[Sequence[Any]], points: Sequence[Point]
) -> pl.DataFrame:
    """A row for each run, with a column for each final metric.

    `runs` has a column each of methods, points' numbers, seeds, ids, states and errors. `finals`
    has a column each of ids, metrics' names and values.
    """
    frame = pl.DataFrame(runs, _RUN, orient="col").sort("id")
    frame = _with_settings(frame.drop("point"), points, frame["point"].to_numpy())
    by_name = pl.DataFrame(finals, _FINAL, orient="col").partition_by("name", as_dict=True)
    ids, added = frame["id"].to_numpy(), []
    for (name,), own in sorted(by_name.items()):
        values = np.full(len(ids), np.nan)
        values[np.searchsorted(ids, own["id"].to_numpy())] = own["value"].to_numpy()
        title = f"metrics.{name}" if name in frame.columns else name
        added.append(pl.Series(title, values, nan_to_null=True))
    return frame.hstack(added)


def _with_settings(frame: pl.DataFrame, points: Sequence[Point], at: NDArray[Any]) -> pl.DataFrame:
    """Row i is at `points[at[i]]`. Its settings go after its method."""
    paths = points[0] if points else {}
    method, *rest = frame
    settings = (_settings(path, [point[path] for point in points]).gather(at) for path in paths)
    return pl.DataFrame([method, *settings, *rest])


def _settings(path: str, values: list[Any]) -> pl.Series:
    """Numbers and booleans keep their type. A column of anything else is text."""
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {int, float}:
        return pl.Series(path, values, pl.Float64)
    if kinds in ({int}, {float}, {bool}):
        return pl.Series(path, values)
    return pl.Series(path, [None if v is None else setting_text(v) for v in values], pl.String)


def write_csv(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """A text cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    for number, frame in enumerate(frames):
        texts = frame.select(pl.col(pl.String))
        inert = frame.with_columns(
            column.str.replace(_FORMULA, "'$1")
            for column in texts
            if column.unique().str.contains(_FORMULA).any()
        )
        inert.write_csv(file, include_header=not number, quote_style="non_numeric")


def write_parquet(frames: Iterable[pl.DataFrame], file: IO[bytes]) -> None:
    """Each frame is written before the next is made. There must be at least one."""
    rest = iter(frames)
    first = next(rest)
    source = register_io_source(lambda *_: itertools.chain([first], rest), schema=first.schema)
    parquet.sink(source, file)
