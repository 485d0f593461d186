"""Telling the processes of this host that a SQLite file has changed, so that they need not poll it.

`notify` touches the file, and Linux's inotify tells every `Listener`. A notification only saves
time: those that wait also look by themselves now and then, and often if they cannot listen.
"""

import ctypes
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

_IN_ATTRIB = 4


def notify(path: Path) -> None:
    """The file is not opened, since closing it would drop this process's locks on it."""
    with suppress(OSError):
        os.utime(path)


class Listener:
    """Its descriptor is readable from a notification until `clear`."""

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
        listener = cls(descriptor)
        return (
            listener if libc.inotify_add_watch(descriptor, bytes(path), _IN_ATTRIB) >= 0 else None
        )

    def clear(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.descriptor, 65536)
