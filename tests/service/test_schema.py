import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

from ftml.errors import InputError
from ftml.service.context import Service, open_service
from ftml.service.db import migration, schema
from ftml.service.queue import backlog
from ftml.service.settings import Settings
from ftml.service.submission import submit
from tests.service.scenes import drain, spec

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("migrated", [True, False])
def test_migrations_and_a_new_database_give_the_declared_schema(settings, migrated):
    service = Service(settings) if migrated else open_service(settings)
    with service.database.write() as connection:
        if migrated:
            migration.migrate(connection)
        assert sorted(connection.execute(schema.counters.select())) == [
            (name, 0) for name in ("abandoned", "restarts", "retries", "splits")
        ]
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION
        where = f"{connection.dialect.name}_where"
        indexes = sa.inspect(connection).get_indexes("batches")
        partial = [own["name"] for own in indexes if where in own.get("dialect_options", {})]
        assert partial == ["ix_batches_yielding"]
    service.database.engine.dispose()


def test_an_experiment_that_waited_in_schema_0003_keeps_its_place(settings):
    service = Service(settings)
    config = Config()
    config.set_main_option("script_location", "ftml_migrations:.")
    with service.database.write() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        connection.exec_driver_sql(
            "INSERT INTO experiments (id, number, kind, device, spec, methods, state, created_at, "
            "served_at, request_hash, line, turn) "
            "VALUES ('old', 1, 'regret', 'cpu', '{}', '[]', 'queued', "
            "'2026-01-01 00:00:00', '2026-01-01 00:00:00', '', 'admin/regret/cpu/', 7)"
        )
    upgraded = open_service(settings, upgrade=True)
    with upgraded.database.read() as connection:
        [head] = backlog.heads(connection)
    assert (head.id, head.queue, head.served_order) == ("old", "admin/regret/cpu/", 7)
    for each in (service, upgraded):
        each.database.engine.dispose()


def test_many_processes_may_start_at_once(settings):
    with ThreadPoolExecutor(4) as pool:
        services = list(pool.map(open_service, [settings] * 4))
    with services[0].database.read() as connection:
        assert len(connection.execute(schema.counters.select()).all()) == 4
    for service in services:
        service.database.engine.dispose()


def test_the_schema_of_a_newer_version_is_left_alone(service):
    with service.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(InputError, match="9999"):
        open_service(service.settings)
    with pytest.raises(InputError, match="newer ftml"):
        open_service(service.settings, upgrade=True)


def test_a_store_that_is_not_the_databases_own_is_refused(service, tmp_path):
    assert service.store.is_there()
    stray = Service(service.settings.model_copy(update={"store_url": str(tmp_path / "other")}))
    with pytest.raises(InputError, match="FTML_STORE_URL"):
        stray.store.is_there()


def test_the_docs_name_every_column_and_setting():
    sections = re.split(r"^### ", (DOCS / "sql.md").read_text(), flags=re.MULTILINE)
    for table in schema.metadata.sorted_tables:
        (section,) = (text for text in sections if text.startswith(f"`{table.name}`"))
        assert [column.name for column in table.c if f"`{column.name}`" not in section] == []
    manual = (DOCS / "cluster.md").read_text()
    assert [name for name in Settings().environment() if name not in manual] == []


def test_the_query_in_the_docs_runs(service):
    submit(service, spec(name="documented", sweep={"data.samples_per_task": [2, 3]}))
    drain(service)
    (text,) = re.findall(r"```sql\n(.*?)```", (DOCS / "sql.md").read_text(), flags=re.DOTALL)
    with service.database.read() as connection:
        rows = connection.execute(sa.text(text.replace("task_averaged_regret", "score"))).all()
    assert [(row.method, row.seeds, row.mean) for row in rows[:2]] == [("fal", 3, 14)] * 2


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_commits_wait_for_the_disk_again_after_some_that_did_not(service):
    def level():
        with service.database.write() as connection:
            return connection.exec_driver_sql("PRAGMA synchronous").scalar()

    with service.database.unflushed():
        inside = level()
    service.database.flush()
    assert (inside, level()) == (1, 2)
