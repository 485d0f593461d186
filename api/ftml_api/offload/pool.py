"""The API's child processes: starting them, watching their memory, and ending them."""

import logging
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from ftml.errors import InputError
from ftml.service.resources import memory_bytes
from ftml.service.settings import Settings
from ftml_api.offload.answers import Spooled
from ftml_api.offload.kinds import RequestKind

log = logging.getLogger(__name__)

MEMORY_SHARE = 0.75
SPARE_BYTES = 500_000_000
WATCH_SECONDS = 0.02
GRACE_SECONDS = 1
# Most calls end far sooner than a new process is ready.
PATIENCE_SECONDS = 0.25
# Memory that a process has freed is seldom returned, so a large one is replaced.
MAX_IDLE_BYTES = 350_000_000
MAX_IDLE = 2


class _Child:
    """A new interpreter, since Polars does not survive a fork. It ends when its stdin closes."""

    def __init__(self, settings: Settings) -> None:
        self._folder = tempfile.mkdtemp(prefix="ftml-")
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [str(theirs.fileno()), self._folder]
            self.process = psutil.Popen(
                [sys.executable, "-P", "-m", "ftml_api.offload.child", *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self.connection = Connection(ours.detach())
        self.connection.send(settings)
        self.memory = 0
        self.last_queue: RequestKind | None = None

    def is_usable(self) -> bool:
        """Many systems remove a temporary folder that has been idle for ten days."""
        return self.process.poll() is None and Path(self._folder).is_dir()

    def measure(self) -> int:
        """The bytes that only this process holds. Mapped files do not count."""
        with suppress(psutil.Error):
            usage = self.process.memory_info()
            self.memory = usage.rss - getattr(usage, "shared", 0)
        return self.memory

    def end(self) -> None:
        """It gets a moment to roll back, and to remove what it has half written to the store."""
        with suppress(psutil.Error):
            self.process.terminate()
            with suppress(psutil.TimeoutExpired):
                self.process.wait(GRACE_SECONDS)
            self.process.kill()
        self.process.communicate()
        self.connection.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class ProcessPool:
    """A process for each call in progress, and one or two that wait with their modules loaded."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._budget = int(MEMORY_SHARE * memory_bytes())
        self._lock = threading.Condition()
        self._idle = [_Child(settings)]
        self._busy: set[_Child] = set()
        self._closed = False

    def call(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        check: Callable[[], None],
        queue: RequestKind,
    ) -> Any:
        """`function(service, *arguments)` in a child, which is ended if ever `check` raises."""
        child, reusable, advice = self._take(queue), False, queue.advice
        try:
            try:
                child.connection.send((function, arguments))
                while not child.connection.poll(WATCH_SECONDS):
                    check()
                    self._check_memory(child, advice)
                result, error = child.connection.recv()
            except (EOFError, ConnectionError):
                raise _cause_of_death(child.process.wait() or 0, advice) from None
            if isinstance(error, MemoryError):
                raise InputError("", f"the request needs more memory than the server has; {advice}")
            reusable = not isinstance(error, RuntimeError) and child.measure() < MAX_IDLE_BYTES
            if error is not None:
                raise error
            if isinstance(result, Spooled):
                result.take_over()
            return result
        finally:
            self._give_back(child, reusable)

    def close(self) -> None:
        with self._lock:
            self._closed, idle, self._idle = True, self._idle, []
        for child in idle:
            child.end()

    def _take(self, queue: RequestKind) -> _Child:
        """Best is one that has done the same work, so that only one loads the chart library."""
        with self._lock:
            self._lock.wait_for(lambda: self._idle, PATIENCE_SECONDS)
            self._idle.sort(key=lambda child: child.last_queue == queue)
            while self._idle and not self._idle[-1].is_usable():
                self._idle.pop().end()
            child = self._idle.pop() if self._idle else _Child(self._settings)
            child.last_queue = queue
            self._busy.add(child)
        return child

    def _give_back(self, child: _Child, reusable: bool) -> None:
        with self._lock:
            self._busy.remove(child)
            if reusable and not self._closed and len(self._idle) < MAX_IDLE:
                self._idle.append(child)
                self._lock.notify()
                return
            if not (self._idle or self._closed):
                self._idle.append(_Child(self._settings))
                self._lock.notify()
        child.end()

    def _check_memory(self, child: _Child, advice: str) -> None:
        """The busy processes share the budget, and the largest one gives way."""
        own = child.measure()
        with self._lock:
            sizes = [other.memory for other in self._busy]
        if own < max(sizes):
            return
        # Workers and other programs may have left the machine less than the budget.
        crowding = own > SPARE_BYTES and psutil.virtual_memory().available < SPARE_BYTES
        if crowding or sum(sizes) > self._budget:
            child.process.kill()
            free = min(own, self._budget - sum(sizes) + own) // 10**6
            cause = f"the request needs more memory than the {free:,} MB that the server can spare"
            raise InputError("", f"{cause}; {advice}")


def _cause_of_death(status: int, advice: str) -> Exception:
    log.warning("a request's process died", extra={"status": status})
    if status >= 0:
        return RuntimeError(f"a request's process exited with status {status}")
    cause = f"the request's process died ({signal.strsignal(-status)})"
    return InputError("", f"{cause}, of damaged data or for lack of memory; {advice}")
