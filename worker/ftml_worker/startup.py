"""Starting a worker, with the engines already loading in its child while the rest is imported."""

import gc
import os
import signal
import threading
from collections.abc import Callable
from typing import NoReturn

from ftml.service.fast_start import loading
from ftml.service.log_format import configure_logs
from ftml.service.settings import Settings
from ftml_worker.child_process import ChildProcess


def run_worker(
    settings: Settings,
    device: str,
    on_ready: Callable[[], object] = lambda: None,
    idle_seconds: float | None = None,
) -> NoReturn:
    """Work until a signal comes, then save, hand the batch back and end the process.

    With `idle_seconds`, it also ends after so long with nothing to do.
    """
    configure_logs(settings)
    child = ChildProcess(settings, device, on_ready)
    try:
        with loading():
            from ftml.service.context import open_service
            from ftml_worker.consumer import consume
            from ftml_worker.slot import Slot

        # Storing results makes thousands of rows at once. Collecting among them only takes time.
        gc.set_threshold(50_000)
        service = open_service(settings)
        service.store.require_there()
        stop = threading.Event()
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, *hang_up):
            # From a thread, since the handler may have interrupted a holder of the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
        slot = Slot(service, child, stop, idle_seconds)
        slot.serve(consume(service, device, slot.work))
    finally:
        child.kill()
    # Celery's thread holds nothing, and would take seconds to notice an orderly shutdown.
    os._exit(0 if stop.is_set() else 1)
