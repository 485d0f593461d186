"""The compiled loop against NumPy itself, and a model's formula against its design matrix."""

from dataclasses import replace

import numpy as np
import pytest

from ftml.models import fusion
from ftml.models.formula import RowTasks
from ftml.models.fusion.tracing import Traced, count_below, dot, lookup, summed
from ftml.models.mixed.fitting import fit
from tests.models.mixed.panels import ORDERED, panel, with_targets

TABLE = np.random.default_rng(0).normal(size=(2, 3, 5))


@pytest.fixture(autouse=True)
def compile_at_once(monkeypatch):
    monkeypatch.setattr(fusion, "FIRST_CELLS", 0)


def every_operation(x, keys):
    sizes = lookup(np.array([2, 0, 4]), keys)
    series = summed(
        lambda j: np.where(j < sizes, lookup(TABLE[0, 0], j + keys) / x[1], 0), sizes, x
    )
    inside = ((x >= -1.5) & (x <= 1.5)).all(0)
    smooth = np.exp(-100 * abs(x[0])) + np.tanh(x[1]) + count_below(np.array([-1, 0.5]), x[0])
    whole = lookup(TABLE[1, 1], x[2].clip(-1, 9).astype(int))
    total = dot(lookup(TABLE, keys), x[np.array([2, 1])]) + series + whole
    return total + np.where(np.isnan(x[0]), 7, smooth) * np.where(inside, 1, 2.0)


@pytest.mark.parametrize("order", ["sorted", "shuffled", "one"])
def test_the_loop_gives_what_numpy_does(order, monkeypatch):
    random, height = np.random.default_rng(0), 1029  # Its last block is shorter than a vector.
    columns = [*random.normal(size=(height, 2)).T, random.integers(-3, 12, height)]
    columns[0][::7] = np.nan
    keys = random.integers(-1, 7, height)
    keys = {"sorted": np.sort(keys), "shuffled": keys, "one": RowTasks.all_of(2, height).keys}[
        order
    ]
    right = every_operation(np.array(columns), keys)
    monkeypatch.setattr(fusion, "BLOCK_CELLS", 1)
    for cells in (np.inf, 0):
        monkeypatch.setattr(fusion, "COMPILED_CELLS", cells)
        np.testing.assert_allclose(fusion.fused(every_operation, columns, keys, 1)[0], right, 1e-12)


def test_compiling_waits_for_enough_work_and_finds_the_same_nans(monkeypatch):
    given = []

    def doubled(x, keys):
        given.append(type(x))
        return 2.0 * x[0]

    for name, value in {"COMPILED_CELLS": 1000, "FIRST_CELLS": 2000, "_given": 0}.items():
        monkeypatch.setattr(fusion, name, value)
    column = np.ones(1001)
    column[[3, 1000]] = np.nan
    for _ in range(2):
        assert fusion.fused(doubled, [column], np.zeros(1001, int), 1)[1].tolist() == [3, 1000]
    assert given == [np.ndarray, Traced]


def test_a_wild_example_is_left_to_the_full_posterior():
    model, examples = fit(panel()[0], ORDERED, "gaussian"), panel(1, 5, seed=1, first=30)[0]
    assert model.means_after(examples)
    examples.x[1, 2] = 1e6
    assert model.means_after(examples) is None


def test_the_mean_is_that_of_the_full_posterior(monkeypatch):
    rows = panel(40, 12)[0]
    time, a, b, _ = rows.x.T
    model = fit(with_targets(rows, rows.y + a * b + time * (b + time / 9)), ORDERED, "gaussian")
    assert {"curve", "trend", "timed", "surface"} <= {block.kind for block in model.design.blocks}

    # Enough new tasks to be solved together, at times before and after those of training.
    random, examples = np.random.default_rng(0), panel(200, 4, seed=1, first=40)[0]
    examples = replace(examples, weight=random.uniform(0.5, 2, 800))[np.arange(800) % 9 > 0]
    examples.x[:, 0] = random.uniform(-5, 20, len(examples))
    asked = panel(250, 4, seed=2)[0]
    asked.x[:, 0], asked.x[::9, 1], asked.x[::11, 3] = random.uniform(-5, 20, 1000), np.nan, -1
    right = model.family.value(model.adapt(examples).scores(asked).mean[0])
    tasks = RowTasks(np.where(asked.task < 240, asked.task, -1))
    for cells in (np.inf, 0):
        monkeypatch.setattr(fusion, "COMPILED_CELLS", cells)
        found, odd = model.means_after(examples).predict(asked.x.T, tasks)
        np.testing.assert_allclose(found, right, atol=1e-9)
        assert odd.tolist() == list(range(0, 1000, 9))
