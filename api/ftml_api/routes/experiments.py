"""Routes for submitting, following and steering experiments."""

import asyncio
import sys
import time
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Header, HTTPException, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from ftml.schemas import ADMIN, Changes, Experiment, Log, Page, Storage
from ftml.service import control, experiments, logbook, storage, submission
from ftml.service.context import Service
from ftml.service.queries import ExperimentQuery, LogQuery, Name
from ftml.service.queue import placement
from ftml.specs.text import located, parse_spec_text
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.examples import SPECS
from ftml_api.rules import Caller, allow
from ftml_api.waiting import wait_for_end

router = APIRouter(prefix="/v1", tags=["experiments"])

# A page on another site cannot send these types without the server's consent.
SPEC_TYPES = ("application/json", "application/yaml", "application/x-yaml", "text/yaml")
# How long the answer to a pause waits for the workers to save.
PAUSE_SECONDS = 3

_SPEC = {"schema": {"$ref": "#/components/schemas/Spec"}, "examples": SPECS}
_BODY = {"requestBody": {"required": True, "content": dict.fromkeys(SPEC_TYPES[:2], _SPEC)}}


@router.post("/experiments", status_code=202, openapi_extra=_BODY)
@allow("write")
async def submit_experiment(
    service: ServiceDep,
    caller: Caller,
    request: Request,
    response: Response,
    afterwards: BackgroundTasks,
    idempotency_key: Annotated[Name | None, Header(alias="Idempotency-Key")] = None,
) -> Experiment:
    """Check a spec and queue its runs. A repeated `Idempotency-Key` gives the same experiment."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in SPEC_TYPES:
        raise HTTPException(415, "send a spec as Content-Type application/json or application/yaml")
    body = await request.body()
    if idempotency_key and caller.name != ADMIN:
        # Two people may think of the same key. Neither a key nor a name can hold a tab.
        idempotency_key = f"{caller.name}\t{idempotency_key}"
    given = body, idempotency_key, caller.name
    experiment = await offload.run(request, offload.SUBMISSIONS, _submit, *given)
    response.headers["Location"] = f"/v1/experiments/{experiment.id}"
    if service.settings.broker_url:
        afterwards.add_task(placement.wake_workers, service)
    return experiment


def _submit(service: Service, body: bytes, idempotency_key: str | None, owner: str) -> Experiment:
    try:
        with located(body), service.database.unflushed():
            document = parse_spec_text(body)
            written = body.decode("utf-8-sig")
            experiment_id = submission.submit(service, document, idempotency_key, owner, written)
    finally:
        # Polars loads only for a table.
        if tables := sys.modules.get("ftml.data.tasks.grouping"):
            tables.release_large_table()
    # The home's own broker cannot keep the answer waiting, so the work starts at once.
    if not service.settings.broker_url:
        placement.wake_workers(service)
    service.database.flush()
    return experiments.get(service, experiment_id)


@router.get("/experiments")
@allow("read")
def list_experiments(
    service: ServiceDep, query: Annotated[ExperimentQuery, Query()]
) -> Page[Experiment]:
    """Newest first."""
    return experiments.page(service, query)


@router.get("/experiments/{experiment_id}")
@allow("read")
async def get_experiment(
    service: ServiceDep,
    experiment_id: ExperimentId,
    wait: Annotated[
        float, Query(ge=0, le=60, description="The most seconds to wait for the experiment's end.")
    ] = 0,
) -> Experiment:
    return await wait_for_end(service, experiment_id, wait)


@router.patch("/experiments/{experiment_id}")
@allow("owner")
def edit_experiment(
    service: ServiceDep, caller: Caller, experiment_id: ExperimentId, changes: Changes
) -> Experiment:
    """Change its name, tags, notes or priority, in any state."""
    control.edit(service, experiment_id, changes, caller.name)
    return experiments.get(service, experiment_id)


@router.post("/experiments/{experiment_id}/pause")
@allow("owner")
async def pause_experiment(
    service: ServiceDep, caller: Caller, experiment_id: ExperimentId
) -> Experiment:
    """Have its workers save and move on. The answer waits up to 3 s for the last of them."""
    await run_in_threadpool(control.pause, service, experiment_id, caller.name)
    deadline = time.monotonic() + PAUSE_SECONDS
    while time.monotonic() < deadline:
        brief = await run_in_threadpool(experiments.brief, service, experiment_id)
        if brief.state != "paused" or not brief.slots:
            break
        await asyncio.sleep(0.1)
    return await run_in_threadpool(experiments.get, service, experiment_id)


@router.post("/experiments/{experiment_id}/resume")
@allow("owner")
def resume_experiment(
    service: ServiceDep, caller: Caller, experiment_id: ExperimentId, afterwards: BackgroundTasks
) -> Experiment:
    """Queue a paused experiment again. Its results are those of an unbroken run."""
    control.resume(service, experiment_id, caller.name)
    afterwards.add_task(placement.wake_workers, service)
    return experiments.get(service, experiment_id)


@router.post("/experiments/{experiment_id}/cancel")
@allow("owner")
def cancel_experiment(
    service: ServiceDep, caller: Caller, experiment_id: ExperimentId
) -> Experiment:
    """Stop the unfinished runs, keeping their checkpoints. One that has ended is left as it is."""
    control.cancel(service, experiment_id, caller.name)
    return experiments.get(service, experiment_id)


@router.post("/experiments/{experiment_id}/retry")
@allow("owner")
async def retry_experiment(
    service: ServiceDep,
    caller: Caller,
    request: Request,
    experiment_id: ExperimentId,
    afterwards: BackgroundTasks,
) -> Experiment:
    """Go on with the runs that were cancelled or failed. Those that succeeded are kept."""
    await request.body()
    experiment = await offload.run(request, offload.SUBMISSIONS, _retry, experiment_id, caller.name)
    afterwards.add_task(placement.wake_workers, service)
    return experiment


def _retry(service: Service, experiment_id: str, by: str) -> Experiment:
    control.retry(service, experiment_id, by)
    return experiments.get(service, experiment_id)


@router.delete("/experiments/{experiment_id}", status_code=204)
@allow("owner")
def delete_experiment(
    service: ServiceDep,
    experiment_id: ExperimentId,
    if_ended: Annotated[bool, Query(description="Refuse one that has not ended.")] = False,
) -> None:
    """Stop the experiment, and remove its runs, curves, log, checkpoints and models."""
    control.delete(service, experiment_id, if_ended)


@router.get("/experiments/{experiment_id}/logs")
@allow("read")
def get_logs(
    service: ServiceDep, experiment_id: ExperimentId, query: Annotated[LogQuery, Query()]
) -> Log:
    """What happened to it and what it printed, oldest first. To follow it, ask again `after`."""
    return logbook.page(service, experiment_id, query)


@router.get("/storage")
@allow("read")
def list_storage(service: ServiceDep, query: Annotated[ExperimentQuery, Query()]) -> Page[Storage]:
    """The bytes that each experiment takes, newest first."""
    return storage.page(service, query)


@router.get("/experiments/{experiment_id}/storage")
@allow("read")
def get_storage(service: ServiceDep, experiment_id: ExperimentId) -> Storage:
    return storage.get(service, experiment_id)


@router.delete("/experiments/{experiment_id}/models", status_code=204)
@allow("owner")
def drop_models(service: ServiceDep, caller: Caller, experiment_id: ExperimentId) -> None:
    """Remove the models of its runs, and keep their results and curves."""
    storage.drop_models(service, experiment_id, caller.name)
