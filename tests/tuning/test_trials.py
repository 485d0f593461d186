"""What trials are scored by, which are tried and pruned, and what is said of the best."""

from typing import Literal

import numpy as np
import pytest

import ftml
from ftml.convex import Method
from ftml.data.images.storing import store_pictures
from ftml.runtime.dispatch import execute
from ftml.runtime.progress import Assignment, TrialProgress
from ftml.specs import parse_spec
from ftml.tuning.choice import choose
from ftml.tuning.search import TrialSearch
from tests.fewshot import samples
from tests.tuning.panels import FAL, panel, spec


def test_a_trial_s_score_is_that_of_a_run_on_the_validation_tasks_and_the_best_runs():
    frame, evaluate = panel(), {"shots": 2}
    report = ftml.run(spec(FAL, tune={"seeds": 2}, evaluate=evaluate), frame)
    trials = report.trials()
    assert trials[0].settings == {"guess": 0.1}  # The default.
    methods = [{"type": "fal", "label": str(t.number)} | t.settings for t in trials]
    plain = spec(*methods, seeds=2) | {"tune": None}
    validated = ftml.run(plain | {"evaluate": evaluate | {"split": "validation"}}, frame)
    means = [item.mean for item in validated.results().items if item.metric == "test_rmse"]
    assert [trial.value for trial in trials] == pytest.approx(means)

    (chosen,) = report.trials(chosen=True)
    assert chosen.number == np.argmin(means)
    tested = ftml.run(plain | {"evaluate": evaluate, "seeds": 1}, frame).runs(str(chosen.number))
    outcome = report.runs("fal").outcomes[0]
    assert outcome.metrics == pytest.approx(tested.outcomes[0].metrics)
    assert outcome.resolved["methods.fal.guess"] == chosen.settings["guess"]
    assert f"| guess = {chosen.settings['guess']:.4g} |" in report.table().markdown()
    assert "chosen on validation tasks, in 3 trials each" in repr(report)
    assert "Validation RMSE" in report.plot("trials").render("svg").decode()


@pytest.mark.parametrize("method", ["fal", "maml", "auto"])
def test_the_regret_on_test_tasks_is_what_the_method_would_pay_for_them_next(method):
    frame, data = panel(parts=["train"] * 7 + ["test"] * 3), {"scale": "none", "shuffle": False}
    sealed = spec(method, data=data, lipschitz=3) | {"tune": None}
    whole = sealed | {"data": sealed["data"] | {"split_column": None, "drop_columns": ["part"]}}
    regrets = ftml.run(whole, frame).runs(method).curve("regret")[1][0]
    metrics = ftml.run(sealed, frame).runs(method).outcomes[0].metrics
    assert metrics["task_averaged_regret"] == pytest.approx(regrets[:7].mean())
    assert metrics["test_regret"] == pytest.approx(regrets[7:].mean())


def searched(parsed, score):
    """The trials of a study in which `score` stands in for the engine."""
    trials = []
    while len(trials) < parsed.tune.trials:
        last = min(len(trials) + parsed.tune.at_once, parsed.tune.trials) - 1
        trials += [
            TrialProgress("fal", number, own, "validation_regret", "succeeded", score(**own))
            for number, own in TrialSearch(parsed, trials).propose(last).items()
        ]
    return trials


@pytest.mark.parametrize(("best", "edge"), [(0.5, None), (1e-4, "low"), (1e3, "high")])
def test_the_search_closes_in_and_says_when_the_best_is_at_an_edge(best, edge):
    parsed = parse_spec(spec(FAL, trials=24, tune={"at_once": 4}))
    chosen = choose(parsed, searched(parsed, lambda guess: np.log(guess / best) ** 2))
    assert chosen.settings["guess"] == pytest.approx(np.clip(best, 0.01, 10), rel=0.25)
    assert [f"at the {edge} edge of its range" in note for note in chosen.notes] == [True] * bool(
        edge
    )


def test_a_best_far_from_the_ends_is_not_said_to_lie_at_an_edge():
    parsed = parse_spec(spec(FAL, trials=1))
    (note,) = choose(parsed, searched(parsed, lambda guess: guess)).notes
    assert note.startswith("The best `guess` is the lowest that was tried in its range, 0.01 to 10")


def test_the_first_trial_has_the_defaults_that_suit_the_data():
    plain = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": ["maml"]}
    method = {"type": "maml", "inner_lr": {"loguniform": [1e-4, 1]}}
    tuned = parse_spec(plain | {"methods": [method], "tune": {"trials": 1}})
    assert TrialSearch(tuned, []).propose(0) == {
        0: {"inner_lr": parse_spec(plain).methods[0].inner_lr}
    }


def test_nothing_is_said_of_an_edge_that_the_setting_itself_has():
    parsed = parse_spec(spec({"type": "fal", "growth": {"uniform": [1, 4]}}, trials=6))
    assert choose(parsed, searched(parsed, lambda growth: growth)).notes == []


def test_no_settings_are_tried_twice_while_others_are_left():
    method = {"type": "fal", "guess": {"choice": [1, 2, 3]}, "learner": {"choice": ["ogd", "omd"]}}
    trials = searched(parse_spec(spec(method, trials=8)), lambda guess, learner: guess)
    assert len({tuple(trial.settings.values()) for trial in trials[:6]}) == 6
    assert len(trials) == 8


class Touchy(Method):
    """A plug-in that raises for one level, and diverges for another."""

    type: Literal["touchy"]
    level: float = 0

    def start(self):
        if self.level == 7:
            raise ValueError("seven is too many")
        self.phi += self.level if self.level != 8 else np.nan

    def play(self, x):
        return self.phi


def test_a_trial_that_fails_takes_no_other_with_it():
    method = {"type": "touchy", "level": {"choice": [7, 8, 0.1, 0.2]}}
    report = ftml.run(spec(method, trials=5, tune={"at_once": 4}), panel())
    errors = {trial.settings["level"]: trial.error for trial in report.trials()}
    assert (errors[7], errors[0.1], errors[0.2]) == ("ValueError: seven is too many", None, None)
    assert "diverged" in errors[8]
    assert report.runs("touchy").succeeded == [0]

    hopeless = ftml.run(spec(method | {"level": {"choice": [7]}}, "fal", trials=2), panel())
    error = hopeless.runs("touchy").outcomes[0].error
    assert error == "none of its 2 trials succeeded: ValueError: seven is too many"
    assert hopeless.runs("fal").succeeded == [0]


def test_a_convex_trial_is_pruned_after_eight_seeds():
    method = {"type": "touchy", "level": {"choice": [0, 3]}}
    tiny = panel(rows=2, parts=["train", "validation", "test"])
    trials = ftml.run(spec(method, trials=2, tune={"seeds": 9, "at_once": 1}), tiny).trials()
    assert [(t.state, len(t.steps), t.chosen) for t in trials] == [
        ("succeeded", 1, True),
        ("pruned", 1, False),
    ]


def test_a_deep_trial_stops_when_it_falls_behind_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("ftml.fewshot.engine.REPORT_SECONDS", 0)
    store_pictures(samples.folders(samples.drawings(15, 4)), path := tmp_path / "pictures")
    method = {"type": "reptile", "inner_lr": {"loguniform": [0.001, 0.1]}}
    parsed = parse_spec(samples.document(method, tune={"trials": 2, "at_once": 1}))

    def reports(rival, checkpoint=None):
        first = TrialProgress(
            "reptile", 0, {"inner_lr": 0.05}, "validation_accuracy", "succeeded", 1, rival
        )
        for report in execute(parsed, path, "cpu", checkpoint, Assignment([1], [first])):
            yield report.trials[0], report.checkpoint and report.checkpoint()

    whole, cut = list(reports([0, 0])), list(reports([2, 2]))
    assert (whole[-1][0].state, len(whole[-1][0].steps)) == ("succeeded", 2)
    assert (cut[-1][0].state, cut[-1][0].steps) == ("pruned", whole[-1][0].steps[:1])
    assert len(cut) < len(whole) / 2 + 2
    for _, checkpoint in (whole[len(whole) // 2], whole[-2]):
        assert list(reports([0, 0], checkpoint))[-1] == whole[-1]
    assert list(reports([2, 2], cut[-2][1]))[-1] == cut[-1]


@pytest.mark.parametrize("method", ["fal", "strawman", "fli_last", "single_task", "omniscient"])
def test_a_trial_learns_what_a_run_does_even_if_it_skips_the_training_rows(method):
    frame, evaluate = panel(), {"shots": 2}
    ranged = {"type": method, "step_scale": {"uniform": [0.5, 2]}}
    (trial,) = ftml.run(spec(ranged, trials=1, evaluate=evaluate), frame).trials()
    plain = spec(method, evaluate=evaluate | {"split": "validation"}) | {"tune": None}
    assert trial.value == pytest.approx(
        ftml.run(plain, frame).runs(method).outcomes[0].metrics["test_rmse"]
    )
