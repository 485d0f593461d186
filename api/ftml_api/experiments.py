"""Routes for submitting, following and steering experiments."""

import sys
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Header, HTTPException, Query, Request, Response

from ftml.schemas import Experiment, Page
from ftml.service import control, experiments, placement, submission
from ftml.service.context import Service
from ftml.service.queries import ExperimentQuery, Name
from ftml.specs.files import parse_spec_text
from ftml_api import heavy
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.examples import SPECS
from ftml_api.waiting import wait_for_end

router = APIRouter(prefix="/v1/experiments", tags=["experiments"])

# A page on another site cannot send these types without the server's consent.
SPEC_TYPES = ("application/json", "application/yaml", "application/x-yaml", "text/yaml")
# Proxies commonly give up on an answer after 60 s.
LONGEST_WAIT_SECONDS = 55

_SPEC = {"schema": {"$ref": "#/components/schemas/Spec"}, "examples": SPECS}
_BODY = {"requestBody": {"required": True, "content": dict.fromkeys(SPEC_TYPES[:2], _SPEC)}}


@router.post("", status_code=202, openapi_extra=_BODY)
async def submit_experiment(
    service: ServiceDep,
    request: Request,
    response: Response,
    afterwards: BackgroundTasks,
    idempotency_key: Annotated[Name | None, Header(alias="Idempotency-Key")] = None,
) -> Experiment:
    """Check a spec and queue its runs. A repeated `Idempotency-Key` gives the same experiment."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in SPEC_TYPES:
        raise HTTPException(415, "send a spec as Content-Type application/json or application/yaml")
    body = await request.body()
    experiment = await heavy.run(request, heavy.SUBMISSIONS, _submit, body, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{experiment.id}"
    afterwards.add_task(placement.wake_workers, service)
    return experiment


def _submit(service: Service, body: bytes, idempotency_key: str | None) -> Experiment:
    try:
        experiment_id = submission.submit(service, parse_spec_text(body), idempotency_key)
    finally:
        # Polars loads only for a table.
        if tables := sys.modules.get("ftml.data.tasks"):
            tables.release_large_table()
    return experiments.get(service, experiment_id)


@router.get("")
def list_experiments(
    service: ServiceDep, query: Annotated[ExperimentQuery, Query()]
) -> Page[Experiment]:
    """Newest first."""
    return experiments.page(service, query)


@router.get("/{experiment_id}")
async def get_experiment(
    service: ServiceDep,
    experiment_id: ExperimentId,
    wait: Annotated[
        float, Query(ge=0, le=60, description="The most seconds to wait for the experiment's end.")
    ] = 0,
) -> Experiment:
    return await wait_for_end(service, experiment_id, min(wait, LONGEST_WAIT_SECONDS))


@router.post("/{experiment_id}/cancel")
def cancel_experiment(service: ServiceDep, experiment_id: ExperimentId) -> Experiment:
    """Stop the unfinished runs, keeping their checkpoints. One that has ended is left as it is."""
    control.cancel(service, experiment_id)
    return experiments.get(service, experiment_id)


@router.post("/{experiment_id}/retry")
async def retry_experiment(
    service: ServiceDep, request: Request, experiment_id: ExperimentId, afterwards: BackgroundTasks
) -> Experiment:
    """Go on with the runs that were cancelled or failed. Those that succeeded are kept."""
    await request.body()
    experiment = await heavy.run(request, heavy.SUBMISSIONS, _retry, experiment_id)
    afterwards.add_task(placement.wake_workers, service)
    return experiment


def _retry(service: Service, experiment_id: str) -> Experiment:
    control.retry(service, experiment_id)
    return experiments.get(service, experiment_id)


@router.delete("/{experiment_id}", status_code=204)
def delete_experiment(service: ServiceDep, experiment_id: ExperimentId) -> None:
    """Stop the experiment, and remove its runs, curves, checkpoints and models."""
    control.delete(service, experiment_id)
