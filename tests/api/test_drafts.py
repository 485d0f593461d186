import pytest
from click.testing import CliRunner

from ftml.cli import main
from tests.fewshot.samples import drawings, folders, zipped
from tests.service.scenes import refusal
from tests.service.test_datasets import table, upload


def draft(stage, **wish):
    return stage.http.post("/v1/drafts", json=wish)


def submitted(stage, text):
    headers = {"Content-Type": "application/yaml"}
    response = stage.http.post("/v1/experiments", content=text, headers=headers)
    assert response.status_code == 202, response.text
    return response.json()


def test_a_first_spec_for_a_text_target_with_gaps_and_an_id_is_accepted(stage):
    rows = (f"{i},t{i % 6},{i % 7},{['yes', 'no', 'no', '', 'yes'][i % 5]}" for i in range(60))
    upload(stage, "visits", "\n".join(["visit_id,clinic,dose,cured", *rows]).encode())
    found = draft(stage, dataset="visits", task="clinic", target="cured").json()
    assert found["loss"] == "logistic"
    assert {c["name"]: c["used"] for c in found["columns"]} == {"visit_id": False, "dose": True}
    assert submitted(stage, found["text"])["name"] == "cured from visits"
    assert "target" in refusal(draft(stage, dataset="visits", task="clinic"))
    assert refusal(draft(stage, dataset="visits", task="clinic", target="cured", loss="squared"))


def test_a_first_spec_keeps_to_the_version_that_was_asked_for(stage):
    old = upload(stage, "scores", table()).json()["hash"]
    upload(stage, "scores", table(shift=1))
    text = draft(stage, dataset="scores", hash=old, task="task", target="y").json()["text"]
    experiment = submitted(stage, text)
    assert experiment["spec"]["data"]["hash"] == old
    copy = stage.http.get(f"/v1/experiments/{experiment['id']}/draft").json()["text"]
    assert submitted(stage, copy)["spec"]["data"]["hash"] != old


@pytest.mark.parametrize("classes", [3, 6])
def test_a_first_spec_for_pictures_fits_or_says_what_is_needed(stage, tmp_path, classes):
    archive = zipped(tmp_path / "set.zip", folders(drawings(classes, each=4)))
    upload(stage, "set", archive.read_bytes(), "set.zip")
    response = draft(stage, dataset="set")
    if classes == 3:
        assert "two such classes to train on" in refusal(response)["data.dataset"]
    else:
        assert submitted(stage, response.json()["text"])["spec"]["data"]["ways"] == 3


def test_the_command_names_the_line_of_what_the_server_refuses(stage, tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(
        "kind: regret\ndata:\n  # dataset: a\n  dataset: b\nloss: squared\nmethods: [fal]\n"
    )
    done = CliRunner().invoke(main, ["run", str(path), "--detach"], env=stage.env)
    assert "spec.yaml: line 4: data.dataset: no data set is named 'b'" in done.output
