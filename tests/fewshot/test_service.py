"""Few-shot experiments through a real server and worker."""

from pathlib import Path

from ftml.data.datasets import ReadOptions
from ftml.data.uploads import ingest
from ftml.runtime.admission import admit
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from ftml.specs.text import read_spec
from tests.fewshot.samples import METHODS, document, drawings, folders, gathered, zipped
from tests.servers import is_gone, start_server, until

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_more_ways_or_shots_than_the_data_has_is_refused_at_submission(server, tmp_path):
    server.upload("drawings", zipped(tmp_path / "drawings.zip", folders(drawings())))
    for key, value in {"ways": 20, "shots": 12}.items():
        spec = document(METHODS["reptile"], data={key: value})
        response = server.http.post("/v1/experiments", json=spec)
        assert response.status_code == 422
        assert response.json()["errors"][0]["field"] == f"data.{key}"


def test_a_killed_run_ends_with_the_weights_and_curves_of_an_unbroken_one(tmp_path):
    archive = zipped(tmp_path / "drawings.zip", folders(drawings()))
    # Its many validations keep the run going for long enough to be killed.
    spec = document(METHODS["reptile"], iterations=400, evaluate={"every": 5})
    settings = {"FTML_CHECKPOINT_SECONDS": 0.1, "FTML_LEASE_SECONDS": 3}
    with start_server(tmp_path, **settings) as first:
        first.upload("drawings", archive)
        path = f"/v1/experiments/{first.submit(spec)}"
        (partial,) = until(lambda: first.items(f"{path}/curves", metric="validation_accuracy"))
        workers = first.descendants()
        for process in workers:
            process.kill()
        first.kill()
        until(lambda: all(map(is_gone, workers)))
    assert partial["x"][-1] < 400

    with start_server(tmp_path, **settings) as second:
        ingest([archive], tmp_path / "stored", ReadOptions())
        curves, outcomes = gathered(execute(parse_spec(spec), tmp_path / "stored"))
        assert second.wait(path.rpartition("/")[2])["state"] == "succeeded"
        (run,) = second.items(f"{path}/runs")
        assert (
            second.http.get(f"/v1/runs/{run['id']}/model").content == outcomes["reptile", 0].model
        )
        assert run["metrics"] == outcomes["reptile", 0].metrics
        for (_, _, metric), points in curves.items():
            (curve,) = second.items(f"{path}/curves", metric=metric)
            assert list(zip(curve["x"], curve["mean"], strict=True)) == points


def test_the_omniglot_examples_are_admitted(omniglot):
    files = sorted(EXAMPLES.glob("omniglot-*.yaml"))
    points = [spec for file in files for _, spec in parse_spec(read_spec(file)).points()]
    assert len(points) > len(files) > 0
    assert all(admit(spec, omniglot).seconds_per_seed > 0 for spec in points)


def test_the_mini_imagenet_examples_sweep_the_training_shots():
    for name in ("mini-imagenet-shots.yaml", "mini-imagenet-shots-cpu.yaml"):
        points = parse_spec(read_spec(EXAMPLES / name)).points()
        assert {5, 15, 25} <= {spec.methods[0].train_shots for _, spec in points}


def test_a_second_data_set_is_pinned_kept_and_tested_on(server, tmp_path):
    pictures = drawings(classes=36)
    server.upload("learned", zipped(tmp_path / "learned.zip", folders(pictures[:30])))
    server.upload("unseen", zipped(tmp_path / "unseen.zip", folders(pictures[30:])))
    spec = document(
        METHODS["protonet"], data={"dataset": "learned"}, evaluate={"dataset": "unseen"}
    )
    experiment = server.run(spec)
    pinned = server.status(experiment)["spec"]["evaluate"]["hash"]
    assert pinned == server.get("/v1/datasets/unseen")["hash"]
    (run,) = server.items(f"/v1/experiments/{experiment}/runs")
    assert "Tested on 6 classes of 'unseen'." in run["notes"]
    assert server.http.delete("/v1/datasets/unseen").status_code == 409
