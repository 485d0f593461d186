"""Condensing a finished task must keep its likelihood, however collinear its rows are."""

import numpy as np
import pytest

from ftml.convex.geometries import Ball
from ftml.convex.losses import Squared
from ftml.convex.methods.auto.sketches import Observer
from ftml.convex.problem import Problem
from ftml.convex.tasks import Tasks


@pytest.mark.parametrize("features", [8, 53, 120])
def test_rows_of_low_rank_keep_their_gram_matrix(features):
    rng, count, rows = np.random.default_rng(features), 40, features + 5
    rank = features // 5 + 1
    mixing = rng.normal(size=(count, rank, features))
    mixing[..., 1:rank] = mixing[..., :1] + 1e-4 * mixing[..., 1:rank]
    x, y = rng.normal(size=(count, rows, rank)) @ mixing, rng.normal(size=(count, rows))
    ball = Ball(type="ball", radius=1.0).sized(1, features)
    observer = Observer(Problem(Squared(type="squared"), ball, rows), compiled=False)
    zero = np.zeros((count, 1, features))

    sketch, rest = observer.sketch(Tasks.of(x, y), zero, zero, np.zeros(count))

    kept, whole = sketch[:, 0].mT @ sketch[:, 0], np.dstack([x, y])
    kept[:, -1, -1] += rest
    np.testing.assert_allclose(kept, whole.mT @ whole, rtol=1e-9, atol=1e-9)
