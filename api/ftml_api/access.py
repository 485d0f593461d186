"""Who may ask, and how much they may send. Both are settled before a body is read."""

import logging
import re
import time

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ftml.service import tokens
from ftml.service.settings import Settings
from ftml.specs.files import MAX_SPEC_BYTES
from ftml_api.credentials import Credentials
from ftml_api.problems import problem

log = logging.getLogger(__name__)

# These hold no data. Every other path needs the token, so a new route is guarded from the start.
PUBLIC = re.compile(r"/(|docs|openapi\.json|healthz|readyz|session|(static|swagger)/.*)")
_PREFIX = re.compile(r"(/[\w~@+-][\w.~@+-]*)*", re.ASCII)
_FORWARDED = ("forwarded", "x-forwarded-for", "x-real-ip")
_NEEDS_TOKEN = "send the token as `Authorization: Bearer TOKEN`; `ftml token` prints it"
_BEARER = {"WWW-Authenticate": "Bearer"}

router = APIRouter(include_in_schema=False)


@router.post("/session")
def open_session(request: Request) -> Response:
    """What a browser's tab sends from now on, in exchange for a link's key or the token."""
    ends = (tuple(request.scope[end]) for end in ("client", "server"))
    session = request.app.state.credentials.open_session(_bearer(request.headers), *ends)
    if session is None:
        raise HTTPException(401, _NEEDS_TOKEN, _BEARER)
    return JSONResponse({"session": session}, headers={"Cache-Control": "no-store"})


class Gate:
    """Data needs the token. If there is none, only this machine's programs and pages get in.

    A browser never adds a bearer token by itself, so with one no other site can act for a user.
    """

    def __init__(self, app: ASGIApp, settings: Settings, credentials: Credentials) -> None:
        self._app = app
        self._credentials = credentials
        self._upload_bytes = settings.upload_megabytes * 10**6

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, path = Headers(scope=scope), scope["path"]
        prefix = _prefix(headers)
        limit = self._upload_bytes if path == "/v1/datasets" else MAX_SPEC_BYTES
        too_large = f"the body is larger than the limit of {limit:,} bytes"
        refusal = (
            self._check_token(path, headers) if self._credentials.token else _check_local(headers)
        )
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
                sent = MutableHeaders(scope=message)
                sent.update(self._added_headers(scope, headers))
                if sent.get("location", "").startswith("/"):
                    sent["location"] = prefix + sent["location"]
            await send(message)

        whole = {**scope, "root_path": prefix, "path": prefix + path}
        return await (refusal or self._app)(whole, receive_within_limit, send_and_log)

    def _check_token(self, path: str, headers: Headers) -> Response | None:
        if PUBLIC.fullmatch(path) or self._credentials.accepts(_bearer(headers)):
            return None
        return problem(401, _NEEDS_TOKEN, headers=_BEARER)

    def _added_headers(self, scope: Scope, headers: Headers) -> dict[str, str]:
        added = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
        # Only the home's token signs. One that a person chose might be guessed from a signature.
        if self._credentials.kept and (challenge := headers.get(tokens.CHALLENGE_HEADER)):
            ends = scope["client"], scope["server"]
            added[tokens.PROOF_HEADER] = tokens.proof(self._credentials.token, challenge, *ends)
        return added


def _bearer(headers: Headers) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given if scheme.lower() == "bearer" else ""


def _prefix(headers: Headers) -> str:
    """The start of the path that a proxy took off. It shapes only this request's own links."""
    prefix = headers.get("x-forwarded-prefix", "").rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else ""


def _log_request(scope: Scope, status: int, seconds: float) -> None:
    """Successful reads are mostly polls, and are logged only for debugging."""
    level = logging.DEBUG if scope["method"] == "GET" and status < 400 else logging.INFO
    fields = {"method": scope["method"], "path": scope["path"], "status": status}
    log.log(level, "request", extra=fields | {"seconds": round(seconds, 3)})


def _check_local(headers: Headers) -> Response | None:
    host = headers.get("host", "")
    name, _, port = host.rpartition(":")
    advice = "a server with --no-token answers only its own machine"
    if any(header in headers for header in _FORWARDED):
        return problem(403, f"the request was forwarded: {advice}")
    if not tokens.is_loopback(name if port.isdigit() else host):
        return problem(403, f"the Host header is not a loopback address: {advice}")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return problem(403, "the Origin header names another site")
    return None
