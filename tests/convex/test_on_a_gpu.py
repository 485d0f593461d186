"""The CUDA kernels on a real card, against the same source run as plain Python."""

from typing import Literal

import numpy as np
import pytest

import ftml
from ftml.convex import Method
from ftml.convex.arithmetic import flat
from ftml.convex.state import scratch
from tests.convex.gpu_cases import CASES, learning, spec_of
from tests.convex.problems import SETTINGS, curve, random_task, synthetic_spec, table, table_spec

pytestmark = [
    pytest.mark.compiled,
    pytest.mark.cuda,
    pytest.mark.skipif("not __import__('torch').cuda.is_available()", reason="no CUDA device"),
]


@pytest.fixture
def launching(monkeypatch):
    from ftml.convex.compile.gpu import launching

    monkeypatch.setattr(launching, "loaded", {})
    return launching


@pytest.fixture
def agree(launching, monkeypatch):
    def check(spec, data=None):
        (gpu,) = ftml.run(spec, data, device="cuda").groups
        assert launching.loaded
        assert [kernel for kernel in launching.loaded.values() if isinstance(kernel, str)] == []
        with monkeypatch.context() as patch:
            patch.setenv("NUMBA_DISABLE_JIT", "1")
            (cpu,) = ftml.run(spec, data, device="cpu").groups
        assert curve(gpu, "regret") == pytest.approx(curve(cpu, "regret"), rel=1e-4, abs=1e-4)
        for seed, outcome in cpu.outcomes.items():
            assert gpu.outcomes[seed].metrics == pytest.approx(outcome.metrics, rel=1e-4, abs=1e-4)

    return check


@pytest.mark.parametrize(("loss", "domain", "method", "_"), CASES)
def test_every_method_agrees_with_the_cpu(loss, domain, method, _, agree):
    agree(spec_of(loss, domain, method, 4, 6, 35, seeds=2))


@pytest.mark.parametrize(("loss", "domain"), SETTINGS)
def test_every_solver_agrees_in_narrow_groups(loss, domain, agree, launching, monkeypatch):
    """The tasks are unequal, so the groups of one warp go different ways."""
    monkeypatch.setattr(launching, "NARROW_LANES", 1)
    random = np.random.default_rng(0)
    tasks = [random_task(random, loss, rows, 11) for rows in (3, 1, 14, 5, 2)]
    methods = [learning("fal", "ftrl")]
    agree(table_spec(loss, domain, 1, methods, seeds=3, lipschitz=5), table(tasks))


@pytest.mark.parametrize("features", [3_000, 30_000])
def test_lanes_that_fill_the_chip_or_do_not_fit_it(features, agree):
    agree(synthetic_spec(["fal"], 2, 2, features, loss="linear", domain={"type": "simplex"}))


def test_a_seed_does_not_depend_on_its_neighbours():
    """So many seeds run in narrow groups, and each group solves many of their tasks."""
    spec = synthetic_spec(["fal"], tasks=30)
    many, few = (ftml.run(spec | {"seeds": n}, device="cuda").groups[0] for n in (700, [699, 5]))
    assert curve(many, "regret")[[5, 699]] == pytest.approx(curve(few, "regret"), abs=1e-5)


class Rolling(Method):
    """Each write is read at once, so a thread that ran ahead of its group would show."""

    type: Literal["rolling"]
    push: float = 0.0

    def start(self):
        self.theta = scratch(*self.phi.shape)

    def play(self, x):
        return self.theta

    def learn(self, x, y, slope):
        theta = flat(self.theta)
        for j in range(len(theta)):
            theta[j] += 0.5 * theta[j - 1] - 0.1 * slope[j % len(slope)] * x[j % len(x)]
        self.domain.project(self.theta)
        theta[0] += self.push


def test_a_plug_in_with_plain_loops_agrees_with_the_cpu(agree):
    agree(synthetic_spec(["rolling"], features=37, seeds=3))


def test_a_play_outside_the_domain_is_reported():
    with pytest.raises(Exception, match="outside the domain"):
        ftml.run(synthetic_spec([{"type": "rolling", "push": 5}]), device="cuda")


def test_a_run_that_overflows_fails_alone():
    random, methods = np.random.default_rng(0), [{"type": "fal", "guess": 1e12}, "maml"]
    tasks = [(1e70 * x, y) for x, y in (random_task(random, "squared", 5, 4) for _ in range(4))]
    spec = table_spec("squared", "ball", 1e3, methods, lipschitz=1e-12)
    report = ftml.run(spec, table(tasks), device="cuda")
    assert "not finite" in report.runs("fal").outcomes[0].error
    assert report.runs("maml").succeeded == [0]
