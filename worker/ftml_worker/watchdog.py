"""Ending the child when a plug-in hangs, with a dump of where it was.

The timer is faulthandler's, which fires even while the interpreter is stuck in foreign code.
"""

import faulthandler
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from ftml import plugins

Item = TypeVar("Item")

COMPILER = ("ftml.convex.compile.cache", "numba.core.")
LONGEST_COMPILATION_SECONDS = 1800


class Watchdog:
    """A crash, or a hang in a `watching` block, is written to the descriptor `dumps`."""

    def __init__(self, dumps: int, seconds: float) -> None:
        self._dumps, self._seconds = dumps, seconds
        self._lock, self._since = threading.Lock(), 0.0
        self._watching = threading.Event()
        faulthandler.enable(dumps)
        threading.Thread(target=self._excuse_compiling, daemon=True).start()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._since = time.monotonic()
        self._wind()
        self._watching.set()
        try:
            yield
        finally:
            with self._lock:
                self._watching.clear()
                faulthandler.cancel_dump_traceback_later()

    def watched(self, items: Iterator[Item]) -> Iterator[Item]:
        """The caller's time between two items does not count."""
        while True:
            with self.watching():
                item = next(items, None)
            if item is None:
                return
            yield item

    def _wind(self) -> None:
        faulthandler.dump_traceback_later(self._seconds, file=self._dumps, exit=True)

    def _excuse_compiling(self) -> None:
        while self._watching.wait():
            time.sleep(min(1, self._seconds / 8))
            with self._lock:
                patient = time.monotonic() < self._since + LONGEST_COMPILATION_SECONDS
                if self._watching.is_set() and patient and _is_compiling():
                    self._wind()


def _is_compiling() -> bool:
    """Or waiting for another worker that is. A plug-in's code that the compiler calls is not."""
    innermost, theirs = sys._current_frames()[threading.main_thread().ident or 0], plugins.hashed()
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(innermost))
    return next((n for n in names if n in theirs or n.startswith(COMPILER)), "").startswith(
        COMPILER
    )
