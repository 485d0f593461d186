"""`linalg`, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ftml.convex import linalg
from ftml.convex.spectrum import Spectrum
from tests.convex.test_adaptive_rates import nearest

SIZES, SEEDS = st.integers(1, 13), st.integers(0, 999)
SPECTRA = {
    "any sign": lambda random, n: random.normal(size=n),
    "repeated": lambda random, n: random.integers(-1, 2, n).astype(float),
    "graded": lambda random, n: 10 ** random.uniform(-20, 0, n),
    "zero": lambda random, n: np.zeros(n),
}


def wide(matrix):
    return np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % 8)])


@settings(max_examples=120)
@given(SIZES, SEEDS, st.sampled_from([*SPECTRA]), st.sampled_from([1e-48, 1, 1e48]))
@np.errstate(all="ignore")
def test_a_symmetric_matrix_is_diagonalised(n, seed, spectrum, unit):
    random, found = np.random.default_rng(seed), Spectrum(n)
    axes, plain = np.eye(n), random.integers(n) * (seed % 2)  # Half are diagonal in part.
    axes[plain:, plain:] = np.linalg.qr(random.normal(size=(n - plain, n - plain)))[0]
    matrix = axes * SPECTRA[spectrum](random, n) @ axes.T
    found.matrix = wide(unit * matrix)
    found.reflect()
    found.rotate()
    values, rows = found.values, found.vectors
    np.testing.assert_allclose(np.sort(values) / unit, np.linalg.eigvalsh(matrix), atol=1e-13)
    np.testing.assert_allclose(rows @ rows.T, np.eye(n), atol=1e-13)
    np.testing.assert_allclose((rows.T * values @ rows)[:n, :n] / unit, matrix, atol=1e-13)


@given(SIZES, SEEDS)
def test_products_and_factors(n, seed):
    a = np.random.default_rng(seed).normal(size=(n, n + 3))
    matrix, root = linalg.room(n, n), linalg.room(n, n)
    linalg.multiply(matrix, a, wide(a.T), linalg.SYMMETRIC)
    linalg.mirror(matrix)
    np.testing.assert_allclose(matrix, wide(a @ a.T), atol=1e-12)
    linalg.inverse_root(root, matrix.copy())
    np.testing.assert_allclose((root.T @ root)[:n, :n] @ a @ a.T, np.eye(n), atol=1e-10)
    linalg.factor(matrix)
    np.testing.assert_allclose(matrix, wide(np.linalg.cholesky(a @ a.T).T), atol=1e-10)
    linalg.transpose(root, matrix)
    np.testing.assert_array_equal(root[:, :n], matrix[:, :n].T)


@given(SIZES, SEEDS, st.sampled_from([0.01, 1, 100]))
def test_the_projection_is_the_nearest_point_in_the_rates_norm(n, seed, radius):
    random = np.random.default_rng(seed)
    theta, rates = random.normal(size=n), 10 ** random.uniform(-4, 4, n)
    expected = nearest(theta.copy(), np.diag(1 / rates), radius)
    linalg.project(theta, rates, radius, np.empty(n))
    assert theta == pytest.approx(expected, abs=1e-7 * radius)
