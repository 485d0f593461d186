"""Linear algebra that allocates nothing, and so runs on several seeds at once and on a GPU.

Rows are padded with zeros to whole SIMD vectors, which makes small products as quick as BLAS's.
Nothing here raises. A seed whose matrix is not finite gets NaN, and keeps no other seed waiting.
"""

from ftml.convex.arithmetic import (
    Array,
    across,
    add,
    copy,
    dot,
    each,
    everywhere,
    fill,
    flat,
    like,
    scale,
    sqrt,
    where,
)
from ftml.convex.compile.lanes import WIDTH, across_rows, block_size, blocks
from ftml.convex.state import scratch

NEWTON_STEPS, TOLERANCE = 60, 1e-9
# What a product a b may skip: its own entries below the diagonal, which are then left undefined,
# and the zeros of an upper triangular a or a lower triangular b.
WHOLE, SYMMETRIC, UPPER, LOWER = 0, 1, 2, 4


def padded(length: int) -> int:
    return length + -length % WIDTH


def room(*shape: int) -> Array:
    """A scratch array with padded rows."""
    return scratch(*shape[:-1], padded(shape[-1]))


def pad(row: Array, entries: Array) -> None:
    fill(blocks(row), 0)
    copy(row[: len(entries)], entries)


def rescale(a: Array, factor: float, b: Array) -> None:
    """a ← factor · b"""
    a, b = flat(blocks(a)), flat(blocks(b))
    for j in each(len(a)):
        a[j] = factor * b[j]


def identity(matrix: Array) -> None:
    fill(blocks(matrix), 0)
    for i in each(len(matrix)):
        matrix[i, i] = 1


def transpose(turned: Array, matrix: Array) -> None:
    for i in range(len(matrix)):
        for j in each(len(turned)):
            turned[j, i] = matrix[i, j]


def mirror(matrix: Array) -> None:
    """Complete a symmetric matrix from its upper triangle, and clear its padding."""
    for i in range(len(matrix)):
        for j in each(i):
            matrix[i, j] = matrix[j, i]
        fill(matrix[i][len(matrix) :], 0)


def inner(a: Array, b: Array) -> float:
    """`dot`, for padded rows."""
    return across_rows(a, dot(blocks(a), blocks(b)))


def apply(image: Array, matrix: Array, vector: Array) -> None:
    """image ← matrix · vector"""
    for i in range(len(matrix)):
        image[i] = inner(matrix[i], vector)


def combine(total: Array, weights: Array, rows: Array) -> None:
    """total ← weights · rows"""
    sums, terms = blocks(total), blocks(rows)
    fill(sums, 0)
    for i in range(len(rows) // 4):
        a, b, c, d = weights[4 * i], weights[4 * i + 1], weights[4 * i + 2], weights[4 * i + 3]
        p, q, r, s = terms[4 * i], terms[4 * i + 1], terms[4 * i + 2], terms[4 * i + 3]
        for j in each(len(sums)):
            sums[j] = sums[j] + a * p[j] + b * q[j] + c * r[j] + d * s[j]
    for i in range(len(rows) // 4 * 4, len(rows)):
        add(sums, weights[i], terms[i])


def multiply(c: Array, a: Array, b: Array, form: int) -> None:
    """c ← a b. Only a may be a transposed view, and what it has beyond that shape is ignored."""
    fill(blocks(c), 0)
    add_product(c, 1.0, a, b, form)


def add_gram(c: Array, rows: Array) -> None:
    """c ← c + rowsᵀ rows, in the upper triangle."""
    add_product(c, 1.0, rows.T, rows, SYMMETRIC)


def add_product(c: Array, factor: float, a: Array, b: Array, form: int) -> None:
    for first in range(0, len(c), 4):
        _add_to_four(c, first, factor, a, b, form)


def _add_to_four(c: Array, i: int, factor: float, a: Array, b: Array, form: int) -> None:
    """Four rows of c from row i, whose sums fill the registers. Spare ones repeat the last row."""
    sums, terms, last = blocks(c), blocks(b), len(c) - 1
    k, m, n, size = min(i + 1, last), min(i + 2, last), min(i + 3, last), block_size(sums)
    for j in each(sums.shape[1]):
        first = max(i if form & UPPER else 0, j * size if form & LOWER else 0, 0)
        if first < len(b) and not (form & SYMMETRIC and (j + 1) * size <= i):
            one = two = three = four = like(sums, 0)
            for p in range(first, len(b)):
                term = terms[p, j]
                one, two = one + a[i, p] * term, two + a[k, p] * term
                three, four = three + a[m, p] * term, four + a[n, p] * term
            one, two = sums[i, j] + factor * one, sums[k, j] + factor * two
            three, four = sums[m, j] + factor * three, sums[n, j] + factor * four
            sums[i, j], sums[k, j], sums[m, j], sums[n, j] = one, two, three, four


def factor(matrix: Array) -> None:
    """matrix ← Cholesky's U, where UᵀU = matrix. Only the upper triangle is read."""
    solve(matrix, matrix, SYMMETRIC)
    for i in range(len(matrix)):
        fill(matrix[i][:i], 0)


def inverse_root(root: Array, matrix: Array) -> None:
    """root ← U⁻ᵀ, so that rootᵀ root is the inverse. Further columns b of matrix become root b."""
    solve(matrix, matrix, SYMMETRIC)
    identity(root)
    solve(matrix, root, LOWER)


def solve(upper: Array, rows: Array, form: int) -> None:
    """rows ← U⁻ᵀ rows. `SYMMETRIC` rows are UᵀU itself, which turns into U as it is needed."""
    terms = blocks(rows)
    for first in range(0, len(rows), 4):
        _add_to_four(rows, first, -1.0, upper.T, rows[:first], form)
        block = first // block_size(terms)
        start = block if form & SYMMETRIC else 0
        stop = (first + 3) // block_size(terms) + 1 if form & LOWER else terms.shape[1]
        for i in range(first, min(first + 4, len(rows))):
            row = terms[i][start:stop]
            for p in range(first, i):
                add(row, -upper[p, i], terms[p][start:stop])
            scale(row, 1 / (sqrt(upper[i, i]) if form & SYMMETRIC else upper[i, i]))


def project(theta: Array, rates: Array, radius: float, work: Array) -> None:
    """θ ← the point of the ball that is nearest in the norm Σ θ² / rates. `work` is as large as θ.

    That is θ / (1 + λ · rates) for some λ. One over its length is concave in λ, so Newton's steps
    rise to the root from below (Moré and Sorensen, 1983).
    """
    theta, rates, work = flat(theta), flat(rates), flat(work)
    total = fall = like(theta, 0)
    for j in each(len(theta)):
        work[j] = rates[j]
        total += theta[j] * theta[j]
        fall += theta[j] * theta[j] * rates[j]
    total, fall = across(total), across(fall)
    for _ in range(NEWTON_STEPS):
        excess = sqrt(total) / radius - 1
        step = where(excess > TOLERANCE, excess * total / fall, 0)
        if everywhere(step == 0):
            break
        total = fall = like(theta, 0)
        for j in each(len(theta)):
            share = 1 / (1 + step * work[j])
            theta[j] *= share
            work[j] *= share
            total += theta[j] * theta[j]
            fall += theta[j] * theta[j] * work[j]
        total, fall = across(total), across(fall)
    if not everywhere(total <= radius * radius):
        scale(theta, min(radius / sqrt(total), 1))
