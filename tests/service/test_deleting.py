"""A deleted experiment is gone at once, however long its rows take to remove."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ftml.service import control, experiments, purging, runs
from ftml.service.db import schema
from ftml.service.db.database import now
from ftml.service.errors import NotFound
from ftml.service.queries import ExperimentQuery, RunQuery
from ftml.service.queue import reconciler
from ftml.service.submission import submit
from tests.service.scenes import all_runs, assert_whole, drain, spec


def count(service, table):
    with service.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def test_a_deletion_that_is_cut_short_shows_nothing_and_is_finished_later(service, monkeypatch):
    kept, deleted = submit(service, spec()), submit(service, spec(seeds=150), "key")
    drain(service)
    run = all_runs(service, deleted)[-1].id
    monkeypatch.setattr(control, "PURGE_SECONDS", 0)
    control.delete(service, deleted)
    assert count(service, schema.runs) == 306
    assert [found.id for found in experiments.page(service, ExperimentQuery()).items] == [kept]
    for sort in ("-id", "-score"):
        page = runs.page(service, RunQuery(limit=6, sort=sort))
        assert ([found.experiment_id for found in page.items], page.next_cursor) == (
            [kept] * 6,
            None,
        )
    for reader in (experiments.get, experiments.state, all_runs, control.retry, control.delete):
        with pytest.raises(NotFound):
            reader(service, deleted)
    for reader in (runs.get, runs.model):
        with pytest.raises(NotFound):
            reader(service, run)
    assert submit(service, spec(), "key") != deleted

    monkeypatch.setattr(purging, "STEP_RUNS", 100)
    with service.database.write() as connection:
        connection.execute(schema.garbage.update(), {"due_at": now(connection)})
    monkeypatch.setattr(reconciler, "INTERVAL_SECONDS", 0)
    passes = 0
    while count(service, schema.garbage):
        reconciler.reconcile(service)
        passes += 1
    assert passes > 3
    left = [count(service, table) for table in (schema.experiments, schema.runs, schema.metrics)]
    assert left == [2, 12, 6]
    assert_whole(service, kept)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_writers_that_wait_hold_up_no_reader(service):
    first = submit(service, spec())

    def cancel():
        control.cancel(service, first)

    with ThreadPoolExecutor(20) as pool, service.database.write():
        waiting = [pool.submit(cancel) for _ in range(20)]
        for _ in range(20):
            assert experiments.get(service, first).state == "queued"
        assert service.database.engine.pool.checkedout() == 1
    assert [future.result() for future in waiting] == [None] * 20
