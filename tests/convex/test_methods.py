"""The engine beside a plain loop, and the independence of runs."""

import numpy as np
import pytest

import ftml
from ftml.convex.engine import chunks, driver
from ftml.convex.methods.fmrl import Fmrl
from ftml.convex.solvers.hindsight import Hindsight
from ftml.runtime.dispatch import execute
from ftml.specs import parse_spec
from tests.convex import oracles
from tests.convex.problems import (
    SETTINGS,
    built_in,
    curve,
    every_method,
    final,
    outputs_of,
    random_task,
    solved,
    synthetic_spec,
    table,
    table_spec,
)

IN_ORDER = {"shuffle": False}


def unequal_tasks(loss, sizes=(5, 1, 37, 3, 18, 2, 9, 20)):
    random = np.random.default_rng(3)
    return [random_task(random, loss, rows, 4) for rows in sizes]


@pytest.mark.parametrize("lipschitz", [3, 0.01])
@pytest.mark.parametrize(("loss", "domain"), [s for s in SETTINGS if s[0] != "linear"])
def test_regret_matches_a_plain_loop_on_unequal_tasks(loss, domain, lipschitz):
    tasks, methods = (
        unequal_tasks(loss, (5, 1, 37, 3, 18) if lipschitz > 1 else (3, 2, 4)),
        every_method(["ogd", "omd"]),
    )
    spec = table_spec(
        loss, domain, 1, methods, lipschitz=lipschitz, data=IN_ORDER, precision="float64"
    )
    report = ftml.run(spec, table(tasks))
    best = [solved(loss, domain, 1, *task) for task in tasks]
    for method in methods:
        with np.errstate(divide="ignore"):
            expected = oracles.regrets(tasks, best, loss, domain, 1, lipschitz, method)
        ours = curve(report.runs(method["label"]), "regret")[0]
        assert ours == pytest.approx(expected, rel=1e-4, abs=1e-4), method


@pytest.mark.parametrize("guess", [0.05, 30])
@pytest.mark.parametrize("kind", ["fli_last", "fli_average"])
def test_iterates_as_targets_match_a_plain_loop_over_many_tasks(kind, guess):
    tasks = unequal_tasks("logistic", [4] * 120)
    method = {"type": kind, "learner": "ogd", "guess": guess}
    spec = table_spec("logistic", "ball", 3, [method], lipschitz=4, data=IN_ORDER)
    best = [solved("logistic", "ball", 3, *task) for task in tasks]
    expected = oracles.regrets(tasks, best, "logistic", "ball", 3, 4, method)
    assert curve(ftml.run(spec, table(tasks)).runs(kind), "regret")[0] == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize(
    ("loss", "domain"), [("logistic", "ball"), ("hinge", "box"), ("squared", "simplex")]
)
def test_ftrl_plays_the_leader_that_cvxpy_finds(loss, domain):
    ((x, y),) = tasks = unequal_tasks(loss, [10])
    methods = [{"type": "fal", "learner": "ftrl", "guess": 2}]
    report = ftml.run(
        table_spec(loss, domain, 1, methods, lipschitz=1, data=IN_ORDER), table(tasks)
    )
    problem = loss, domain, 1, outputs_of(loss)
    phi = np.full((problem[3], 4), 0.25 * (domain == "simplex"))
    played = [phi] + [
        oracles.solve(*problem, x[:i], y[:i], phi, 2 / 10**0.5)[1] for i in range(1, 10)
    ]
    paid = sum(oracles.total_loss(loss, played[i], x[[i]], y[[i]]) for i in range(10))
    expected = paid - oracles.solve(*problem, x, y)[0]
    assert final(report.runs("fal"), "regret")[0] == pytest.approx(expected, rel=5e-4)


@pytest.mark.compiled
@pytest.mark.parametrize("source", ["table", "synthetic", "adversary"])
def test_a_seed_does_not_depend_on_its_company(source, monkeypatch):
    methods, data = every_method(["ogd"]), None
    spec = synthetic_spec(methods, tasks=60)
    if source == "table":
        data = table(unequal_tasks("logistic"))
        spec = table_spec("logistic", "ball", 1, methods, data={"samples_per_task": 9})
    if source == "adversary":
        spec["data"] = {"adversary": {"tasks": 6}, "samples_per_task": 4}
    together = ftml.run(spec | {"seeds": [4, 9, 2]}, data)
    monkeypatch.setattr(chunks, "WORK", 10_000)
    for method in methods:
        alone = ftml.run(spec | {"seeds": [9], "methods": [method]}, data).runs(method["label"])
        shared = curve(together.runs(method["label"]), "regret")
        assert curve(alone, "regret")[0] == pytest.approx(shared[2], abs=2e-5)
        assert source == "adversary" or not np.allclose(shared[0], shared[2], atol=1e-4)


@pytest.mark.compiled
def test_single_precision_agrees_with_double():
    """The baselines' learners are FMRL's, so only one of theirs is compiled."""
    fmrl = [m for m in every_method(["omd", "ftrl"]) if m["type"] in Fmrl.names()]
    spec = synthetic_spec([*every_method(["ogd"]), *fmrl], rows=40, seeds=2)
    single, double = ftml.run(spec), ftml.run(spec | {"precision": "float64"})
    for ours, exact in zip(single.groups, double.groups, strict=True):
        assert curve(ours, "regret") == pytest.approx(curve(exact, "regret"), rel=1e-4, abs=5e-5)


def test_a_guess_equal_to_the_distance_is_not_doubled():
    spec = synthetic_spec([{"type": "fal", "guess": 1}], tasks=1, seeds=16)
    assert not final(ftml.run(spec).runs("fal"), "doublings").any()


def events(reports):
    return [
        (
            [
                (c.method, c.metric, list(c.seeds), c.x.tolist(), c.values.tolist())
                for c in r.curves
            ],
            list(r.outcomes),
        )
        for r in reports
        if r.curves or r.outcomes
    ]


@pytest.mark.compiled
@pytest.mark.parametrize("source", ["synthetic", "drawn", "adversary"])
def test_every_checkpoint_resumes_to_the_same_curves(source, monkeypatch):
    monkeypatch.setattr(chunks, "WORK", 100_000)
    monkeypatch.setitem(driver.MAX_SEEDS, "cpu", 2)
    document = synthetic_spec(["fal", "fli_last", "omniscient"], tasks=14, seeds=3)
    if source == "synthetic":
        document["methods"] = list(built_in("method"))
    if source == "adversary":
        document["data"] = {"adversary": {"tasks": 5}, "samples_per_task": 250}
        document["methods"] = ["fal", "fli_last"]
    else:
        document["evaluate"] = {"state": "drawn" if source == "drawn" else "final"}
    spec = parse_spec(document)
    reports, saved = zip(*((r, r.checkpoint()) for r in execute(spec)), strict=True)
    assert [r.fraction for r in reports] == sorted(r.fraction for r in reports)
    for index in range(0, len(saved), 1 + len(saved) // 8):
        assert events(execute(spec, checkpoint=saved[index])) == events(reports[index + 1 :])


def test_an_optimum_that_is_not_certified_fails_its_own_seed(monkeypatch):
    solve = Hindsight.solve

    def unlucky(self):
        yield from solve(self)
        self.loss[22:23] = np.nan

    monkeypatch.setattr(Hindsight, "solve", unlucky)
    runs = ftml.run(synthetic_spec(["fal"], seeds=3)).runs("fal")
    assert runs.succeeded == [0, 2]
    assert "task 3 could not be solved to a certified gap" in runs.outcomes[1].error
    assert runs.curve("regret")[1].shape == (2, 20)


def test_a_run_that_overflows_fails_alone():
    methods = [{"type": "fal", "label": "wild", "guess": 1e12}, "maml"]
    tasks = [(1e70 * x, y) for x, y in unequal_tasks("squared")]
    report = ftml.run(table_spec("squared", "ball", 1e3, methods, lipschitz=1e-12), table(tasks))
    assert "not finite" in report.runs("wild").outcomes[0].error
    assert report.runs("maml").succeeded == [0]


@pytest.mark.parametrize("radius", [1e6, 1e12])
def test_a_vast_ball_does_not_loosen_the_leaders(radius):
    data, method = (
        table(unequal_tasks("squared", [6] * 3)),
        {"type": "fal", "learner": "ftrl", "guess": 1},
    )
    specs = (table_spec("squared", "ball", r, [method], lipschitz=5) for r in (1e2, radius))
    wide, vast = (curve(ftml.run(spec, data).runs("fal"), "regret") for spec in specs)
    assert vast == pytest.approx(wide, abs=1e-5)


@pytest.mark.compiled
@pytest.mark.parametrize(("rows", "features"), [(16, 50), (5, 4)])
def test_planted_optima_as_far_apart_as_the_guess_do_not_double_it(rows, features):
    spec = synthetic_spec([{"type": "fal", "guess": 0.2}], rows, 2, features, seeds=32)
    spec["data"]["shuffle"], spec["methods"][0]["growth"] = False, 1.0000001
    runs = ftml.run(spec).runs("fal")
    assert curve(runs, "distance")[:, 1] == pytest.approx(0.2, rel=1e-6)


@pytest.mark.parametrize("kind", ["fli_last", "fli_average"])
def test_a_vast_ball_changes_no_step(kind):
    data = table(unequal_tasks("squared", [6] * 60))
    specs = (table_spec("squared", "ball", r, [kind], lipschitz=5) for r in (1e3, 1e12))
    wide, vast = (curve(ftml.run(spec, data).runs(kind), "regret") for spec in specs)
    assert vast == pytest.approx(wide, abs=1e-8)
