"""Postgres as labs have it: behind PgBouncer, with many workers, and in an old encoding."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from ftml.service import control, experiments
from ftml.service.context import Service, open_service
from ftml.service.queries import ExperimentQuery, PageQuery
from ftml.service.queue import leases, workers
from ftml.service.queue.reconciler import reconcile
from ftml.service.settings import Settings
from ftml.service.submission import submit
from tests.backends import PgBouncer
from tests.service.scenes import advance, assert_whole, claim, drain, expire_leases, finish, spec

FACTS = {"host": "elsewhere", "pid": 1, "device": "cpu", "versions": {}, "batch_bytes": 10**9}
SETTINGS = ("enable_seqscan", "jit", "idle_in_transaction_session_timeout")


def test_pgbouncer_passes_nothing_of_ours_on_to_other_clients(postgres, tmp_path):
    with PgBouncer(postgres.new_database(), pool_size=1) as bouncer:
        settings = Settings(home=tmp_path, database_url=bouncer.url)
        first, second = open_service(settings), open_service(settings)
        experiment = submit(first, spec())
        advance(first, claim(first), [1])
        for service in (first, second) * 10:
            workers.announce(service, "one", **FACTS)
        expire_leases(second)
        drain(second, x=[2, 3])
        assert_whole(first, experiment)
        control.delete(first, experiment)
        with first.database.read() as connection:
            assert connection.exec_driver_sql("SHOW enable_seqscan").scalar() == "off"
        with psycopg.connect(bouncer.url) as other:
            found = [other.execute(f"SHOW {name}").fetchone()[0] for name in SETTINGS]
            assert found == ["on", "on", "0"]
            assert other.execute("SELECT * FROM pg_prepared_statements").fetchall() == []


def test_two_hundred_workers_share_a_default_postgres_through_pgbouncer(postgres, tmp_path):
    """Each has connections of its own, and all hold a batch at once."""
    with PgBouncer(postgres.new_database(), pool_size=20) as bouncer:
        api = open_service(Settings(home=tmp_path, database_url=bouncer.url, lease_seconds=600))
        sweep = {"data.samples_per_task": list(range(1, 201))}
        experiment = submit(api, spec(methods=["fal"], seeds=1, sweep=sweep))
        crowd = [Service(api.settings) for _ in range(200)]

        def start(service):
            service.database.keep_one_connection()
            # One process need not compile each statement 200 times.
            service.database.engine.update_execution_options(compiled_cache=compiled)
            workers.announce(service, workers.own_id(service), **FACTS)
            return leases.claim_next(service, workers.own_id(service), "cpu")

        compiled = {}
        with ThreadPoolExecutor(30) as pool:
            held = list(pool.map(start, crowd))
            reconcile(api)
            listed = workers.page(api, PageQuery(limit=1000)).items
            assert [worker.state for worker in listed] == ["busy"] * 200
            list(pool.map(finish, crowd, held))
        assert experiments.get(api, experiment).progress.succeeded == 200
        for service in crowd:
            service.database.engine.dispose()


def test_a_worker_keeps_one_connection(postgres, tmp_path):
    database = open_service(Settings(home=tmp_path, database_url=postgres.new_schema())).database
    database.keep_one_connection()
    with database.read(), database.read(), database.read():
        pass
    assert database.engine.pool.checkedin() == 1
    database.engine.dispose()


@pytest.mark.parametrize("name", ["plain", "школа é 🙂"])
def test_a_sql_ascii_database_keeps_any_text(postgres, tmp_path, name):
    url = postgres.new_database(options="ENCODING 'SQL_ASCII' TEMPLATE template0")
    service = open_service(Settings(home=tmp_path, database_url=url), upgrade=True)
    experiment = submit(service, spec(name=name, methods=[{"type": "fal", "label": name}]))
    drain(service)
    assert_whole(service, experiment)
    (found,) = experiments.page(service, ExperimentQuery(name=name[1:])).items
    assert found.name == found.spec["name"] == name
    service.database.engine.dispose()
