"""What tables, comparisons and `verify` say of a tuned experiment."""

from dataclasses import replace

import pytest

import ftml
from ftml.results.verification import verify
from tests.results.test_ranking import records
from tests.tuning.panels import FAL, panel, spec


@pytest.fixture(scope="module")
def tuned():
    sweep = {"methods.fal.guess": [1, FAL["guess"]]}
    return ftml.run(spec("fal", "frozen", sweep=sweep, seeds=2), panel())


def test_the_table_has_the_chosen_trial_s_settings_at_its_own_point(tuned):
    (best,) = tuned.trials(chosen=True)
    table = tuned.table()
    found = {(r["methods.fal.guess"], r["Method"]): r["Chosen settings"] for r in records(table)}
    assert found.pop(("tuned in [0.01, 10]", "fal")) == f"guess = {best.settings['guess']:.4g}"
    assert [*found.values()] == ["–"] * 3
    assert "in 3 trials each" in table.caption
    assert "omit the luck of the split" in table.caption
    assert "Chosen settings" not in tuned.table(point=0).headers


def test_seeds_that_only_reorder_generated_tasks_give_frozen_methods_no_verdict():
    data, methods = {"synthetic": {"tasks": 10, "features": 2}}, ["frozen", "frozen_omniscient"]
    document = {"kind": "regret", "data": data, "methods": methods, "tune": {"trials": 0}}
    table = ftml.run(document | {"seeds": 4}).compare("frozen")
    assert {row["Verdict"] for row in records(table)} == {"baseline", "–"}
    assert "±" not in str(table)


def test_a_comparison_says_how_to_pair_an_untuned_spec_with_a_tuned_one(tuned):
    notes = ftml.run(spec("frozen") | {"tune": None}, panel()).compare(tuned).notes
    assert notes[1].startswith("`tune: {trials: 0}` gives")
    assert notes[2] == "The specs differ in tune.trials (none against 3)."
    sealed = ftml.run(spec("frozen", trials=0, seeds=2), panel()).compare(tuned)
    assert {row["Pairs"] for row in records(sealed)} == {"2"}


def test_a_network_and_a_convex_method_are_paired_on_one_table():
    deep = {"type": "reptile", "meta_iterations": 1}
    ours = ftml.run(spec(deep, trials=0, kind="fewshot", evaluate={"shots": 2}, seeds=2), panel())
    for shots, pairs in ((2, "2"), (3, "unpaired")):
        theirs = ftml.run(spec("frozen", trials=0, evaluate={"shots": shots}, seeds=2), panel())
        table = ours.compare(theirs)
        assert (table.metric, records(table)[0]["Pairs"]) == ("test_rmse", pairs)
    assert "through evaluate.shots," in table.notes[0]
    assert theirs.plot(other=ours).spec


@pytest.mark.parametrize("change", [{"value": 1e3}, {"settings": {"guess": 7.0}}])
def test_verify_finds_a_trial_that_was_changed(tuned, change):
    assert verify(tuned, tuned).agrees
    groups = [
        replace(own, trials={n: replace(t, **change) for n, t in own.trials.items()})
        for own in tuned.groups
    ]
    found = verify(replace(tuned, groups=groups), tuned)
    assert not found.agrees
    assert "trials" in str(found)
