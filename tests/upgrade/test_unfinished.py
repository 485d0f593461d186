"""Work that a release left queued or running takes its place in the queue."""

import pytest

from ftml.service import experiments
from ftml.service.context import open_service
from ftml.service.settings import Settings
from tests.service.scenes import claim, expire_leases
from tests.service.test_queue import assert_in_step
from tests.upgrade.test_released import connect, unpack


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_it_is_claimed_after_the_upgrade(request, database, tmp_path):
    url = unpack(request, database, tmp_path)
    with connect(url, tmp_path / "home") as connection:
        found = connection.execute("SELECT id FROM experiments WHERE state = 'cancelled'")
        ids = [id for (id,) in found.fetchall()]
        for id, state in zip(ids, ("queued", "running"), strict=True):
            for table in ("experiments", "batches", "runs"):
                owned = f"{'id' if table == 'experiments' else 'experiment_id'} = '{id}'"
                connection.execute(f"UPDATE {table} SET state = '{state}' WHERE {owned}")
        connection.execute("UPDATE batches SET worker_id = 'gone-1-0'")
        connection.commit()
    service = open_service(Settings(home=tmp_path / "home", database_url=url), upgrade=True)
    assert_in_step(service)
    assert experiments.get(service, ids[1]).seconds >= 0
    expire_leases(service)
    held = list(iter(lambda: claim(service), None))
    assert {own.experiment_id for own in held if own.checkpoint} == set(ids)
    assert_in_step(service)
    service.database.engine.dispose()
