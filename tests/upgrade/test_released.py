"""What a release stored opens whole. Only documented interfaces are used: HTTP, SQL and `load`."""

import hashlib
import json
import sqlite3
import subprocess
import tarfile
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import psycopg
import pytest

import ftml
from tests.servers import FTML, Server, environment

RELEASE = Path(__file__).parent / "cd58f6e"


def unpack(request, database, folder):
    """The release's home in `folder`. Gives its database's URL, which is empty for SQLite."""
    with tarfile.open(RELEASE / database / "home.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    if database == "sqlite":
        return ""
    url = request.getfixturevalue("postgres").new_database()
    with psycopg.connect(url) as connection:
        connection.execute((folder / "dump.sql").read_text())
    return url


def connect(url, home):
    return closing(psycopg.connect(url) if url else sqlite3.connect(home / "ftml.sqlite"))


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def upgraded(request, tmp_path_factory):
    """A server on the release's files. `expected` holds the release's answers."""
    folder, stored = tmp_path_factory.mktemp("upgraded"), RELEASE / request.param
    env = environment(folder / "home")
    if url := unpack(request, request.param, folder):
        env["FTML_DATABASE_URL"] = url
        subprocess.run([FTML, "migrate"], env=env, check=True, capture_output=True)
    with Server(env, workers=1) as server:
        server.expected = json.loads((stored / "expected.json").read_text())
        yield server


def finished(server):
    return {name: found for name, found in server.expected.items() if "results" in found}


def assert_holds(items, expected):
    """Later releases may add fields to an item."""
    for item, released in zip(items, expected, strict=True):
        for field, value in released.items():
            if field in ("mean", "ci_low", "ci_high") and None not in np.ravel(value):
                value = pytest.approx(value, rel=1e-9, abs=1e-12)
            assert item[field] == value, (field, released)


def test_every_experiment_is_listed_newest_first(upgraded):
    listed = [(item["name"], item["id"]) for item in upgraded.items("/v1/experiments", limit=3)]
    released = [(name, found["id"]) for name, found in upgraded.expected.items()]
    assert listed[-len(released) :] == released[::-1]


def test_what_was_stored_is_the_admins_and_can_be_searched_and_measured(upgraded):
    assert {item["owner"] for item in upgraded.items("/v1/datasets")} == {"admin"}
    for name, found in finished(upgraded).items():
        listed = upgraded.items("/v1/experiments", search=name.upper(), owner="admin")
        (item,) = (item for item in listed if item["id"] == found["id"])
        assert (item["tags"], item["notes"], item["priority"]) == ([], "", 0)
        start, end = (datetime.fromisoformat(item[f"{at}_at"]) for at in ("started", "finished"))
        assert item["seconds"] == pytest.approx((end - start).total_seconds(), abs=0.002)
        url = f"/v1/experiments/{found['id']}"
        assert upgraded.items(f"{url}/logs") == []
        assert (upgraded.get(f"{url}/storage")["models"] > 0) == (name != "adversary")


def test_results_and_curves_are_as_they_were(upgraded):
    for found in finished(upgraded).values():
        url = f"/v1/experiments/{found['id']}"
        assert upgraded.get(url)["state"] == "succeeded"
        assert_holds(upgraded.items(f"{url}/results"), found["results"])
        metric = found["curves"][0]["metric"]
        assert_holds(upgraded.items(f"{url}/curves", metric=metric), found["curves"])
        assert upgraded.get(f"{url}/table")
        assert upgraded.get(f"{url}/figure")


def test_every_model_opens_and_predicts_as_it_did(upgraded):
    for name, found in finished(upgraded).items():
        models = {}
        for run in upgraded.items(f"/v1/experiments/{found['id']}/runs"):
            assert run["has_model"] == (name != "adversary")
            if run["has_model"]:
                response = upgraded.http.get(f"/v1/runs/{run['id']}/model")
                models[str(run["id"])] = ftml.load(response.raise_for_status().content)
        for run_id, expected in found["predictions"].items():
            model, rows = models[run_id].adapt(RELEASE / "few.csv"), RELEASE / "rows.csv"
            values = model.probabilities(rows)[:, -1] if name == "classes" else model.predict(rows)
            np.testing.assert_allclose(values, expected, rtol=1e-6, err_msg=f"run {run_id}")


def test_a_name_still_means_its_latest_upload(upgraded):
    for name, experiment in (("sales", "regression"), ("marks", "pictures")):
        pinned = upgraded.status(upgraded.expected[experiment]["id"])["spec"]["data"]["hash"]
        assert upgraded.get(f"/v1/datasets/{name}")["hash"] == pinned
        content = (upgraded.home / "store/datasets" / pinned).read_bytes()
        assert hashlib.sha256(content).hexdigest() == pinned


def test_a_stored_spec_runs_again_on_its_stored_table(upgraded):
    spec = upgraded.status(upgraded.expected["regression"]["id"])["spec"]
    assert upgraded.items(f"/v1/experiments/{upgraded.run(spec)}/results")


def retry(server, name):
    """Finish a cancelled experiment of one run, and give its spec and its curves by metric."""
    experiment = server.expected[name]["id"]
    url = f"/v1/experiments/{experiment}"
    assert server.get(url)["state"] == "cancelled"
    server.http.post(f"{url}/retry").raise_for_status()
    ended = server.wait(experiment)
    assert ended["state"] == "succeeded", ended["error"]
    (run,) = server.items(f"{url}/runs")
    assert ftml.load(server.http.get(f"/v1/runs/{run['id']}/model").content)
    curves = {curve["metric"]: curve for curve in server.items(f"{url}/curves")}
    assert stored_points(server, run["id"]) == {name: len(c["x"]) for name, c in curves.items()}
    return ended["spec"], curves


def stored_points(server, run_id):
    """The API would hide a point that is stored twice."""
    counts = Counter()
    with connect(server.env.get("FTML_DATABASE_URL"), server.home) as connection:
        for metric, size in connection.execute(
            "SELECT metric, length(x) FROM curves JOIN runs USING (batch_id) "
            f"WHERE runs.id = {run_id}"
        ):
            counts[metric] += size // 8
    return counts


def test_a_cancelled_regret_experiment_finishes(upgraded):
    spec, curves = retry(upgraded, "interrupted-regret")
    tasks = np.arange(1, spec["data"]["synthetic"]["tasks"] + 1)
    assert curves["regret"]["x"] == curves["task_averaged_regret"]["x"] == tasks.tolist()
    running_mean = np.cumsum(curves["regret"]["mean"]) / tasks
    np.testing.assert_allclose(curves["task_averaged_regret"]["mean"], running_mean, atol=1e-4)


def test_a_cancelled_few_shot_experiment_finishes(upgraded):
    spec, curves = retry(upgraded, "interrupted")
    assert curves["train_loss"]["x"] == list(range(1, spec["methods"][0]["meta_iterations"] + 1))


def test_a_released_experiment_travels_and_grows(upgraded, tmp_path):
    with ftml.Client(upgraded.url, upgraded.token) as client:
        for name in ("pictures", "regression", "sweep"):
            released = upgraded.expected[name]["id"]
            client.bundle(released, tmp_path / "bundle.zip")
            copy = client.import_bundle(tmp_path / "bundle.zip")
            assert client.differences(released, copy, tolerance=0).agrees
        earlier = client.runs(copy)
        assert client.wait(client.extend(copy, seeds=[77])).state == "succeeded"
        assert client.runs(copy)[: len(earlier)] == earlier
        assert "77" in client.export(copy, "spec", "yaml").decode()
        client.delete(copy)
