"""The contract: the built-in parts and the example's keep it, and each way of breaking it shows."""

import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pytest

import ftml
from ftml.convex import Generator, Geometry, Loss, MetaLearner
from ftml.convex.arithmetic import add, flat, norm, scale, where
from ftml.convex.geometries import Ball
from ftml.errors import InputError
from ftml.testing import check, verify
from tests.convex import oracles
from tests.convex.problems import built_in, curve, final, random_task, solved, synthetic_spec

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"
sys.path.append(str(EXAMPLE))
from ftml_example.convex import Huber, Seasons, Trend  # noqa: E402

ROLES = "method", "loss", "geometry", "generator"
BUILT_IN = list(dict.fromkeys(cls for role in ROLES for cls in built_in(role).values()))


class Positive(Geometry):
    """The part of the ball where no entry is negative."""

    type: Literal["positive"]

    def furthest(self):
        return self.size

    def project(self, theta):
        for j in range(theta.size):
            flat(theta)[j] = max(flat(theta)[j], 0)
        scale(theta, self.size / max(norm(theta), self.size))

    def extreme(self, gradient, theta):
        for j in range(theta.size):
            flat(theta)[j] = max(-flat(gradient)[j], 0)
        scale(theta, where(norm(theta) > 0, self.size / norm(theta), 0))


@pytest.mark.parametrize("cls", [*BUILT_IN, Huber, Seasons, Positive], ids=lambda cls: cls.__name__)
def test_it_keeps_the_contract(cls):
    assert len(check(cls)) >= 2
    verify(cls)


@pytest.mark.compiled
def test_the_examples_method_keeps_it_compiled_and_runs_in_vectors():
    findings = check(Trend, level=0.4)
    assert [finding.problem for finding in findings] == [None] * 6
    assert "several seeds run at once" in [finding.remark for finding in findings]


class Base(MetaLearner):
    def begin_task(self, rows):
        self.within.restart(self.phi, 0.1, rows)


class Forgets(Base):
    type: Literal["forgets"]

    def begin_task(self, rows):
        self.within.restart(self.phi, 0.1 / (1 + self.within.gradients), rows)


class Strays(Base):
    type: Literal["strays"]

    def end_task(self, rows, optimum):
        add(self.phi, 1, optimum)


class Unseeded(Base):
    type: Literal["unseeded"]

    def start(self):
        self.phi = np.random.default_rng().normal(0, 0.1, self.phi.shape)


class Overruns(Base):
    type: Literal["overruns"]

    def end_task(self, rows, optimum):
        self.phi[0, self.features] = 0


class Lopsided(Huber):
    type: Literal["lopsided"]

    def evaluate(self, z, y, slope):
        slope[0] = z[0] - y
        return (z[0] - y) ** 2


class Cubic(Loss):
    type: Literal["cubic"]

    def evaluate(self, z, y, slope):
        slope[0] = 3 * z[0] ** 2
        return z[0] ** 3


class Radial(Ball):
    """Scales a point into a box, which is not the nearest point of it."""

    type: Literal["radial"]

    def project(self, theta):
        theta /= max(1, np.abs(theta).max())


class Loose(Generator):
    type: Literal["loose"]

    def draw(self, request):
        shape = self.tasks, request.rows
        return np.random.default_rng().random((*shape, self.features)), np.zeros(shape)


@pytest.mark.parametrize(
    ("cls", "broken"),
    [
        (Forgets, "resumes exactly"),
        (Strays, "runs as plain Python"),
        (Unseeded, "ignores other seeds"),
        (Overruns, "runs as plain Python"),
        (Lopsided, "slope matches value"),
        (Cubic, "is convex"),
        (Radial, "projection is a projection"),
        (Loose, "a seed fixes its tasks"),
    ],
)
def test_a_breach_is_named(cls, broken, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises(AssertionError, match=f"\n{broken}: "):
        verify(cls)


def test_a_plug_ins_loss_and_geometry_have_the_optimum_that_cvxpy_finds():
    x, y = random_task(np.random.default_rng(0), "squared", 30, 4)
    theta = oracles.cp.Variable(4, nonneg=True)
    losses = oracles.cp.sum(oracles.cp.huber(x @ theta - y, 1)) / 2
    oracles.cp.Problem(oracles.cp.Minimize(losses), [oracles.cp.norm(theta) <= 0.1]).solve()
    assert solved("huber", "positive", 0.1, x, y)[0] == pytest.approx(theta.value, abs=1e-4)


@pytest.mark.compiled
def test_following_the_trend_beats_averaging_where_optima_drift():
    report = ftml.run(EXAMPLE / "trend.yaml")
    trend, fal = (final(report.runs(name), "task_averaged_regret") for name in ("trend", "fal"))
    assert (trend < fal / 3).all()


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_optima_drift_by_the_chosen_distance(loss):
    spec = synthetic_spec(["strawman"], tasks=9, diameter=0, loss=loss)
    spec["data"]["synthetic"]["drift"] = 0.3
    assert curve(ftml.run(spec).runs("strawman"), "distance")[0, 1:] == pytest.approx(0.3, abs=1e-4)


def test_optima_form_the_chosen_number_of_clusters():
    spec = synthetic_spec(["strawman"], 6, 90, 20, diameter=0.05)
    spec["data"]["synthetic"]["clusters"] = 3
    steps = curve(ftml.run(spec).runs("strawman"), "distance")[0, 1:]
    assert ((steps <= 0.0501) | (steps > 1)).all()
    assert (steps < 1).mean() == pytest.approx(1 / 3, abs=0.12)


def test_a_generator_that_draws_the_wrong_shape_is_told_so():
    class Short(Generator):
        type: Literal["short"]

        def draw(self, request):
            return np.zeros((2, 2, 2)), np.zeros((2, 2))

    spec = {"kind": "regret", "data": {"synthetic": {"type": "short"}}, "methods": ["fal"]}
    with pytest.raises(InputError, match="drew the shapes"):
        ftml.run(spec)


@pytest.mark.compiled
def test_a_plug_in_copy_of_fal_gives_its_results():
    report = ftml.run(synthetic_spec(["fal", "my_fal"], seeds=8, evaluate={}))
    ours, theirs = report.groups
    for metric in ("regret", "regret_bound", "guess", "distance"):
        assert curve(theirs, metric) == pytest.approx(curve(ours, metric), rel=1e-6)
    assert final(theirs, "test_loss") == pytest.approx(final(ours, "test_loss"), rel=1e-6)
