"""The mixed model against a dense Gaussian process, statsmodels, SciPy and brute force."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from statsmodels.regression.mixed_linear_model import MixedLM

from ftml.models.mixed.candidates import first_design, with_time
from ftml.models.mixed.evidence import SharedWeights, StackedTasks
from ftml.models.mixed.families import NegativeBinomial, Scores
from ftml.models.mixed.fitting import fit
from ftml.models.mixed.observations import ColumnRoles, Observations
from ftml.models.mixed.stacks import damped_inverses
from ftml.models.mixed.task_scales import TaskScales, student
from ftml.models.mixed.terms import Terms
from ftml.models.mixed.transformations import Transformation, transformations_for
from tests.models.mixed.panels import ORDERED, PLAIN, panel, with_targets


def drift_kernels(process, time):
    """From their definitions, for times that are not before the origin."""
    t = (time - process.origin) / process.span
    gap, step = abs(t[:, None] - t), process.step

    def walks(t):
        low, high = np.minimum(t[:, None], t), np.maximum(t[:, None], t)
        return [low, 3 * (low**2 * high / 2 - low**3 / 6)]

    matern = (1 + gap / step**0.5) * np.exp(-gap / step**0.5)
    fading = [np.exp(-gap / (2 * step)), np.exp(-gap), matern]
    return walks(t + step) + fading + walks((t - 1).clip(0))


def own_covariance(design, tasks, drift, rows):
    z = design(rows.x)[:, design.varying]
    kernels = drift_kernels(design.process, rows.x[:, 0]) if design.process else []
    total = z @ tasks @ z.T + sum(v * k for v, k in zip(drift, kernels, strict=False))
    return total * (rows.task[:, None] == rows.task)


def dense(model, rows, given, shared):
    """The scores' posterior at the other rows. Unless `shared`, the weights do not learn."""
    [posterior], a = model.posteriors, model.design(rows.x)
    own = own_covariance(model.design, posterior.tasks, posterior.drift, rows)
    whole = own + a @ posterior.factor @ posterior.factor.T @ a.T
    noise = np.diag(posterior.noise / rows.weights[given])
    used = whole if shared else own
    gain = np.linalg.solve(used[given][:, given] + noise, used[given][:, ~given]).T
    residual = model.family.transform(rows.y[given]) - a[given] @ posterior.weights
    error = np.zeros((len(gain), len(rows)))
    error[:, ~given], error[:, given] = np.eye(len(gain)), -gain
    variance = np.diag(error @ whole @ error.T + gain @ noise @ gain.T)
    return a[~given] @ posterior.weights + gain @ residual, variance


@pytest.fixture(scope="module", params=[ORDERED, PLAIN], ids=["drift", "plain"])
def model(request):
    """With no scale for each task, so that it is a Gaussian process."""
    return replace(fit(panel()[0], request.param, "gaussian"), task_scales=TaskScales())


@pytest.mark.parametrize("how", ["adapt", "update"])
def test_new_rows_give_the_posterior_of_a_dense_process_however_they_are_split(model, how):
    random, rows = np.random.default_rng(1), panel(6, 14, seed=1, first=100)[0]
    rows = replace(rows, weight=random.uniform(0.5, 2, len(rows)))[random.permutation(len(rows))]
    given, early = random.random((2, len(rows))) < 0.6
    mean, variance = dense(model, rows, given, how == "update")
    for parts in ([given], [given & early, given & ~early]):
        taught = model
        for part in parts:
            taught = getattr(taught, how)(rows[part])
        scores = taught.scores(rows[~given])
        np.testing.assert_allclose(scores.mean[0], mean, atol=1e-8)
        np.testing.assert_allclose(scores.variance[0], variance, rtol=1e-6)
        np.testing.assert_allclose(taught.predict(rows[~given]), model.family.value(mean))


def test_a_task_longer_than_the_neighbours_is_close_to_the_dense_process():
    model = replace(fit(panel(4, 150, drift=0.1)[0], ORDERED, "gaussian"), task_scales=TaskScales())
    rows = panel(1, 700, seed=1, drift=0.1, first=100)[0]
    given = np.random.default_rng(0).random(700) < 0.8
    mean, variance = dense(model, rows, given, False)
    scores = model.adapt(rows[given]).scores(rows[~given])
    assert abs(scores.mean[0] - mean).max() < 0.02 * variance.min() ** 0.5
    np.testing.assert_allclose(scores.variance[0], variance, rtol=0.01)


@pytest.mark.parametrize("columns", [ORDERED, PLAIN], ids=["drift", "plain"])
def test_the_evidence_gives_the_derivatives_of_the_dense_likelihood(columns):
    random, rows = np.random.default_rng(0), panel(8, 9)[0]
    rows = rows[random.random(72) < 0.7]
    design, strength = first_design(
        Terms.fit(rows.x, columns, "identity"), columns, rows, rows, rows.y[:, None]
    )
    design = with_time(design, rows, rows, strength)
    a, root = design(rows.x), random.normal(size=(len(design.varying),) * 2)
    prior, drift = random.uniform(0.1, 1, design.width), random.uniform(0.1, 1, 5)
    weight = random.uniform(0.5, 2, len(rows))

    def likelihood(tasks, drift):
        own = own_covariance(design, tasks, drift, rows) + np.diag(0.3 / weight)
        return stats.multivariate_normal.logpdf(rows.y, cov=a * prior @ a.T + own)

    stacked, tasks = StackedTasks(design, rows), root @ root.T
    stacked.fill(design, design(rows.x, 1))
    evidence = stacked.given(rows.y[:, None], weight, np.ones(8))
    shared = SharedWeights.of(evidence.gram(tasks, drift, 0.3), prior)
    gradient = evidence.gradient(shared.contrast(0), shared.factor)
    turn, move = np.outer(root[0], root[0]) * 1e-6, random.normal(size=5) * 1e-6
    slope = np.vdot(gradient.seen - gradient.expected, turn)
    slope += (gradient.drift_seen - gradient.drift_expected) @ move if design.process else 0
    change = likelihood(tasks + turn, drift + move) - likelihood(tasks - turn, drift - move)
    assert slope == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize(("size", "rank"), [(1, 1), (3, 1), (8, 8)])
def test_many_small_matrices_are_inverted_as_lapack_would(size, rank):
    random = np.random.default_rng(size)
    z, root = random.normal(size=(200, 4, size)), random.normal(size=(size, rank))
    right = np.linalg.inv(0.01 * np.eye(size) + z.mT @ z @ root @ root.T)
    np.testing.assert_allclose(damped_inverses(z.mT @ z, root @ root.T, 0.01), right, atol=1e-7)


def test_the_linear_model_is_statsmodels_reml_in_the_columns_own_units():
    random, task = np.random.default_rng(0), np.arange(25).repeat(8)
    x = np.c_[random.uniform(0, 9, 200), random.integers(3, size=25)[task]]
    own = (random.normal(size=(25, 2)) @ [[25, 1], [0, 6]])[task]
    y = (
        250
        + own[:, 0]
        + (10 + own[:, 1]) * x[:, 0]
        + 30 * (x[:, 1] == 2)
        + random.normal(0, 25, 200)
    )
    found = fit(Observations(x, task, y), ColumnRoles((0, 3)), "gaussian", linear=True).explain()
    fixed = np.c_[np.ones(200), x[:, 0], x[:, 1] == 1, x[:, 1] == 2]
    right = MixedLM(y, fixed, task, fixed[:, :2]).fit(method="bfgs", gtol=1e-8)
    assert found.terms == [(-1, None), (0, None), (1, 1), (1, 2)]
    np.testing.assert_allclose(found.coefficient[0], right.fe_params, rtol=1e-3)
    np.testing.assert_allclose(found.error[0], right.bse_fe, rtol=0.02)
    np.testing.assert_allclose(found.covariance[0, :2, :2], right.cov_re, rtol=0.01, atol=0.2)
    assert found.noise**2 == pytest.approx(right.scale, rel=1e-3)
    effects = [right.random_effects[t] for t in range(25)]
    np.testing.assert_allclose(found.effects[0, :, :2], effects, atol=0.05)


@pytest.mark.parametrize("family", ["classes", "poisson"])
def test_predictions_integrate_over_a_task_as_brute_force_does(family):
    random, task = np.random.default_rng(0), np.arange(150).repeat(8)
    level = 1.2 * random.normal(size=150)[task] - 1
    binary = family == "classes"
    y = random.random(1200) < special.expit(level) if binary else random.poisson(np.exp(level))
    model = fit(Observations(np.zeros((1200, 0)), task, y), ColumnRoles(()), family, 2)
    explained = model.explain()
    assert explained.spread[0, 0] == pytest.approx(1.2, rel=0.2)
    f = explained.coefficient[0, 0] + explained.spread[0, 0] * (u := np.linspace(-6, 6, 2001))
    mean, new = (
        special.expit(f) if binary else np.exp(f),
        Observations(np.zeros((1, 0)), np.array([999])),
    )
    for seen in ([], [0, 0, 0, 0], [1, 0, 1]):
        shape = 0 if binary else model.family.shape
        law = stats.bernoulli(mean) if binary else stats.nbinom(shape, shape / (shape + mean))
        density = stats.norm.pdf(u) * np.prod([law.pmf(value) for value in seen], 0)
        examples = Observations(np.zeros((len(seen), 0)), np.full(len(seen), 999), np.array(seen))
        guess = model.adapt(examples).predict(new).ravel()[-1]
        assert guess == pytest.approx(density @ mean / density.sum(), rel=0.04)


@pytest.mark.parametrize("shape", [1.0, 8.0, 1e6])
@pytest.mark.parametrize("variance", [0.0, 0.3])
def test_quantiles_of_counts_are_those_of_the_mixture(shape, variance):
    scores, u = np.log([0.02, 0.7, 3, 40, 900]), stats.norm.ppf((np.arange(400) + 0.5) / 400)
    means = np.exp(scores[:, None] + variance**0.5 * u)
    law = stats.nbinom(shape, shape / (shape + means))
    family = NegativeBinomial(shape, Transformation("log", 1e-12, 1e6))
    for share in (0.05, 0.95):
        found = family.quantile(Scores(scores[None], np.full((1, 5), variance)), share)[:, None]
        assert (law.cdf(found).mean(1) > share - 0.02).all()
        assert (law.cdf(found - 1).mean(1) < share + 0.02).all()


def test_students_quantiles():
    freedom = np.array([3, 4, 10, 1e12])
    for share in (0.6, 0.95, 0.995):
        np.testing.assert_allclose(student(share, freedom), stats.t.ppf(share, freedom), rtol=0.01)


def test_every_transformation_can_be_undone_and_knows_its_slope():
    y = np.random.default_rng(0).beta(0.8, 0.8, 200)
    points = np.array([-3, 0, 1e-9, 0.3, 0.9, 1, 50])
    assert [transform.link for transform in transformations_for(y)] == [
        "identity",
        "sqrt",
        "log",
        "logit",
    ]
    for transform in transformations_for(y):
        np.testing.assert_allclose(transform.inverse(transform(points)), points, atol=1e-9)
        slopes = (transform(points + 1e-8) - transform(points - 1e-8)) / 2e-8
        assert transform.log_slope(points) == pytest.approx(np.log(slopes).sum(), abs=1e-4)


def test_a_softmax_is_recovered():
    random, (rows, _) = np.random.default_rng(0), panel(60, 40)
    truth = special.softmax(rows.x[:, 1:3] @ [[2, 0, -2, 0], [0, 1, 0, -1]] + [0, 1, 0, -1], 1)
    y = (truth.cumsum(1) < random.random((len(truth), 1))).sum(1)
    guess = fit(with_targets(rows, y), PLAIN, "classes", 4).forget().predict(rows)
    assert special.rel_entr(truth, guess).sum(1).mean() < 0.01
