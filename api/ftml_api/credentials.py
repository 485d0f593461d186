"""What a server accepts as proof of its owner. It needs no web framework, so it loads fast."""

import secrets
import socket
import sys
from pathlib import Path
from typing import Self

from ftml.errors import InputError
from ftml.service import tokens
from ftml.service.settings import Settings

Address = tuple[str, int]


class Credentials:
    """A server's token, and what stands in for it in a link and in a browser's tab.

    A link ends up in logs, histories and the arguments of a browser, so its key is no token: it
    opens a session only for a connection that the owner's account made on this machine.

    A tab goes on sending what it holds to whoever takes the port next. So it never holds the
    home's token, only a session that ends with this process. A token that the operator chose may
    be shared by many processes behind one address, and is its own session.
    """

    def __init__(self, token: str, kept: bool = False) -> None:
        """`kept` says that the token is the home's. With an empty one, the server asks for none."""
        self.token, self.kept = token, kept
        self._session = secrets.token_hex(24) if kept else token
        # The same after a restart, so that an open tab signs in again by itself.
        self._key = tokens.sign(token, "link")[:20] if kept else secrets.token_hex(10)
        self._tickets: set[str] = set()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        token = settings.token or tokens.home_token(settings.home)
        return cls(token, kept=token == tokens.kept_token(settings.home))

    def check_exposure(self, host: str) -> None:
        if tokens.is_loopback(host) or len(self.token) >= tokens.MIN_LENGTH:
            return
        if not self.token:
            raise InputError("--no-token", f"is only for loopback, and {host} is not")
        raise InputError(
            "FTML_TOKEN",
            f"serving on {host} needs a token of at least {tokens.MIN_LENGTH} characters, "
            "such as `openssl rand -hex 24` prints",
        )

    def accepts(self, given: str) -> bool:
        return bool(given) and (_same(given, self.token) or _same(given, self._session))

    def link_key(self, private: bool) -> str:
        """A key that only the owner is shown, as on a terminal, also works once from anywhere."""
        if not private:
            return self._key
        ticket = secrets.token_hex(10)
        self._tickets.add(ticket)
        return f"{self._key}.{ticket}"

    def open_session(self, given: str, client: Address, server: Address) -> str | None:
        """The session that a token or a link's key earns, if any."""
        key, _, ticket = given.partition(".")
        if _same(key, self._key):
            unused = ticket in self._tickets
            self._tickets.discard(ticket)
            if unused or _is_this_account(client, server):
                return self._session
        return self._session if self.accepts(given) else None


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


def _is_this_account(client: Address, server: Address) -> bool:
    """Whether Linux lists both ends of the connection as open sockets of one account."""
    owners = {}
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, state, _, _, _, account, *_ = line.split()
            if state == "01":
                owners[_address(local), _address(remote)] = account
    return (server, client) in owners and owners.get((client, server)) == owners[server, client]


def _address(listed: str) -> Address:
    """The kernel prints a host as 32-bit words in the machine's byte order."""
    host, _, port = listed.partition(":")
    words = (int(host[at : at + 8], 16) for at in range(0, len(host), 8))
    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
    text = socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)
    return text.removeprefix("::ffff:"), int(port, 16)
