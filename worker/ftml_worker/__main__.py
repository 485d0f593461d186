"""`python -m ftml_worker DEVICE`: the process behind a supervisor's `LocalWorker`."""

import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

from ftml.errors import InputError
from ftml.service.settings import Settings
from ftml.service.supervisor import READY, REFUSED
from ftml_worker.startup import run_worker


def _follow_supervisor() -> None:
    with suppress(OSError):
        os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _tell_supervisor(message: bytes) -> None:
    with suppress(OSError):
        os.write(0, message)


def main(device: str) -> None:
    threading.Thread(target=_follow_supervisor, daemon=True).start()
    try:
        run_worker(Settings.from_environment(), device, on_ready=partial(_tell_supervisor, READY))
    except Exception as error:
        expected = isinstance(error, InputError | OSError)
        cause = str(error) if expected else f"{type(error).__name__}: {error}"
        _tell_supervisor(cause.encode(errors="replace"))
        if not expected:
            raise
        sys.exit(REFUSED if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main(sys.argv[1])
