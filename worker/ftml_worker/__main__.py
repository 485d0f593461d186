"""`python -m ftml_worker DEVICE`: a supervised worker, which stops when standard input closes."""

import os
import signal
import sys
import threading

from ftml.errors import InputError
from ftml.service.settings import Settings
from ftml.service.supervisor import REFUSED
from ftml_worker.startup import run_worker


def _follow_supervisor() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_follow_supervisor, daemon=True).start()
    try:
        run_worker(Settings.from_environment(), sys.argv[1])
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(REFUSED if isinstance(error, InputError) else 1)
