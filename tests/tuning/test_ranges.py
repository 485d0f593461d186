"""Ranges and `tune` in a spec."""

import subprocess
import sys

import jsonschema
import pytest
from pydantic import TypeAdapter

import ftml
from ftml.errors import InputError
from ftml.specs import Spec, parse_spec
from tests.fewshot.samples import document
from tests.tuning.panels import FAL, panel, spec


def test_a_stored_spec_keeps_its_ranges_and_means_the_same():
    learner = {"learner": {"choice": ["ogd", "omd"]}}
    parsed = parse_spec(spec(FAL | learner, "auto", sweep={"methods.growth": [1, 2]}))
    stored = parsed.model_dump(mode="json")
    assert stored["methods"][0].items() >= (FAL | learner).items()
    assert parse_spec(stored) == parsed
    assert [at.ranges for _, at in parsed.points()] == [parsed.ranges] * 2
    assert parse_spec(parsed.subset(["auto"], [0]).model_dump(exclude={"sweep"})).ranges == {}


def test_a_setting_of_whole_numbers_gets_a_range_of_them():
    method = {
        "type": "reptile",
        "inner_steps": {"uniform": [1, 9]},
        "inner_lr": {"uniform": [1, 9]},
    }
    ranges = parse_spec(document(method, tune={"trials": 1})).ranges["reptile"]
    assert {name: own.whole for name, own in ranges.items()} == {
        "inner_lr": False,
        "inner_steps": True,
    }


def fal(guess):
    return {"methods": [{"type": "fal", "guess": guess}]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tune": None}, "methods.0.guess: is a range, so the spec needs a budget"),
        ({"methods": ["fal"]}, "tune.trials: no method has a range"),
        ({"tune": {"trials": 1001}}, "tune.trials: must be"),
        ({"tune": {"trials": 2, "seeds": 129}}, "tune.seeds: must be at most 128"),
        ({"tune": {"trials": 2, "metric": "test_loss"}}, "tune.metric: 'test_loss' is not one of"),
        (fal({"uniform": [2, 1]}), "methods.0.guess.uniform: must be two numbers"),
        (fal({"uniform": [1, float("inf")]}), "must be two numbers"),
        (fal({"uniform": [True, 2]}), "must be two numbers"),
        (fal({"uniform": [0, 1]}), "methods.0.guess: must be"),
        (fal({"loguniform": [1, 1e13]}), "methods.0.guess: must be"),
        (fal({"loguniform": [0, 1]}), "must start above 0"),
        (fal({"log_uniform": [1, 2]}), "a range has one key"),
        (fal({"choice": []}), "must be a list of 1 to 100"),
        (fal({"choice": [1, 2, "x"]}), "methods.0.guess: must be"),
        (fal({"choice": [1, 1]}), "is repeated"),
        ({"methods": [{"type": "fal", "rate": {"choice": [1]}}]}, "methods.0.rate: unknown key"),
        ({"methods": [{"type": {"choice": ["fal"]}}]}, "list each method on its own"),
        ({"lipschitz": {"uniform": [1, 2]}}, "lipschitz: only a method's own .* `step_scale`"),
        ({"domain": {"radius": {"uniform": [1, 2]}}}, "domain.radius: only a method's own"),
        ({"evaluate": {"split": "validation"}}, "evaluate.split: must be `test` with ranges"),
        ({"tune": {"trials": 1000}, "sweep": {"lipschitz": [*range(1, 22)]}}, "21,000 trials"),
    ],
)
def test_a_bad_range_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        ftml.run(spec(FAL) | changes, panel())


def test_the_api_plans_a_study_without_optuna():
    program = (
        "import sys, ftml_api.app, ftml.service.queue.batching; sys.exit('optuna' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_json_schema_takes_a_range_for_a_method_s_setting():
    validator = jsonschema.Draft202012Validator(TypeAdapter(Spec).json_schema())
    guesses = [1, FAL["guess"], {"choice": [1, 2]}, {"uniform": [1]}, {}, -1]
    valid = [validator.is_valid(spec({"type": "fal", "guess": own})) for own in guesses]
    assert valid == [True] * 3 + [False] * 3
