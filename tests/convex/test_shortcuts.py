"""The shortcuts for speed, each beside the plain call that it stands for."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from ftml.convex.bounds import spread
from ftml.convex.compile.layout import Memory
from ftml.convex.geometries import Ball
from ftml.convex.losses import Squared
from ftml.convex.problem import Problem
from ftml.convex.state import State
from ftml.convex.tasks import Optima
from ftml.convex.tasks.twister import Twister
from ftml.registry import OneOf
from ftml.runtime import tensorfile
from ftml.runtime.threads import pieces
from tests.convex.problems import built_in


@given(seed=st.integers(0, 2**31 - 1), counts=st.lists(st.integers(1, 70), min_size=1, max_size=5))
def test_generated_tasks_have_the_random_numbers_of_the_first_release(seed, counts):
    ours, theirs = Twister(seed), torch.Generator().manual_seed(seed)
    for count in counts:
        assert ours.normal(count) == pytest.approx(torch.randn(count, generator=theirs), abs=3e-6)
        uniform = torch.rand(count, generator=theirs, dtype=torch.float64)
        assert ours.uniform(count).tolist() == uniform.tolist()
        assert (ours.words(count) % 7).tolist() == torch.randint(
            7, (count,), generator=theirs
        ).tolist()


@given(
    work=st.lists(st.integers(1, 9), max_size=60), budget=st.integers(1, 40), unit=st.integers(1, 4)
)
def test_pieces_cover_the_work_and_keep_to_the_budget(work, budget, unit):
    parts = [range(len(work))[part] for part in pieces(np.array(work), budget, unit)]
    assert [index for part in parts for index in part] == list(range(len(work)))
    assert all(len(part) <= unit or sum(work[i] for i in part) <= budget for part in parts)


@pytest.mark.parametrize("tasks", [1, 2, 170, 1500])
def test_the_diameter_is_the_greatest_distance(tasks):
    points = np.random.default_rng(tasks).normal(5, 1, (3, tasks, 2, 4))
    expected = [pdist(seed.reshape(tasks, -1)).max(initial=0) for seed in points]
    optima = Optima(points.reshape(3 * tasks, -1), None, np.arange(3 * tasks))
    assert spread(optima, 3).diameter.tolist() == pytest.approx(expected)


def test_files_packed_together_equal_files_packed_alone():
    random = np.random.default_rng(0)
    arrays = {
        "z": random.normal(size=(3, 4, 2)).astype(np.float32).transpose(0, 2, 1),
        "a": random.normal(size=(5, 3)).T,
        "count": np.arange(6)[::2],
        "empty": np.zeros((3, 0)),
        "flag": np.array([True, False, True]),
    }
    alone = [tensorfile.pack({"k": 1}, {n: a[i, ...] for n, a in arrays.items()}) for i in range(3)]
    assert tensorfile.pack_each({"k": 1}, arrays) == alone


@pytest.mark.parametrize(
    "method",
    [{"type": name} for name in built_in("method")]
    + [{"type": "aruba", "rate": rate} for rate in ("scalar", "per_entry", "full")]
    + [{"type": "fal", "learner": learner} for learner in ("omd", "ftrl")]
    + [{"type": "pooled", "step": 0.5}],
    ids=str,
)
def test_methods_that_share_a_kernel_differ_only_in_their_state(method):
    def beyond_state(settings):
        started = settings.started(problem, 1.0)
        memory, (numbers, arrays) = Memory(started, 1), State.of(started, 1)
        lane = memory.rows(1, "float64")
        return lane[0][numbers.size :].tolist(), lane[1][arrays.size :].tolist(), lane[2].tolist()

    problem = Problem(Squared(type="squared"), Ball(type="ball", radius=1).sized(1, 3), 4)
    usual = OneOf("method").parse(method)
    halved = {name: value / 2 for name, value in vars(usual).items() if type(value) is float}
    assert beyond_state(usual.model_copy(update=halved)) == beyond_state(usual)
