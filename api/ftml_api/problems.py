"""Every error as an RFC 9457 problem document, which never echoes raw input."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ftml.errors import Fault, InputError
from ftml.schemas import FieldError, ProblemDetails
from ftml.service.db.database import OUTAGES
from ftml.service.errors import Conflict, Forbidden, NotFound, StoreError, StoreOutage
from ftml.service.outages import Outage
from ftml.specs.text import Located

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_CONTENT = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was refused.", "content": _CONTENT},
    "503": {"description": "The database or the store is out of reach.", "content": _CONTENT},
}


def problem(
    status: int, detail: str, faults: Sequence[Fault] = (), headers: Mapping[str, str] | None = None
) -> Response:
    document = ProblemDetails(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=_sendable(detail),
        errors=list(map(_field_error, faults)),
    )
    return Response(document.model_dump_json(exclude_none=True), status, headers, MEDIA_TYPE)


def _field_error(fault: Fault) -> FieldError:
    line = fault.line if isinstance(fault, Located) else None
    return FieldError(field=_sendable(fault.field), cause=_sendable(fault.cause), line=line)


def _sendable(text: str) -> str:
    return text[:4000].encode(errors="backslashreplace").decode()


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case NotFound():
            return problem(404, str(error))
        case Forbidden():
            return problem(403, str(error))
        case InputError():
            return problem(409 if isinstance(error, Conflict) else 422, str(error), error.faults)
        case RequestValidationError():
            faults = [_fault(details) for details in error.errors()[:20]]
            return problem(422, "; ".join(map(str, faults)), faults)
        case HTTPException():
            return problem(error.status_code, error.detail, headers=error.headers)
        case ClientDisconnect():
            return problem(400, "the request was cut short")
        case StoreError():
            log.error("a stored file is lost", extra={"cause": error})
            return problem(503, str(error))
        case _ if isinstance(error, (*OUTAGES, StoreOutage)):
            detail = str(Outage.of(error))
            log.warning(detail, extra={"cause": error})
            return problem(503, detail, headers={"Retry-After": "2"})
    return problem(500, "the server failed; its log has the cause")


def _fault(details: Mapping[str, Any]) -> Fault:
    field = ".".join(str(step)[:80] for step in details["loc"][1:])
    wording = {
        "missing": "is required",
        "extra_forbidden": "unknown parameter",
        "string_pattern_mismatch": "holds characters that are not allowed",
    }
    cause = details["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return Fault(field, wording.get(details["type"], cause))


def install(app: FastAPI) -> None:
    expected = (InputError, RequestValidationError, HTTPException, ClientDisconnect, StoreError)
    for kind in (*expected, *OUTAGES, StoreOutage, Exception):
        app.add_exception_handler(kind, _answer)
