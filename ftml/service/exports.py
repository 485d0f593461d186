"""A stored experiment's results, curves, runs, table or spec as a file."""

import json
from collections.abc import Iterable, Iterator
from typing import IO, Any, Literal

from ftml import metrics
from ftml.errors import InputError
from ftml.results import views
from ftml.results.statistics import MeanCurve
from ftml.service import curves, experiments, reports, runs
from ftml.service.context import Service
from ftml.service.queries import CurveQuery, MaxPoints
from ftml.service.results import StoredResults
from ftml.specs import written

MAX_EXPORT_ROWS = 10_000_000
FORMATS = {"table": ("md", "tex"), "spec": ("json", "yaml")}
FILTERS = {
    "results": ("metric", "method", "point", "baseline"),
    "curves": ("metric", "method", "point", "max_points"),
    "runs": ("method", "point"),
    "table": ("metric", "method", "point", "baseline", "other"),
    "spec": (),
}


class ExportQuery(reports.TableQuery):
    content: Literal["results", "curves", "runs", "table", "spec"] = "results"
    format: Literal["csv", "parquet", "md", "tex", "json", "yaml"] | None = None
    """`csv` or `parquet`; for the table, `md` or `tex`; for the spec, `json` as it is stored or
    `yaml` as it was written."""
    max_points: MaxPoints | None = None

    def checked_format(self) -> str:
        """The format to write. It and every filter must apply to the content."""
        formats = FORMATS.get(self.content, ("csv", "parquet"))
        if self.format not in (None, *formats):
            raise InputError("format", f"must be {' or '.join(formats)} for the {self.content}")
        for name in self.model_dump(exclude={"content", "format"}, exclude_defaults=True):
            if name not in FILTERS[self.content]:
                raise InputError(name, f"does not apply to the {self.content}")
        return self.format or formats[0]


def write(service: Service, experiment_id: str, query: ExportQuery, file: IO[bytes]) -> None:
    format = query.checked_format()
    if query.content == "spec":
        found = experiments.get(service, experiment_id)
        if format == "yaml":
            file.write(written.offered(found.written_spec, found.spec).encode())
        else:
            file.write(f"{json.dumps(found.spec, indent=2, ensure_ascii=False)}\n".encode())
    elif query.content == "table":
        view = query.model_dump(include={*FILTERS["table"]})
        table = reports.table(service, experiment_id, **view)
        file.write((table.markdown() if format == "md" else table.latex()).encode())
    else:
        _write_rows(service, StoredResults(service, experiment_id), query, file)


def _write_rows(
    service: Service, source: StoredResults, query: ExportQuery, file: IO[bytes]
) -> None:
    from ftml.results import export  # Polars loads only when it is needed.

    query.check(source)
    frames: Iterable[Any]
    if query.content == "curves":
        frames = export.curve_frames(_curves(service, source, query), source.points)
    elif query.content == "runs":
        chosen, finals = runs.listing(service, source.id, query.method, query.point)
        frames = [export.runs_frame(chosen, finals, source.points)]
    else:
        frames = [export.results_frame(views.results(source, query).items)]
    (export.write_parquet if query.format == "parquet" else export.write_csv)(frames, file)


def _curves(service: Service, source: StoredResults, query: ExportQuery) -> Iterator[MeanCurve]:
    metrics.choose(source.curve_metrics(), query.metric)
    filters = query.model_dump(include={"metric", "point", "max_points"})
    wanted = CurveQuery(**filters, method=query.method[0] if len(query.method) == 1 else None)
    rows = 0
    for curve in curves.mean_curves(service, source.id, wanted):
        if not query.shows(curve.method):
            continue
        if (rows := rows + len(curve.x)) > MAX_EXPORT_ROWS:
            advice = "thin the curves, or choose a metric or a method"
            raise InputError("max_points", f"the limit is {MAX_EXPORT_ROWS:,} rows: {advice}")
        yield curve
