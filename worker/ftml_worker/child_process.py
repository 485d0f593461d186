"""The worker's handle on its child."""

import functools
import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from ftml.service import resources
from ftml.service.masking import mask
from ftml.service.settings import Settings
from ftml.service.supervisor import FAILED_STARTS, describe_exit
from ftml_worker import tracebacks
from ftml_worker.output import Output
from ftml_worker.protocol import Failure, Importing, Job, Ready, Stop

if TYPE_CHECKING:
    from ftml.schemas import Plugin

log = logging.getLogger(__name__)

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
# By default glibc hands each large tensor's pages back to the kernel, and faults them in again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**27), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
DUMP_BYTES = 2**16


class ChildDied(Exception):
    """`dump` is faulthandler's, if it hung or crashed."""

    def __init__(self, status: int, dump: str) -> None:
        super().__init__(f"the computing process {describe_exit(status)}")
        self.hung, self.traceback = dump.startswith("Timeout"), tracebacks.of_dump(dump)
        self.from_outside = status == -signal.SIGKILL


class ChildProcess:
    """A new interpreter, since CUDA does not survive a fork. It ends when its stdin closes."""

    def __init__(self, settings: Settings, device: str, on_ready: Callable[[], object]) -> None:
        self.device = device
        self.ready: Ready | None = None
        self.refusal: str | None = None
        self._on_ready = functools.cache(on_ready)  # Only the first time.
        self._failed_starts, self._hang_seconds = 0, settings.hang_seconds
        self._fatal: dict[str, str] = {}
        """The plug-ins whose import ended a child, each with its error. No other imports them."""
        threads = dict.fromkeys(THREAD_VARIABLES, str(min(settings.threads, resources.cores())))
        printing = {"PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
        self._environment = KEEP_FREED_MEMORY | os.environ | threads | printing
        self.output, self._settings = Output(), settings
        self._start()

    @property
    def plugins(self) -> "tuple[Plugin, ...]":
        return ready.plugins if (ready := self.ready) else ()

    def _start(self) -> None:
        self._killed = False
        self._importing: str | None = None
        (ours, theirs), (self._dumps, writable) = socket.socketpair(), os.pipe()
        for end in (self._dumps, writable):
            os.set_blocking(end, False)
        with theirs, os.fdopen(writable, "wb") as dumps:
            given = theirs.fileno(), self.device, dumps.fileno(), self._hang_seconds, *self._fatal
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ftml_worker.child", *map(str, given)],
                stdin=subprocess.PIPE,
                stdout=self.output.writable,
                stderr=self.output.writable,
                pass_fds=[theirs.fileno(), dumps.fileno()],
                env=self._environment,
                process_group=0,
            )
        self._connection = Connection(ours.detach())

    def warm_up(self, seconds: float) -> bool:
        """Whether the child can take a job, after waiting this long. A dead one is replaced."""
        if self._killed:
            self._replace()
        try:
            while not self.refusal and self._connection.poll(0 if self.ready else seconds):
                match message := self.receive():
                    case Importing():
                        self._importing = message.module
                    case Failure():
                        self.refusal = message.cause
                    case _:
                        self._become_ready(message)
        except ChildDied as error:
            log.warning("the computing process died with no batch", extra={"cause": error})
            if self._importing and not error.from_outside:
                cause = f"it took over {self._hang_seconds:g} s" if error.hung else error
                failure = f"the plug-in {self._importing!r} failed to import: {cause}"
                self._fatal[self._importing] = f"{failure}\n{error.traceback}".strip()
            else:
                self._failed_starts += self.ready is None
            if self._failed_starts < FAILED_STARTS:
                self._replace()
            else:
                self.refusal = f"at each of {FAILED_STARTS} starts, {error}"
        if printed := self.output.take(unended=self.ready is not None):
            fields = {"output": mask(self._settings, printed)}
            log.warning("the computing process printed with no batch", extra=fields)
        return self.ready is not None

    def _become_ready(self, ready: Ready) -> None:
        failures = (*ready.plugin_failures, *self._fatal.values())
        for failure in failures:
            log.error("a plug-in failed to import", extra={"cause": failure})
        self.ready, self._failed_starts = ready._replace(plugin_failures=failures), 0
        self._on_ready()

    def send(self, message: Job | Stop) -> None:
        try:
            self._connection.send(message)
        except OSError:
            self.kill()

    def has_message(self, seconds: float) -> bool:
        """Whether `receive` would answer at once, after waiting this long for it."""
        return self._connection.poll(seconds)

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            status, dump = self._process.wait(), b""
            with suppress(OSError):
                dump = os.read(self._dumps, DUMP_BYTES)
            raise ChildDied(status, dump.decode(errors="replace")) from None

    def kill(self) -> None:
        self._killed = True
        self._process.kill()
        self._process.wait()

    def _replace(self) -> None:
        self.ready = None
        self.kill()
        self._process.communicate()
        self._connection.close()
        os.close(self._dumps)
        self._start()
