"""Routes for reading runs, results, curves and models."""

import bisect
from collections.abc import Callable
from typing import Annotated, cast

from fastapi import APIRouter, Path, Query, Request, Response

from ftml import metrics
from ftml.results.comparison import Comparison, Pairing
from ftml.results.views import TableView
from ftml.schemas import FINISHED, Curve, Page, Results, Run
from ftml.service import curves, experiments, results, runs
from ftml.service.context import Service
from ftml.service.queries import (
    AwaitedResultQuery,
    ComparisonQuery,
    CurveQuery,
    ExperimentRunQuery,
    Name,
    ResultQuery,
    RunQuery,
    Serial,
    read_cursor,
    write_cursor,
)
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.reports.responses import download_headers
from ftml_api.rules import allow
from ftml_api.waiting import until_ended

router = APIRouter(prefix="/v1", tags=["results"])

RunId = Annotated[Serial, Path()]


@router.get("/experiments/{experiment_id}/results")
@allow("read")
async def get_results(
    service: ServiceDep,
    request: Request,
    experiment_id: ExperimentId,
    query: Annotated[AwaitedResultQuery, Query()],
) -> Results:
    """Each final metric's mean over the seeds that have succeeded."""
    await until_ended(service, experiment_id, query.wait)
    return cast(Results, await _results(request, service, experiment_id=experiment_id, query=query))


@offload.route(offload.READS)
def _results(service: Service, experiment_id: str, query: ResultQuery) -> Results:
    found = results.results(service, experiment_id, query.metric, query.method)
    if not found.items:
        _require_metric(service, experiment_id, query.metric, _final_metrics)
    return _page(found, query)


@router.get("/experiments/{experiment_id}/compare")
@allow("read")
@offload.route(offload.READS)
def compare_methods(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ComparisonQuery, Query()]
) -> Results:
    """Each method minus the baseline, paired by seed."""
    found = results.compare(service, experiment_id, query.baseline, query.metric, query.method)
    if not found.items:
        _require_metric(service, experiment_id, query.metric, _final_metrics)
    return _page(found, query)


@router.get("/experiments/{experiment_id}/compare/{other}")
@allow("read")
@offload.route(offload.READS)
def compare_experiments(
    service: ServiceDep,
    experiment_id: ExperimentId,
    other: Annotated[Name, Path()],
    query: Annotated[TableView, Query()],
) -> Comparison:
    """Each method minus its namesake in the other experiment, or minus that one's `baseline`.

    Seeds are paired where they mean the same tasks in both.
    """
    ours, theirs = (results.StoredResults(service, id) for id in (experiment_id, other))
    query.check(ours)
    return Pairing(ours, theirs, query.baseline, query.method, query.point).compare(query.metric)


def _final_metrics(service: Service, experiment_id: str) -> list[str]:
    return results.StoredResults(service, experiment_id).final_metrics()


def _require_metric(
    service: Service,
    experiment_id: str,
    metric: str | None,
    stored_names: Callable[[Service, str], list[str]],
) -> None:
    """Refuse a metric that an ended experiment lacks. Until the end, it may yet come."""
    if metric is not None and experiments.state(service, experiment_id) in FINISHED:
        metrics.choose(stored_names(service, experiment_id), metric)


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
@allow("read")
@offload.route(offload.READS)
def get_curves(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[CurveQuery, Query()]
) -> Page[Curve]:
    """Mean curves with their intervals, readable while the runs go on."""
    found = curves.page(service, experiment_id, query)
    if not found.items:
        _require_metric(service, experiment_id, query.metric, curves.curve_metrics)
    return found


@router.get("/experiments/{experiment_id}/runs")
@allow("read")
@offload.route(offload.READS)
def list_runs_of_experiment(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ExperimentRunQuery, Query()]
) -> Page[Run]:
    return runs.page(service, RunQuery(**dict(query), experiment=experiment_id))


@router.get("/runs")
@allow("read")
@offload.route(offload.READS)
def list_runs(service: ServiceDep, query: Annotated[RunQuery, Query()]) -> Page[Run]:
    """Runs across experiments."""
    return runs.page(service, query)


@router.get("/runs/{run_id}")
@allow("read")
def get_run(service: ServiceDep, run_id: RunId) -> Run:
    return runs.get(service, run_id)


@router.get(
    "/runs/{run_id}/model",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {}}}},
)
@allow("read")
@offload.route(offload.READS)
def get_model(service: ServiceDep, run_id: RunId) -> Response:
    """The learned model, as one safetensors file."""
    content, run = runs.model(service, run_id), runs.get(service, run_id)
    points = results.StoredResults(service, run.experiment_id).points
    point = f"point{points.index(run.point)}" if run.point else ""
    parts = run.method, point, f"seed{run.seed}"
    return Response(content, headers=download_headers(service, run.experiment_id, parts, "ftml"))
