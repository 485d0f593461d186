"""Routes for operators: workers, plug-ins, health and metrics."""

from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from ftml import plugins
from ftml.schemas import Health, Plugins, Readiness, Workers
from ftml.service.queries import PageQuery
from ftml.service.queue import workers
from ftml_api import offload
from ftml_api.dependencies import ServiceDep
from ftml_api.rules import allow

router = APIRouter(tags=["operation"])

VERSION = version("ftml-meta")


@router.get("/v1/workers")
@allow("read")
def list_workers(service: ServiceDep, query: Annotated[PageQuery, Query()]) -> Workers:
    """The live workers, and the batches that wait for one."""
    return workers.page(service, query)


@router.get("/v1/plugins")
@allow("read")
@offload.route(offload.SUBMISSIONS)
def list_plugins(service: ServiceDep) -> Plugins:
    """The plug-ins that this server accepts in a spec. Each worker lists its own."""
    return plugins.installed()


@router.get("/healthz")
async def get_health() -> Health:
    """The process is up. Nothing else is checked."""
    return Health(version=VERSION)


@router.get("/readyz", responses={503: {"model": Readiness}})
def get_readiness(request: Request, response: Response) -> Readiness:
    """503 unless the database, the broker and the store can all be written to."""
    readiness: Readiness = request.app.state.probes.readiness()
    response.status_code = 200 if readiness.ready else 503
    return readiness


@router.get("/metrics", response_class=PlainTextResponse)
@allow("read")
def get_metrics(service: ServiceDep) -> Response:
    """Prometheus metrics. They come from the database, so every API process gives the same."""
    from ftml_api.prometheus import MEDIA_TYPE, exposition

    return Response(exposition(service), media_type=MEDIA_TYPE)
