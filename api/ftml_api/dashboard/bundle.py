"""The Vega library for the page. vl-convert takes over a second to build it, so it is kept."""

import functools
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from importlib import metadata

import platformdirs

# In a child process, since vl-convert holds the interpreter's lock as it works, and keeps 150 MB.
_BUILD = "import sys, vl_convert as v; sys.stdout.buffer.write(v.javascript_bundle(None).encode())"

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
    built = subprocess.check_output([sys.executable, "-P", "-c", _BUILD])
    with suppress(OSError):  # With no cache to write to, each server builds its own.
        path.parent.mkdir(parents=True, exist_ok=True)
        part = path.with_suffix(f".{uuid.uuid4().hex}")
        part.write_bytes(built)
        part.replace(path)
    return built
