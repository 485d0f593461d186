"""The parts of `auto` against plain Bayes, and the whole on awkward tables."""

from typing import Literal

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import ftml
from ftml.convex import Loss
from ftml.convex.geometries import AMPLE
from ftml.convex.linalg import padded
from ftml.convex.losses import OneVersusAllLogistic
from ftml.convex.methods.auto.adapting import Observer
from ftml.convex.methods.auto.evidence import GramEvidence, RowEvidence
from ftml.convex.methods.auto.sketches import Sketches
from ftml.runtime import tensorfile
from tests.convex.auto.watching import SIZES, plays
from tests.convex.problems import problem_of
from tests.convex.runs import LOSS_NAMES, curve, draw, played, run, setting_of, table


@pytest.mark.parametrize(
    ("loss", "scale", "domain", "radius", "regret", "test_loss"),
    [
        ("logistic", "none", "ball", 0.5, 0.42599657, 1.05051273),
        ("logistic", "auto", "box", 2, 3.03675127, 1.0268455),
        ("ova_logistic", "auto", "ball", None, 6.97887414, None),
        ("hinge", "none", "ball", 1, 2.41091586, 2.65035093),
        ("squared", "auto", "ball", None, 2.24187067, None),
        ("squared", "none", "ball", 1, 1.69152162, 0.31722619),
        ("absolute", "none", "box", 2, 2.21576034, 0.49001866),
        ("absolute", "auto", "ball", 1, 1.53770835, 0.62736777),
    ],
)
def test_results_are_those_of_the_first_release(loss, scale, domain, radius, regret, test_loss):
    """That computed each chunk by one Cholesky factor, in torch. None marks a mixed model."""
    settings = {"domain": {"type": domain, "radius": radius}, "evaluate": {"shots": 2}, "seeds": 1}
    columns = table(*draw(loss, SIZES))
    report = run(columns, loss, ["auto"], {"scale": scale}, precision="float64", **settings)
    metrics = report.runs("auto").outcomes[0].metrics
    assert metrics["task_averaged_regret"] == pytest.approx(regret, abs=1e-5)
    assert test_loss is None or metrics["test_loss"] == pytest.approx(test_loss, abs=1e-7)


def prior(outputs):
    random = np.random.default_rng(2)
    root = random.normal(size=(outputs, 3, 3))
    return random.normal(size=(outputs, 3)), root @ root.swapaxes(1, 2) + 0.1 * np.eye(3)


def test_the_filter_gives_the_posterior_mean_before_each_row(monkeypatch):
    (x, y, _), (phi, spread) = draw("squared", [70]), prior(1)
    state = {"mean": phi[None], "covariance": spread[None], "begun": np.ones(1)}
    _, means = plays(monkeypatch, *setting_of("squared", x, y, [70], 1e3), state=state)
    precision = np.linalg.inv(spread[0])
    for n in range(70):
        mean = np.linalg.solve(precision + x[:n].T @ x[:n], precision @ phi[0] + x[:n].T @ y[:n])
        np.testing.assert_allclose(means[n, 0], mean, atol=1e-10)


@pytest.mark.parametrize("rows", [2, 40])
def test_adapting_finds_the_posterior_mode(rows):
    (x, y, _), (phi, spread) = draw("logistic", [rows]), prior(3)

    def objective(flat):
        theta = flat.reshape(3, 3)
        penalty = np.einsum("ka,kab,kb", theta - phi, np.linalg.inv(spread), theta - phi) / 2
        return penalty + (logsumexp(x @ theta.T, 1) - (x * theta[y]).sum(1)).sum()

    observer = Observer(setting_of("logistic", x, y, [rows], 1)[0], rows)
    theta = observer.mode(x[None], y[None], phi[None], spread[None], np.ones(1))
    assert objective(theta) == pytest.approx(minimize(objective, phi.ravel()).fun, abs=0.01)


def wide(array):
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % 8)])


@pytest.mark.parametrize("grams", [False, True])
@pytest.mark.parametrize(("rows", "d"), [(2, 5), (9, 9)])
def test_both_forms_of_the_evidence_integrate_the_task_out(rows, d, grams):
    random = np.random.default_rng(0)
    tasks, phi, root = (random.normal(size=size) for size in ((4, rows, d + 1), d, (d, d)))
    spread, x, z = root @ root.T + np.eye(d), tasks[..., :-1], tasks[..., -1:]
    inverse = np.linalg.inv(np.eye(rows) + x @ spread @ x.mT)
    each = x.mT @ inverse @ x

    given, heights = (
        wide(tasks.mT @ tasks if grams else tasks)[:, None, None],
        np.full((4, 1), rows),
    )
    evidence = GramEvidence(4, d) if grams else RowEvidence(4, rows, d)
    products, pulls, absorbed = (np.zeros((n, padded(d + 1))) for n in (d + 1, 4, d))
    evidence.assume(wide(spread))
    evidence.integrate(products, Sketches(given, heights, None, None, None), 0, 0, 4)
    evidence.weigh(pulls, absorbed, heights[:, 0], wide(np.r_[-phi, 1]), wide(root))

    for ours, right in [
        (np.triu(products[:d, : d + 1]), np.triu((x.mT @ inverse @ tasks).sum(0))),
        (pulls[:, :d], (x.mT @ inverse @ (z - x @ phi[:, None]))[..., 0]),
        (np.triu(absorbed[:, :d]), np.triu((each @ root.T @ root @ each).sum(0))),
    ]:
        np.testing.assert_allclose(ours, right, atol=1e-9)


@pytest.mark.compiled
@pytest.mark.parametrize(("tasks", "shrinkage"), [(150, 0.25), (3000, 0.12)])
def test_it_learns_the_mean_covariance_and_noise_of_the_tasks(tasks, shrinkage):
    """A correlation is shrunk while tasks are few. The longer run outlasts the kept tasks."""
    random, root = np.random.default_rng(0), np.array([[1, 0, 0], [0.8, 0.6, 0], [0, 0, 0]])
    theta = [1, -2, 0.5] + random.normal(size=(tasks, 3)) @ root.T
    x = random.normal(size=(tasks, 10, 3))
    y = (x @ theta[..., None]).ravel() + 0.4 * random.normal(size=tasks * 10)
    learned = played("auto", *setting_of("squared", x.reshape(-1, 3), y, [10] * tasks, 100))[
        0
    ].learned()
    noise, error = learned["belief.noise"][0], 2.5 / tasks**0.5
    assert noise == pytest.approx(0.4, rel=0.04)
    np.testing.assert_allclose(learned["phi"][0, 0], theta.mean(0), atol=error / 4)
    covariance = learned["belief.covariance"][0, 0] * noise**2
    np.testing.assert_allclose(covariance, np.cov(theta.T), rtol=shrinkage, atol=0.01)


def test_the_credibility_play_is_a_point_of_the_ball_chosen_before_the_row(monkeypatch):
    x, y, _ = draw("logistic", [20] * 12)
    learned = played("auto", *setting_of("logistic", x, y, [20] * 12, 0.3))[0].final
    state = learned | {"share": np.ones(1)}
    problem, task, optima = setting_of("logistic", x[:20], y[:20], [20], 0.3)
    runner, thetas = plays(monkeypatch, problem, task, optima, state=state)
    runner.final = state
    for n in range(20):
        theta = runner.adapt(task._replace(sizes=np.array([n])), np.zeros(1, int), "mean")
        assert np.linalg.norm(theta) == pytest.approx(0.3, rel=1e-9)
        np.testing.assert_allclose(thetas[n].ravel(), theta[0], atol=1e-12)


@pytest.mark.parametrize("domain", ["ball", "box"])
def test_it_cannot_gain_by_leaving_the_domain(domain):
    """One point of the edge is best for every row, so no regret can be negative."""
    columns = table(np.ones((200, 2)), np.full(200, 9.0), np.arange(20).repeat(10))
    report = run(columns, "squared", ["auto"], {"scale": "none"}, domain={"type": domain})
    assert curve(report, "auto").min() > -1e-9
    assert curve(report, "auto")[0, -1] < 1e-6


@pytest.mark.compiled
def test_absolute_loss_shrugs_off_wild_targets():
    x, y, task = draw("squared", [30] * 60)
    wild = y + 40 * np.random.default_rng(1).normal(size=len(y)) * (np.arange(len(y)) % 15 == 7)
    errors, clean = {}, table(x, y, task)
    for loss in ("absolute", "squared"):
        report = run(table(x[:900], wild[:900], task[:900]), loss, ["auto"])
        model = ftml.load(report.runs("auto").outcomes[0].model)
        adapted = model.adapt(table(x[900:], wild[900:], task[900:]))
        errors[loss] = np.abs(adapted.predict(clean) - y)[900:].mean()
    assert errors["absolute"] < errors["squared"] / 2


@pytest.mark.compiled
def test_many_classes_with_one_parameter_cost_no_more_than_pooling():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 4))
    y = (x @ random.normal(0, 2, (4, 8)) + random.gumbel(size=(3000, 8))).argmax(1)
    report = run(table(x, y, np.arange(150).repeat(20)), "logistic", ["auto", "pooled"])
    assert curve(report, "auto").mean() < 1.02 * curve(report, "pooled").mean()


def test_training_may_see_only_one_class():
    x, _, task = draw("logistic", [4] * 5)
    columns, data = table(x, np.where(np.arange(20) == 7, "v", "u"), task), {"shuffle": False}
    report = run(columns, "logistic", ["auto"], data, evaluate={"shots": 1})
    assert (curve(report, "auto") == 0).all()


class Sigmoids(Loss):
    """`ova_logistic` as a plug-in that gives only its slope."""

    type: Literal["sigmoids"]
    classifies, floor = True, 0
    evaluate, bounds = OneVersusAllLogistic.evaluate, OneVersusAllLogistic.bounds


def test_a_plug_in_loss_is_observed_by_its_slope_and_curvature():
    x, y, _ = draw("ova_logistic", SIZES)
    chunks = (setting_of(loss, x, y, SIZES, 2) for loss in ("sigmoids", "ova_logistic"))
    np.testing.assert_allclose(*(played("auto", *chunk)[1]["loss"] for chunk in chunks), rtol=1e-6)


AWKWARD = {
    "no noise": lambda x, y, task: (x, x.sum(1) + task, task),
    "constant target": lambda x, y, task: (x, 0 * y + 3, task),
    "constant in each task": lambda x, y, task: (x, task * 1.0, task),
    "one row a task": lambda x, y, task: (x, y, np.arange(len(y))),
    "one task": lambda x, y, task: (x, x.sum(1) + y / 9, 0 * task),
    "collinear": lambda x, y, task: (np.c_[x, x, x.sum(1)], y, task),
    "zero rows": lambda x, y, task: (x * (task > 1)[:, None], y, task),
    "wide": lambda x, y, task: (
        np.c_[x, np.random.default_rng(0).normal(size=(len(x), 60))],
        y,
        task,
    ),
    "odd units": lambda x, y, task: (x * [1e4, 1, 1e-4], y, task),
}


@pytest.mark.compiled
@pytest.mark.parametrize("scale", ["auto", "none"])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_do_no_worse_than_learning_each_task_alone(case, scale):
    columns = table(*AWKWARD[case](*draw("squared", [12] * 30)))
    report = run(columns, "squared", ["auto", "single_task"], {"scale": scale})
    assert curve(report, "auto").mean() <= 1.1 * curve(report, "single_task").mean() + 1e-9


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_a_file_of_the_online_prior_holds_none_of_the_training_rows(loss):
    def shapes(tasks):
        report = run(table(*draw(loss, [3] * tasks)), loss, ["auto"], {"scale": "none"})
        arrays = tensorfile.unpack(report.runs("auto").outcomes[0].model)[1]
        return {name: array.shape for name, array in arrays.items()}

    assert shapes(5) == shapes(11)


def test_a_ball_leaves_a_point_inside_it_as_it_is_at_every_default_radius():
    """`auto` takes any change for a sign that the ball is too tight for its mean."""
    for width in range(1, 101):
        point = np.full((1, width), 0.3)
        problem_of("squared", "ball", AMPLE * width**0.5, 1, width, 1).domain.project(point)
        assert (point == 0.3).all(), width
