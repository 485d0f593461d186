"""Storing a bundle as a new experiment, whole or not at all.

The rows go in by short steps, while the experiment is in the state of a deleted one. So no reader
sees a part of it, no other writer waits long, and if this process dies the reconciler removes it.
"""

import contextlib
import copy
import dataclasses
import itertools
import logging
import secrets
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import sqlalchemy as sa

from ftml import plugins
from ftml.results import bundle
from ftml.results.bundle import Bundle, DataRecord, Machine, RunRecord
from ftml.service import datasets as named
from ftml.service import saving, transitions
from ftml.service.context import Service
from ftml.service.db.database import OUTAGES, insert_many, now
from ftml.service.db.schema import (
    DELETING,
    batches,
    curves,
    datasets,
    experiments,
    garbage,
    metrics,
    next_number,
    points,
    runs,
    trials,
)
from ftml.service.errors import Conflict, StoreOutage
from ftml.service.purging import purge
from ftml.service.queue.matching import Needs
from ftml.service.store import dataset_key, experiment_key
from ftml.specs import written

log = logging.getLogger(__name__)

Item = TypeVar("Item")

# An import that takes no step for this long is given up for dead.
PATIENCE = timedelta(minutes=15)
PURGE_SECONDS = 60
STEP_ROWS = 1000
STEP_BYTES = 8_000_000

_PLACE = ("model_file", "model_start", "model_size", "model_crc")


@plugins.answerable()
def import_bundle(service: Service, path: Path, owner: str) -> str:
    """Give the new experiment's id. Nothing is stored until all of the bundle has been checked."""
    limit = service.settings.upload_megabytes * 10**6
    with (
        tempfile.TemporaryDirectory(prefix="ftml-") as folder,
        bundle.opened(path, Path(folder), limit) as opened,
    ):
        for data in opened.header.data:
            named.check_name(data.name)
        service.store.require_there()
        storing = _Import(service, opened, owner)
        try:
            storing.store()
        except BaseException:
            with contextlib.suppress(*OUTAGES, StoreOutage):
                storing.undo()
            raise
    log.info("experiment imported", extra={"experiment": storing.id})
    return storing.id


class _Import:
    def __init__(self, service: Service, opened: Bundle, owner: str) -> None:
        self.service, self.bundle, self.owner = service, opened, owner
        self.id = secrets.token_hex(6)
        self.key, self.owned = experiment_key(self.id), {"experiment_id": self.id}
        self._batches: dict[tuple[int, str, Needs], int] = {}
        self._batch_of: dict[tuple[int, str], dict[int, int]] = defaultdict(dict)
        self._states: set[str] = set()
        self._error: str | None = None

    def store(self) -> None:
        self._begin()
        for number, some in enumerate(_steps(self.bundle.runs(), lambda run: len(run[1] or b""))):
            self._add_runs(some, f"{self.key}/imported-{number}.models")
        for rows in _steps(self._curve_rows(), lambda row: len(row[-1]) + len(row[-2])):
            with self._step() as connection:
                insert_many(connection, curves, saving.CURVE_COLUMNS, rows)
        for tried in _steps(self.bundle.trials(), lambda trial: 20 * len(trial.steps)):
            with self._step() as connection:
                connection.execute(trials.insert(), [dict(trial) | self.owned for trial in tried])
        for content_hash, path in self.bundle.data.items():
            self.service.store.put(dataset_key(content_hash), path)
        with self._step(alone=True) as connection:
            self._reveal(connection)

    def undo(self) -> None:
        """A commit may have happened though it raised an error, and then all stays."""
        database, store = self.service.database, self.service.store
        with database.read() as connection:
            state = connection.scalar(sa.select(experiments.c.state).filter_by(id=self.id))
        if state not in (DELETING, None):
            return
        store.remove(self.key)
        is_gone = purge(database, self.id, PURGE_SECONDS)
        with database.write(alone=True) as connection:
            if is_gone:
                connection.execute(garbage.delete().filter_by(key=self.key))
            for content_hash in self.bundle.data:
                if not connection.scalar(sa.select(datasets.c.id).filter_by(hash=content_hash)):
                    store.remove_dataset(content_hash)

    def _begin(self) -> None:
        header, outline = self.bundle.header, self.bundle.outline
        origin = {
            "id": header.id,
            "owner": header.owner,
            "created_at": header.created_at.isoformat(),
        }
        row = header.model_dump(include={"name", "tags", "notes", "spec", "seconds"}) | {
            "id": self.id,
            "kind": outline.kind,
            "device": outline.device,
            "methods": outline.labels,
            "state": DELETING,
            "owner": self.owner,
            "origin": {name: value for name, value in origin.items() if value},
            "request_hash": "",
            "priority": outline.priority,
            "plugins": plugins.ordered(p for machine in header.machines for p in machine.plugins),
        }
        with self.service.database.write() as connection:
            instant = now(connection)
            connection.execute(experiments.insert(), row | {"created_at": instant})
            connection.execute(garbage.insert(), {"key": self.key, "due_at": instant + PATIENCE})
            rows = [{"point": i, "settings": point} for i, point in enumerate(outline.points)]
            connection.execute(points.insert(), [own | self.owned for own in rows])

    @contextlib.contextmanager
    def _step(self, alone: bool = False) -> Iterator[sa.Connection]:
        """A transaction, unless the reconciler may have begun to remove what is stored."""
        database = self.service.database
        with database.write(alone) as connection:
            started, instant = time.monotonic(), now(connection)
            state = transitions.lock_experiment(connection, self.id)
            waiting = garbage.update().filter_by(key=self.key).where(garbage.c.due_at > instant)
            if not (state and connection.execute(waiting, {"due_at": instant + PATIENCE}).rowcount):
                raise Conflict("", "the import stalled, and was given up; try again")
            yield connection
        if database.file:
            database.file.let_others_write(time.monotonic() - started)

    def _add_runs(self, some: Sequence[tuple[RunRecord, bytes | None]], model_file: str) -> None:
        if models := b"".join(model or b"" for _, model in some):
            self.service.store.put(model_file, models)
        machines = self.bundle.header.machines
        starts = itertools.accumulate((run.model_size for run, _ in some), initial=0)
        rows = []
        with self._step() as connection:
            for (run, model), start in zip(some, starts, strict=False):
                machine = Machine() if run.machine is None else machines[run.machine]
                batch_id = self._batch(connection, run, tuple(machine.plugins))
                self._batch_of[run.point, run.method][run.seed] = batch_id
                self._states.add(run.state)
                self._error = self._error or run.error
                place = (model_file, start, len(model), zlib.crc32(model)) if model else (None,) * 4
                rows.append(
                    {name: value for name, value in run if name not in ("metrics", "machine")}
                    | {"device": machine.device, "hardware": machine.hardware}
                    | {"versions": machine.versions or None, "batch_id": batch_id}
                    | dict(zip(_PLACE, place, strict=True))
                    | self.owned
                )
            connection.execute(runs.insert(), rows)
            newest = sa.select(runs.c.id).filter_by(**self.owned).order_by(runs.c.id.desc())
            ids = sorted(connection.scalars(newest.limit(len(rows))))
            values = [
                (run_id, *final)
                for run_id, (run, _) in zip(ids, some, strict=True)
                for final in run.metrics.items()
            ]
            insert_many(connection, metrics, "run_id, name, value", values)

    def _batch(self, connection: sa.Connection, run: RunRecord, used: Needs) -> int:
        """It has no spec, so that no worker can be given one that was not admitted here."""
        key = run.point, run.state, used if run.state == "succeeded" else ()
        if key not in self._batches:
            is_done = run.state != "cancelled"
            row = self.owned | {"point": run.point, "spec": {}, "plugins": key[2], "runs": 0}
            row |= {"state": "done" if is_done else "cancelled", "fraction": float(is_done)}
            row |= {"cost": 1.0, "queued_at": now(connection)}
            self._batches[key] = connection.execute(batches.insert(), row).inserted_primary_key[0]  # type: ignore[index]
        return self._batches[key]

    def _curve_rows(self) -> Iterator[tuple[Any, ...]]:
        for point, chunk in self.bundle.curves():
            owners = np.array([self._batch_of[point, chunk.method][seed] for seed in chunk.seeds])
            for batch_id in np.unique(owners).tolist():
                own = owners == batch_id
                seeds = np.array(chunk.seeds)[own].tolist()
                part = dataclasses.replace(chunk, seeds=seeds, values=chunk.values[own])
                yield saving.curve_row(batch_id, part)

    def _reveal(self, connection: sa.Connection) -> None:
        header = self.bundle.header
        total = sum(map(len, self._batch_of.values()))
        for batch_id in self._batches.values():
            share = transitions.recount(connection, batch_id) / total
            transitions.set_batch(connection, batch_id, cost=share * max(header.seconds, 1e-3))
        spec, text, ids = copy.deepcopy(header.spec), header.written_spec, {}
        for pin in written.pins(spec):
            data = next(
                own
                for own in header.data
                if (own.name, own.info.hash) == (pin["dataset"], pin["hash"])
            )
            adopted, name = self._adopt(connection, data)
            ids["dataset_id" if pin is spec["data"] else "test_dataset_id"] = adopted
            if name != pin["dataset"]:
                text = text and written.renamed(text, pin["dataset"], name)
                pin["dataset"] = name
        state = next(
            state for state in ("cancelled", "failed", "succeeded") if state in self._states
        )
        values = {"state": state, "error": self._error, "spec": spec, "written_spec": text}
        connection.execute(
            experiments.update().filter_by(id=self.id).values(number=next_number(experiments)),
            values
            | ids
            | {"started_at": header.started_at}
            | {"finished_at": header.finished_at or now(connection)},
        )
        connection.execute(garbage.delete().filter_by(key=self.key))

    def _adopt(self, connection: sa.Connection, data: DataRecord) -> tuple[int, str]:
        """A name that is taken keeps its meaning, and this content gets a name of its own."""
        content_hash, store = data.info.hash, self.service.store
        # Deleting another name for the same content may have just removed the file.
        if not store.exists(key := dataset_key(content_hash)):
            store.put(key, self.bundle.data[content_hash])
        for name in (data.name, *(f"{data.name[:130]}-{content_hash[:n]}" for n in (8, 64))):
            held = sa.select(datasets.c.hash, datasets.c.id).filter_by(name=name)
            ids: dict[str, int] = dict(connection.execute(held).all())
            if content_hash in ids:
                return ids[content_hash], name
            if not ids:
                row = {"name": name, "hash": content_hash, "size": data.info.size_bytes}
                row |= {"info": data.info.model_dump(mode="json"), "owner": self.owner}
                insert = datasets.insert().values(number=next_number(datasets))
                added = connection.execute(insert, row | {"created_at": now(connection)})
                return added.inserted_primary_key[0], name  # type: ignore[index]
        raise Conflict("", f"the name {data.name!r} is taken by other data")


def _steps(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    step: list[Item] = []
    held = 0
    for item in items:
        step.append(item)
        held += size(item)
        if len(step) == STEP_ROWS or held >= STEP_BYTES:
            yield step
            step, held = [], 0
    if step:
        yield step
