"""On SQLite, those who wait hear of news at once, and cost nothing until then."""

import select
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy.exc import OperationalError

from ftml.service import control, submission
from ftml.service.context import open_service
from ftml.service.db import schema, sqlite_file
from ftml.service.db.database import now
from ftml.service.db.notifications import Listener
from ftml.service.settings import Settings
from tests.servers import until
from tests.service.scenes import drain, spec


def is_notified(listener):
    return bool(select.select([listener.descriptor], [], [], 0)[0])


def test_a_commit_notifies_and_a_read_or_a_rollback_does_not(tmp_path):
    service = open_service(Settings(home=tmp_path))
    listener = Listener.on(service.database.file.path)
    with service.database.read(), pytest.raises(KeyError), service.database.write():
        raise KeyError
    assert not is_notified(listener)
    submission.submit(service, spec())
    assert is_notified(listener)
    listener.clear()
    assert not is_notified(listener)


@pytest.mark.parametrize("has_inotify", [True, False])
def test_a_consumer_gets_each_message_with_or_without_inotify(tmp_path, monkeypatch, has_inotify):
    if not has_inotify:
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


def test_a_request_for_results_can_wait_for_the_end(api):
    path = f"/v1/experiments/{api.submit(spec())}/results"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(api.get, path, wait=50)
        assert api.get(path, wait=0.1)["items"] == []
        drain(api.service)
        assert waiting.result(30) == api.get(path)
        assert all(tally["succeeded"] == tally["total"] for tally in waiting.result()["tallies"])
    assert api.http.get("/v1/experiments/absent/results?wait=1").status_code == 404


def test_a_writer_waits_for_another_process_but_not_for_ever(tmp_path, monkeypatch):
    service = open_service(Settings(home=tmp_path))
    options = {"isolation_level": None, "check_same_thread": False}
    with closing(sqlite3.connect(service.database.file.path, **options)) as other:
        other.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as patch:
            patch.setattr(sqlite_file, "BUSY_SECONDS", 0.05)
            with pytest.raises(OperationalError, match="locked"), service.database.write():
                pass
        threading.Timer(0.1, other.execute, ["COMMIT"]).start()
        with service.database.write():
            assert not other.in_transaction


def test_the_write_ahead_log_stays_within_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "LOG_BYTES", 500_000)
    service = open_service(Settings(home=tmp_path))
    for number in range(30):
        with service.database.write() as connection:
            connection.execute(schema.stores.insert(), {"id": str(number) * 50_000})
    assert (tmp_path / "ftml.sqlite-wal").stat().st_size < 1_000_000
    assert (tmp_path / "ftml.sqlite").stat().st_size > 3_000_000


def test_a_log_of_half_its_size_is_copied_without_another_write(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "LOG_BYTES", 8_000_000)
    with open_service(Settings(home=tmp_path)).database.write() as connection:
        connection.execute(
            schema.garbage.insert(), {"key": "k" * 5_000_000, "due_at": now(connection)}
        )
        kept = connection.engine.connect()  # Closing the last connection would copy the log too.
    with kept:
        until(lambda: (tmp_path / "ftml.sqlite").stat().st_size > 5_000_000, 10)
