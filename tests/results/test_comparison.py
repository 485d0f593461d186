import numpy as np
import pytest
from scipy import stats

from ftml.client import ApiError
from ftml.errors import InputError
from tests.results.test_charts import texts
from tests.results.test_ranking import numbers, records
from tests.staging import MAIN, labelled, regret

SIZES = {"data.samples_per_task": [4, 16]}


def finals(label, seeds, samples=4):
    return [regret(label, seed, samples)[-1] for seed in seeds]


def generated(**changes):
    return {"synthetic": {"tasks": 12, "features": 4} | changes, "samples_per_task": 4}


def test_the_same_tasks_are_paired_over_the_seeds_that_both_have(stage):
    stage.play(labelled("able", "zed", name="ours", seeds=6, sweep=SIZES))
    stage.play(labelled("mid", name="theirs", seeds=[2, 3, 4, 5, 9], lipschitz=2, sweep=SIZES))
    found = stage.client.compare("ours", other="theirs", metric=MAIN)
    assert [(item.method, item.other_method) for item in found.items] == [
        ("able", "mid"),
        ("zed", "mid"),
    ] * 2
    for item in found.items:
        samples = item.point["data.samples_per_task"]
        ours, theirs = (finals(label, range(2, 6), samples) for label in (item.method, "mid"))
        assert (item.paired, item.same_tasks, item.n) == (True, True, 4)
        expected = stats.ttest_rel(ours, theirs).confidence_interval()
        assert (item.ci_low, item.ci_high) == pytest.approx(expected)
        assert [side.mean for side in item.sides] == pytest.approx(np.mean([ours, theirs], 1))
    assert "The specs differ in lipschitz (none against 2)." in found.notes
    table = stage.client.table("ours", other="theirs")
    assert [row["Verdict"] for row in records(table)] == ["better", "worse"] * 2
    assert numbers(records(table)[0]["Difference"])[0] == pytest.approx(found.items[0].mean, 1e-3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data": generated(diameter=0.5)}, "data.synthetic.diameter"),
        ({"loss": "squared"}, "loss"),
        ({"evaluate": {}}, "evaluate.test_tasks"),
        ({"tune": {"trials": 0}}, "tune"),
        ({"seeds": [7, 8, 9, 10]}, None),
    ],
)
def test_other_tasks_or_seeds_are_not_paired_and_say_so(stage, changes, cause):
    ours = stage.play(labelled("able", seeds=5))
    theirs = stage.play(labelled("zed", **{"seeds": 4} | changes))
    (item,) = stage.client.compare(ours, other=theirs, metric=MAIN).items
    sides = finals("able", range(5)), finals("zed", changes.get("seeds", range(4)))
    expected = stats.ttest_ind(*sides, equal_var=False).confidence_interval()
    assert (item.paired, item.same_tasks) == (False, cause is None)
    assert (item.ci_low, item.ci_high) == pytest.approx(expected)
    table = stage.client.table(ours, other=theirs)
    assert table.rows[0].cells[-2:] == ["unpaired", "tasks differ" if cause else "better"]
    assert cause is None or table.notes[0].startswith(f"The tasks differ, through {cause}")


def test_a_table_is_paired_by_its_content_and_not_its_name(stage):
    rows = {"task": [*"aabbcc"], "x": [1, 2, 3, 5, 4, 7], "y": [0.5, 1, 2, 3.5, 3, 4]}

    def play(name, table, **more):
        stage.client.add_dataset(name, table)
        data = {"dataset": name, "task_column": "task", "target_column": "y", "samples_per_task": 2}
        return stage.play(labelled("able", data=data | more, loss="squared"))

    first, copy = play("one", rows), play("two", rows, scale="none")
    changed = play("one", rows | {"x": [1, 2, 3, 5, 4, 8]})
    assert all(item.paired for item in stage.client.compare(first, other=copy).items)
    absolute = stage.play(stage.client.experiment(first).spec | {"loss": "absolute"})
    for other in (copy, absolute):
        assert stage.client.table(first, other=other).rows[0].cells[-1] == "units differ"
    assert "through the data set" in stage.client.compare(first, other=changed).notes[0]


def test_what_only_one_side_has_is_named_and_both_are_drawn(stage):
    stage.play(labelled("able", "mid", name="ours", sweep=SIZES))
    stage.play(labelled("able", name="theirs"))
    stage.play(labelled("able", name="apart", sweep={"data.samples_per_task": [5]}))
    table = stage.client.table("ours", other="theirs")
    assert [row["Pairs"] for row in records(table)] == ["3", "unpaired"]
    assert table.notes[0].startswith("The tasks differ at some points")
    assert table.notes[-1] == "Only ours has mid."
    drawn = texts(stage.client.figure("ours", other="theirs", method="able"))
    assert {text for text in drawn if ":" in text} == {"ours: able", "theirs: able"}
    with pytest.raises(ApiError, match=r"no value of data\.samples_per_task in common"):
        stage.client.table("ours", other="apart")


def test_a_name_means_the_newest_unless_the_call_changes_something(stage):
    first, second = (stage.play(labelled("able", name="twice")) for _ in range(2))
    stamp = stage.play(labelled("able", name="202701021630"))
    assert stage.client.experiment("twice").id == second
    assert stage.client.runs("202701021630")[0].experiment_id == stamp
    with pytest.raises(InputError, match=f"fits 2 experiments; give an id: {second}, {first}"):
        stage.client.delete("twice")
    with pytest.raises(ApiError, match="there is no experiment 'twi'") as refusal:
        stage.client.results("twi")
    assert refusal.value.status == 404


def test_long_names_leave_the_methods_readable_in_a_figure_of_both(stage):
    name = "total_UPDRS from parkinsons_updrs of the spring"
    ours, theirs = (stage.play(labelled("able", name=name + end)) for end in ("", " (copy)"))
    drawn = texts(stage.client.figure(ours, other=theirs, kind="final"))
    assert {"total_UPD…e spring: able", "total_UPD…g (copy): able"} <= set(drawn)


@pytest.mark.parametrize("seeds", [1, 4])
def test_results_that_are_equal_at_every_seed_are_called_identical(stage, seeds):
    ours, theirs = (stage.play(labelled("able", "zed", seeds=seeds)) for _ in range(2))
    verdicts = [row["Verdict"] for row in records(stage.client.table(ours, other=theirs))]
    assert verdicts == ["identical"] * 2
