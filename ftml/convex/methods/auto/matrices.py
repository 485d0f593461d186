"""Factorising stacks of symmetric matrices. One that is not finite harms no other."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ftml.convex.arithmetic import Array, add, dot
from ftml.convex.compile.kernels import Kernel
from ftml.convex.compile.lanes import fetch, put
from ftml.convex.linalg import diagonalise, factor, identity
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable, scratch

# Up to these sizes, eight matrices side by side take less time than two or three do in LAPACK.
SIMD_FACTOR, SIMD_SPECTRUM = 32, 64


class InverseFactor(Compilable):
    """The kernel that gives L⁻ᵀ, for Cholesky's factor L."""

    def __init__(self, size: int) -> None:
        self.lower, self.upper = scratch(size, size), scratch(size, size)

    def run(self, index: int, matrices: Array, found: Array) -> None:
        lower, upper = self.lower, self.upper
        fetch(lower, matrices, index)
        factor(lower)
        for i in range(len(lower)):
            upper[i, i] = 1 / lower[i, i]
            for j in range(i):
                upper[j, i] = -upper[i, i] * dot(lower[i][j:i], upper[j][j:i])
        put(found, index, upper)


class Sweep(Compilable):
    """Goodnight's sweep of all rows but the last: (A, b, c) becomes (−A⁻¹, A⁻¹b, c − bᵀA⁻¹b)."""

    def __init__(self, size: int) -> None:
        self.matrix, self.column = scratch(size, size), scratch(size)

    def run(self, index: int, matrices: Array, found: Array) -> None:
        matrix, column, size = self.matrix, self.column, len(self.column)
        fetch(matrix, matrices, index)
        for k in range(size - 1):
            for j in range(size):
                column[j], matrix[max(j, k), min(j, k)] = matrix[max(j, k), min(j, k)], 0
            inverse, column[k] = 1 / column[k], -1
            for i in range(size):
                add(matrix[i][: i + 1], -inverse * column[i], column)
        for i in range(size):
            for j in range(i):
                matrix[j, i] = matrix[i, j]
        put(found, index, matrix)


class Spectrum(Compilable):
    """The kernel that gives a row of eigenvalues, and then the eigenvectors as rows."""

    def __init__(self, size: int) -> None:
        self.matrix, self.found = scratch(size, size), scratch(1 + size, size)
        self.work = scratch(2, size)

    def run(self, index: int, matrices: Array, found: Array) -> None:
        fetch(self.matrix, matrices, index)
        identity(self.found[1:])
        diagonalise(self.matrix, self.found[0], self.found[1:], self.work)
        put(found, index, self.found)


class Matrices:
    """Factorises small matrices eight at a time in kernels, and large ones with LAPACK.

    Without a problem to compile kernels for, it uses LAPACK alone.
    """

    def __init__(self, problem: Problem | None = None) -> None:
        cpu = problem and replace(problem, device="cpu")
        self._kernel = cpu and cache(
            lambda cls, size: Kernel(lambda _: cls(size), cpu, "simd", key=(cls, size))
        )

    def root(self, matrices: Array) -> Array:
        """R = L⁻ᵀ for Cholesky's L. So R Rᵀ is the inverse, and Rᵀ whitens."""
        if (size := matrices.shape[-1]) > SIMD_FACTOR:
            half, root = size // 2, np.zeros(matrices.shape)
            root[..., :half, :half] = first = self.root(matrices[..., :half, :half])
            below = matrices[..., half:, :half] @ first
            root[..., half:, half:] = last = self.root(matrices[..., half:, half:] - gram(below.mT))
            root[..., :half, half:] = -first @ (below.mT @ last)
            return root
        if self._kernel:
            return self._in_simd(InverseFactor, matrices, size)
        return _each(lambda some: np.linalg.inv(np.linalg.cholesky(some).mT), matrices)

    def inverse(self, matrices: Array) -> Array:
        return gram(self.root(matrices).mT)

    def sweep(self, matrices: Array) -> Array:
        """In place."""
        return self._in_simd(Sweep, matrices, matrices.shape[-1])

    def spectrum(self, matrices: Array) -> tuple[Array, Array]:
        """Eigenvalues, kept positive, and eigenvectors as columns."""
        if self._kernel and len(matrices) > 2 and matrices.shape[-1] <= SIMD_SPECTRUM:
            found = self._in_simd(Spectrum, matrices, 1 + matrices.shape[-1])
            values, vectors = found[:, 0], found[:, 1:].mT
        else:
            values, vectors = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0))
        return np.maximum(values, values.max(1, keepdims=True) * 1e-14 + 1e-100), vectors

    def _in_simd(self, cls: Any, matrices: Array, rows: int) -> Array:
        assert self._kernel
        *stack, size, _ = matrices.shape
        table = np.ascontiguousarray(matrices).reshape(-1, size * size)
        found = table if cls is Sweep else np.empty((len(table), rows * size))
        for job in self._kernel(cls, size).jobs(len(table), table, found):
            job()
        return found.reshape(*stack, rows, size)


def _each(function: Callable[[Array], Array], matrices: Array) -> Array:
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full_like(matrices, np.nan)
        return np.array([_each(function, some) for some in matrices])


def cholesky(matrices: Array) -> Array:
    """The lower factors. A matrix that is not positive definite gets NaN."""
    return _each(np.linalg.cholesky, matrices)


def gram(rows: Array) -> Array:
    return np.asarray(rows.mT @ rows)


def diagonal(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.asarray(np.einsum("...ii->...i", matrices))


def plus_diagonal(matrices: Array, entries: Array | float) -> Array:
    """Changes the matrices in place."""
    diagonal(matrices)[...] += entries
    return matrices


def stacked(rows: Array, axes: int) -> Array:
    """One matrix for each index of the first axes."""
    return rows.reshape(*rows.shape[:axes], -1, rows.shape[-1])
