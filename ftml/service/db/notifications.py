"""Telling the processes of this host that a SQLite file has news, so that they need not poll it.

Ringing touches the file, and Linux's inotify tells whoever listens. A ring only saves time:
listeners also look by themselves now and then, and often where they can have no bell.
"""

import ctypes
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

_IN_ATTRIB = 4


def ring(path: Path) -> None:
    """The file is not opened, since closing it would drop this process's locks on it."""
    with suppress(OSError):
        os.utime(path)


class Bell:
    """Its descriptor is readable from a ring until `clear`."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def on(cls, path: Path) -> Self | None:
        """None on other systems, and once an account has used up its 128 or so."""
        if sys.platform != "linux":
            return None
        libc = ctypes.CDLL(None)
        if (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
            return None
        bell = cls(descriptor)
        return bell if libc.inotify_add_watch(descriptor, bytes(path), _IN_ATTRIB) >= 0 else None

    def clear(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.descriptor, 65536)
