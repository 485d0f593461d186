"""Results, curves, runs, the table and the spec as files."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from ftml import metrics
from ftml.errors import InputError
from ftml.results.statistics import SeedCurves
from ftml.schemas import Result
from ftml.service import curves, experiments, reports, results, runs
from ftml.service.context import Service
from ftml.service.queries import CurveQuery, MaxPoints, Name
from ftml_api import heavy
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.heavy.answers import Spooled
from ftml_api.reports.files import answers, download_headers
from ftml_api.reports.tables import TableQuery, layout_of

MAX_EXPORT_ROWS = 10_000_000
FORMATS = {"table": ("md", "tex"), "spec": ("json",)}
FILTERS = {
    "results": ("metric", "method", "baseline"),
    "curves": ("metric", "method", "max_points"),
    "runs": ("method",),
    "table": ("metric", "baseline"),
    "spec": (),
}

router = APIRouter()


class ExportQuery(TableQuery):
    content: Literal["results", "curves", "runs", "table", "spec"] = "results"
    format: Literal["csv", "parquet", "md", "tex", "json"] | None = None
    """`csv` or `parquet`; for the table, `md` or `tex`; for the spec, `json`."""
    method: Name | None = None
    max_points: MaxPoints | None = None


@router.get(
    "/export", response_class=Response, responses=answers("csv", "parquet", "md", "tex", "json")
)
@heavy.route(heavy.FILES)
def get_export(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ExportQuery, Query()]
) -> Response:
    """Results, curves or runs as CSV or Parquet, the table as Markdown or LaTeX, or the spec."""
    from ftml.results import export  # Polars loads only when it is needed.

    formats = FORMATS.get(query.content, ("csv", "parquet"))
    format = query.format or formats[0]
    if format not in formats:
        raise InputError("format", f"must be {' or '.join(formats)} for the {query.content}")
    for name in query.model_dump(exclude={"content", "format"}, exclude_none=True):
        if name not in FILTERS[query.content]:
            raise InputError(name, f"does not apply to the {query.content}")
    headers = download_headers(service, experiment_id, query.content, format)
    if query.content == "spec":
        spec = experiments.get(service, experiment_id).spec
        return Response(f"{json.dumps(spec, indent=2, ensure_ascii=False)}\n", headers=headers)
    if query.content == "table":
        table = reports.table(service, experiment_id, query.metric, query.baseline)
        text = export.markdown(table) if format == "md" else export.latex(table)
        return Response(text, headers=headers)
    frames: Iterable[Any]
    if query.content == "curves":
        points = layout_of(service, experiment_id).points
        frames = export.curve_frames(_curves(service, experiment_id, query), points)
    elif query.content == "runs":
        frames = [export.runs_frame(*runs.listing(service, experiment_id, query.method))]
    else:
        frames = [export.results_frame(_results(service, experiment_id, query))]
    write = export.write_csv if format == "csv" else export.write_parquet
    return Spooled(partial(write, frames), headers)


def _results(service: Service, experiment_id: str, query: ExportQuery) -> list[Result]:
    metrics.choose(results.metric_names(service, experiment_id), query.metric)
    if query.baseline is None:
        return results.results(service, experiment_id, query.metric, query.method).items
    return results.compare(service, experiment_id, query.baseline, query.metric, query.method).items


def _curves(service: Service, experiment_id: str, query: ExportQuery) -> Iterator[SeedCurves]:
    metrics.choose(curves.curve_metrics(service, experiment_id), query.metric)
    wanted = CurveQuery(metric=query.metric, method=query.method, max_points=query.max_points)
    rows = 0
    for curve in curves.seed_curves(service, experiment_id, wanted):
        if (rows := rows + len(curve.x)) > MAX_EXPORT_ROWS:
            advice = "thin the curves, or choose a metric or a method"
            raise InputError("max_points", f"the limit is {MAX_EXPORT_ROWS:,} rows: {advice}")
        yield curve
