"""Routes for reading runs, results, curves and models."""

import bisect
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from ftml import metrics
from ftml.schemas import FINISHED, Curve, Page, Results, Run
from ftml.service import curves, experiments, results, runs
from ftml.service.context import Service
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
from ftml_api import heavy
from ftml_api.dependencies import ExperimentId, ServiceDep

router = APIRouter(prefix="/v1", tags=["results"])

RunId = Annotated[Serial, Path()]


@router.get("/experiments/{experiment_id}/results")
@heavy.route(heavy.READS)
def get_results(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ResultQuery, Query()]
) -> Results:
    """Each final metric's mean over the seeds that have succeeded."""
    found = results.results(service, experiment_id, query.metric, query.method)
    if not found.items:
        _require_metric(service, experiment_id, query.metric, results.metric_names)
    return _page(found, query)


@router.get("/experiments/{experiment_id}/compare")
@heavy.route(heavy.READS)
def compare_methods(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ComparisonQuery, Query()]
) -> Results:
    """Each method minus the baseline, paired by seed."""
    found = results.compare(service, experiment_id, query.baseline, query.metric, query.method)
    if not found.items:
        _require_metric(service, experiment_id, query.metric, results.metric_names)
    return _page(found, query)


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
@heavy.route(heavy.READS)
def get_curves(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[CurveQuery, Query()]
) -> Page[Curve]:
    """Mean curves with their intervals, readable while the runs go on."""
    found = curves.page(service, experiment_id, query)
    if not found.items:
        _require_metric(service, experiment_id, query.metric, curves.curve_metrics)
    return found


@router.get("/experiments/{experiment_id}/runs")
@heavy.route(heavy.READS)
def list_runs_of_experiment(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[ExperimentRunQuery, Query()]
) -> Page[Run]:
    return runs.page(service, RunQuery(**dict(query), experiment=experiment_id))


@router.get("/runs")
@heavy.route(heavy.READS)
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
@heavy.route(heavy.READS)
def get_model(service: ServiceDep, run_id: RunId) -> Response:
    """The learned model, as one safetensors file."""
    headers = {"Content-Disposition": f'attachment; filename="run-{run_id}.safetensors"'}
    return Response(runs.model(service, run_id), 200, headers, "application/octet-stream")
