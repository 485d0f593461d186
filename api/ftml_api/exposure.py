"""Which addresses the server may listen on. It imports no web framework, so a refusal is quick."""

import ipaddress

from ftml.errors import InputError
from ftml.service.settings import Settings

MIN_TOKEN_LENGTH = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]").removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(settings: Settings, host: str) -> None:
    if not is_loopback(host) and len(settings.token) < MIN_TOKEN_LENGTH:
        raise InputError(
            "FTML_TOKEN",
            f"serving on {host} needs a token of at least {MIN_TOKEN_LENGTH} characters, "
            "such as `openssl rand -hex 24` prints",
        )
