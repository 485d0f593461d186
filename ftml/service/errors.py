"""Refusals that have an HTTP status of their own."""

from ftml.errors import InputError


class NotFound(InputError):
    def __init__(self, noun: str, name: object) -> None:
        super().__init__("", f"there is no {noun} {name!r}")


class Conflict(InputError):
    """The request is sound, but not in the state that the resource is in."""


class Forbidden(InputError):
    """The caller is known, and may not do this."""


class StoreError(OSError):
    """A stored file is missing or damaged. Trying again will not help."""


class StoreOutage(OSError):
    """The store cannot be reached or written to just now."""
