"""Working on many small tasks at once, as arrays whose first axis is the task."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from ftml.models.mixed.observations import Array
from ftml.runtime.threads import run_all

Result = TypeVar("Result")

STACK_ROWS, STACK_PAIRS = 2**13, 2**18
"""A stack has at most this many rows, or pairs of rows, so that it fits a cache."""
MANY_MATRICES, SMALL_MATRIX = 128, 8
PARALLEL_CELLS = 10**5


def alike(sizes: Array, square: bool) -> Iterator[Array]:
    """The indices of tasks whose sizes are near enough to stack them with little padding.

    `square` says that each task will need a matrix over its rows.
    """
    order = np.argsort(-sizes, kind="stable")
    falling, first = -sizes[order], 0
    while first < len(order):
        size = max(1, -int(falling[first]))
        room = min(STACK_ROWS // size, STACK_PAIRS // size**2 if square else STACK_ROWS)
        last = max(int(falling.searchsorted(-3 * size // 4, "right")), first + 128 // size)
        last = max(first + 1, min(last, first + room))
        yield order[first:last]
        first = last


def padded(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """Row indices [tasks, longest] that repeat each task's last row, and which of them are real."""
    place = np.arange(sizes.max())
    return starts[:, None] + np.minimum(place, sizes[:, None] - 1), place < sizes[:, None]


def side_by_side(starts: Array, sizes: Array, square: bool) -> Iterator[tuple[Array, Array, Array]]:
    """Tasks that are `alike`, with what `padded` gives for them but as [longest, tasks]."""
    for some in alike(sizes, square) if len(sizes) > 1 else [np.zeros(1, int)]:
        place = np.arange((own := sizes[some])[0])[:, None]
        yield some, starts[some] + np.minimum(place, own - 1), place < own


def flat(stack: Array) -> Array:
    """The rows of all the stack's matrices, as one matrix."""
    return stack.reshape(-1, stack.shape[-1])


def times(stack: Array, matrix: Array) -> Array:
    """`stack @ matrix` as one product, which is much faster than one for each task."""
    product: Array = flat(stack) @ matrix
    return product.reshape(*stack.shape[:-1], *matrix.shape[1:])


def for_each_output(work: Callable[[int], Result], outputs: int, cells: int) -> list[Result]:
    """`work` for each output. They share the cores if each has a matrix of many `cells`."""
    if cells < PARALLEL_CELLS:
        return list(map(work, range(outputs)))
    results: dict[int, Result] = {}

    def job(output: int) -> None:
        results[output] = work(output)

    run_all([partial(job, output) for output in range(outputs)])
    return [results[output] for output in range(outputs)]


def damped_inverses(grams: Array, covariance: Array, noise: float = 1.0) -> Array:
    """(noise × I + gram @ covariance)⁻¹ for each of a stack of Gram matrices."""
    count, size, _ = grams.shape
    if count < MANY_MATRICES or size > SMALL_MATRIX:
        return np.linalg.inv(times(grams, covariance) + noise * np.eye(size))
    # LAPACK spends far longer on starting each tiny matrix than on inverting it, so these are
    # eliminated together, by Gauss and Jordan. Where the covariance is diagonal, no pivot is zero.
    values, vectors = np.linalg.eigh(covariance)
    rotation = np.multiply.outer(vectors, vectors).swapaxes(1, 2).reshape(size**2, -1)
    scaled = rotation * np.resize(np.maximum(values, 0), size**2)
    entries = scaled.T @ grams.reshape(count, -1).T
    entries[:: size + 1] += noise
    work = entries.reshape(size, size, count)
    for k in range(size):
        column = work[:, k].copy()
        work[:, k], work[k, k] = 0, 1
        row = work[k] / column[k]
        work -= column[:, None] * row
        work[k] = row
    return np.asarray(entries.T @ rotation.T).reshape(grams.shape)


def plus_identity_solved(matrices: Array, right: Array) -> Array:
    """(I + matrix)⁻¹ right, for positive `matrices` [n, n, tasks] and `right` [n, tasks].

    Both are overwritten. The tasks come last, since many small ones are eliminated together.
    """
    size, count = right.shape
    diagonal = np.einsum("iit->it", matrices)
    diagonal *= 1 + 4e-15  # It keeps the matrix positive where rounding outweighs the identity.
    diagonal += 1
    if count < MANY_MATRICES or size > SMALL_MATRIX:
        return np.linalg.solve(matrices.T, right.T[..., None])[..., 0].T
    for k in range(size - 1):
        ratios = matrices[k, k + 1 :] / diagonal[k]
        for row, ratio in enumerate(ratios, k + 1):
            matrices[row, row:] -= ratio * matrices[k, row:]
        right[k + 1 :] -= ratios * right[k]
    for k in reversed(range(size)):
        right[k] /= diagonal[k]
        right[:k] -= matrices[:k, k] * right[k]
    return right
