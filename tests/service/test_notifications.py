"""On SQLite, those who wait hear of news at once, and cost nothing until then."""

import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from ftml.service import control, submission
from ftml.service.context import open_service
from ftml.service.db.notifications import Listener
from ftml.service.settings import Settings
from tests.service.scenes import spec


def has_rung(listener):
    return bool(select.select([listener.descriptor], [], [], 0)[0])


def test_a_commit_notifies_and_a_read_or_a_rollback_does_not(tmp_path):
    service = open_service(Settings(home=tmp_path))
    listener = Listener.on(service.database.file.path)
    with service.database.read(), pytest.raises(KeyError), service.database.write():
        raise KeyError
    assert not has_rung(listener)
    submission.submit(service, spec())
    assert has_rung(listener)
    listener.clear()
    assert not has_rung(listener)


@pytest.mark.parametrize("has_bell", [True, False])
def test_a_consumer_gets_each_message_with_or_without_a_bell(tmp_path, monkeypatch, has_bell):
    if not has_bell:
        monkeypatch.setattr("sys.platform", "darwin")
    broker, tasks = open_service(Settings(home=tmp_path)).broker, []
    with broker.celery.connection_for_read() as connection, ThreadPoolExecutor(1) as pool:
        queue = connection.SimpleQueue("ftml.cpu", no_ack=True)
        for _ in range(2):
            waiting = pool.submit(queue.get, timeout=600)
            broker.wake("cpu")
            tasks.append(waiting.result(60).headers["task"])
    assert tasks == ["ftml.work"] * 2


def test_every_waiting_request_is_answered_at_the_end(api):
    experiment = api.submit(spec())
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(api.status, experiment, wait=50) for _ in range(4)]
        assert api.status(experiment, wait=0.1)["state"] == "queued"
        control.cancel(api.service, experiment)
        assert [wait.result(30)["state"] for wait in waits] == ["cancelled"] * 4
