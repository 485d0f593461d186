"""Routes that grow an experiment, move it to another server, and check it by running it again."""

from functools import partial
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import APIRouter, BackgroundTasks, HTTPException, Query, Request, Response

from ftml.results import verification
from ftml.results.verification import Verification
from ftml.schemas import Experiment
from ftml.service import bundling, experiments, extension, importing
from ftml.service.context import Service
from ftml.service.extension import Extension
from ftml.service.queries import Name
from ftml.service.queue import placement
from ftml.service.results import StoredResults
from ftml_api import offload
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.offload.answers import Spooled
from ftml_api.reports.responses import MEDIA_TYPES, answers, download_headers
from ftml_api.rules import UPLOAD, Caller, allow
from ftml_api.upload_form import Folder, read_body

router = APIRouter(prefix="/v1/experiments", tags=["sharing"])

# A page on another site cannot send these types without the server's consent.
BUNDLE_TYPES = (MEDIA_TYPES["zip"], "application/octet-stream")
_FILE = {"schema": {"type": "string", "format": "binary"}}
_BUNDLE = {"requestBody": {"required": True, "content": {BUNDLE_TYPES[0]: _FILE}}}


@router.post("/{experiment_id}/extend", status_code=202)
@allow("owner")
async def extend_experiment(
    service: ServiceDep,
    request: Request,
    experiment_id: ExperimentId,
    more: Extension,
    caller: Caller,
    afterwards: BackgroundTasks,
) -> Experiment:
    """Add seeds or methods, and queue only the runs that are new."""
    experiment = await offload.run(
        request, offload.SUBMISSIONS, _extend, experiment_id, more, caller.name
    )
    afterwards.add_task(placement.wake_workers, service)
    return experiment


def _extend(service: Service, experiment_id: str, more: Extension, by: str) -> Experiment:
    extension.extend(service, experiment_id, more, by)
    return experiments.get(service, experiment_id)


@router.get("/{experiment_id}/bundle", response_class=Response, responses=answers("zip"))
@allow("read")
@offload.route(offload.FILES)
def get_bundle(service: ServiceDep, experiment_id: ExperimentId) -> Response:
    """One file with the spec, data, results and models of an experiment that has ended."""
    headers = download_headers(service, experiment_id, ["bundle"], "zip")
    return Spooled(partial(bundling.write, service, experiment_id), headers)


@router.post("/import", status_code=201, openapi_extra=_BUNDLE)
@allow("write", body_bytes=UPLOAD)
async def import_bundle(
    request: Request, response: Response, caller: Caller, folder: Folder
) -> Experiment:
    """Store a bundle as a new experiment of the caller's. Nothing in it is run."""
    if request.headers.get("content-type", "").strip().lower() not in BUNDLE_TYPES:
        raise HTTPException(415, f"send the bundle itself, as Content-Type {BUNDLE_TYPES[0]}")
    with (path := folder / "bundle").open("wb") as file:
        await read_body(request, file.write)
    experiment = await offload.run(request, offload.UPLOADS, _import, path, caller.name)
    response.headers["Location"] = f"{router.prefix}/{experiment.id}"
    return experiment


def _import(service: Service, path: Path, owner: str) -> Experiment:
    return experiments.get(service, importing.import_bundle(service, path, owner))


@router.post("/{experiment_id}/verify", status_code=202)
@allow("write")
async def verify_experiment(
    service: ServiceDep,
    request: Request,
    experiment_id: ExperimentId,
    caller: Caller,
    afterwards: BackgroundTasks,
) -> Experiment:
    """Queue the same spec as a new experiment. Once that has ended, ask for the `differences`."""
    await request.body()
    experiment = await offload.run(request, offload.SUBMISSIONS, _again, experiment_id, caller.name)
    afterwards.add_task(placement.wake_workers, service)
    return experiment


def _again(service: Service, experiment_id: str, owner: str) -> Experiment:
    return experiments.get(service, extension.run_again(service, experiment_id, owner))


@router.get("/{experiment_id}/differences/{other}")
@allow("read")
@offload.route(offload.FILES)
def get_differences(
    service: ServiceDep,
    experiment_id: ExperimentId,
    other: Annotated[Name, fastapi.Path()],
    tolerance: Annotated[float, Query(ge=0, le=1)] = verification.TOLERANCE,
) -> Verification:
    """How far the other experiment's numbers lie from this one's, seed by seed."""
    return verification.verify(
        StoredResults(service, experiment_id), StoredResults(service, other), tolerance
    )
