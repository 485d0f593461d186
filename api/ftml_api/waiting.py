"""Waiting for an experiment to end, without holding a thread."""

import asyncio
import time

from starlette.concurrency import run_in_threadpool

from ftml.schemas import FINISHED, Experiment
from ftml.service import experiments
from ftml.service.context import Service


async def wait_for_end(service: Service, experiment_id: str, seconds: float) -> Experiment:
    """The experiment as soon as it has ended, or as it stands after `seconds`."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) < seconds:
        if await run_in_threadpool(experiments.state, service, experiment_id) in FINISHED:
            break
        await asyncio.sleep(min(max(0.02, waited / 100), 0.2))
    return await run_in_threadpool(experiments.get, service, experiment_id)
