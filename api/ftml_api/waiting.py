"""Waiting for an experiment to end, without holding a thread."""

import asyncio
import time
from datetime import UTC, datetime

from starlette.concurrency import run_in_threadpool

from ftml.schemas import FINISHED, Experiment
from ftml.service import experiments
from ftml.service.context import Service


async def wait_for_end(service: Service, experiment_id: str, seconds: float) -> Experiment:
    """The experiment as soon as it has ended, or as it stands after `seconds` or at shutdown."""
    deadline = time.monotonic() + seconds
    experiment = await run_in_threadpool(experiments.get, service, experiment_id)
    if experiment.state in FINISHED or not seconds:
        return experiment
    while (left := deadline - time.monotonic()) > 0:
        # The older the experiment, the less a late answer matters.
        age = (datetime.now(UTC) - experiment.created_at).total_seconds()
        await asyncio.sleep(min(max(0.015, age / 100), 0.5, left))
        state = await run_in_threadpool(experiments.state, service, experiment_id)
        if state in FINISHED or service.stopping.is_set():
            break
    return await run_in_threadpool(experiments.get, service, experiment_id)
