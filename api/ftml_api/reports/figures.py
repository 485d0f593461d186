"""Figures, as Vega-Lite for the page and as files."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pydantic_core
from fastapi import APIRouter, Query, Response
from pydantic import Field

from ftml import metrics
from ftml.errors import InputError
from ftml.results import charts
from ftml.results.charts.style import columns
from ftml.results.figure import NothingToDraw
from ftml.schemas import Curve, Results
from ftml.service import curves, experiments, results
from ftml.service.context import Service
from ftml.service.queries import CurveQuery, Int32, Name
from ftml_api import heavy
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.reports.files import MEDIA_TYPES, answers, download_headers
from ftml_api.reports.tables import ReportQuery, layout_of

FIGURE_POINTS = 400
X_TITLES = {"regret": "Tasks seen", "fewshot": "Meta-iteration"}

Size = Annotated[int, Field(ge=60, le=1200)]

router = APIRouter()


class FigureQuery(ReportQuery):
    kind: Literal["curves", "final", "bounds"] | None = None
    """Default: `final` if there is a sweep and no `point`, else `curves`."""
    format: Literal["json", "png", "svg", "pdf"] = "json"
    """`json` is the Vega-Lite spec, with its data."""
    point: Int32 | None = None
    """Only the sweep point with this number, from 0."""
    against: Name | None = None
    """The swept path along the x axis of `final`. With `point`, the other paths are held there."""
    scale: Literal["auto", "linear", "log"] = "auto"
    """Of the metric's axis."""
    title: Name | None = None
    width: Size | None = None
    height: Size | None = None


@router.get(
    "/figure",
    response_class=Response,
    responses=answers("json", "png", "svg", "pdf") | {204: {"description": "Nothing to draw yet"}},
)
@heavy.route(lambda query, **_: heavy.READS if query.format == "json" else heavy.FILES)
def get_figure(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[FigureQuery, Query()]
) -> Response:
    """Mean curves, final results against the swept setting, or regret beside its bounds."""
    layout = layout_of(service, experiment_id)
    if query.point is not None and query.point >= len(layout.points):
        raise InputError("point", f"must be from 0 to {len(layout.points) - 1}")
    drawn = curves.curve_metrics(service, experiment_id)
    kind = query.kind or _usual_kind(query, len(layout.points), drawn)
    if query.against is not None and kind != "final":
        raise InputError("against", "applies only to the kind `final`")
    style = charts.Style(query.width, query.height, query.title, layout.methods, query.scale)
    if kind == "final":
        available = results.metric_names(service, experiment_id)
    else:
        available = metrics.bounded(drawn) if kind == "bounds" else drawn
    metric = metrics.choose(available, query.metric)
    found = results.results(service, experiment_id, metric)
    if query.point is not None:
        found = _near(found, layout.points[query.point], query.against)
    try:
        if kind == "final":
            figure = charts.final(found, metric, style, query.against)
        else:
            columns(len(found.tallies) // len(layout.methods))  # Refuses before curves are read.
            limits = metrics.BOUNDS.get(metric, ()) if kind == "bounds" else ()
            items = _thinned(service, experiment_id, (metric, *limits), query.point)
            x_title = X_TITLES[experiments.get(service, experiment_id).kind]
            draw = charts.bounds if kind == "bounds" else charts.curves
            figure = draw(items, metric, style, x_title, found.tallies)
    except NothingToDraw:
        if query.format == "json":
            return Response(status_code=204)
        raise
    if query.format == "json":
        return Response(pydantic_core.to_json(figure.spec), media_type=MEDIA_TYPES["json"])
    body = figure.render(query.format)
    return Response(body, headers=download_headers(service, experiment_id, kind, query.format))


def _usual_kind(query: FigureQuery, points: int, drawn: Sequence[str]) -> str:
    has_curves = query.metric in drawn if query.metric else bool(drawn)
    one_point = points == 1 or query.point is not None
    return "curves" if has_curves and one_point and not query.against else "final"


def _near(found: Results, point: dict[str, Any], free: str | None) -> Results:
    """The results that agree with `point` at every path but `free`."""

    def agrees(other: dict[str, Any]) -> bool:
        return all(other[path] == value for path, value in point.items() if path != free)

    return Results(
        items=[item for item in found.items if agrees(item.point)],
        tallies=[tally for tally in found.tallies if agrees(tally.point)],
    )


def _thinned(
    service: Service, experiment_id: str, names: Sequence[str], point: int | None
) -> list[Curve]:
    queries = (CurveQuery(metric=name, point=point, max_points=FIGURE_POINTS) for name in names)
    return [c for query in queries for c in curves.mean_curves(service, experiment_id, query)]
