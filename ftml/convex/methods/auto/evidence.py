"""What sketched tasks say of φ for one output, once each θ_t is integrated out.

With V = I + X Λ Xᵀ, a task's information about φ is S = XᵀV⁻¹X, and it pulls φ by XᵀV⁻¹(z − Xφ).
"""

from ftml.convex.arithmetic import Array, add, copy, fill
from ftml.convex.compile.lanes import blocks
from ftml.convex.linalg import (
    LOWER,
    SYMMETRIC,
    UPPER,
    WHOLE,
    add_gram,
    add_product,
    apply,
    combine,
    factor,
    identity,
    inverse_root,
    mirror,
    multiply,
    room,
    solve,
    transpose,
)
from ftml.convex.methods.auto.sketches import Sketches
from ftml.convex.state import Compilable


class RowEvidence(Compilable):
    """From each task's rows (X, z). Call `assume`, and then the other two for each output."""

    def __init__(self, tasks: int, height: int, d: int) -> None:
        self.whitened = room(tasks, height, d + 1)
        self.root, self.work = room(d, d), room(d, height)
        self.columns, self.overlaps = room(d, height), room(height, height)
        self.image, self.errors = room(height, d + 1), room(height)

    def assume(self, spread: Array) -> None:
        """Take this for Λ."""
        for j in range(len(spread)):
            copy(self.root[j], spread[j])
        factor(self.root)

    def integrate(self, products: Array, sketches: Sketches, seed: int, k: int, count: int) -> None:
        """products ← products + Σ (X, z)ᵀ V⁻¹ (X, z), in the upper triangle."""
        for t in range(count):
            rows = self.whitened[t][: int(sketches.heights[t, seed])]
            copy(blocks(rows), blocks(sketches.rows[t, seed, k]))
            v = self.overlaps[: len(rows)]
            identity(v)
            self.add_overlaps(v, rows, self.root, UPPER)
            solve(v, v, SYMMETRIC)
            solve(v, rows, WHOLE)
            add_gram(products, rows)

    def weigh(
        self, pulls: Array, absorbed: Array, heights: Array, error: Array, root: Array
    ) -> None:
        """Set each task's pull, given the `error` (−φ, 1), and add Σ S D S to `absorbed`.

        D = rootᵀ root is the covariance of φ.
        """
        for t in range(len(pulls)):
            rows = self.whitened[t][: int(heights[t])]
            apply(self.errors, rows, error)
            combine(pulls[t], self.errors, rows)
            overlaps, image = self.overlaps[: len(rows)], self.image[: len(rows)]
            fill(blocks(overlaps), 0)
            self.add_overlaps(overlaps, rows, root, WHOLE)
            mirror(overlaps)
            multiply(image, overlaps, rows, WHOLE)
            add_product(absorbed, 1.0, rows.T, image, SYMMETRIC)

    def add_overlaps(self, overlaps: Array, rows: Array, root: Array, form: int) -> None:
        """overlaps ← overlaps + X rootᵀ root Xᵀ"""
        transpose(self.columns, rows)
        multiply(self.work, root, self.columns, form)
        add_gram(overlaps, self.work)


class GramEvidence(Compilable):
    """The same from each task's (X, z)ᵀ(X, z), which takes less work unless tasks are short.

    S = Λ⁻¹ G Λ⁻¹, where the gain G is Λ less θ_t's covariance (Λ⁻¹ + XᵀX)⁻¹. The difference loses
    digits where the noise is tiny, so this does not suit a regression.
    """

    def __init__(self, tasks: int, d: int) -> None:
        # Below each task's gain is one more row, the mean of θ_t if φ were 0.
        self.gains, self.sum, self.image = (room(*n, d + 1, d + 1) for n in ([tasks], [], []))
        self.spread, self.precision, self.root, self.work = (room(d, d + 1) for _ in range(4))
        self.moves, self.weights = room(tasks, d + 1), room(d + 1)

    def assume(self, spread: Array) -> None:
        self.spread = self.work = spread
        inverse_root(self.root, self.work)
        multiply(self.precision, self.root.T, self.root, WHOLE)

    def integrate(self, products: Array, sketches: Sketches, seed: int, k: int, count: int) -> None:
        d, root, work = len(self.root), self.root, self.work
        fill(self.sum, 0)
        for t in range(count):
            gain = self.gains[t][:d]
            copy(blocks(work), blocks(sketches.rows[t, seed, k]))
            add(blocks(work), 1, blocks(self.precision))
            inverse_root(root, work)
            copy(blocks(gain), blocks(self.spread))
            add_product(gain, -1.0, root.T, root, UPPER | LOWER)
            combine(self.gains[t, d], work[:, d], root)
            add(blocks(self.sum), 1, blocks(self.gains[t]))
        multiply(self.image, self.sum, self.precision, WHOLE)
        add_product(products[:d], 1.0, self.precision, self.image[:d], SYMMETRIC)
        for j in range(d):
            products[j, d] += self.image[d, j]

    def weigh(
        self, pulls: Array, absorbed: Array, heights: Array, error: Array, root: Array
    ) -> None:
        d, precision, upper, total = len(root), self.precision, self.root, self.sum[: len(root)]
        combine(self.weights, error, precision)
        self.weights[d] = 1
        # A triangular root of Λ⁻¹ D Λ⁻¹ halves the product with each gain.
        multiply(self.work, root, precision, WHOLE)
        multiply(upper, self.work.T, self.work, SYMMETRIC)
        for j in range(d):
            upper[j, j] *= 1 + 1e-14
        factor(upper)
        fill(total, 0)
        for t in range(len(pulls)):
            combine(self.moves[t], self.weights, self.gains[t])
            multiply(self.work, upper, self.gains[t][:d], UPPER)
            add_gram(total, self.work)
        multiply(pulls, self.moves, precision, WHOLE)
        mirror(total)
        multiply(self.work, total, precision, WHOLE)
        add_product(absorbed, 1.0, precision, self.work, SYMMETRIC)
