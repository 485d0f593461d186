"""The Celery consumer, whose one task is to look for work."""

import threading
from collections.abc import Callable

from ftml.service.context import Service
from ftml.service.queue.broker import TASK, queue_name
from ftml.service.queue.placement import device_kind


def consume(service: Service, device: str, work: Callable[[], None]) -> threading.Thread:
    """Call `work` in a background thread for each message on the device's queue."""
    celery = service.broker.celery
    celery.set_default()  # Celery finds a task through the default app, in any thread.

    @celery.task(name=TASK, shared=False)
    def look_for_work() -> None:
        work()

    controller = celery.WorkController(
        queues=[queue_name(device_kind(device))],
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    thread = threading.Thread(target=controller.start, name="celery", daemon=True)
    thread.start()
    return thread
