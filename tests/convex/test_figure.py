"""The paper's figure, regret against rows per task, on generated tasks that resemble its own."""

import numpy as np
import pytest

import ftml
from tests.convex.problems import table, table_spec

pytestmark = pytest.mark.compiled

METHODS = ["single_task", "strawman", "fal", "fli_last", "omniscient"]
SIZES = [4, 16, 64]


def related_tasks(tasks=200, rows=64, features=20, classes=4):
    """Rows of unit length, each near its class's centre. Each task shifts the centres a little."""
    random = np.random.default_rng(0)
    shared = random.normal(size=(classes, features))
    for _ in range(tasks):
        centres, y = shared + 0.3 * random.normal(size=shared.shape), np.arange(rows) % classes
        x = centres[y] + 0.3 * random.normal(size=(rows, features))
        yield x / np.linalg.norm(x, axis=1, keepdims=True), y


@pytest.fixture(scope="module")
def regret():
    """Each method's mean regret at each size."""
    sweep = {"data.samples_per_task": SIZES}
    spec = table_spec("logistic", "ball", 1, METHODS, lipschitz=1, seeds=8, sweep=sweep)
    items = ftml.run(spec, table(list(related_tasks()))).results().items
    found = {
        (item.method, *item.point.values()): item.mean
        for item in items
        if item.metric == "task_averaged_regret"
    }
    return {method: np.array([found[method, size] for size in SIZES]) for method in METHODS}


def test_learning_where_to_start_halves_the_regret_of_learning_each_task_alone(regret):
    for method in ("fal", "fli_last"):
        assert (regret[method] < regret["single_task"] / 2).all()


def test_the_mean_of_the_optima_is_a_better_start_than_the_last_one(regret):
    assert (regret["fal"] < regret["strawman"]).all()
    assert (regret["strawman"] < regret["single_task"]).all()


def test_fal_comes_close_to_the_start_that_is_best_in_hindsight(regret):
    gain = regret["single_task"] - regret["omniscient"]
    assert (regret["omniscient"] < regret["fal"]).all()
    assert (regret["fal"] < regret["omniscient"] + gain / 10).all()


def test_the_last_iterate_serves_nearly_as_well_as_the_optimum(regret):
    assert regret["fli_last"] == pytest.approx(regret["fal"], rel=0.2)


def test_regret_grows_with_the_rows_but_no_faster_than_their_root(regret):
    for values in regret.values():
        growth = values[1:] / values[:-1]
        assert ((growth > 1) & (growth < 2)).all()
