"""Who may ask, and how much they may send. Both are settled before a body is read."""

import logging
import secrets
import time

from fastapi import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ftml.service.settings import Settings
from ftml.specs.files import MAX_SPEC_BYTES
from ftml_api.exposure import is_loopback
from ftml_api.problems import problem

log = logging.getLogger(__name__)

GUARDED = ("/v1", "/metrics")


class Gate:
    """With a token, data needs it. Without one, only this machine's own programs and pages get in.

    A browser never adds a bearer token by itself, so with one no other site can act for a user.
    """

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = settings.token.encode()
        self._upload_bytes = settings.upload_megabytes * 10**6

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        limit = self._upload_bytes if path == "/v1/datasets" else MAX_SPEC_BYTES
        too_large = f"the body is larger than the limit of {limit:,} bytes"
        refusal = self._check_token(path, headers) if self._token else _check_local(scope, headers)
        if refusal is None and int(headers.get("content-length", 0)) > limit:
            refusal = problem(413, too_large)
        received, started = 0, time.monotonic()

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        async def send_and_log(message: Message) -> None:
            if message["type"] == "http.response.start":
                _log_request(scope, message["status"], time.monotonic() - started)
                MutableHeaders(scope=message)["X-Content-Type-Options"] = "nosniff"
            await send(message)

        return await (refusal or self._app)(scope, receive_within_limit, send_and_log)

    def _check_token(self, path: str, headers: Headers) -> Response | None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if not path.startswith(GUARDED) or (
            scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), self._token)
        ):
            return None
        detail = "send the server's token as `Authorization: Bearer TOKEN`, or set FTML_TOKEN"
        return problem(401, detail, headers={"WWW-Authenticate": "Bearer"})


def _log_request(scope: Scope, status: int, seconds: float) -> None:
    """Successful reads are mostly polls, and are logged only for debugging."""
    level = logging.DEBUG if scope["method"] == "GET" and status < 400 else logging.INFO
    fields = {"method": scope["method"], "path": scope["path"], "status": status}
    log.log(level, "request", extra=fields | {"seconds": round(seconds, 3)})


def _check_local(scope: Scope, headers: Headers) -> Response | None:
    host = headers.get("host", "")
    name, _, port = host.rpartition(":")
    advice = "a server without FTML_TOKEN answers only its own machine"
    if scope.get("client") and not is_loopback(scope["client"][0]):
        return problem(403, f"the request comes from another machine: {advice}")
    if not is_loopback(name if port.isdigit() else host):
        return problem(403, f"the Host header is not a loopback address: {advice}")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return problem(403, "the Origin header names another site")
    return None
