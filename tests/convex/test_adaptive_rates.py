"""`aruba` and `pooled`, against loops written straight from their formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import inv, sqrtm
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

import ftml
from ftml.convex import linalg, spectrum
from ftml.convex.methods.adagrad import Pooled
from ftml.convex.methods.aruba import Aruba
from tests.convex.runs import (
    LOSS_NAMES,
    RATES,
    curve,
    draw,
    played,
    run,
    setting_of,
    table,
)

SIZES = [5, 1, 9, 3, 12, 7]
METHODS = {"pooled": "pooled"} | {rate: {"type": "aruba", "rate": rate} for rate in RATES}


def nearest(point, metric, radius):
    """argmin of (θ − point)ᵀ M (θ − point) over the ball, from its stationarity condition."""

    def at(multiplier):
        return np.linalg.solve(metric + multiplier * np.eye(len(point)), metric @ point)

    if np.linalg.norm(point) <= radius:
        return point
    return at(brentq(lambda value: np.linalg.norm(at(value)) - radius, 0, 1e9, xtol=1e-14))


def logistic(theta, x, y):
    scores = theta.reshape(3, -1) @ x
    return logsumexp(scores) - scores[y], np.outer(softmax(scores) - np.eye(3)[y], x)


@pytest.mark.parametrize("rate", RATES)
def test_aruba_follows_its_formulas(rate):
    x, y, task = draw("logistic", SIZES)
    optima = np.random.default_rng(1).uniform(-0.2, 0.2, (len(SIZES), 3, 3))
    method = Aruba(type="aruba", rate=rate, epsilon=0.3, zeta=0.2)
    _, curves = played(method, *setting_of("logistic", x, y, SIZES, 0.7, optimum=optima), cuts=[2])

    phi, unit = np.zeros((3, 3)), 3 * np.eye(3) if rate == "full" else np.ones((3, 3))
    b, g = 0.09 * unit, 0.04 * unit
    for t, optimum in enumerate(optima):
        if rate == "full":
            root = sqrtm(g)
            h = np.kron(np.eye(3), inv(root) @ sqrtm(root @ b @ root) @ inv(root))
        else:
            h = (
                np.diag(np.sqrt(b / g).ravel())
                if rate != "scalar"
                else np.eye(9) * (b.sum() / g.sum()) ** 0.5
            )
        theta, move, loss = phi.ravel(), optimum - phi, 0
        bound = move.ravel() @ inv(h) @ move.ravel() / 2
        for row, label in zip(x[task == t], y[task == t], strict=True):
            value, gradient = logistic(theta, row, label)
            loss, bound = loss + value, bound + gradient.ravel() @ h @ gradient.ravel() / 2
            g = g + (gradient.T @ gradient if rate == "full" else gradient**2)
            theta = nearest(theta - h @ gradient.ravel(), inv(h), 0.7)
        assert curves["loss"][t] == pytest.approx(loss, rel=1e-7)
        assert curves["regret_bound"][t] == pytest.approx(bound, rel=1e-7)
        assert curves["distance"][t] == pytest.approx(np.linalg.norm(move), rel=1e-7)
        assert curves["step_size"][t] == pytest.approx(np.trace(h) / 9, rel=1e-7)
        b = b + (move.T @ move if rate == "full" else move**2 / 2) + 0.09 * unit / (t + 2)
        g = g + 0.04 * unit / (t + 2)
        phi = np.average(optima[: t + 1], 0, np.sqrt(SIZES[: t + 1]))


@pytest.mark.parametrize(
    ("radius", "units"), [(0.7, 1), (1e9, 1), (0.7, 1e-30)], ids=["surface", "inside", "tiny units"]
)
def test_pooled_is_one_adagrad_learner(radius, units):
    """The last column is zero at first."""
    x, y, task = draw("logistic", sizes := SIZES * 8)
    x[:, 2] *= units * (task >= 20)
    method = Pooled(type="pooled", step=0.4)
    _, curves = played(method, *setting_of("logistic", x, y, sizes, radius), cuts=[3])
    theta, squares, losses = np.zeros(9), np.full(9, 1e-200), []
    for row, label in zip(x, y, strict=True):
        value, gradient = logistic(theta, row, label)
        losses.append(value)
        squares += gradient.ravel() ** 2
        root = squares**0.5
        theta = nearest(theta - 0.4 * gradient.ravel() / root, np.diag(root), radius)
    np.testing.assert_allclose(curves["loss"], np.bincount(task, losses), rtol=1e-7)


@pytest.mark.parametrize("method", ["maml", *METHODS])
@pytest.mark.parametrize("sizes", [[1] * 30, SIZES * 20], ids=["one row", "unequal"])
def test_the_default_precision_keeps_four_digits(method, sizes, monkeypatch):
    """The others compute in float64 on float32 tables, which plain Python does too."""
    if method == "maml":
        monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    x, y, task = draw("logistic", sizes)
    columns = table(x / np.linalg.norm(x, axis=1, keepdims=True), y, task)
    methods = [METHODS.get(method, method)]
    reports = (
        run(columns, "logistic", methods, {"scale": "none"}, seeds=2, precision=precision)
        for precision in ("auto", "float64")
    )
    single, double = (curve(report, report.groups[0].method) for report in reports)
    assert (single != double).any()
    np.testing.assert_allclose(single, double, rtol=1e-4, atol=1e-5)


@given(
    st.sampled_from(LOSS_NAMES),
    st.sampled_from([("ball", rate) for rate in RATES] + [("box", "scalar"), ("box", "per_entry")]),
    st.sampled_from([0.1, 1.0, 5.0]),
    st.sampled_from([0.003, 0.05, 2.0]),
    st.integers(0, 99),
)
def test_no_task_exceeds_arubas_bound(loss, setting, radius, epsilon, seed):
    report = run(
        table(*draw(loss, SIZES, seed=seed)),
        loss,
        [{"type": "aruba", "rate": setting[1], "epsilon": epsilon}],
        {"scale": "none"},
        domain={"type": setting[0], "radius": radius},
    )
    assert (curve(report, "aruba") <= curve(report, "aruba", "regret_bound") + 1e-6).all()


def test_the_bound_needs_the_projection_in_the_rates_norm(monkeypatch):
    """With the Euclidean one, a lopsided rate settles on the wrong point of the circle."""
    rows, optimum = 600, np.full((1, 1, 2), 0.5**0.5)
    chunk = setting_of("linear", -np.ones((rows, 2)), np.zeros(rows), [rows], 1.0, "ball", optimum)
    state = {"moves": (0.05 * np.array([[[0.1, 0.01]]])) ** 2}

    def excess():
        curves = played("aruba", *chunk, state=state)[1]
        return curves["loss"][0] + rows * 2**0.5 - curves["regret_bound"][0]

    assert excess() < 0
    monkeypatch.setattr(linalg, "project", lambda theta, *_: chunk[0].domain.project(theta))
    assert excess() > 50


def test_the_simplex_takes_pooled_and_a_scalar_rate():
    data = {"synthetic": {"tasks": 40, "features": 10, "diameter": 0.1}, "samples_per_task": 16}
    methods = ["single_task", "pooled", {"type": "aruba", "rate": "scalar"}]
    report = ftml.run(
        {"kind": "regret", "data": data, "domain": {"type": "simplex"}, "methods": methods}
    )
    assert (curve(report, "aruba") <= curve(report, "aruba", "regret_bound") + 1e-9).all()
    for method in ("pooled", "aruba"):
        assert curve(report, method).mean() < curve(report, "single_task").mean() / 2


@pytest.mark.parametrize(("epsilon", "zeta"), [(1e-12, 0.05), (0.05, 1e-12), (1e12, 1e-12)])
def test_the_full_rate_survives_extreme_settings(epsilon, zeta):
    x, y, _ = draw("logistic", SIZES, features=6)
    optima = np.random.default_rng(1).uniform(-0.2, 0.2, (len(SIZES), 3, 6))
    method = METHODS["full"] | {"epsilon": epsilon, "zeta": zeta}
    _, curves = played(method, *setting_of("logistic", x, y, SIZES, 0.7, optimum=optima))
    assert all(np.isfinite(values).all() for values in curves.values())


@pytest.mark.parametrize(("method", "lapack"), [*((name, 99) for name in METHODS), ("full", 0)])
def test_compiled_seeds_match_plain_python_and_diverge_alone(method, lapack, monkeypatch):
    monkeypatch.setattr(spectrum, "LAPACK_SIZE", lapack)
    x, y, task = draw("logistic", sizes := SIZES * 3, features=11)
    x[task == 8] = np.inf
    optima = np.random.default_rng(1).uniform(-0.1, 0.1, (len(sizes), 3, 11))
    chunk = setting_of("logistic", x, y, sizes, 0.7, optimum=optima)
    _, plain = played(METHODS[method], *chunk, seeds=3)
    monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    runner, compiled = played(METHODS[method], *chunk, cuts=[2], seeds=3)
    assert runner.kernel.kinds[0] == ("scalar" if method == "full" else "simd")
    sound = np.r_[:8, 12:18]
    assert np.isnan(compiled["loss"][8]) and np.isfinite(compiled["loss"][sound]).all()
    for name, values in plain.items():
        np.testing.assert_allclose(compiled[name][sound], values[sound], rtol=1e-8)
