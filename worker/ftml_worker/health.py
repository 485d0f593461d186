"""`python -m ftml_worker.health`: a health check, which passes if this host has a worker."""

import socket
import sys

from ftml.service.db.database import Database
from ftml.service.queue.placement import live_workers
from ftml.service.settings import Settings

if __name__ == "__main__":
    with Database(Settings.from_environment()).read() as connection:
        hosts = {worker.host for worker in live_workers(connection) if worker.batch_bytes}
    sys.exit(0 if socket.gethostname() in hosts else "no worker on this host is ready")
