"""The route that gives results, curves, runs, the table and the spec as files."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from ftml.service import exports
from ftml.service.exports import ExportQuery
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.offload.answers import Spooled
from ftml_api.reports.responses import answers, choices, download_headers
from ftml_api.rules import allow

router = APIRouter()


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
    format = query.checked_format()
    headers = download_headers(service, experiment_id, [query.content, *choices(query)], format)
    return Spooled(partial(exports.write, service, experiment_id, query), headers)
