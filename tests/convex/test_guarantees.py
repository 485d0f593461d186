"""The three theorems, checked on what the engine measures."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import ftml
from ftml.convex.geometries import Geometry
from ftml.convex.learners import Ogd
from tests.convex import oracles
from tests.convex.problems import (
    LEARNERS,
    SETTINGS,
    curve,
    every_method,
    final,
    random_task,
    solved,
    synthetic_spec,
    table,
    table_spec,
)


def violations(report):
    """The runs in which some task's regret exceeds its bound, or the learner left the domain."""
    return [
        group.method
        for group in report.groups
        if (curve(group, "regret") > curve(group, "regret_bound") * (1 + 1e-5) + 1e-5).any()
    ]


@pytest.mark.parametrize(("loss", "domain"), SETTINGS)
@settings(max_examples=3)
@given(
    seed=st.integers(0, 999),
    sizes=st.lists(st.integers(1, 9), min_size=3, max_size=4),
    radius=st.sampled_from([1, 0.1, 5]),
    lipschitz=st.sampled_from([None, 0.3, 20]),
)
def test_no_task_exceeds_its_regret_bound(loss, domain, seed, sizes, radius, lipschitz):
    radius, random = 1 if domain == "simplex" else radius, np.random.default_rng(seed)
    spec = table_spec(loss, domain, radius, every_method(), lipschitz=lipschitz, seeds=[seed])
    data = table([random_task(random, loss, rows, 3) for rows in [*sizes, 6]])
    if loss == "linear":
        spec["data"], data = synthetic_spec([], rows=sizes[0], tasks=6, diameter=0.1)["data"], None
    assert violations(ftml.run(spec, data)) == []


@pytest.mark.parametrize("domain", ["ball", "box", "simplex"])
@pytest.mark.parametrize("fault", [None, "step size", "projection"])
def test_the_bound_catches_a_broken_learner(domain, fault, monkeypatch):
    def broken(self, x, y, slope):
        eta = self.eta / 50 if fault == "step size" else self.eta
        Geometry.step(self.domain, self.theta, eta, slope, x)
        if fault == "projection":
            self.theta += (self.domain.centre() - self.theta) / 2

    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    if fault:
        monkeypatch.setattr(Ogd, "step", broken)
    spec = synthetic_spec(["single_task"], 400, 3, 4, loss="linear", domain={"type": domain})
    if domain == "simplex":
        columns = {"task": [0] * 400, "y": [0.0] * 400, "good": [0.0] * 400, "bad": [1.0] * 400}
        report = ftml.run(table_spec("absolute", domain, 1, ["single_task"]), columns)
    else:
        report = ftml.run(spec)
    assert violations(report) == (["single_task"] if fault else [])


@pytest.mark.parametrize("domain", ["ball", "box", "simplex"])
def test_omd_equals_ftrl_on_linear_losses(domain):
    methods = every_method(["omd", "ftrl"])
    report = ftml.run(synthetic_spec(methods, 21, loss="linear", domain={"type": domain}, seeds=2))
    for lazy, exact in zip(report.groups[::2], report.groups[1::2], strict=True):
        assert curve(lazy, "regret") == pytest.approx(curve(exact, "regret"), abs=1e-9)


@pytest.mark.parametrize(("features", "rows", "diameter"), [(3, 1, 2), (10, 16, 0.2), (3, 7, 1.5)])
def test_the_adversary_makes_every_method_pay(features, rows, diameter):
    adversary = {"tasks": 8, "features": features, "diameter": diameter}
    data = {"adversary": adversary, "samples_per_task": rows}
    report = ftml.run({"kind": "regret", "data": data, "methods": every_method(), "lipschitz": 3})
    least = 3 * diameter * rows**0.5 / 4
    assert violations(report) == []
    for group in report.groups:
        assert curve(group, "regret").min() >= least * (1 - 1e-12)
        assert final(group, "lower_bound") == pytest.approx(least)


@pytest.mark.parametrize("source", ["adversary", "synthetic"])
def test_fal_with_known_diameter_stays_under_the_upper_bound(source):
    known = {"type": "fal", "guess": 0.4, "growth": 1}
    methods = [known | {"learner": learner, "label": learner} for learner in LEARNERS]
    data = {source: {"tasks": 60, "features": 6, "diameter": 0.4}, "samples_per_task": 9}
    spec = {"kind": "regret", "data": data, "methods": methods, "lipschitz": 1.5, "seeds": 2}
    t = np.arange(1, 61)
    bound = 1.5 * 3 * (0.4 + 2**2 * (1 + np.log(t)) / (2 * 0.4 * t))
    for group in ftml.run(spec).groups:
        assert curve(group, "upper_bound")[0] == pytest.approx(bound)
        assert final(group, "upper_bound") == pytest.approx(bound[-1])
        assert (curve(group, "task_averaged_regret") < bound).all()


@pytest.mark.parametrize(
    ("method", "more", "reason"),
    [
        ({"guess": 0.01}, {}, "further than `guess`"),
        ({"guess": 0.2}, {"lipschitz": 0.1}, "larger than `lipschitz`"),
        ({"guess": 2}, {"domain": {"type": "simplex"}}, "Euclidean"),
    ],
)
def test_no_upper_bound_is_claimed_where_an_assumption_fails(method, more, reason):
    runs = ftml.run(synthetic_spec([{"type": "fal", "growth": 1, **method}], **more)).runs("fal")
    assert "upper_bound" not in runs.outcomes[0].metrics
    assert "upper_bound" not in runs.chunks
    assert reason in runs.outcomes[0].notes[0]


@pytest.mark.parametrize("rows", [1, 5, 40])
@pytest.mark.parametrize(
    "loss", ["logistic", "ova_logistic", "hinge", "squared", "absolute", "linear"]
)
def test_synthetic_optima_have_the_chosen_diameter(loss, rows):
    spec = synthetic_spec(["fal"], rows, 6, diameter=0.3, loss=loss, domain={"radius": 2}, seeds=2)
    assert final(ftml.run(spec).runs("fal"), "diameter") == pytest.approx(0.3, rel=1e-3)


def test_diameter_and_doublings_are_as_measured():
    tasks = [random_task(np.random.default_rng(t), "squared", 9, 2) for t in range(12)]
    runs = ftml.run(table_spec("squared", "ball", 9, ["fal"]), table(tasks)).runs("fal")
    best = np.array([np.linalg.lstsq(*task)[0] for task in tasks])
    assert final(runs, "diameter") == pytest.approx(
        np.linalg.norm(best - best[:, None], axis=2).max(), rel=1e-4
    )
    exceeded = curve(runs, "distance") > curve(runs, "guess")
    assert final(runs, "doublings") == exceeded.sum() > 0


@pytest.mark.parametrize("loss", ["logistic", "ova_logistic", "squared"])
def test_quadratic_growth_is_a_lower_bound_that_a_search_nearly_meets(loss):
    x, y = random_task(np.random.default_rng(0), loss, 30, 2)
    spec = table_spec(loss, "ball", 0.05, ["fli_last"], quadratic_growth=True, precision="float64")
    alpha = final(ftml.run(spec, table([(x, y)])).runs("fli_last"), "quadratic_growth")[0]
    best = solved(loss, "ball", 0.05, x, y)
    least = oracles.total_loss(loss, best, x, y)

    def ratio(point):
        theta = oracles.step("ball", 0.05, point.reshape(best.shape), 0)
        excess = oracles.total_loss(loss, theta, x, y) - least
        return (
            2 * excess / ((theta - best) ** 2).sum() if np.abs(theta - best).max() > 2e-3 else 1e9
        )

    starts = np.random.default_rng(1).normal(0, 0.05, (2, best.size))
    found = min(
        minimize(ratio, start, method="Nelder-Mead", options={"maxfev": 300}).fun
        for start in starts
    )
    assert alpha * (1 - 1e-3) <= found <= alpha * 1.25


def test_target_error_is_the_distance_from_the_last_iterate_to_the_optimum():
    x, y = np.array([[0.6, 0.8]]), np.array([0.5])
    spec = table_spec("squared", "ball", 1, ["fli_last"], lipschitz=1)
    runs = ftml.run(spec, table([(x, y)])).runs("fli_last")
    assert final(runs, "target_error") == pytest.approx(0.5 - 0.1 * 0.5)


def test_the_table_says_how_alike_the_tasks_are():
    printed = repr(ftml.run(synthetic_spec(["fal", "single_task"], diameter=0.4, seeds=2)))
    assert "of 0.4. Number of times that a method raised its guess" in printed
    assert ": 2 for fal." in printed
