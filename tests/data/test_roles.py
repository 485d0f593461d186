import datetime

import pytest

from ftml.errors import InputError

BASE = {"task": list("abab"), "y": [1.0, 2.0, 3.0, 4.0], "x": [5.0, 6.0, 7.0, 9.0]}


@pytest.mark.parametrize(
    ("moments", "times"),
    [
        ([3, 1, 2, 1], [2, 3, 1, 1]),
        ([datetime.date(1970, 1, day) for day in (4, 2, 3, 2)], [2, 3, 1, 1]),
    ],
)
def test_the_order_sorts_each_task_and_stays_a_feature(moments, times, tasks):
    table = tasks(BASE | {"t": moments, "w": [1, 2, 3, 4]}, order_column="t", weight_column="w")
    assert table.targets.tolist() == table.weights.to_list() == [3, 1, 2, 4]
    assert table.times.tolist() == times
    assert table.features.columns == ["x", "t"]


def test_an_order_may_count_the_rows(tasks):
    columns = {"task": list("ab") * 20, "y": [0.5, 1.5] * 20, "t": range(40)}
    assert tasks(columns, order_column="t").features.columns == ["t"]


def test_splits_and_groups_have_one_value_for_each_task(tasks):
    more = {"part": ["Train", "validation", None, "validation"], "school": [7, None, 7, None]}
    table = tasks(BASE | more, split_column="part", group_columns=["school"])
    assert table.splits == ["train", "dev"]
    assert table.groups.to_dict(as_series=False) == {"school": ["7", None]}
    assert table.features.columns == ["x"]


@pytest.mark.parametrize(
    ("field", "cells", "cause"),
    [
        ("split_column", ["train", "test", "test", "test"], "'a' has both 'train' and 'test'"),
        ("split_column", ["train", "held"] * 2, "'b' has 'held' in 'c'; write train, valid"),
        ("split_column", ["train", None] * 2, "'b' has nothing"),
        ("split_column", ["test"] * 4, "no task has 'train'"),
        ("order_column", ["soon", "late"] * 2, "numbers or dates, but 'c' holds 'soon' in row 1"),
        ("order_column", [1, 2, None, 3], "missing or infinite in row 3"),
        ("weight_column", [1, 0, None, -1], "not a positive number in rows 2, 3, 4"),
        ("group_columns", [1, 2, 1, 3], "'b' has both '2' and '3'"),
    ],
)
def test_a_column_unfit_for_its_part_is_refused(field, cells, cause, tasks):
    with pytest.raises(InputError, match=cause) as caught:
        tasks(BASE | {"c": cells}, **{field: ["c"] if field.endswith("s") else "c"})
    assert caught.value.faults[0].field == f"data.{field}"


def test_no_column_plays_two_parts(tasks):
    with pytest.raises(InputError, match="must differ from `target_column`"):
        tasks(BASE, order_column="y")
