"""Waiting for an experiment to end, without holding a thread."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from starlette.concurrency import run_in_threadpool

from ftml.schemas import FINISHED, Experiment
from ftml.service import experiments
from ftml.service.context import Service
from ftml.service.db.notifications import Listener

# Proxies commonly give up on an answer after 60 s.
LONGEST_WAIT_SECONDS = 55
LONGEST_PAUSE = 0.5


class _Commits:
    """SQLite's commits, as all the waiting requests of one event loop hear of them."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self.next = listener, asyncio.Event()
        asyncio.get_running_loop().add_reader(listener.descriptor, self._hear)

    def _hear(self) -> None:
        self._listener.clear()
        self.next.set()
        self.next = asyncio.Event()


# A loop holds its own entry until it is closed.
_commits: WeakValueDictionary[asyncio.AbstractEventLoop, _Commits] = WeakValueDictionary()


def _next_commit(service: Service) -> asyncio.Event | None:
    loop, file = asyncio.get_running_loop(), service.database.file
    if loop not in _commits and file and (listener := Listener.on(file.path)):
        _commits[loop] = _Commits(listener)
    return _commits[loop].next if loop in _commits else None


async def wait_for_end(service: Service, experiment_id: str, seconds: float) -> Experiment:
    """The experiment as soon as it has ended, or as it stands after `seconds` or at shutdown."""
    await until_ended(service, experiment_id, seconds)
    return await run_in_threadpool(experiments.get, service, experiment_id)


async def until_ended(service: Service, experiment_id: str, seconds: float) -> None:
    deadline = time.monotonic() + min(seconds, LONGEST_WAIT_SECONDS)
    while (left := deadline - time.monotonic()) > 0 and not service.stopping.is_set():
        commit = _next_commit(service)
        brief = await run_in_threadpool(experiments.brief, service, experiment_id)
        if brief.state in FINISHED:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(min(left, LONGEST_PAUSE)):
                await _pause((datetime.now(UTC) - brief.created_at).total_seconds(), commit)


async def _pause(age: float, commit: asyncio.Event | None) -> None:
    """The older the experiment, the less a late answer matters."""
    if commit:
        await asyncio.sleep(age / 100)
        await commit.wait()
    else:
        await asyncio.sleep(max(0.004, min(age / 10, 0.015), age / 100))
