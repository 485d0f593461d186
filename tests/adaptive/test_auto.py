"""The parts of `auto` against plain Bayes, and the whole on awkward tables."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp

import ftml
from ftml import tensorfile
from ftml.convex.adaptive import auto, credibility, kalman
from ftml.convex.adaptive.likelihood import LIKELIHOODS
from ftml.convex.adaptive.tiles import Chunk
from ftml.convex.geometry import AMPLE, Ball
from ftml.convex.losses import Logistic, Squared
from ftml.errors import InputError
from ftml.specs.adaptive import Auto
from tests.adaptive.runs import LOSS_NAMES, curve, draw, played, run, span_of, table

AUTO = Auto(type="auto")


def chunk(x, y, start=0):
    return Chunk(
        start, torch.tensor(x)[None], torch.tensor(y)[None], torch.ones(1, len(x)).double()
    )


def prior(outputs):
    random = np.random.default_rng(2)
    root = random.normal(size=(outputs, 3, 3))
    return random.normal(size=(outputs, 3)), root @ root.swapaxes(1, 2) + 0.1 * np.eye(3)


def test_the_filter_gives_the_posterior_mean_before_each_row():
    (x, y, _), (phi, spread) = draw("squared", [11]), prior(1)
    state = torch.tensor(phi[None]), torch.tensor(spread[None]), torch.ones(1)
    parts = chunk(x[:7], y[:7, None]), chunk(x[7:], y[7:, None], 7)
    means = torch.cat([kalman.filter_chunk(LIKELIHOODS[Squared], p, *state) for p in parts], 1)
    precision = np.linalg.inv(spread[0])
    for n in range(11):
        mean = np.linalg.solve(precision + x[:n].T @ x[:n], precision @ phi[0] + x[:n].T @ y[:n])
        np.testing.assert_allclose(means[0, n, 0], mean, atol=1e-10)


@pytest.mark.parametrize("rows", [2, 40])
def test_adapting_finds_the_posterior_mode(rows):
    (x, y, _), (phi, spread) = draw("logistic", [rows]), prior(3)

    def objective(flat):
        theta = flat.reshape(3, 3)
        penalty = np.einsum("ka,kab,kb", theta - phi, np.linalg.inv(spread), theta - phi) / 2
        return penalty + (logsumexp(x @ theta.T, 1) - (x * theta[y]).sum(1)).sum()

    state = torch.tensor(phi[None]), torch.tensor(spread[None]), torch.ones(1)
    theta = kalman.posterior_mode(LIKELIHOODS[Logistic], chunk(x, np.eye(3)[y]), *state)
    assert objective(theta.numpy()) == pytest.approx(minimize(objective, phi.ravel()).fun, abs=0.01)


@pytest.mark.parametrize(("tasks", "shrinkage"), [(150, 0.25), (3000, 0.12)])
def test_it_learns_the_mean_covariance_and_noise_of_the_tasks(tasks, shrinkage):
    """A correlation is shrunk while tasks are few. The longer run outlasts the kept tasks."""
    random, root = np.random.default_rng(0), np.array([[1, 0, 0], [0.8, 0.6, 0], [0, 0, 0]])
    theta = [1, -2, 0.5] + random.normal(size=(tasks, 3)) @ root.T
    x = random.normal(size=(tasks, 10, 3))
    y = (x @ theta[..., None]).ravel() + 0.4 * random.normal(size=tasks * 10)
    problem, span = span_of("squared", x.reshape(-1, 3), y, [10] * tasks, 100.0)
    learned = auto.conclude(problem, AUTO, played(AUTO, problem, span)[0])
    noise, error = float(learned["belief.noise"]), 2.5 / tasks**0.5
    assert noise == pytest.approx(0.4, rel=0.04)
    np.testing.assert_allclose(learned["phi"][0, 0], theta.mean(0), atol=error / 4)
    covariance = learned["belief.covariance"][0, 0] * noise**2
    np.testing.assert_allclose(covariance, np.cov(theta.T), rtol=shrinkage, atol=0.01)


def test_the_credibility_play_is_a_point_of_the_ball_chosen_before_the_row():
    x, y, _ = draw("logistic", [20] * 12)
    state, _ = played(AUTO, *span_of("logistic", x, y, [20] * 12, 0.3))
    belief, likelihood, y = auto.Memory.of(state).credibility, LIKELIHOODS[Logistic], np.eye(3)[y]
    total = torch.zeros(1, 3, 3).double()
    parts = chunk(x[:8], y[:8]), chunk(x[8:20], y[8:20], 8)
    scores = torch.cat(
        [credibility.score_chunk(likelihood, p, belief, total, 0.3) for p in parts], 1
    )
    for n in range(20):
        theta = credibility.fit(likelihood, chunk(x[:n], y[:n]), belief, 0.3)[0].numpy()
        assert np.linalg.norm(theta) == pytest.approx(0.3, rel=1e-9)
        np.testing.assert_allclose(scores[0, n], theta @ x[n], atol=1e-12)


@pytest.mark.parametrize("domain", ["ball", "box"])
def test_it_cannot_gain_by_leaving_the_domain(domain):
    """One point of the edge is best for every row, so no regret can be negative."""
    columns = table(np.ones((200, 2)), np.full(200, 9.0), np.arange(20).repeat(10))
    report = run(columns, "squared", ["auto"], {"scale": "none"}, domain={"type": domain})
    assert curve(report, "auto").min() > -1e-9
    assert curve(report, "auto")[0, -1] < 1e-6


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


def test_many_classes_with_one_parameter_cost_no_more_than_pooling():
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 4))
    y = (x @ random.normal(0, 2, (4, 8)) + random.gumbel(size=(3000, 8))).argmax(1)
    report = run(table(x, y, np.arange(150).repeat(20)), "logistic", ["auto", "pooled"])
    assert curve(report, "auto").mean() < 1.02 * curve(report, "pooled").mean()


def test_training_may_see_only_one_class():
    x, _, task = draw("logistic", [4] * 5)
    columns, data = table(x, np.where(np.arange(20) == 19, "v", "u"), task), {"shuffle": False}
    report = run(columns, "logistic", ["auto"], data, evaluate={"shots": 1})
    assert (curve(report, "auto") == 0).all()


def test_a_loss_without_a_likelihood_is_refused_by_name():
    with pytest.raises(InputError, match="no likelihood for the loss Linear"):
        played(AUTO, *span_of("linear", np.ones((2, 2)), np.zeros(2), [2], 1.0))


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


@pytest.mark.parametrize("scale", ["auto", "none"])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_tables_do_no_worse_than_learning_each_task_alone(case, scale):
    columns = table(*AWKWARD[case](*draw("squared", [12] * 30)))
    report = run(columns, "squared", ["auto", "single_task"], {"scale": scale})
    assert curve(report, "auto").mean() <= 1.1 * curve(report, "single_task").mean() + 1e-9


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_a_model_file_holds_none_of_the_training_rows(loss):
    def shapes(tasks):
        report = run(table(*draw(loss, [3] * tasks)), loss, ["auto"])
        arrays = tensorfile.unpack(report.runs("auto").outcomes[0].model)[1]
        return {name: array.shape for name, array in arrays.items()}

    assert shapes(5) == shapes(11)


def test_a_ball_leaves_a_point_inside_it_as_it_is_at_every_default_radius():
    """`auto` takes any change for a sign that the ball is too tight for its mean."""
    for width in range(1, 101):
        point = torch.full((1, 1, width), 0.3, dtype=torch.float64)
        assert torch.equal(Ball((1, width), AMPLE * width**0.5).project(point), point), width
