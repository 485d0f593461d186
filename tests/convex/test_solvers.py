"""The certified solvers beside cvxpy."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ftml
from ftml.convex.solvers.objective import Objective
from tests.convex import oracles
from tests.convex.problems import (
    SETTINGS,
    curve,
    outputs_of,
    random_task,
    solved,
    table,
    table_spec,
)

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")

SHAPES = {
    "collinear": (12, 4, 1),
    "fewer rows than features": (3, 8, 10),
    "inside the domain": (60, 3, 50),
    "badly scaled": (10, 4, 1),
}


def task_of(shape, loss, domain):
    rows, features, radius = SHAPES[shape]
    x, y = random_task(np.random.default_rng(rows), loss, rows, features)
    if shape == "collinear":
        x[:, 1], x[:, 3] = 2 * x[:, 0], x[:, 0] - x[:, 2]
    if shape == "badly scaled":
        x[:, 0] *= 100
    return x, y, 1 if domain == "simplex" else radius


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("loss", "domain"), SETTINGS)
def test_hindsight_optimum_is_the_least_norm_minimiser(loss, domain, shape):
    x, y, radius = task_of(shape, loss, domain)
    theta = solved(loss, domain, radius, x, y)
    problem = loss, domain, radius, outputs_of(loss), x, y
    least, _ = oracles.solve(*problem)
    ours = oracles.total_loss(loss, theta, x, y)
    assert ours == pytest.approx(least, rel=2e-6, abs=2e-6)
    if domain == "simplex":
        assert theta.min() >= 0
        assert theta.sum() == pytest.approx(1)
    else:
        assert oracles.step(domain, radius, theta, 0) == pytest.approx(theta)
    if "logistic" not in loss:
        norm = oracles.least_norm(*problem, max(ours, least) + 1e-9)
        assert np.linalg.norm(theta) == pytest.approx(norm, rel=2e-3)


@pytest.mark.compiled
@pytest.mark.parametrize("loss", ["logistic", "ova_logistic"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_interior_optimum_has_no_part_outside_the_span_of_the_rows(loss, dtype):
    x, y = random_task(np.random.default_rng(0), loss, 80, 3)
    x[:, 2] = x[:, 0] + x[:, 1]
    x = x.astype(np.float32).astype(float) if dtype == np.float32 else x
    x[:, 2] = 2 * x[:, 0]
    theta = solved(loss, "ball", 20, x, y, dtype=dtype)
    assert np.linalg.norm(theta) < 10
    assert theta @ [2, 0, -1] == pytest.approx(0, abs=1e-5)
    expected = oracles.solve(loss, "ball", 20, 3, x, y)[0]
    assert oracles.total_loss(loss, theta, x, y) == pytest.approx(expected, rel=1e-7)


@pytest.mark.compiled
@given(
    seed=st.integers(0, 2**32),
    rows=st.integers(1, 60),
    features=st.integers(1, 40),
    mean=st.sampled_from([0, 3]),
    radius=st.floats(0.25, 4),
    loss=st.sampled_from(["logistic", "ova_logistic"]),
    eta=st.sampled_from([None, 0.01, 0.3, 10]),
)
def test_single_precision_is_as_near_as_it_certifies(seed, rows, features, mean, radius, loss, eta):
    random = np.random.default_rng(seed)
    x, y = random_task(random, loss, rows, features)
    x = (x + mean) / np.linalg.norm(x + mean, axis=1, keepdims=True)
    phi = eta and oracles.step("ball", radius, random.normal(size=(3, features)), 0)
    problem = loss, "ball", radius, x.astype(np.float32).astype(float), y, phi, eta
    error = solved(*problem, dtype=np.float32) - solved(*problem)
    assert np.linalg.norm(error) <= radius * (5e-6 if eta else 1.5e-4)


@pytest.mark.compiled
def test_separated_classes_on_a_box_get_the_barriers_optimum(monkeypatch):
    """Their loss is so flat that descent would certify points far from it."""
    random = np.random.default_rng(4)
    x = random.normal(size=(60, 6, 4)) / 2
    tasks = [(own, (own @ random.normal(size=(4, 3))).argmax(1).astype(float)) for own in x]
    usual = np.array([solved("logistic", "box", 40, *task) for task in tasks])
    monkeypatch.setattr("ftml.convex.solvers.hindsight.BOX_STEPS", 0)
    by_barrier = np.array([solved("logistic", "box", 40, *task) for task in tasks])
    assert usual == pytest.approx(by_barrier, abs=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_columns_of_a_box_optimum_slide_to_the_least_norm(seed):
    x, y = random_task(np.random.default_rng(seed), "logistic", 40, 5)
    theta = solved("logistic", "box", 0.3, x, y)
    least, expected = oracles.solve("logistic", "box", 0.3, 3, x, y)
    assert oracles.total_loss("logistic", theta, x, y) == pytest.approx(least, rel=1e-7)
    shifts = np.linspace(-0.6, 0.6, 2401)[:, None, None]
    inside = (np.abs(expected + shifts) <= 0.3 + 1e-6).all(1)
    norms = np.where(inside, ((expected + shifts) ** 2).sum(1), np.inf)
    assert theta == pytest.approx(expected + shifts[norms.argmin(0), 0, 0], abs=1e-3)


@pytest.mark.parametrize("eta", [0.01, 3])
@pytest.mark.parametrize(("loss", "domain"), SETTINGS)
def test_leader_matches_cvxpy(loss, domain, eta):
    x, y, radius = task_of("collinear", loss, domain)
    shape = outputs_of(loss), x.shape[1]
    phi = oracles.step(domain, 1, np.full(shape, 0.25), np.random.default_rng(1).normal(size=shape))
    _, expected = oracles.solve(loss, domain, radius, shape[0], x, y, phi, eta)
    assert solved(loss, domain, radius, x, y, phi, eta) == pytest.approx(expected, abs=5e-4)


def test_the_gram_matrix_leads_to_leaders_that_only_need_certifying(monkeypatch):
    x, y = random_task(np.random.default_rng(0), "logistic", 12, 9)
    passes, measure = [], Objective.measure
    monkeypatch.setattr(Objective, "measure", lambda o: passes.append(o.rows) or measure(o))
    solved("logistic", "ball", 1, x / 3, y, np.full((3, 9), 0.15), 0.3)
    assert len(passes) <= 14


def test_a_leader_of_more_rows_than_the_gram_matrix_holds_matches_cvxpy():
    x, y = random_task(np.random.default_rng(0), "logistic", 24, 2)
    problem = x, y, np.full((3, 2), 0.3), 0.2
    _, expected = oracles.solve("logistic", "ball", 1, 3, *problem)
    assert solved("logistic", "ball", 1, *problem) == pytest.approx(expected, abs=1e-4)


@pytest.mark.compiled
@pytest.mark.parametrize("domain", ["ball", "box"])
@pytest.mark.parametrize(
    ("file", "task", "target", "loss"),
    [
        ("parkinsons/parkinsons_updrs.data", "subject#", "total_UPDRS", "absolute"),
        ("wiki4/wiki4.csv.gz", "task", "label", "hinge"),
    ],
)
def test_nearly_collinear_real_columns_are_certified(real_data, file, task, target, loss, domain):
    frame = pl.read_csv(real_data / file, infer_schema_length=None, n_rows=384)
    data = {"dataset": "real", "task_column": task, "target_column": target}
    spec = {"kind": "regret", "data": data, "loss": loss, "domain": {"type": domain}}
    runs = ftml.run(spec | {"methods": ["fal"]}, frame).runs("fal")
    assert (curve(runs, "regret") <= curve(runs, "regret_bound")).all()


@pytest.mark.compiled
def test_a_problem_too_large_for_newton_steps_is_still_certified():
    random = np.random.default_rng(0)
    task = random.normal(size=(200, 100)), np.arange(200) % 50
    spec = table_spec("logistic", "ball", None, ["fal"], data={"scale": "auto"})
    assert curve(ftml.run(spec, table([task])).runs("fal"), "regret") > 0
