"""Linear algebra that allocates nothing, and so runs on several seeds at once and on a GPU.

Nothing here raises. A seed whose matrix is not finite gets NaN, and keeps no other seed waiting.
A square matrix may be padded with columns of zeros, since rows of whole registers are quicker.
"""

from ftml.convex.arithmetic import Array, add, dot, everywhere, fill, flat, like, scale, sqrt, where

NEWTON_STEPS, QR_STEPS = 60, 60
TOLERANCE, ROUNDING = 1e-9, 2.0**-52


def identity(matrix: Array) -> None:
    fill(matrix, 0)
    for i in range(len(matrix)):
        matrix[i, i] = 1


def transpose(matrix: Array) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j], matrix[j, i] = matrix[j, i], matrix[i, j]


def combine(total: Array, weights: Array, rows: Array) -> None:
    """total ← weights · rows"""
    fill(total, 0)
    for i in range(len(weights) // 4):
        a, b, c, d = weights[4 * i], weights[4 * i + 1], weights[4 * i + 2], weights[4 * i + 3]
        p, q, r, s = rows[4 * i], rows[4 * i + 1], rows[4 * i + 2], rows[4 * i + 3]
        for j in range(len(total)):
            total[j] += (a * p[j] + b * q[j]) + (c * r[j] + d * s[j])
    for i in range(len(weights) // 4 * 4, len(weights)):
        add(total, weights[i], rows[i])


def matmul(product: Array, a: Array, b: Array) -> None:
    """product ← a b"""
    for i in range(len(a)):
        combine(product[i], a[i][: len(b)], b)


def factor(matrix: Array) -> None:
    """matrix ← Cholesky's L, where L Lᵀ = matrix. Only its lower triangle is read."""
    for i in range(len(matrix)):
        row = matrix[i]
        for j in range(i):
            row[j] = (row[j] - dot(row[:j], matrix[j][:j])) / matrix[j, j]
        row[i] = sqrt(row[i] - dot(row[:i], row[:i]))
        fill(row[i + 1 :], 0)


def diagonalise(matrix: Array, values: Array, rows: Array, work: Array) -> None:
    """For a symmetric matrix = Vᵀ diag(values) V: write the values, and set rows ← V rows.

    So the identity becomes the eigenvectors. The matrix is spent, and `work` is two more rows.
    Householder's reflections make it tridiagonal, and implicit QR steps diagonal (Golub and Van
    Loan, Matrix Computations, section 8.3).
    """
    beside, p = work[0], work[1]
    for n in range(len(matrix) - 1, 0, -1):
        v = matrix[n][:n]
        length = sqrt(dot(v, v))
        beside[n] = where(v[n - 1] > 0, -length, length)
        v[n - 1] -= beside[n]
        scale(v, where(length == 0, 0, 1 / sqrt(-beside[n] * v[n - 1])))
        values[n], u = matrix[n, n], matrix[n][: n + -n % 8]
        fill(matrix[n][n:], 0)
        combine(p[: len(u)], v, matrix)
        add(p[: len(u)], -dot(v, p) / 2, u)
        for i in range(n):
            row, a, b = matrix[i], v[i], p[i]
            for j in range(len(u)):
                row[j] -= a * p[j] + b * u[j]
        combine(p, v, rows)
        for i in range(n):
            add(rows[i], -v[i], p)
    values[0], beside[0], noise = matrix[0, 0], 0, like(values, 0)
    for n in range(len(matrix)):
        noise = max(noise, ROUNDING * (abs(values[n]) + abs(beside[n])))
    for n in range(len(matrix) - 1, 0, -1):
        for _ in range(QR_STEPS):
            if everywhere(where(abs(beside[n]) > noise, 1, 0) == 0):
                break
            _qr_step(values[: n + 1], beside, rows, noise)


def _qr_step(values: Array, beside: Array, rows: Array, noise: float) -> None:
    """With Wilkinson's shift. `beside[i]` joins rows i − 1 and i. A seed that is done stays put."""
    n = len(values) - 1
    gap, last, busy = (values[n - 1] - values[n]) / 2, beside[n], abs(beside[n]) > noise
    root = sqrt(gap * gap + last * last)
    shift = values[n] - last * last / (gap + where(gap < 0, -root, root))
    lead = scaled = values[0] - shift
    c = square = inverse = like(values, 1)
    s = like(values, 0)
    for i in range(n):
        # x = `scaled` / √`square`, so that no rotation waits for the root of the one before.
        x, turns = scaled * inverse, busy & (abs(beside[i + 1]) > noise)
        a, b = where(turns, x, 1), where(turns, beside[i + 1], 0)
        square = where(turns, scaled / square * scaled + b * b, 1)
        inverse = 1 / sqrt(square)
        beside[i] = where(busy, s * where(turns, square * inverse, x), beside[i])
        scaled, c, s = a * (values[i + 1] - shift) - b * b * c, a * inverse, b * inverse
        x = scaled * inverse
        values[i], lead = where(busy, lead + values[i + 1] - c * x, values[i]), c * x
        upper, lower = rows[i], rows[i + 1]
        for j in range(len(upper)):
            upper[j], lower[j] = c * upper[j] + s * lower[j], c * lower[j] - s * upper[j]
    beside[n], values[n] = s * x, where(busy, lead + shift, values[n])


def project(theta: Array, rates: Array, radius: float, work: Array) -> None:
    """θ ← the point of the ball that is nearest in the norm Σ θ² / rates. `work` is as large as θ.

    That is θ / (1 + λ · rates) for some λ. One over its length is concave in λ, so Newton's steps
    rise to the root from below (Moré and Sorensen, 1983).
    """
    theta, rates, work = flat(theta), flat(rates), flat(work)
    total = fall = like(theta, 0)
    for j in range(len(theta)):
        work[j] = rates[j]
        total += theta[j] * theta[j]
        fall += theta[j] * theta[j] * rates[j]
    for _ in range(NEWTON_STEPS):
        excess = sqrt(total) / radius - 1
        step = where(excess > TOLERANCE, excess * total / fall, 0)
        if everywhere(step == 0):
            break
        total = fall = like(theta, 0)
        for j in range(len(theta)):
            share = 1 / (1 + step * work[j])
            theta[j] *= share
            work[j] *= share
            total += theta[j] * theta[j]
            fall += theta[j] * theta[j] * work[j]
    if not everywhere(total <= radius * radius):
        scale(theta, min(radius / sqrt(total), 1))
