"""Serving the API with uvicorn, beside a reconciler."""

import gc
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from ftml.service.context import Service
from ftml.service.reconciler import reconciling
from ftml_api.app import create_app
from ftml_api.exposure import check_exposure


@contextmanager
def serving(service: Service, host: str, port: int) -> Iterator[str]:
    """Serve from a background thread for as long as the block runs, and give the URL."""
    check_exposure(service.settings, host)
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family, backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise OSError("the API did not start")
            time.sleep(0.005)
        # What is loaded by now lives for good, and would slow every full collection.
        gc.freeze()
        try:
            with reconciling(service):
                yield url
        finally:
            service.stopping.set()
            server.should_exit = True
            thread.join()
            service.stopping.clear()
