"""The queues in which offloaded requests wait for a process."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary, WeakSet

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from ftml.service.context import Service
from ftml.service.errors import StoreError, StoreOutage
from ftml.service.outages import FULL, condition
from ftml_api.offload.answers import Spooled, hang_up
from ftml_api.offload.kinds import RequestKind
from ftml_api.offload.pool import ProcessPool

Result = TypeVar("Result")

MAX_OUTSTANDING = 128
MAX_UNSENT_BYTES = 2_000_000_000
RETRY_SECONDS = 5


class _QueueState:
    """One server's state of a queue."""

    def __init__(self, queue: RequestKind) -> None:
        self.threads = ThreadPoolExecutor(queue.at_once, "offload")
        self.outstanding = 0
        self.answers: WeakSet[Spooled] = WeakSet()
        self.lock = threading.Lock()


_states: WeakKeyDictionary[Service, dict[RequestKind, _QueueState]] = WeakKeyDictionary()
_pools: dict[Service, ProcessPool] = {}


@contextmanager
def processes(service: Service) -> Iterator[None]:
    """Run offloaded requests in child processes for as long as the block runs.

    Outside it they run in threads, which suits the API that one command starts for itself.
    """
    _pools[service] = ProcessPool(service.settings)
    try:
        yield
    finally:
        _pools.pop(service).close()


async def run(
    request: Request, queue: RequestKind, function: Callable[..., Result], *arguments: Any
) -> Result:
    """`function(service, *arguments)`, once it is next. The body must have been read."""
    service: Service = request.app.state.service
    states = _states.setdefault(service, {})
    state = states.get(queue) or states.setdefault(queue, _QueueState(queue))
    if state.outstanding >= MAX_OUTSTANDING:
        raise _later(429, f"the server has {MAX_OUTSTANDING} {queue.holds} in hand")
    abandoned = threading.Event()

    def check() -> None:
        if abandoned.is_set():
            raise ClientDisconnect
        if service.stopping.is_set():
            raise _later(503, "the server is stopping")

    def work() -> Result:
        check()
        with state.lock:
            if sum(answer.unsent for answer in state.answers) > MAX_UNSENT_BYTES:
                raise _later(429, "the server is still sending other large answers")
        if pool := _pools.get(service):
            result = pool.call(function, arguments, check, queue)
        else:
            result = function(service, *arguments)
            if isinstance(result, Spooled):
                result.take_over()
        if isinstance(result, Spooled):
            with state.lock:
                state.answers.add(result)
        return cast(Result, result)

    state.outstanding += 1
    working = asyncio.get_running_loop().run_in_executor(state.threads, work)
    listening = asyncio.ensure_future(hang_up(request.receive))
    try:
        either: list[asyncio.Future[Any]] = [working, listening]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        with temporary_room():
            return working.result()
    finally:
        state.outstanding -= 1
        abandoned.set()
        working.cancel()
        listening.cancel()


@contextmanager
def temporary_room() -> Iterator[None]:
    """Name the cause if a temporary file cannot be written."""
    try:
        yield
    except OSError as error:
        if isinstance(error, StoreError | StoreOutage) or condition(error) != FULL:
            raise
        raise HTTPException(507, "the server's temporary folder (TMPDIR) is full") from error


def _later(status: int, cause: str) -> HTTPException:
    return HTTPException(status, f"{cause}; try again soon", {"Retry-After": str(RETRY_SECONDS)})
