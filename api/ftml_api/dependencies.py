"""What routes ask FastAPI for."""

from typing import Annotated

from fastapi import Depends, Path, Request

from ftml.service.context import Service
from ftml.service.errors import NotFound


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def checked_experiment_id(experiment_id: Annotated[str, Path()]) -> str:
    if not (experiment_id.isascii() and experiment_id.isalnum()):
        raise NotFound("experiment", experiment_id[:80])
    return experiment_id


ServiceDep = Annotated[Service, Depends(_service)]
ExperimentId = Annotated[str, Depends(checked_experiment_id)]
