import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ftml.results.statistics import summarise, thin


@given(st.integers(2, 200), st.integers(0, 2**32 - 1), st.sampled_from([0.0, 1e6]))
def test_intervals_match_scipy(seeds, seed, offset):
    values = offset + np.random.default_rng(seed).standard_normal((seeds, 7))
    low, high = stats.t.interval(0.95, seeds - 1, values.mean(0), stats.sem(values))
    summary = summarise(values)
    assert summary.n.tolist() == [seeds] * 7
    np.testing.assert_allclose([summary.ci_low, summary.ci_high], [low, high], 1e-12, 1e-12)


def test_each_point_rests_on_the_seeds_that_reached_it():
    nan = np.nan
    summary = summarise([[1, 1, 1, nan], [2, 3, nan, nan], [6, nan, nan, nan]]).plain()
    assert summary["n"] == [3, 2, 1, 0]
    assert summary["mean"] == [3, 2, 1, None]
    expected = [stats.ttest_1samp(v, 0).confidence_interval().low for v in ([1, 2, 6], [1, 3])]
    assert summary["ci_low"] == [*map(pytest.approx, expected), None, None]


def test_one_seed_has_no_interval_and_equal_seeds_have_an_empty_one():
    assert summarise([2.5]).plain() == {"n": 1, "mean": 2.5, "ci_low": None, "ci_high": None}
    assert summarise([2.5] * 3).plain() == {"n": 3, "mean": 2.5, "ci_low": 2.5, "ci_high": 2.5}
    assert summarise([]).plain() == {"n": 0, "mean": None, "ci_low": None, "ci_high": None}


@given(st.integers(1, 5000), st.integers(1, 600))
def test_thinning_keeps_the_last_point_and_the_order(length, max_points):
    kept = thin(length, max_points)
    assert len(kept) == min(length, max_points)
    assert kept[-1] == length - 1
    assert (np.diff(kept) > 0).all()
    assert max_points == 1 or kept[0] == 0
