"""What is refused before anything runs, and how the refusal reads."""

import pytest

import ftml
from ftml.errors import InputError
from ftml.specs import parse_spec
from tests.convex.problems import synthetic_spec, table_spec

TABLE = {"dataset": "t", "task_column": "task", "target_column": "y"}


@pytest.mark.parametrize(
    ("change", "field", "cause"),
    [
        ({"kind": "other"}, "kind", "regret, fewshot"),
        ({"sede": 3}, "sede", "unknown key"),
        ({"seeds": True}, "seeds", "a list of seeds"),
        ({"seeds": [1, 2, 1]}, "seeds", "seed 1 is repeated"),
        ({"seeds": 60_000, "methods": ["fal", "strawman"]}, "seeds", "120,000 runs"),
        ({"methods": ["fal", "fal"]}, "methods", "label 'fal' is repeated"),
        ({"methods": ["fall"]}, "methods.0.type", "'fall' is not one of"),
        ({"methods": [{"type": "fal", "guess": float("nan")}]}, "methods.0.guess", "finite"),
        ({"methods": [{"type": "omniscient", "guess": 1}]}, "methods.0.guess", "unknown key"),
        ({"name": "a\x00b"}, "name", "control characters"),
        ({"sweep": {"data.rows": [1]}}, "sweep.data.rows", "does not exist"),
        ({"sweep": {"methods.fli_last.guess": [1]}}, "sweep.methods.fli_last.guess", "not exist"),
        ({"sweep": {"seeds": [1]}}, "sweep.seeds", "cannot be swept"),
        ({"sweep": {"lipschitz": [1, 1.0]}}, "sweep.lipschitz", "repeated"),
        ({"sweep": {"lipschitz": [1, -1]}}, "sweep.lipschitz", "greater than"),
        ({"sweep": {"methods.guess": [1], "methods.0.guess": [2]}}, "sweep.methods.0.guess", "too"),
        ({"sweep": {"domain.radius": [2], "domain": [{}]}}, "sweep.domain", "`domain.radius`"),
        ({"evaluate": {"split": "dev"}}, "evaluate.split", "no splits"),
        ({"data": {}}, "data", "exactly one of"),
        ({"data": {"synthetic": {}, "task_column": "t"}}, "data.task_column", "uploaded"),
        ({"data": {"synthetic": {"diameter": 3}}}, "data.synthetic.diameter", "at most 2"),
        ({"data": TABLE}, "loss", "required"),
        ({"data": TABLE, "loss": "linear"}, "loss", "synthetic"),
        ({"loss": "hinge", "domain": {"type": "simplex"}}, "domain", "classes"),
        ({"data": {"adversary": {}}, "loss": "squared"}, "loss", "its own loss"),
        ({"data": {"adversary": {"features": 2}}}, "data.adversary.features", "3"),
        ({"data": {"adversary": {}}, "evaluate": {}}, "evaluate", "no rows"),
        ({"data": {"adversary": {}}, "methods": ["maml"]}, "methods", "maml"),
        ({"quadratic_growth": True, "loss": "hinge"}, "quadratic_growth", "on a ball"),
        ({"data": {"synthetic": {"tasks": 10**6, "features": 10**4}}}, "data", "the limit is"),
    ],
)
def test_a_bad_spec_names_the_field_and_the_cause(change, field, cause):
    with pytest.raises(ftml.InputError) as refusal:
        ftml.run(synthetic_spec(["fal"]) | change)
    assert refusal.value.faults[0].field == field
    assert cause in refusal.value.faults[0].cause


def test_too_many_shots_are_refused():
    spec = table_spec("squared", "ball", 1, ["fal"], evaluate={"shots": 2})
    with pytest.raises(ftml.InputError, match=r"evaluate\.shots: .* largest task has 2 rows"):
        ftml.run(spec, {"task": [0, 0, 1], "y": [1.0, 2.0, 3.0], "x": [1.0, 0.5, 2.0]})


def test_a_sweep_reaches_methods_by_label_or_all_at_once():
    methods = ["single_task", "fal", {"type": "strawman", "label": "v1.0"}]
    sweep = {"methods.guess": [0.5], "methods.v1.0.growth": [3, 4]}
    points = parse_spec(synthetic_spec(methods, sweep=sweep)).points()
    assert [point for point, _ in points] == [
        {"methods.guess": 0.5, "methods.v1.0.growth": g} for g in (3, 4)
    ]
    assert [(m.guess, m.growth) for m in points[1][1].methods[1:]] == [(0.5, 2), (0.5, 4)]


def test_a_spec_with_its_defaults_filled_in_reads_back_the_same():
    spec = parse_spec({"kind": "regret", "data": {"synthetic": {}}, "methods": ["fal"], "seeds": 2})
    stored = spec.model_dump(mode="json")
    assert (stored["loss"], stored["domain"]["radius"], stored["seeds"]) == ("logistic", 1, [0, 1])
    assert parse_spec(stored) == spec


def test_a_default_follows_the_swept_setting_that_it_depends_on():
    spec = table_spec("squared", "ball", None, ["fal"], sweep={"data.scale": ["none", "auto"]})
    stored = parse_spec(spec).model_dump(mode="json")
    assert [at.domain.radius for _, at in parse_spec(stored).points()] == [1, None]
    spec = synthetic_spec(["fal"], sweep={"domain.type": ["ball", "simplex"]})
    assert [at.loss.type for _, at in parse_spec(spec).points()] == ["logistic", "linear"]


def test_a_simplex_of_one_column_is_refused():
    columns = {"task": [0, 0], "y": [1.0, 2.0], "only": [1.0, 3.0]}
    with pytest.raises(InputError, match="needs at least two"):
        ftml.run(table_spec("squared", "simplex", 1, ["fal"]), columns)
