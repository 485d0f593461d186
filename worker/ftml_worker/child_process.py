"""The worker's handle on its child."""

import logging
import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Connection
from typing import Any

from ftml.service.settings import Settings
from ftml_worker.messages import Failure, Job, Ready, Stop

log = logging.getLogger(__name__)

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
# By default glibc hands each large tensor's pages back to the kernel, and faults them in again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**27), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


class ChildDied(Exception):
    pass


class ChildProcess:
    """A new interpreter, since CUDA does not survive a fork. It ends when its stdin closes."""

    def __init__(self, settings: Settings, device: str) -> None:
        self.device = device
        self.ready: Ready | None = None
        self.refusal: str | None = None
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
                    self.ready = message
        except ChildDied as error:
            log.error("the computing process died with no batch", extra={"cause": error})
            self._replace()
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
            raise ChildDied(self._cause_of_death()) from None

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

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if status >= 0:
            return f"the computing process exited with status {status}"
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        return f"the computing process died of signal {-status} ({signal.strsignal(-status)}){hint}"
