"""The frozen baselines, and `step_scale`."""

import numpy as np
import pytest

import ftml
from tests.convex.problems import METHODS, curve, final, table, table_spec

RANDOM = np.random.default_rng(0)
TASKS = [(x, x @ RANDOM.normal([0.5, -0.3], 0.2)) for x in RANDOM.normal(size=(5, 6, 2))]
ADVERSARY = {"kind": "regret", "data": {"adversary": {"tasks": 6, "features": 3}}}


def run(methods, **more):
    more = {"lipschitz": 4, "data": {"shuffle": False}} | more
    return ftml.run(table_spec("squared", "ball", 2, methods, **more), table(TASKS))


def test_the_frozen_baselines_play_the_centre_and_the_optima_s_mean():
    report = run(["frozen", "frozen_omniscient"])
    mean = np.mean([np.linalg.lstsq(*task)[0] for task in TASKS], 0)
    for runs, theta in zip(report.groups, (0 * mean, mean), strict=True):
        expected = [((x @ theta - y) ** 2).sum() / 2 for x, y in TASKS]
        assert curve(runs, "regret")[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "evaluate", [{}, {"adapt": "last"}, {"adapt": "regularised"}, {"state": "drawn"}]
)
def test_they_never_adapt_to_a_held_out_task(evaluate):
    still = [{"type": name, "step_scale": 1e-12} for name in ("single_task", "omniscient")]
    report = run(["frozen", "frozen_omniscient", *still], evaluate=evaluate | {"shots": 3})
    losses = [final(runs, "test_loss")[0] for runs in report.groups]
    assert losses[:2] == pytest.approx(losses[2:])


def test_step_scale_multiplies_the_step_as_a_smaller_g_would():
    scaled = run([{"type": name, "step_scale": 0.25} for name in METHODS])
    for one, other in zip(scaled.groups, run(METHODS, lipschitz=16).groups, strict=True):
        for name in ("step_size", "regret", "regret_bound"):
            assert curve(one, name) == pytest.approx(curve(other, name))


def test_the_theorem_s_bounds_hold_at_any_step_scale():
    told = {"type": "fal", "guess": 0.2, "growth": 1}
    methods = [told | {"label": str(scale), "step_scale": scale} for scale in (0.01, 1, 30)]
    report = ftml.run(ADVERSARY | {"methods": [*methods, "frozen", "frozen_omniscient"]})
    for runs in report.groups:
        assert final(runs, "task_averaged_regret") >= final(runs, "lower_bound") - 1e-9
    bounds = [final(runs, "upper_bound") for runs in report.groups[:3]]
    assert bounds[0] > bounds[1]
    for runs, bound in zip(report.groups, bounds, strict=False):
        assert final(runs, "task_averaged_regret") <= bound
