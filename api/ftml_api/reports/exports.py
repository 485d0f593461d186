"""Results, curves, runs, the table and the spec as files."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from ftml import metrics
from ftml.errors import InputError
from ftml.results import views
from ftml.results.statistics import MeanCurve
from ftml.service import curves, experiments, reports, runs
from ftml.service.context import Service
from ftml.service.queries import CurveQuery, MaxPoints
from ftml.service.results import Stored
from ftml.specs import written
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.offload.answers import Spooled
from ftml_api.reports.ranking import TableQuery
from ftml_api.reports.responses import answers, choices, download_headers
from ftml_api.rules import allow

MAX_EXPORT_ROWS = 10_000_000
FORMATS = {"table": ("md", "tex"), "spec": ("json", "yaml")}
FILTERS = {
    "results": ("metric", "method", "point", "baseline"),
    "curves": ("metric", "method", "point", "max_points"),
    "runs": ("method", "point"),
    "table": ("metric", "method", "point", "baseline", "other"),
    "spec": (),
}

router = APIRouter()


class ExportQuery(TableQuery):
    content: Literal["results", "curves", "runs", "table", "spec"] = "results"
    format: Literal["csv", "parquet", "md", "tex", "json", "yaml"] | None = None
    """`csv` or `parquet`; for the table, `md` or `tex`; for the spec, `json` as it is stored or
    `yaml` as it was written."""
    max_points: MaxPoints | None = None


@router.get(
    "/export",
    response_class=Response,
    responses=answers("csv", "parquet", "md", "tex", "json", "yaml"),
)
@allow("read")
@offload.route(offload.FILES)
def get_export(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ExportQuery, Query()]
) -> Response:
    """Results, curves or runs as CSV or Parquet, the table as Markdown or LaTeX, or the spec."""
    from ftml.results import export  # Polars loads only when it is needed.

    formats = FORMATS.get(query.content, ("csv", "parquet"))
    format = query.format or formats[0]
    if format not in formats:
        raise InputError("format", f"must be {' or '.join(formats)} for the {query.content}")
    for name in query.model_dump(exclude={"content", "format"}, exclude_defaults=True):
        if name not in FILTERS[query.content]:
            raise InputError(name, f"does not apply to the {query.content}")
    headers = download_headers(service, experiment_id, [query.content, *choices(query)], format)
    if query.content == "spec":
        found = experiments.get(service, experiment_id)
        if format == "yaml":
            return Response(written.offered(found.written_spec, found.spec), headers=headers)
        text = json.dumps(found.spec, indent=2, ensure_ascii=False)
        return Response(f"{text}\n", headers=headers)
    if query.content == "table":
        table = reports.table(
            service, experiment_id, **query.model_dump(include={*FILTERS["table"]})
        )
        return Response(table.markdown() if format == "md" else table.latex(), headers=headers)
    source = Stored(service, experiment_id)
    query.check(source)
    frames: Iterable[Any]
    if query.content == "curves":
        frames = export.curve_frames(_curves(service, source, query), source.points)
    elif query.content == "runs":
        chosen, finals = runs.listing(service, experiment_id, query.method, query.point)
        frames = [export.runs_frame(chosen, finals, source.points)]
    else:
        frames = [export.results_frame(views.results(source, query).items)]
    write = export.write_csv if format == "csv" else export.write_parquet
    return Spooled(partial(write, frames), headers)


def _only(query: ExportQuery) -> str | None:
    """One method can be chosen in the database."""
    return query.method[0] if len(query.method) == 1 else None


def _curves(service: Service, source: Stored, query: ExportQuery) -> Iterator[MeanCurve]:
    metrics.choose(source.curve_metrics(), query.metric)
    filters = query.model_dump(include={"metric", "point", "max_points"})
    wanted = CurveQuery(**filters, method=_only(query))
    rows = 0
    for curve in curves.mean_curves(service, source.id, wanted):
        if not query.shows(curve.method):
            continue
        if (rows := rows + len(curve.x)) > MAX_EXPORT_ROWS:
            advice = "thin the curves, or choose a metric or a method"
            raise InputError("max_points", f"the limit is {MAX_EXPORT_ROWS:,} rows: {advice}")
        yield curve
