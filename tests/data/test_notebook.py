"""How `ftml.run` reads the data that it is given."""

import pytest

import ftml

SPEC = {
    "kind": "regret",
    "data": {"dataset": "doses", "task_column": "task", "target_column": "y"},
    "loss": "squared",
    "methods": ["fal"],
}


def test_notes_on_how_a_file_was_read_are_warnings(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    rows = [f"{task};{row},5;{row + ord(task)},25" for task in "abc" for row in range(3)]
    (tmp_path / "doses.csv").write_text("\n".join(["task;dose;y", *rows]))
    with pytest.warns(UserWarning, match="decimal") as caught:
        ftml.run(SPEC, tmp_path / "doses.csv")
    assert caught.pop(UserWarning).filename == __file__


def test_reading_options_are_refused_for_a_frame():
    with pytest.raises(ftml.InputError, match="separator: is only for files"):
        ftml.run(SPEC, {"task": ["a"], "dose": [1], "y": [2]}, separator=";")
