"""Real workers, from a request to stored results."""

import subprocess
import sys

import jsonschema
import numpy as np
import openapi_spec_validator
import pytest

from ftml.runtime.dispatch import execute
from ftml.runtime.tensorfile import unpack
from ftml.specs import parse_spec
from tests.service.scenes import spec


def test_stored_results_are_the_engines(stack):
    document = spec(seeds=[7, 2, 5], sweep={"data.samples_per_task": [3, 9]}, precision="float64")
    url = f"/v1/experiments/{stack.run(document)}"
    runs = stack.items(f"{url}/runs")
    assert len(runs) == 12
    curves = stack.items(f"{url}/curves", seed=2)
    for point, point_spec in parse_spec(document).points():
        reports = list(execute(point_spec))
        stored = {(run["method"], run["seed"]): run for run in runs if run["point"] == point}
        for outcome in (outcome for report in reports for outcome in report.outcomes):
            run = stored.pop((outcome.method, outcome.seed))
            assert run["metrics"] == pytest.approx(outcome.metrics, rel=1e-6, abs=1e-9)
            assert (run["device"], run["versions"]["numpy"]) == ("cpu", np.__version__)
            assert run["started_at"] <= run["finished_at"]
            header, _ = unpack(stack.http.get(f"/v1/runs/{run['id']}/model").content)
            assert header["kind"] == "regret"
        assert not stored
        chunks = [chunk for report in reports for chunk in report.curves]
        found = {(c["method"], c["metric"]): c["mean"] for c in curves if c["point"] == point}
        assert set(found) == {(chunk.method, chunk.metric) for chunk in chunks}
        for key, mean in found.items():
            rows = [c.values[list(c.seeds).index(2)] for c in chunks if (c.method, c.metric) == key]
            np.testing.assert_allclose(mean, np.concatenate(rows), rtol=1e-6, atol=1e-9)


def test_the_examples_in_the_api_reference_run(stack):
    document = stack.get("/openapi.json")
    body = document["paths"]["/v1/experiments"]["post"]["requestBody"]
    examples = body["content"]["application/json"]["examples"]
    assert examples
    for example in examples.values():
        jsonschema.validate(example["value"], document | {"$ref": "#/components/schemas/Spec"})
        assert stack.items(f"/v1/experiments/{stack.run(example['value'])}/results")
    assert stack.http.get("/docs").status_code == 200


def test_the_api_reference_is_valid_openapi(server):
    openapi_spec_validator.validate(server.get("/openapi.json"))


def test_a_damaged_data_set_fails_its_runs_until_it_is_uploaded_again(stack, tmp_path):
    rows = (f"t{i % 5},{i % 11},{i * i % 13}.25" for i in range(60))
    (tmp_path / "rows.csv").write_text("\n".join(["task,x,y", *rows]))
    content_hash = stack.upload("damaged", tmp_path / "rows.csv")["hash"]
    data = {"dataset": "damaged", "task_column": "task", "target_column": "y"}
    path = stack.home / "store/datasets" / content_hash
    # The writer's name is in the footer, and changing it leaves the file readable.
    path.write_bytes(path.read_bytes().replace(b"Polars", b"Pandas"))
    failed = stack.wait(stack.submit(spec(data=data, loss="squared")))
    assert (failed["progress"]["failed"], "damaged" in failed["error"]) == (6, True)
    stack.upload("damaged", tmp_path / "rows.csv")
    stack.http.post(f"/v1/experiments/{failed['id']}/retry")
    assert stack.wait(failed["id"])["state"] == "succeeded"
    runs = stack.items(f"/v1/experiments/{failed['id']}/runs")
    assert {run["data_hash"] for run in runs} == {content_hash}


def test_health_and_workers(stack):
    readiness = stack.get("/readyz")
    assert readiness["checks"] == {"database": "ok", "broker": "ok", "store": "ok"}
    workers = stack.items("/v1/workers", limit=1)
    assert readiness["workers"] == len(workers) > 0
    assert {worker["pid"] for worker in workers} < {p.pid for p in stack.descendants()}


def test_a_status_is_read_without_the_heavy_imports():
    code = "import sys, ftml.service.experiments; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    heavy = {"torch", "numpy", "polars", "fastapi", "celery", "alembic", "fsspec", "sqlalchemy"}
    assert heavy & set(loaded.split()) == {"sqlalchemy"}
