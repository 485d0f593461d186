"""Condensing a finished task must keep its likelihood, however collinear its rows are."""

import numpy as np
import pytest

from tests.convex.runs import draw, played, setting_of

pytestmark = pytest.mark.compiled


@pytest.mark.parametrize("features", [8, 53, 120])
def test_rows_of_low_rank_keep_their_gram_matrix(features):
    rng, count, rows = np.random.default_rng(features), 40, features + 5
    rank = features // 5 + 1
    mixing = rng.normal(size=(count, rank, features))
    mixing[..., 1:rank] = mixing[..., :1] + 1e-4 * mixing[..., 1:rank]
    x, y = rng.normal(size=(count, rows, rank)) @ mixing, rng.normal(size=(count, rows))
    setting = setting_of("squared", x.reshape(-1, features), y.ravel(), [rows] * count, 1)

    sketch = played("auto", *setting, seeds=count)[0].named()["kept"][:, 0, 0, :, : features + 1]

    whole = np.dstack([x, y])
    np.testing.assert_allclose(sketch.mT @ sketch, whole.mT @ whole, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_run_goes_on_with_tasks_longer_than_any_so_far(loss):
    """Held-out tasks may be, and their sketches then take another form."""
    x, y, _ = draw(loss, sizes := [2, 1, 2, 2, 9, 7, 8], features=6)
    earlier = played("auto", *setting_of(loss, x, y, sizes[:4], 0.5))[0]
    later = setting_of(loss, x[7:], y[7:], sizes[4:], 0.5)
    whole = played("auto", *setting_of(loss, x, y, sizes, 0.5))[1]
    resumed = played("auto", *later, earlier=earlier)[1]
    np.testing.assert_allclose(resumed["loss"], whole["loss"][4:], rtol=1e-9)
