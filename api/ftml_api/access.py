"""Who is asking, and how much they may send. `rules` says what they may do."""

import logging
import re
import time
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ftml.schemas import Person
from ftml.service import people, tokens
from ftml.service.context import Service
from ftml.service.db.database import OUTAGES
from ftml.service.outages import Outage
from ftml.service.settings import Settings
from ftml_api import rules
from ftml_api.credentials import Credentials
from ftml_api.problems import problem
from ftml_api.rules import PUBLIC

log = logging.getLogger(__name__)

_PREFIX = re.compile(r"(/[\w~@+-][\w.~@+-]*)*", re.ASCII)
_FORWARDED = ("forwarded", "x-forwarded-for", "x-real-ip")
_NEEDS_TOKEN = "send the token as `Authorization: Bearer TOKEN`; `ftml token` prints it"
_BEARER = {"WWW-Authenticate": "Bearer"}
RECHECK_SECONDS = 1

router = APIRouter(include_in_schema=False)


@router.post("/session")
def open_session(request: Request) -> Response:
    """What a browser's tab sends from now on, in exchange for a link's key or the token."""
    ends = (tuple(request.scope[end]) for end in ("client", "server"))
    given, state = _bearer(request.headers), request.app.state
    session = state.credentials.open_session(given, *ends)
    if session is None and people.holder(state.service, given):
        session = given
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
        whole = {**scope, "root_path": prefix, "path": prefix + path}
        refusal = await self._admit(whole, path, headers)
        received, started = 0, time.monotonic()

        async def receive_within_limit() -> Message:
            nonlocal received
            limit = rules.of(whole.get("endpoint")).body_bytes
            if limit is None or path == "/v1/datasets":
                limit = self._upload_bytes
            if int(headers.get("content-length", 0)) <= limit:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= limit:
                    return message
            raise HTTPException(413, f"the body is larger than the limit of {limit:,} bytes")

        async def send_and_log(message: Message) -> None:
            if message["type"] == "http.response.start":
                _log_request(
                    scope, whole.get("caller"), message["status"], time.monotonic() - started
                )
                sent = MutableHeaders(scope=message)
                sent.update(self._added_headers(scope, headers))
                if sent.get("location", "").startswith("/"):
                    sent["location"] = prefix + sent["location"]
            await send(message)

        answer: Send = send_and_log
        if whole.get("caller", people.OPERATOR) is not people.OPERATOR:
            answer = _until_revoked(answer, scope["app"].state.service, _bearer(headers))
        return await (refusal or self._app)(whole, receive_within_limit, answer)

    async def _admit(self, scope: Scope, path: str, headers: Headers) -> Response | None:
        """Note the caller in the scope, or give the refusal."""
        if not self._credentials.token:
            scope["caller"] = people.OPERATOR
            return _check_local(headers)
        if PUBLIC.fullmatch(path):
            return None
        if self._credentials.accepts(given := _bearer(headers)):
            scope["caller"] = people.OPERATOR
            return None
        try:
            caller = await run_in_threadpool(people.holder, scope["app"].state.service, given)
        except OUTAGES as error:
            return problem(503, str(Outage.of(error)), headers={"Retry-After": "2"})
        if caller is None:
            return problem(401, _NEEDS_TOKEN, headers=_BEARER)
        scope["caller"] = caller
        return None

    def _added_headers(self, scope: Scope, headers: Headers) -> dict[str, str]:
        added = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
        # Only the home's token signs. One that a person chose might be guessed from a signature.
        if self._credentials.kept and (challenge := headers.get(tokens.CHALLENGE_HEADER)):
            ends = scope["client"], scope["server"]
            added[tokens.PROOF_HEADER] = tokens.proof(self._credentials.token, challenge, *ends)
        return added


def _until_revoked(send: Send, service: Service, token: str) -> Send:
    """A stream of events may last an hour, and must end with its reader's token."""
    checked, is_stream, ended = time.monotonic(), False, False

    async def send_while_allowed(message: Message) -> None:
        nonlocal checked, is_stream, ended
        if ended:
            return
        if message["type"] == "http.response.start":
            is_stream = "text/event-stream" in Headers(scope=message).get("content-type", "")
        elif is_stream and time.monotonic() > checked + RECHECK_SECONDS:
            checked = time.monotonic()
            with suppress(*OUTAGES):
                ended = await run_in_threadpool(people.holder, service, token) is None
        await send({"type": "http.response.body"} if ended else message)

    return send_while_allowed


def _bearer(headers: Headers) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given if scheme.lower() == "bearer" else ""


def _prefix(headers: Headers) -> str:
    """The start of the path that a proxy took off. It shapes only this request's own links."""
    prefix = headers.get("x-forwarded-prefix", "").rstrip("/")
    return prefix if _PREFIX.fullmatch(prefix) else ""


def _log_request(scope: Scope, caller: Person | None, status: int, seconds: float) -> None:
    """Successful reads are mostly polls, and are logged only for debugging."""
    level = logging.DEBUG if scope["method"] == "GET" and status < 400 else logging.INFO
    fields = {"method": scope["method"], "path": scope["path"], "status": status}
    fields |= {"person": caller.name} if caller else {}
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
