"""Routes for reading runs, results, curves and models."""

import bisect
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from ftml.schemas import Curve, Page, Results, Run
from ftml.service import curves, results, runs
from ftml.service.queries import (
    ComparisonQuery,
    CurveQuery,
    ExperimentRunQuery,
    ResultQuery,
    RunQuery,
    Serial,
    read_cursor,
    write_cursor,
)
from ftml_api.dependencies import ExperimentId, ServiceDep

router = APIRouter(prefix="/v1", tags=["results"])

RunId = Annotated[Serial, Path()]


@router.get("/experiments/{experiment_id}/results")
def get_results(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ResultQuery, Query()]
) -> Results:
    """Each final metric's mean over the seeds that have succeeded."""
    return _page(results.results(service, experiment_id, query.metric, query.method), query)


@router.get("/experiments/{experiment_id}/compare")
def compare_methods(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ComparisonQuery, Query()]
) -> Results:
    """Each method minus the baseline, paired by seed."""
    found = results.compare(service, experiment_id, query.baseline, query.metric, query.method)
    return _page(found, query)


def _page(whole: Results, query: ResultQuery) -> Results:
    """The tallies, which list every method at every point, give each item a fixed place."""
    ranks = {(repr(tally.point), tally.method): rank for rank, tally in enumerate(whole.tallies)}
    places = [(ranks[repr(item.point), item.method], item.metric) for item in whole.items]
    start = bisect.bisect_left(
        places, read_cursor(query.cursor, Serial, str) if query.cursor else ()
    )
    end = start + query.limit
    cursor = write_cursor(*places[end]) if end < len(places) else None
    return whole.model_copy(update={"items": whole.items[start:end], "next_cursor": cursor})


@router.get("/experiments/{experiment_id}/curves")
def get_curves(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[CurveQuery, Query()]
) -> Page[Curve]:
    """Mean curves with their intervals, readable while the runs go on."""
    return curves.page(service, experiment_id, query)


@router.get("/experiments/{experiment_id}/runs")
def list_runs_of_experiment(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ExperimentRunQuery, Query()]
) -> Page[Run]:
    return runs.page(service, RunQuery(**dict(query), experiment=experiment_id))


@router.get("/runs")
def list_runs(service: ServiceDep, query: Annotated[RunQuery, Query()]) -> Page[Run]:
    """Runs across experiments."""
    return runs.page(service, query)


@router.get("/runs/{run_id}")
def get_run(service: ServiceDep, run_id: RunId) -> Run:
    return runs.get(service, run_id)


@router.get(
    "/runs/{run_id}/model",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
def get_model(service: ServiceDep, run_id: RunId) -> Response:
    """The learned model, as one safetensors file."""
    headers = {"Content-Disposition": f'attachment; filename="run-{run_id}.safetensors"'}
    return Response(runs.model(service, run_id), 200, headers, "application/octet-stream")
