"""The service's state in Prometheus's text format."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ftml.schemas import FINISHED
from ftml.service.context import Service
from ftml.service.db.schema import KEPT, batches, counters, experiments
from ftml.service.queue import workers
from ftml.service.queue.placement import ACTIVE, UNENDED, device_kind

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

DEVICES = ("auto", "cpu", "cuda")
WORKER_STATES = ("starting", "idle", "busy")
EVENTS = {
    "retries": "Failed attempts after which the batch was queued again.",
    "splits": "Failed attempts after which the batch was split.",
    "abandoned": "Failed attempts after which the run was given up.",
    "restarts": "Batches that started again because their checkpoint was lost or damaged.",
}

_RUNS = (
    sa.select(
        batches.c.state, *(sa.func.sum(batches.c[name]) for name in ("runs", "succeeded", "failed"))
    )
    .join(experiments)
    .where(KEPT)
    .group_by(batches.c.state)
)
_EXPERIMENTS = sa.select(experiments.c.state, sa.func.count()).group_by(experiments.c.state)


class _Collector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        return _measure(self._service)


def exposition(service: Service) -> bytes:
    return generate_latest(_Collector(service))


def _measure(service: Service) -> Iterator[Metric]:
    with service.database.read() as connection:
        queues = {queue.device: queue for queue in workers.queues(connection)}
        slots: Counter[tuple[str, str]] = Counter(
            (device_kind(w.device), w.state) for w in workers.describe(connection)
        )
        by_state = dict(connection.execute(_EXPERIMENTS).all())
        events: dict[str, int] = dict(connection.execute(counters.select()).all())
        runs: Counter[str] = Counter()
        for state, total, succeeded, failed in connection.execute(_RUNS):
            runs.update({"succeeded": succeeded, "failed": failed})
            runs[state] += total - succeeded - failed
    depth = {(d,): queues[d].batches if d in queues else 0 for d in DEVICES}
    age = {(d,): queues[d].oldest_seconds if d in queues else 0 for d in DEVICES}
    live = {key: slots[key] for key in itertools.product(DEVICES[1:], WORKER_STATES)}
    yield _gauge("queue_depth", "Batches waiting for a worker.", ["device"], depth)
    yield _gauge("queue_age_seconds", "The wait of the oldest queued batch.", ["device"], age)
    yield _gauge("workers", "Live workers.", ["device", "state"], live)
    for noun, counts, states in (("runs", runs, ACTIVE), ("experiments", by_state, UNENDED)):
        values = {(state,): counts.get(state, 0) for state in (*states, *FINISHED)}
        yield _gauge(noun, f"Stored {noun} by state.", ["state"], values)
    for name, meaning in EVENTS.items():
        yield CounterMetricFamily(f"ftml_batch_{name}", meaning, events[name])


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"ftml_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
