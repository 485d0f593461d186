"""The register of workers, and the state of the queue."""

import os
import socket
from typing import Any

import sqlalchemy as sa

from ftml.schemas import Queue, Worker, Workers
from ftml.service.context import Service
from ftml.service.db.database import now
from ftml.service.db.schema import batches, experiments, workers
from ftml.service.queries import Name, PageQuery, cut_page, read_cursor
from ftml.service.queue.leases import lease_end
from ftml.service.queue.placement import live_workers

_COUNT = sa.select(sa.func.count()).select_from(workers)


def own_id(service: Service) -> str:
    return f"{socket.gethostname()}-{os.getpid()}-{service.database.client}"


def database_client(worker_id: str) -> str:
    return worker_id.rpartition("-")[2]


def announce(service: Service, worker_id: str, **facts: Any) -> int:
    """Record that a worker is alive, and give the number of workers.

    Its `batch_bytes` is None until it is ready to compute.
    """
    with service.database.write() as connection:
        instant = now(connection)
        values = facts | {"seen_at": instant, "lease_until": lease_end(service, instant)}
        if not connection.execute(workers.update().filter_by(id=worker_id), values).rowcount:
            connection.execute(workers.insert(), values | {"id": worker_id, "started_at": instant})
        return connection.execute(_COUNT).scalar_one()


def withdraw(service: Service, worker_id: str) -> None:
    with service.database.write() as connection:
        connection.execute(workers.delete().filter_by(id=worker_id))


def describe(connection: sa.Connection) -> list[Worker]:
    held = sa.select(*batches.c["worker_id", "experiment_id"]).filter_by(state="running")
    busy: dict[str, str] = dict(connection.execute(held).all())
    return [
        Worker(
            **row._asdict() | {"plugin_failures": row.plugin_failures or []},
            state="busy" if row.id in busy else "idle" if row.batch_bytes else "starting",
            experiment_id=busy.get(row.id),
        )
        for row in live_workers(connection)
    ]


def queues(connection: sa.Connection) -> list[Queue]:
    rows = connection.execute(
        sa.select(
            experiments.c.device,
            sa.func.count(),
            sa.func.sum(batches.c.runs - batches.c.succeeded - batches.c.failed),
            sa.func.min(batches.c.queued_at),
        )
        .join_from(batches, experiments)
        .where(batches.c.state == "queued", experiments.c.queue.is_not(None))
        .group_by(experiments.c.device)
        .order_by(experiments.c.device)
    ).all()
    instant = now(connection)
    return [
        Queue(device=device, batches=n, runs=runs, oldest_seconds=(instant - at).total_seconds())
        for device, n, runs, at in rows
    ]


def page(service: Service, query: PageQuery) -> Workers:
    (after,) = read_cursor(query.cursor, Name) if query.cursor else ("",)
    with service.database.read() as connection:
        later = sorted((w for w in describe(connection) if w.id > after), key=lambda w: w.id)
        items, cursor = cut_page(later, query.limit, lambda worker: (worker.id,))
        return Workers(items=list(items), next_cursor=cursor, queues=queues(connection))
