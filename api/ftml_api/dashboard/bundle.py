"""The Vega library for the page. vl-convert takes over a second to build it, so it is kept."""

import functools
import threading
import uuid
from contextlib import suppress
from importlib import metadata

import platformdirs

from ftml.figure import convert_apart

_building = threading.Lock()


def version() -> str:
    return metadata.version("vl-convert-python")


def script() -> bytes:
    with _building:
        return _script()


@functools.cache
def _script() -> bytes:
    path = platformdirs.user_cache_path("ftml") / f"vega-{version()}.js"
    with suppress(OSError):
        return path.read_bytes()
    built = convert_apart("js")
    with suppress(OSError):  # With no cache to write to, each server builds its own.
        path.parent.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(f".{uuid.uuid4().hex}")
        part.write_bytes(built)
        part.replace(path)
    return built
