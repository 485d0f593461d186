"""Live progress as server-sent events."""

import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from ftml.schemas import FINISHED, Experiment
from ftml.service.context import Service
from ftml.service.db.database import OUTAGES
from ftml.service.errors import NotFound
from ftml_api.dependencies import ExperimentId, ServiceDep
from ftml_api.rules import allow
from ftml_api.waiting import wait_for_end

UPDATE_SECONDS = 0.5
HEARTBEAT_SECONDS = 10

router = APIRouter(tags=["experiments"])


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


@router.get("/v1/experiments/{experiment_id}/events", response_class=EventStream)
@allow("read")
async def watch_experiment(
    service: ServiceDep,
    experiment_id: ExperimentId,
    seconds: Annotated[float, Query(ge=0, le=3600)] = 30,
) -> EventStream:
    """A `progress` event with the experiment now and at each change, and an `end` event at its end.

    The stream closes at the end or after `seconds`. Open it again to go on: nothing is missed,
    since each event holds the whole state.
    """
    experiment = await wait_for_end(service, experiment_id, 0)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStream(_events(service, experiment, seconds), headers=headers)


async def _events(service: Service, experiment: Experiment, seconds: float) -> AsyncIterator[str]:
    deadline, sent_at, sent = time.monotonic() + seconds, 0.0, None
    while True:
        ended = experiment.state in FINISHED
        if experiment != sent or time.monotonic() - sent_at >= HEARTBEAT_SECONDS:
            sent_at, sent = time.monotonic(), experiment
            name = "end" if ended else "progress"
            yield f"event: {name}\ndata: {experiment.model_dump_json()}\n\n"
        left = deadline - time.monotonic()
        if ended or left <= 0 or service.stopping.is_set():
            return
        try:
            experiment = await wait_for_end(service, experiment.id, min(UPDATE_SECONDS, left))
        except (NotFound, *OUTAGES):
            return  # The status has been sent. The client learns why when it opens the next stream.
