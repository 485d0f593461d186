"""The decorator that offloads a whole route."""

import functools
import importlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel

from ftml.service.context import Service
from ftml_api.offload.answers import PIECE_BYTES, Spooled
from ftml_api.offload.kinds import RequestKind
from ftml_api.offload.queues import run

Route = Callable[..., BaseModel | Response]


def route(
    queue: RequestKind | Callable[..., RequestKind],
) -> Callable[[Route], Callable[..., Awaitable[Response]]]:
    """Run a route, and write its JSON, in `queue`, which may follow from the route's arguments.

    The route takes `service`, and otherwise only what can be pickled.
    """

    def decorate(function: Route) -> Callable[..., Awaitable[Response]]:
        @functools.wraps(function)
        async def queued(request: Request, service: Service, **arguments: Any) -> Response:
            chosen = queue if isinstance(queue, RequestKind) else queue(**arguments)
            where = function.__module__, function.__name__
            return await run(request, chosen, _answer, *where, arguments)

        signature = inspect.signature(function)
        request = inspect.Parameter("request", inspect.Parameter.KEYWORD_ONLY, annotation=Request)
        parameters = [*signature.parameters.values(), request]
        queued.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return queued

    return decorate


def _answer(service: Service, module: str, name: str, arguments: dict[str, Any]) -> Response:
    answer = getattr(importlib.import_module(module), name).__wrapped__(service, **arguments)
    if isinstance(answer, BaseModel):
        answer = Response(answer.model_dump_json(by_alias=True), media_type="application/json")
    response: Response = answer
    if len(response.body) <= PIECE_BYTES:
        return response
    return Spooled(lambda file: file.write(response.body), response.headers, response.status_code)
