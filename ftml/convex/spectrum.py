"""Eigenvalues and eigenvectors of symmetric matrices, which are padded as in `linalg`."""

from ftml.convex.arithmetic import (
    Array,
    add,
    copy,
    each,
    everywhere,
    fill,
    like,
    scale,
    sqrt,
    where,
)
from ftml.convex.compile.lanes import WIDTH, blocks, by_lapack
from ftml.convex.linalg import (
    LOWER,
    SYMMETRIC,
    UPPER,
    WHOLE,
    combine,
    factor,
    identity,
    inner,
    mirror,
    multiply,
    room,
    transpose,
)
from ftml.convex.state import Compilable, scratch

QR_STEPS, ROUNDING = 60, 2.0**-52
LAPACK_SIZE = 256


class Spectrum(Compilable):
    """Finds the `values` and `vectors` for which `matrix` = vectorsᵀ diag(values) vectors."""

    def __init__(self, size: int) -> None:
        self.values, self.beside, self.row = scratch(size), scratch(size), room(size)
        self.matrix, self.vectors, self.work = (room(size, size) for _ in range(3))
        self.large = size >= LAPACK_SIZE

    def balance(self, b: Array, c: Array) -> None:
        """The spectrum of the positive definite H for which H C H = B. It spends C.

        With C = UᵀU, H⁻¹ = Uᵀ (U B Uᵀ)^-½ U.
        """
        factor(c)
        transpose(self.vectors, c)
        multiply(self.work, b, self.vectors, LOWER)
        multiply(self.matrix, c, self.work, UPPER | SYMMETRIC)
        self.invert()
        multiply(self.work, self.vectors, c, WHOLE)
        for i in range(len(c)):
            scale(blocks(self.work[i]), sqrt(sqrt(self.values[i])))
        multiply(self.matrix, self.work.T, self.work, SYMMETRIC)
        self.invert()

    def invert(self) -> None:
        """The spectrum of the inverse of `matrix`."""
        self.find()
        for i in each(len(self.values)):
            self.values[i] = 1 / self.values[i]

    def find(self) -> None:
        """From the upper triangle of `matrix`, which is spent. The values are kept positive."""
        mirror(self.matrix)
        copy(blocks(self.vectors), blocks(self.matrix))
        finite = everywhere(inner(self.matrix, self.matrix) * 0 == 0)
        if not (self.large and finite and by_lapack(self.vectors, self.values)):
            self.reflect()
            self.rotate()
        # A value that is far below the greatest is only rounding.
        least = like(self.values, 1e-100)
        for value in self.values:
            least = max(least, 1e-14 * value)
        for i in each(len(self.values)):
            self.values[i] = max(self.values[i], least)

    def reflect(self) -> None:
        """Householder's reflections make the matrix tridiagonal: `values`, and those `beside`."""
        matrix, vectors, beside = self.matrix, self.vectors, self.beside
        identity(vectors)
        for n in range(len(matrix) - 1, 0, -1):
            self.values[n] = matrix[n, n]
            fill(matrix[n][n:], 0)
            v, p = matrix[n][: n + -n % WIDTH], self.row[: n + -n % WIDTH]
            length, us, ps = sqrt(inner(v, v)), blocks(v), blocks(p)
            beside[n] = where(v[n - 1] > 0, -length, length)
            v[n - 1] -= beside[n]
            scale(us, where(length == 0, 0, 1 / sqrt(-beside[n] * v[n - 1])))
            combine(p, v, matrix[:n])
            add(ps, -inner(v, p) / 2, us)
            for i in range(n):
                row, a, b = blocks(matrix[i]), v[i], p[i]
                for j in each(len(us)):
                    row[j] = row[j] - a * ps[j] - b * us[j]
            combine(self.row, v, vectors[:n])
            for i in range(n):
                add(blocks(vectors[i]), -v[i], blocks(self.row))
        self.values[0], beside[0] = matrix[0, 0], 0

    def rotate(self) -> None:
        """Implicit QR steps make it diagonal (Golub and Van Loan, Matrix Computations, 8.3)."""
        values, beside, noise = self.values, self.beside, like(self.values, 0)
        for n in range(len(values)):
            noise = max(noise, ROUNDING * (abs(values[n]) + abs(beside[n])))
        for n in range(len(values) - 1, 0, -1):
            for _ in range(QR_STEPS):
                if everywhere(where(abs(beside[n]) > noise, 1, 0) == 0):
                    break
                _qr_step(values[: n + 1], beside, self.vectors, noise)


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
        upper, lower = blocks(rows[i]), blocks(rows[i + 1])
        for j in each(len(upper)):
            upper[j], lower[j] = c * upper[j] + s * lower[j], c * lower[j] - s * upper[j]
    beside[n], values[n] = s * x, where(busy, lead + shift, values[n])
