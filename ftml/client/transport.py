"""How the client's requests reach a server: its address, its token, retries and refusals."""

import http.client
import os
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

from ftml.errors import Fault, InputError
from ftml.schemas import ProblemDetails
from ftml.service import tokens

PATIENCE_SECONDS = 60
BUSY_SECONDS = 600
_NO_SERVER = "is not set, and no `ftml serve` is running with the token of FTML_HOME"


class ApiError(InputError):
    """The server refused a request, or failed.

    Attributes:
        status: The HTTP status.
        faults: Each field that is at fault, with the cause.
    """

    def __init__(self, status: int, first: Fault, *more: Fault) -> None:
        super().__init__(*first, *more)
        self.status, self.args = status, (status, first, *more)


class _AnotherServer(ConnectionError):
    """What answered does not hold the home's token."""


class Transport:
    def __init__(self, url: str | None, token: str | None) -> None:
        url = url or os.environ.get("FTML_URL")
        if token is None:
            token = os.environ.get("FTML_TOKEN") or None
        if token and not tokens.is_token(token):
            raise InputError("FTML_TOKEN", "must be ASCII, with no spaces or line ends")
        self._address = _address(url or tokens.served_at(_home()))
        self.url = str(self._address.copy_with(userinfo=b"")).rstrip("/")
        # Once the home's server is meant, whoever takes its port gets no request at all.
        self._home_is_meant = not url
        may_be_home = not url or (token is None and self._address.scheme == "http")
        kept = tokens.kept_token(_home()) if may_be_home else ""
        if not (url or kept):
            raise InputError("FTML_URL", _NO_SERVER)
        self._http = self._connect(kept or token, kept=bool(kept))

    def close(self) -> None:
        self._http.close()

    def _connect(self, token: str | None, kept: bool = False) -> httpx.Client:
        def check_connection(event: str, details: dict[str, Any]) -> None:
            if token and event.endswith(".connect_tcp.complete"):
                self._require_proof(details["return_value"].get_extra_info("socket"), token)

        def check_connections(request: httpx.Request) -> None:
            request.extensions["trace"] = check_connection

        return httpx.Client(
            base_url=self._address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            event_hooks={"request": [check_connections] if kept else []},
            timeout=httpx.Timeout(600, connect=10),
            verify=_trusted(self._address),
            trust_env=not tokens.is_loopback(self._address.host),
        )

    def _require_proof(self, connection: socket.socket, token: str) -> None:
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.settimeout(PATIENCE_SECONDS)
            try:
                proved = tokens.holds_token(connection, token)
            except (OSError, http.client.HTTPException) as error:
                raise httpx.ConnectError(str(error)[:200]) from None
            if not proved:
                raise _AnotherServer(f"what answers at {self.url} is not the server of FTML_HOME")
            on_failure.pop_all()
        self._home_is_meant = True

    @contextmanager
    def open(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        try:
            with closing(self._request(method, path, **request)) as response:
                if not response.is_success:
                    raise self._refusal(response)
                if "html" in response.headers.get("Content-Type", ""):
                    raise ApiError(response.status_code, Fault("", f"{self.url} is not ftml's API"))
                yield response
        except httpx.TransportError as error:
            raise ConnectionError(f"cannot reach {self.url}: {error}") from None

    def _request(self, method: str, path: str, **request: Any) -> httpx.Response:
        """The answer, still unread. A busy server has done nothing, so it is asked again."""
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            sender = self._http
            try:
                response = sender.send(sender.build_request(method, path, **request), stream=True)
            except _AnotherServer:
                if self._home_is_meant:
                    raise
                self._http = self._connect(None)
                continue
            pause = response.headers.get("Retry-After", "")
            busy = response.status_code == httpx.codes.TOO_MANY_REQUESTS and pause.isdecimal()
            if not busy or time.monotonic() + int(pause) > deadline:
                return response
            response.close()
            time.sleep(int(pause))

    def _refusal(self, response: httpx.Response) -> ApiError:
        status = response.status_code
        if status == httpx.codes.UNAUTHORIZED:
            cause = f"must hold the token of {self.url}, which `ftml token` prints beside it"
            return ApiError(status, Fault("FTML_TOKEN", cause))
        try:
            problem = ProblemDetails.model_validate_json(response.read())
        except ValueError:
            cause = f"{self.url} answered {status} {response.reason_phrase}"
            return ApiError(status, Fault("", cause))
        faults = [Fault(error.field, error.cause) for error in problem.errors]
        return ApiError(status, *(faults or [Fault("", problem.detail)]))


def _home() -> Path:
    from ftml.service.settings import Settings

    return Settings.from_environment().home


def _address(url: str) -> httpx.URL:
    if not url:
        raise InputError("FTML_URL", _NO_SERVER)
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise InputError("FTML_URL", "must be a server's address, such as http://127.0.0.1:8000")
    return address


def _trusted(address: httpx.URL) -> ssl.SSLContext:
    """The usual authorities and this machine's. Plain HTTP skips them, as loading them is slow."""
    if address.scheme != "https":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context = httpx.create_ssl_context()
    context.load_default_certs()
    return context
