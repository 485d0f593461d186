"""The commands that steer and tidy experiments, and those for people's tokens."""

import json

from tests.cli.test_command import ftml, written  # noqa: F401
from tests.service.scenes import spec


def test_an_experiment_is_edited_paused_resumed_and_stripped(stage, ftml, tmp_path):  # noqa: F811
    def status():
        return json.loads(ftml("status", "second", "--json").stdout)

    id = ftml("run", written(tmp_path, spec()), "--detach", "--priority", "-3").stdout.strip()
    ftml("edit", id, "--name", "second", "--tag", "Paper", "--tag", "old", "--notes", "Why not")
    ftml("edit", "second", "--untag", "OLD")
    assert [status()[field] for field in ("priority", "tags", "notes")] == [
        -3,
        ["Paper"],
        "Why not",
    ]
    assert id in ftml("list", "--search", "why paper").stdout
    assert "paused" in ftml("pause", "second").stdout
    assert not stage.advance()
    assert "queued" in ftml("resume", "second").stdout
    stage.finish()
    assert json.loads(ftml("storage", "--json").stdout)[0]["models"] == 6 * len(b"a model")
    ftml("delete", "second", "--models", "--yes")
    assert json.loads(ftml("storage", "second", "--json").stdout)[0]["models"] == 0
    assert status()["progress"]["succeeded"] == 6
    assert "admin dropped 6 of its models" in ftml("logs", "second").stdout


def test_a_fault_keeps_its_line_beside_a_priority(ftml, tmp_path):  # noqa: F811
    (tmp_path / "a.yaml").write_text("kind: regret\ndata: {synthetic: {}}\nmethods: [fall]\n")
    assert "a.yaml: line 3: " in ftml("run", "a.yaml", "--priority", "1", status=1).stderr


def test_tokens_are_added_listed_and_removed(ftml):  # noqa: F811
    token = ftml("token", "add", "ana", "--role", "read").stdout
    assert (token[:5], len(token)) == ("ftml_", 54)
    assert ftml("token", "list").stdout.splitlines()[-1].split()[:2] == ["ana", "read"]
    ftml("token", "remove", "ana")
    assert "No named tokens" in ftml("token", "list").stdout
