"""What the child prints, gathered so that printing never blocks it and never fills the memory."""

import os
import select
import threading
from contextlib import suppress

MAX_HELD_BYTES = 256_000
# One read of this many empties a pipe.
PIPE_BYTES = 2**20


class Output:
    """A pipe whose end `writable` is the standard output and error of each child in turn."""

    def __init__(self) -> None:
        self._readable, self.writable = os.pipe()
        os.set_blocking(self._readable, False)
        self._held, self._dropped = bytearray(), 0
        self._lock = threading.Lock()
        threading.Thread(target=self._gather, name="output", daemon=True).start()

    def take(self, unended: bool = False) -> str:
        """The lines printed since the last call. With `unended`, also a last one that has no end.

        Only whole lines are given or dropped, so that no secret is cut where masking would miss it.
        """
        with self._lock:
            self._read()
            start = _line_end(self._held) if self._dropped else 0
            end = len(self._held) if unended else max(map(self._held.rfind, b"\n\r")) + 1
            if not end:
                return ""
            taken, dropped = self._held[start:end], self._dropped + start
            del self._held[:end]
            self._dropped = 0
        lines = [line.decode(errors="replace") for line in taken.splitlines()]
        if dropped:
            lines.insert(0, f"[{dropped:,} bytes were printed too fast to keep]")
        return "\n".join(lines)

    def _gather(self) -> None:
        pipe = select.poll()
        pipe.register(self._readable, select.POLLIN)
        while pipe.poll():
            with self._lock:
                self._read()

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self._held += os.read(self._readable, PIPE_BYTES)
        if (excess := len(self._held) - MAX_HELD_BYTES) > 0:
            del self._held[:excess]
            self._dropped += excess


def _line_end(text: bytearray) -> int:
    return min((at + 1 for at in map(text.find, b"\n\r") if at >= 0), default=len(text))
