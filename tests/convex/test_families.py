"""What every method and loss owes, taken from the tables that name them."""

import numpy as np
import pytest

import ftml
from ftml.convex import engine
from ftml.convex.families import FAMILIES
from ftml.convex.losses import LOSSES
from ftml.specs.regret import KINKED_LOSSES
from tests.convex.problems import curve, random_task, synthetic_spec, table, table_spec


@pytest.mark.parametrize("method", FAMILIES)
def test_neither_other_seeds_nor_spans_change_a_run(method, monkeypatch):
    spec = synthetic_spec([method], tasks=12, precision="float64")
    together = curve(ftml.run(spec | {"seeds": [4, 9]}).runs(method), "regret")
    monkeypatch.setitem(engine.SPAN_PARAMETERS, "cpu", 100)
    alone = curve(ftml.run(spec | {"seeds": [9]}).runs(method), "regret")
    assert alone[0] == pytest.approx(together[1], abs=1e-7)


@pytest.mark.parametrize("method", [name for name in FAMILIES if name != "omniscient"])
def test_later_tasks_do_not_reach_earlier_plays(method):
    random = np.random.default_rng(0)
    tasks = [random_task(random, "logistic", 6, 4) for _ in range(12)]
    changed = tasks[:8] + [(x, (y + 1) % 3) for x, y in tasks[8:]]
    spec = table_spec("logistic", "ball", 2, [method], data={"shuffle": False})
    one, other = (curve(ftml.run(spec, table(t)).runs(method), "regret") for t in (tasks, changed))
    assert one[:, :8] == pytest.approx(other[:, :8], abs=1e-7)
    assert method == "single_task" or not np.allclose(one[:, 8:], other[:, 8:])


def test_the_specs_know_which_losses_have_kinks():
    assert set(KINKED_LOSSES) == {name for name, loss in LOSSES.items() if not loss.smooth}
