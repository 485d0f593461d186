"""The token that a home keeps, and how its server proves that it holds it.

A port says nothing of who listens on it. So before a client sends the home's token on a
connection, the other end must sign a challenge with that token.
"""

import hmac
import http.client
import ipaddress
import os
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ftml.errors import InputError
from ftml.service.private import make_home

MIN_LENGTH = 16
CHALLENGE_HEADER = "Ftml-Challenge"
PROOF_HEADER = "Ftml-Proof"
_ADDRESS_FILE = "token.url"


def kept_token(home: Path) -> str:
    """The home's token, or nothing if it has none that this account may read."""
    return _first_line(home / "token")


def home_token(home: Path) -> str:
    """The home's token, which is made on first use."""
    path = home / "token"
    if not kept_token(home):
        make_home(home)
        # Appended, so that of two processes which get here at once, the first wins for both.
        with open(path, "a", opener=_private) as file:
            file.write(secrets.token_hex(24) + "\n")
    if path.stat().st_mode & 0o077:
        path.chmod(0o600)
    token = kept_token(home)
    if len(token) < MIN_LENGTH or not is_token(token):
        raise InputError("", f"{path} does not hold a token; delete it, and a new one is made")
    return token


def is_token(text: str) -> bool:
    return all("!" <= character <= "~" for character in text)


def served_at(home: Path) -> str:
    """Where the home's newest server said that it listens, or nothing."""
    return _first_line(home / _ADDRESS_FILE)


@contextmanager
def announcing(home: Path, url: str) -> Iterator[None]:
    """Let `Client()` find this server. On a full disk it still serves, so that room can be made."""
    _list_address(home / _ADDRESS_FILE, url, serving=True)
    try:
        yield
    finally:
        _list_address(home / _ADDRESS_FILE, url, serving=False)


def _list_address(path: Path, url: str, serving: bool) -> None:
    """A home may have several servers. The file has a line for each, the newest first."""
    with suppress(OSError):
        listed = path.read_text(errors="replace").split() if path.exists() else []
        if urls := [url] * serving + [other for other in listed if other != url]:
            with open(path, "w", opener=_private) as file:
                file.writelines(f"{own}\n" for own in urls)
        else:
            path.unlink(missing_ok=True)


def sign(token: str, *parts: object) -> str:
    return hmac.new(token.encode(), "\n".join(map(str, parts)).encode(), "sha256").hexdigest()


def proof(token: str, challenge: str, client: Sequence[Any], server: Sequence[Any]) -> str:
    """It names both ends of the connection, so one that was fetched on another is of no use."""
    # Hosts that share a home on a network disk all have the same loopback addresses.
    host = socket.gethostname() if is_loopback(server[0]) else ""
    return sign(token, "proof", challenge, host, *client[:2], *server[:2])


def holds_token(connection: socket.socket, token: str) -> bool:
    """Whether the HTTP server at the other end holds `token`. If so, the connection stays open."""
    challenge = secrets.token_hex(16)
    expected = proof(token, challenge, connection.getsockname(), connection.getpeername())
    exchange = http.client.HTTPConnection(*connection.getpeername()[:2])
    exchange.sock = connection
    exchange.request("GET", "/healthz", headers={CHALLENGE_HEADER: challenge})
    with exchange.getresponse() as answer:
        proved = hmac.compare_digest(answer.getheader(PROOF_HEADER, "").encode(), expected.encode())
        if proved:
            answer.read()
    return proved


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _first_line(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip().partition("\n")[0].strip()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return ""


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
