"""Watching the memory of a server with the processes that it starts."""

import contextlib
import threading

import psutil


class PeakMemory:
    """`bytes` is the largest sum of resident sizes, in which shared libraries count each time."""

    def __init__(self, pid, pause=0.05):
        self.bytes, self._process, self._pause = 0, psutil.Process(pid), pause
        self._done, self._thread = threading.Event(), threading.Thread(target=self._watch)

    def _watch(self):
        while not self._done.wait(self._pause):
            total = 0
            for process in (self._process, *self._process.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    total += process.memory_info().rss
            self.bytes = max(self.bytes, total)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
