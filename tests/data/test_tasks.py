import math
import weakref

import numpy as np
import pytest

from ftml.data.features import Encoding
from ftml.data.tasks.grouping import load_task_table, release_large_table
from ftml.data.uploads import ingest
from ftml.errors import InputError
from ftml.specs.regret import RegretData

ROWS = 60
BASE = {"task": list("abc") * 20, "y": [0.5, 1.5] * 30, "x": np.sin(np.arange(ROWS))}


def with_cell(values, cell, row=7):
    return [cell if number == row else value for number, value in enumerate(values, 1)]


def test_rows_are_grouped_in_order_of_first_appearance(tasks):
    columns = {"task": [9, 2, 9, 5, 2, 9], "y": list("vuvwuu"), "x": range(6), "spare": range(6)}
    table = tasks(columns, classify=True, drop_columns=["spare"])
    assert table.names == ["9", "2", "5"]
    assert table.offsets.tolist() == [0, 3, 5, 6]
    assert table.features.to_dict(as_series=False) == {"x": [0, 2, 5, 1, 4, 3]}
    assert table.classes == ["u", "v", "w"]
    assert table.targets.tolist() == [1, 1, 0, 0, 0, 2]
    assert table.splits is table.held_out is None


@pytest.mark.parametrize("labels", [[2, 10], [False, True], [0.5, 1.5]])
def test_classes_are_the_users_own_labels(labels, tasks):
    table = tasks({"task": ["a", "a"], "y": labels[::-1]}, classify=True)
    assert (table.classes, table.targets.tolist()) == (labels, [1, 0])


def test_rows_without_targets_are_dropped_only_on_request(tasks):
    columns = {"task": ["a", "b", None, "c"], "y": [1, None, None, 4], "x": [1, None, 3, 4]}
    with pytest.raises(InputError, match=r"'y' is missing in rows 2, 3; .*missing_targets: drop"):
        tasks(columns)
    table = tasks(columns, missing_targets="drop", scale="none")
    assert (table.names, table.targets.tolist(), table.dropped_rows) == (["a", "c"], [1, 4], 2)


@pytest.mark.parametrize(
    ("columns", "settings", "field", "cause"),
    [
        ({}, {"task_column": None}, "task_column", "is required.*task, y, x"),
        ({}, {"task_column": "Tasks"}, "task_column", "did you mean 'task'"),
        ({}, {"target_column": "task"}, "target_column", "must differ"),
        ({}, {"drop_columns": ["nothing"]}, "drop_columns", "no column 'nothing'"),
        ({"task": with_cell(BASE["task"], None)}, {}, "task_column", "missing in row 7"),
        ({"y": with_cell(BASE["y"], "high")}, {}, "target_column", "'high' in row 7"),
        ({"y": with_cell(BASE["y"], math.inf)}, {}, "target_column", "infinite.* row 7"),
        ({"y": ["a"] * ROWS}, {"classify": True}, "target_column", "one class 'a'"),
        ({"x": with_cell(BASE["x"], math.inf)}, {}, "drop_columns", "infinite.* row 7"),
        ({"x": with_cell(BASE["x"], "<0.1")}, {}, "drop_columns", "also '<0.1' in row 7"),
        ({"x": [f"{n % 25} kg" for n in range(ROWS)]}, {}, "drop_columns", "unit 'kg'"),
        ({"x": [f"note {n} of many" for n in range(ROWS)]}, {}, "drop_columns", "free text"),
        ({"x": range(ROWS)}, {}, "drop_columns", "'x' looks like an id"),
        ({"orderId": [n * 37 % 61 for n in range(ROWS)]}, {}, "drop_columns", "like an id"),
        ({"x": with_cell(BASE["x"], None)}, {"scale": "none"}, "drop_columns", "missing in row 7"),
        ({"x": BASE["task"]}, {"scale": "none"}, "drop_columns", "'a' in row 1.*scale: auto"),
    ],
)
def test_refusals_name_the_field_and_the_cause(columns, settings, field, cause, tasks):
    with pytest.raises(InputError, match=cause) as refusal:
        tasks(BASE | columns, **settings)
    assert [fault.field for fault in refusal.value.faults] == [f"data.{field}"]


def test_too_many_classes(tasks):
    with pytest.raises(InputError, match=r"1,001 classes.*loss: squared"):
        tasks({"task": [0] * 1001, "y": range(1001)}, classify=True)


def test_honest_features_raise_no_alarm(tasks):
    columns = {
        "price_paid": [n * 37 % 61 * 1000 for n in range(ROWS)],
        "seconds": np.cumsum(np.arange(ROWS)),
        "week": [n // 3 for n in range(ROWS)],
        "rooms": ["1", "2", "3", "4+"] * 15,
        "county": [f"county {n % 25}" for n in range(ROWS)],
    }
    assert tasks(BASE | columns).features.columns == ["x", *columns]


def test_a_table_is_loaded_once_for_a_sweep(saved, tmp_path):
    def load(**settings):
        data = RegretData(dataset="d", task_column="t", target_column="y", **settings)
        return load_task_table(tmp_path / "stored", data, classify=False)

    ingest([saved("t,y,x\na,1,2\n")], tmp_path / "stored")
    assert load(samples_per_task=4) is load(samples_per_task=8, shuffle=False)
    assert load(drop_columns=["x"]).features.shape == (1, 0)


@pytest.mark.parametrize(
    ("file", "task", "target", "count", "shape"),
    [
        ("school/school.csv", "school", "score", 139, (15_362, 27)),
        ("parkinsons/parkinsons_updrs.data", "subject#", "total_UPDRS", 42, (5_875, 20)),
    ],
)
def test_real_tables_load_whole(file, task, target, count, shape, real_data, tmp_path):
    assert ingest([real_data / file], tmp_path / "stored").notes == []
    data = RegretData(dataset="d", task_column=task, target_column=target)
    table = load_task_table(tmp_path / "stored", data, classify=False)
    assert (len(table.names), table.features.shape) == (count, shape)


def stored_tasks(files, folder, classify=False):
    info = ingest(files, folder / "stored")
    data = RegretData(dataset="d", task_column="task", target_column="y")
    return info, load_task_table(folder / "stored", data, classify)


@pytest.mark.parametrize(
    "names", ["1.1 1.10 1.2", "7 8 007", "2,1 2,10 3", "7 8 7.0", "1E1 10 1E2", "10 100 1E2"]
)
@pytest.mark.parametrize("rows", [2, 11_000])
def test_task_names_that_are_one_number_stay_apart(names, rows, saved, tmp_path):
    text = "task;y\n" + "".join(f"{name};1\n" * rows for name in names.split())
    assert stored_tasks([saved(text)], tmp_path)[1].names == names.split()


def test_names_stay_apart_though_the_first_rows_repeat_none(saved, tmp_path):
    names = [f"1.{number}" for number in range(1, 30_000, 2)] + ["1.10"]
    text = "task,y\n" + "".join(f"{name},1\n" for name in names)
    assert stored_tasks([saved(text)], tmp_path)[1].names == names


@pytest.mark.parametrize("codes", ["-1", "-9 -8 -1", "-999.9 -1", "-0.5 -0.25"])
@pytest.mark.parametrize("twins", ["1.1 1.10", "7 7.0", "10 1E1"])
@pytest.mark.parametrize("rows", [1, 11_000])
def test_names_stay_apart_beside_negative_codes(codes, twins, rows, saved, tmp_path):
    names = f"{codes} {twins}".split()
    path = saved("task,y\n" + "".join(f"{name},{name}\n" * rows for name in names))
    _, table = stored_tasks([path], tmp_path, classify=True)
    assert (table.names, table.classes) == (names, sorted(names))


@pytest.mark.parametrize("twin", ["1.10", "1.1"])
def test_names_stay_apart_in_a_long_table_of_short_tasks(twin, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("ftml.data.tables.parsing.BLOCK_CHARACTERS", 100_000)
    names = [f"{number}.1" for number in range(1, 40_000)] + [twin]
    info, table = stored_tasks([saved("task,y\n" + "".join(f"{n},1\n" for n in names))], tmp_path)
    assert table.names == list(dict.fromkeys(names))
    assert len(info.notes) == (twin == "1.10")


@pytest.mark.parametrize("files", [1, 2])
def test_a_sign_that_changes_nothing_is_no_part_of_a_name(files, saved, tmp_path):
    paths = [saved("task,y\na,-1\na,+1\nb,1\nb,-0.0\nb,0.0\n") for _ in range(files)]
    assert stored_tasks(paths, tmp_path, classify=True)[1].classes == [-1, 0, 1]


@pytest.mark.parametrize("column", ["task", "y"])
def test_a_task_or_a_class_named_na_is_refused_with_the_reason(column, tasks):
    with pytest.raises(InputError, match=r"missing in row 2 \(NA counts as missing"):
        tasks({"task": list("aab"), "y": list("uvu"), column: ["EU", "NA", "US"]}, classify=True)


def test_only_a_large_table_is_let_go(tasks, monkeypatch):
    table = weakref.ref(tasks(BASE))
    release_large_table()
    assert table() is not None
    monkeypatch.setattr("ftml.data.tasks.grouping.LARGE_CELLS", ROWS - 1)
    release_large_table()
    assert table() is None


def test_spellings_count_for_tasks_and_classes_but_not_for_measures(saved, tasks, tmp_path):
    parts = [saved(f"task,y,x,\n{cell},{cell},{cell},\n") for cell in ("1.1", "1.10")]
    info, table = stored_tasks(parts, tmp_path)
    assert [column.type for column in info.columns] == ["number"] * 3
    assert "'task' has '1.1' and '1.10'" in info.notes[0]
    assert (table.names, table.targets.tolist()) == (["1.1", "1.10"], [1.1, 1.1])
    assert table.features.to_dict(as_series=False) == {"x": [1.1, 1.1]}
    assert stored_tasks(parts, tmp_path, classify=True)[1].classes == ["1.1", "1.10"]
    assert tasks({"task": ["1.1", "1.10"], "y": [1, 2]}).names == ["1.1", "1.10"]


def test_an_id_is_never_used_as_a_quantity(tasks):
    with pytest.raises(InputError, match="'record' looks like an id"):
        tasks(BASE | {"record": np.random.default_rng(0).permutation(ROWS) + 1000})
    table = tasks(BASE | {"region_id": [7, 12, 900] * 20})
    encoding = Encoding.fit(table, None, "auto")
    assert encoding.columns[-1].levels == ["12", "7", "900"]
    assert encoding.features(table.features)[:, 1:4].argmax(1)[[0, 20, 40]].tolist() == [1, 0, 2]
