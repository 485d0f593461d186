"""The loops of a matrix product and of a transposition, for generators to include."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ftml.fewshot.compile.builder import Builder, Index, Pointer, Value, Variable, register_bytes

ACCUMULATORS = 12
"""The registers that hold a block of a product. AVX2 has 16, and the factors need the rest."""
UNROLLED = 4


class Matrix(NamedTuple):
    """A matrix in memory, with the distances between its rows and between its columns."""

    start: Pointer
    down: int
    across: int = 1

    def at(self, row: Index, column: Index) -> Pointer:
        return self.start + row * self.down + column * self.across

    def part(self, row: Index, column: Index) -> "Matrix":
        """The part that starts at this entry."""
        return self._replace(start=self.at(row, column))


def panel_width(itemsize: int) -> int:
    """The columns of a product that are computed together: two registers' worth."""
    return 2 * register_bytes() // itemsize


def multiply(
    builder: Builder,
    result: Matrix,
    sizes: tuple[int, int, int],
    terms: Callable[[Index, int], Iterable[tuple[Matrix, Matrix]]],
    adds: Value | None = None,
) -> None:
    """Write a sum of products AB to `result`, or add it to `result` if `adds` is true.

    `sizes` are the result's rows and columns, and the columns of an A. `terms(column, lanes)` gives
    each A with that many columns of its B. It may open a loop. The result and each B must have
    their columns adjacent. A block of the result stays in registers for the whole sum.
    """
    rows, columns, depth = sizes
    dtype = result.start.dtype
    for column, lanes in builder.vectors(columns, panel_width(dtype.itemsize)):
        most = ACCUMULATORS // -(-lanes * dtype.itemsize // register_bytes())
        # Blocks of nearly equal height, since a low one would wait for its own additions.
        for top, height in builder.pieces(rows, -(-rows // -(-rows // most))):
            places = [result.at(top, column) + row * result.down for row in range(height)]
            zeros = builder.full(lanes, 0, dtype)
            sums = [Variable(adds.select(p.load(lanes), 0) if adds else zeros) for p in places]
            for a, b in terms(column, lanes):
                for first, count in builder.pieces(depth, UNROLLED if depth % 5 else 5):
                    left, right = a.part(top, first), b.at(first, 0)
                    totals = [total.value for total in sums]
                    for k in range(count):
                        factor = (right + k * b.down).load(lanes)
                        for row in range(height):
                            totals[row] += left.at(row, k).load(lanes, 0) * factor
                    for total, value in zip(sums, totals, strict=True):
                        total.value = value
            for place, total in zip(places, sums, strict=True):
                place.store(total.value)


def transpose(builder: Builder, target: Matrix, source: Matrix, rows: int, columns: int) -> None:
    """Write the transpose of `source`, which has these sizes. Both have their columns adjacent."""
    side = 32 // source.start.dtype.itemsize
    for top, height in builder.pieces(rows, side):
        for left, width in builder.pieces(columns, side):
            corner, opposite = source.at(top, left), target.at(left, top)
            if height == width == side:
                lines = _transposed([(corner + n * source.down).load(side) for n in range(side)])
            else:
                lines = [(corner + n).load(height, source.down) for n in range(width)]
            for n, line in enumerate(lines):
                (opposite + n * target.down).store(line)


def _transposed(lines: list[Value]) -> list[Value]:
    """Of a square of vectors: swap its off-diagonal halves, then their halves, and so on."""
    side = span = len(lines)
    while span := span // 2:
        upper = [n + side - span if n & span else n for n in range(side)]
        lower = [n + side if n & span else n + span for n in range(side)]
        lines = [
            lines[n & ~span].shuffled(lower if n & span else upper, lines[n | span])
            for n in range(side)
        ]
    return lines
