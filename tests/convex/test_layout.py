"""The shortcuts for speed, each beside the plain call that it stands for."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from ftml import tensorfile
from ftml.convex.guarantees import spread
from ftml.convex.layout import even_slices, lanes_first, lanes_last


@given(
    shape=st.lists(st.integers(1, 20), min_size=2, max_size=4),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    strided=st.booleans(),
)
def test_lanes_move_as_movedim_moves_them(shape, dtype, strided):
    values = torch.arange(np.prod(shape), dtype=dtype).view(shape)
    values = values.mT if strided else values
    assert torch.equal(lanes_last(values), values.movedim(0, -1))
    assert torch.equal(lanes_first(values), values.movedim(-1, 0))


@given(count=st.integers(1, 300), most=st.integers(1, 40))
def test_even_slices_cover_a_range_in_the_fewest_parts(count, most):
    parts = [range(count)[part] for part in even_slices(count, most)]
    assert [index for part in parts for index in part] == list(range(count))
    assert max(map(len, parts)) <= most
    assert len(parts) == -(-count // most)


@pytest.mark.parametrize("tasks", [1, 2, 170, 1500])
def test_the_diameter_is_the_greatest_distance(tasks):
    points = np.random.default_rng(tasks).normal(5, 1, (3, tasks, 2, 4))
    expected = [pdist(seed.reshape(tasks, -1)).max(initial=0) for seed in points]
    assert spread(torch.tensor(points)).diameter.tolist() == pytest.approx(expected)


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
