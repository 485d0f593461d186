"""`linalg`, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ftml.convex import linalg
from tests.convex.test_adaptive_rates import nearest

SIZES, SEEDS = st.integers(1, 13), st.integers(0, 999)
SPECTRA = {
    "any sign": lambda random, n: random.normal(size=n),
    "repeated": lambda random, n: random.integers(-1, 2, n).astype(float),
    "graded": lambda random, n: 10 ** random.uniform(-20, 0, n),
    "zero": lambda random, n: np.zeros(n),
}


@settings(max_examples=120)
@given(SIZES, SEEDS, st.sampled_from([*SPECTRA]), st.sampled_from([1e-48, 1, 1e48]), st.booleans())
@np.errstate(all="ignore")
def test_a_symmetric_matrix_is_diagonalised(n, seed, spectrum, unit, padded):
    random, wide = np.random.default_rng(seed), n + -n % 8 * padded
    axes, plain = np.eye(n), random.integers(n) * (seed % 2)  # Half are diagonal in part.
    axes[plain:, plain:] = np.linalg.qr(random.normal(size=(n - plain, n - plain)))[0]
    matrix = axes * SPECTRA[spectrum](random, n) @ axes.T
    values, rows = np.empty(n), np.eye(n, wide)
    linalg.diagonalise(unit * matrix @ rows, values, rows, random.normal(size=(2, wide)))
    np.testing.assert_allclose(np.sort(values) / unit, np.linalg.eigvalsh(matrix), atol=1e-13)
    np.testing.assert_allclose(rows @ rows.T, np.eye(n), atol=1e-13)
    np.testing.assert_allclose((rows.T * values @ rows)[:n, :n] / unit, matrix, atol=1e-13)


@given(SIZES, SEEDS)
def test_products_and_factors(n, seed):
    random = np.random.default_rng(seed)
    a, matrix = random.normal(size=(n, n + 3)), np.empty((n, n))
    linalg.matmul(matrix, a, a.T.copy())
    np.testing.assert_allclose(matrix, a @ a.T, atol=1e-12)
    linalg.factor(matrix)
    np.testing.assert_allclose(matrix, np.linalg.cholesky(a @ a.T), atol=1e-10)
    lower = matrix.copy()
    linalg.transpose(matrix)
    np.testing.assert_array_equal(matrix, lower.T)


@given(SIZES, SEEDS, st.sampled_from([0.01, 1, 100]))
def test_the_projection_is_the_nearest_point_in_the_rates_norm(n, seed, radius):
    random = np.random.default_rng(seed)
    theta, rates = random.normal(size=n), 10 ** random.uniform(-4, 4, n)
    expected = nearest(theta.copy(), np.diag(1 / rates), radius)
    linalg.project(theta, rates, radius, np.empty(n))
    assert theta == pytest.approx(expected, abs=1e-7 * radius)
