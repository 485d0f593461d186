import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ftml.client import ApiError
from ftml.results.ranking import tabulate
from ftml.schemas import Result, Results, Tally
from tests.staging import ERROR, MAIN, NOTE, labelled, regret


def results(means, metric=MAIN, failed=(), half_width=0.0):
    """Five seeds for each method, of which those named in `failed` lose one."""
    items, tallies = [], []
    for method, mean in means.items():
        about = {"method": method, "point": {}, "failed": int(method in failed)}
        n, low, high = 5 - about["failed"], mean - half_width, mean + half_width
        items.append(Result(**about, metric=metric, n=n, mean=mean, ci_low=low, ci_high=high))
        tallies.append(Tally(**about, total=5, succeeded=n, error=None, notes=[]))
    return Results(items=items, tallies=tallies)


def records(table):
    return [dict(zip(table.headers, row.cells, strict=True)) for row in table.rows]


def numbers(cell):
    return [float(part) for part in cell.split("±")]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (MAIN, [("1", "b"), ("1", "c"), ("3", "a")]),
        ("test_rmse", [("1", "b"), ("1", "c"), ("3", "a")]),
        ("test_risk", [("1", "b"), ("1", "c"), ("3", "a")]),
        ("test_accuracy", [("1", "a"), ("2", "b"), ("2", "c")]),
        ("guess", [("–", "a"), ("–", "b"), ("–", "c")]),
    ],
)
def test_the_better_way_depends_on_the_metric(metric, expected):
    table = tabulate(results({"a": 0.9, "b": 0.2, "c": 0.2}, metric))
    assert [(row["Rank"], row["Method"]) for row in records(table)] == expected


@given(st.dictionaries(st.sampled_from("abcdef"), st.floats(-1e3, 1e3), min_size=2), st.data())
def test_a_method_with_a_failed_seed_is_never_ranked(means, data):
    failed = data.draw(st.sets(st.sampled_from(sorted(means))))
    table = tabulate(results(means, failed=failed))
    order = [row["Method"] for row in records(table)]
    sound = len(means) - len(failed)
    assert set(order[sound:]) == failed
    assert [means[method] for method in order[:sound]] == sorted(means[m] for m in order[:sound])
    assert not any(row.best or row.cells[0] != "–" for row in table.rows[sound:])


@given(st.lists(st.tuples(st.floats(1, 9.9), st.integers(-15, 15)), min_size=1, max_size=5))
def test_no_mean_loses_its_leading_digits_beside_larger_ones(parts):
    means = {f"m{i}": digits * 10.0**power for i, (digits, power) in enumerate(parts)}
    for row in records(tabulate(results(means))):
        shown = numbers(row["Task-averaged regret"])[0]
        assert shown == pytest.approx(means[row["Method"]], rel=5e-3, abs=0)


def test_a_method_that_has_finished_fewer_seeds_does_not_look_best():
    found = results({"whole": 2.0, "cut short": 1.0})
    found.items[1].n = found.tallies[1].succeeded = 2
    table = tabulate(found)
    assert [(row.cells[0], row.best) for row in table.rows] == [("–", False)] * 2
    assert "ranks need the same seeds" in table.caption


def test_a_small_difference_keeps_its_digits():
    (difference,) = results({"b": -4.2e-4}, half_width=1e-5).items
    table = tabulate(results({"a": 1.16642, "b": 1.166}), MAIN, "a", [difference])
    assert table.rows[0].cells[-3:] == ["-0.00042 ± 0.00001", "5", "better"]


def test_the_table_matches_scipy_on_each_seeds_value(stage):
    sweep = {"data.samples_per_task": [4, 16]}
    experiment = stage.play(labelled("zed", "able", "baker", seeds=6, sweep=sweep))
    table = stage.client.table(experiment, baseline="baker")
    assert [row["Method"] for row in records(table)] == ["able", "baker", "zed"] * 2
    assert [row["Verdict"] for row in records(table)][:3] == ["better", "baseline", "worse"]
    assert table.notes == [NOTE]
    for row in records(table):
        samples = int(row["data.samples_per_task"])
        ours, base = (
            [regret(label, seed, samples)[-1] for seed in range(6)]
            for label in (row["Method"], "baker")
        )
        tests = {"Task-averaged regret": stats.ttest_1samp(ours, 0)}
        if row["Method"] != "baker":
            tests["Minus baker"] = stats.ttest_rel(ours, base)
        for column, test in tests.items():
            low, high = test.confidence_interval(0.95)
            expected = [(low + high) / 2, (high - low) / 2]
            assert numbers(row[column]) == pytest.approx(expected, abs=5.1e-4)


def test_failed_seeds_are_counted_and_win_nothing(stage):
    failing = {("able", 1), *(("gone", seed) for seed in range(4))}
    experiment = stage.play(labelled("able", "gone", "zed", "mid", seeds=4), failing=failing)
    table = stage.client.table(experiment, baseline="zed")
    columns = ("Rank", "Method", "Seeds", "Failed", "Pairs", "Verdict")
    assert [tuple(row[name] for name in columns) for row in records(table)] == [
        ("1", "mid", "4", "0", "4", "better"),
        ("2", "zed", "4", "0", "–", "baseline"),
        ("–", "able", "3 of 4", "1", "3", "seeds failed"),
        ("–", "gone", "0 of 4", "4", "0", "–"),
    ]
    assert table.failures == [f"able, gone: {ERROR}"]


def test_an_unfinished_experiment_says_so(stage):
    table = stage.client.table(stage.client.submit(labelled("a", "b")).id)
    assert [row["Seeds"] for row in records(table)] == ["0 of 3"] * 2
    assert "not finished" in table.caption


@pytest.mark.parametrize(("field", "known"), [("metric", MAIN), ("baseline", "able")])
def test_an_unknown_name_is_refused_with_the_known_ones(stage, field, known):
    with pytest.raises(ApiError, match=f"{field}: 'nope' is not one of .*{known}"):
        stage.client.table(stage.play(labelled("able", "zed")), **{field: "nope"})
