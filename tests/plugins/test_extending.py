"""New runs must be of the same code and tasks as those that they join."""

import pytest

from ftml.data.datasets import ReadOptions
from ftml.results.comparison import Pairing
from ftml.service import datasets, experiments, reports
from ftml.service.db import schema
from ftml.service.errors import Conflict
from ftml.service.extension import Extension, extend
from ftml.service.results import StoredResults
from ftml.service.submission import submit
from tests.plugins.test_matching import SOURCE, start
from tests.service.conftest import service, settings  # noqa: F401
from tests.service.scenes import drain, spec

# ruff: noqa: F811


def test_a_changed_plug_in_gets_no_more_seeds(service, here):
    old = start(here)
    experiment = submit(service, spec(methods=["fal"]))
    extend(service, experiment, Extension(methods=["steady"]))
    assert [plugin.hash for plugin in experiments.get(service, experiment).plugins] == [old[0].hash]
    start(here, SOURCE + "# new")
    with pytest.raises(Conflict, match="the code of the method 'steady' from mine has changed"):
        extend(service, experiment, Extension(seeds=4))
    extend(service, experiment, Extension(methods=["single_task"]))
    assert experiments.get(service, experiment).progress.total == 9


def test_tasks_that_the_first_release_held_out_are_neither_joined_nor_paired(service, tmp_path):
    rows = (f"t{i // 3},{i * i % 7},{i % 5 / 2}\n" for i in range(18))
    (tmp_path / "rows.csv").write_text("task,x,y\n" + "".join(rows))
    datasets.add(service, "rows", [tmp_path / "rows.csv"], ReadOptions())
    data = {"dataset": "rows", "task_column": "task", "target_column": "y", "shuffle": False}
    old, new = (
        submit(service, spec(data=data, loss="squared", evaluate={"shots": 1})) for _ in "ab"
    )
    drain(service)
    with service.database.write() as connection:
        recent = schema.runs.update().filter_by(experiment_id=new)
        connection.execute(recent, {"versions": {"source": "abc"}})
    with pytest.raises(Conflict, match="held out the table's last tasks"):
        extend(service, old, Extension(seeds=4))
    found = Pairing(StoredResults(service, old), StoredResults(service, new)).compare()
    assert {item.same_tasks for item in found.items} == {False}
    extend(service, new, Extension(seeds=4))
    drain(service)
    assert "not all computed by the same code" in reports.table(service, new).notes[-1]
