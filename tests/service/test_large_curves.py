"""The means of large curves, which are combined from each chunk's moments."""

import numpy as np
import pytest
import sqlalchemy as sa
from scipy import stats

from ftml.runtime.progress import CurveChunk
from ftml.service import curves, saving
from ftml.service.db import schema
from ftml.service.partial_results import PartialResults
from ftml.service.queries import CurveQuery
from ftml.service.submission import submit
from tests.service.scenes import PROVENANCE, claim, outcomes, spec

X = np.arange(1, 3001)
# Rows and columns: two chunks with stored moments, and two that have too few seeds or values.
PARTS = [np.s_[:30, :1000], np.s_[:30, 1000:2900], np.s_[:30, 2900:], np.s_[30:40, :]]


def mean_of(service, values, failing=(), max_points=None):
    experiment, held = submit(service, spec(methods=["fal"], seeds=40)), claim(service)
    assert len(held.spec["seeds"]) == 40
    chunks = [CurveChunk("fal", "regret", range(40)[r], X[c], values[r, c]) for r, c in PARTS]
    ended = outcomes(held, [("fal", seed) for seed in failing])
    saving.save(service, held, PartialResults(1.0, chunks, ended, None), PROVENANCE)
    with service.database.read() as connection:
        assert connection.scalar(sa.select(sa.func.count(schema.curves.c.moments))) == 2
    (curve,) = curves.page(service, experiment, CurveQuery(max_points=max_points)).items
    return curve


@pytest.mark.parametrize(("failing", "max_points"), [((), None), ((3,), None), ((35,), 40)])
def test_they_are_those_of_the_seeds_that_succeeded(service, failing, max_points):
    values = np.random.default_rng(0).normal(1000, 1, (40, len(X))).astype(np.float32)
    curve = mean_of(service, values, failing, max_points)
    counted = np.delete(values, failing, axis=0)[:, np.array(curve.x) - 1].astype(float)
    low, high = stats.ttest_1samp(counted, 0).confidence_interval()
    assert (curve.n, len(curve.x)) == (len(counted), max_points or len(X))
    expected = [counted.mean(0), low, high]
    np.testing.assert_allclose([curve.mean, curve.ci_low, curve.ci_high], expected, rtol=1e-14)


def test_seeds_that_are_all_alike_get_no_band(service):
    curve = mean_of(service, np.tile(1 / X, (40, 1)))
    np.testing.assert_allclose(curve.mean, 1 / X, rtol=1e-14)
    assert {*curve.ci_low, *curve.ci_high} == {None}
