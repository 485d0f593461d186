"""Serving the API with uvicorn, beside a reconciler."""

import gc
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import uvicorn

from ftml.service.context import Service
from ftml.service.queue.reconciler import reconciling
from ftml.service.tokens import announcing
from ftml_api import offload
from ftml_api.app import create_app
from ftml_api.credentials import Credentials


@contextmanager
def serving(
    service: Service,
    host: str,
    port: int,
    credentials: Credentials | None = None,
    in_processes: bool = False,
    announced: bool = False,
) -> Iterator[str]:
    """Serve from a background thread for as long as the block runs, and give the URL.

    By default the token is that of the settings, or else the home's. With `in_processes`,
    offloaded requests run in child processes. If it is `announced`, `Client()` finds it.
    """
    credentials = credentials or Credentials.of(service.settings)
    credentials.check_exposure(host)
    config = uvicorn.Config(
        create_app(service, credentials),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        # The credentials rest on the true ends of a connection, which no header may replace.
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        socket.create_server((host, port), family=family, backlog=2048) as listener,
        offload.processes(service) if in_processes else nullcontext(),
        ExitStack() as exits,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = _url(*listener.getsockname()[:2])
        if announced:
            exits.enter_context(announcing(service.settings.home, url))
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


def _url(host: str, port: int) -> str:
    """An address that means every interface is none to connect to, so loopback stands for it."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
