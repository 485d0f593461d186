"""The worker's handle on its child."""

import functools
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from ftml.service.settings import Settings
from ftml.service.supervisor import FAILED_STARTS, describe_exit
from ftml_worker.messages import Failure, Job, Ready, Stop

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


class ChildDied(Exception):
    pass


class ChildProcess:
    """A new interpreter, since CUDA does not survive a fork. It ends when its stdin closes."""

    def __init__(self, settings: Settings, device: str, on_ready: Callable[[], object]) -> None:
        self.device = device
        self.ready: Ready | None = None
        self.refusal: str | None = None
        self._on_ready = functools.cache(on_ready)  # Only the first time.
        self._failed_starts = 0
        threads = dict.fromkeys(THREAD_VARIABLES, str(settings.threads))
        self._environment = KEEP_FREED_MEMORY | os.environ | threads
        self._start()

    def _start(self) -> None:
        self._killed = False
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), self.device]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ftml_worker.child", *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=self._environment,
                process_group=0,
            )
        self._connection = Connection(ours.detach())

    def warm_up(self, seconds: float) -> bool:
        """Whether the child can take a job, after waiting this long. A dead one is replaced."""
        if self._killed:
            self._replace()
        try:
            if not self.refusal and self._connection.poll(0 if self.ready else seconds):
                message = self.receive()
                if isinstance(message, Failure):
                    self.refusal = message.cause
                else:
                    self.ready, self._failed_starts = message, 0
                    self._on_ready()
        except ChildDied as error:
            log.warning("the computing process died with no batch", extra={"cause": error})
            self._failed_starts += self.ready is None
            if self._failed_starts < FAILED_STARTS:
                self._replace()
            else:
                self.refusal = f"at each of {FAILED_STARTS} starts, {error}"
        return self.ready is not None

    def send(self, message: Job | Stop) -> None:
        try:
            self._connection.send(message)
        except OSError:
            self.kill()

    def receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise ChildDied(
                f"the computing process {describe_exit(self._process.wait())}"
            ) from None

    def kill(self) -> None:
        self._killed = True
        self._process.kill()
        self._process.wait()

    def _replace(self) -> None:
        self.ready = None
        self.kill()
        self._process.communicate()
        self._connection.close()
        self._start()
