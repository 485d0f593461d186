"""Figures, as Vega-Lite for the page and as files."""

from typing import Annotated, Literal

import pydantic_core
from fastapi import APIRouter, Query, Response

from ftml.results import views
from ftml.results.figure import NothingToDraw
from ftml.service import reports
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.reports.responses import MEDIA_TYPES, answers, choices, download_headers
from ftml_api.rules import allow

router = APIRouter()


class FigureQuery(reports.Beside, views.FigureView):
    format: Literal["json", "png", "svg", "pdf"] = "json"
    """`json` is the Vega-Lite spec, with its data."""


@router.get(
    "/figure",
    response_class=Response,
    responses=answers("json", "png", "svg", "pdf") | {204: {"description": "Nothing to draw yet"}},
)
@allow("read")
@offload.route(lambda query, **_: offload.READS if query.format == "json" else offload.FILES)
def get_figure(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[FigureQuery, Query()]
) -> Response:
    """Mean curves, final results against the swept setting, or regret beside its bounds."""
    try:
        figure = reports.figure(service, experiment_id, query, query.other)
    except NothingToDraw:
        if query.format == "json":
            return Response(status_code=204)
        raise
    if query.format == "json":
        return Response(pydantic_core.to_json(figure.spec), media_type=MEDIA_TYPES["json"])
    parts = query.kind or "figure", *choices(query)
    headers = download_headers(service, experiment_id, parts, query.format)
    return Response(figure.render(query.format), headers=headers)
