"""A process that runs the API's offloaded requests, one at a time."""

import copyreg
import gc
import importlib
import io
import os
import pickle
import resource
import shutil
import signal
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from ftml.errors import InputError
from ftml.results.figure import Figure
from ftml.service.context import Service
from ftml.service.db.database import OUTAGES
from ftml.service.fast_start import loading
from ftml.service.log_format import configure_logs

# Enough that the API is scheduled first, and not so much that busy workers starve a figure.
NICENESS = 4
PRELOADED = ("ftml_api.app", "ftml.results.export", "ftml.data.uploads", "scipy.special")
# Loading the chart library would hold up a request, so it waits for a lull this long.
IDLE_SECONDS = 3
ANSWERED = (InputError, HTTPException, OSError, MemoryError, *OUTAGES)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A refusal is copied as it stands, since its `args` need not fit its constructor."""
        if isinstance(value, InputError | HTTPException):
            return copyreg.__newobj__, (type(value), *value.args), vars(value)  # type: ignore[attr-defined]
        return NotImplemented


def main(connection: Connection) -> None:
    settings, tempfile.tempdir = connection.recv(), sys.argv[2]
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # When the machine runs out of memory, the kernel is to pick this process and not the API.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(NICENESS)
    configure_logs(settings)
    service = Service(settings)
    with loading():
        for module in PRELOADED:
            if not connection.poll():
                importlib.import_module(module)
    # A query makes thousands of rows at once. Collecting among them would double its time.
    gc.set_threshold(50_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    while connection.poll(IDLE_SECONDS):
        connection.send_bytes(_outcome(service, *connection.recv()))
    # The library reserves so much address space that a limit on it would end this process.
    if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY:
        _load_charts()
    while True:
        connection.send_bytes(_outcome(service, *connection.recv()))


def _load_charts() -> None:
    """A first figure takes ten times as long as the next. Any fault shows when one is asked for."""
    with suppress(Exception):
        Figure({"mark": "text", "data": {"values": [{}]}, "title": "ftml"}).render("pdf")


def _outcome(service: Service, function: Any, arguments: tuple[Any, ...]) -> bytes:
    result = None
    error: Exception | None = None
    try:
        result = function(service, *arguments)
    except ANSWERED as answered:
        error = answered
    except KeyboardInterrupt:
        raise
    except BaseException:  # A panic in Rust is no `Exception`.
        error = RuntimeError(traceback.format_exc())
    _Pickler(file := io.BytesIO()).dump((result, error))
    return file.getvalue()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    _end()


def _end() -> None:
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        main(Connection(int(sys.argv[1])))
    _end()
