"""Ctrl-C, and the signals that mean the same: a scheduler's SIGTERM, a closed terminal's SIGHUP."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def _handling(handler: Callable[..., object], *numbers: int) -> Iterator[None]:
    """A signal that is ignored, as under `nohup`, stays ignored."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


@contextmanager
def interruptible() -> Iterator[None]:
    """The first SIGTERM or SIGHUP acts as Ctrl-C. A repeat does not cut the clearing up short."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if not interrupted:
            interrupted = True
            raise KeyboardInterrupt

    with _handling(interrupt, signal.SIGTERM, signal.SIGHUP):
        yield


@contextmanager
def postponed() -> Iterator[None]:
    """An interruption waits for the end of the block, unless Ctrl-C is pressed twice."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt

    with _handling(note, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        yield
    if received:
        signal.raise_signal(received[0])
