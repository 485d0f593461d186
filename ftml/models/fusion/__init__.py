"""Running a NumPy function of a table's rows: as it stands on few rows, and as one loop on many.

NumPy passes over all the rows for each operation. For many rows, `fused` instead calls the function
on `Traced` stand-ins, which record its operations, and LLVM compiles those to one loop that reads
each cell once. That takes a few hundredths of a second, once in a process for each shape of model,
and few rows never load LLVM at all.

The last axis of every array in such a function is the rows, or has length 1 if all rows share it.
The function may use arithmetic, comparisons, `np.where`, and the functions of `tracing`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ftml.models.fusion.tracing import Array, Columns, Tape, shortened
from ftml.runtime.threads import one_blas_thread, run_all

COMPILED_CELLS, MOST_CONSTANTS = 2**19, 1000
"""So much work is compiled, unless a row needs so many numbers that the loop would be too long."""
BLOCK_CELLS, LEAST_BLOCK_ROWS = 360_000, 512
"""A core takes a block of about this many cells at a time, which stay in its cache."""


def fused(function: Callable[..., Any], columns: Columns, keys: Array, cells: int) -> Array:
    """The floats `function(x, keys)`, where x is the columns as floats [columns, rows].

    `keys` has an integer for each row, and `cells` is about how many numbers a row works on.
    """
    height, keys = len(keys), keys if keys.strides[0] else keys[:1]
    if height <= LEAST_BLOCK_ROWS:
        return _with_numpy(function, stacked(columns, height), keys)
    if height * cells >= COMPILED_CELLS and len(columns):
        tape = Tape.of(function, columns, keys)
        if tape.constants <= MOST_CONSTANTS:
            from ftml.models.fusion.loops import compiled

            loop = compiled(tuple(tape.steps))
            result = np.empty((*loop.shape, height))
            in_blocks(partial(loop, bytes(tape.words), result), height, cells)
            return result
    parts: dict[int, Array] = {}

    def block(rows: slice) -> None:
        x = stacked([column[rows] for column in columns], rows.stop - rows.start)
        parts[rows.start] = _with_numpy(function, x, keys[rows] if len(keys) > 1 else keys)

    in_blocks(block, height, cells)
    return np.concatenate([parts[start] for start in sorted(parts)], -1)


def in_blocks(work: Callable[[slice], None], height: int, cells: int) -> None:
    """Shares the blocks of rows among the cores."""
    step = max(BLOCK_CELLS // cells, LEAST_BLOCK_ROWS)
    blocks = (slice(first, min(first + step, height)) for first in range(0, height, step))
    with one_blas_thread(height):
        run_all([partial(work, rows) for rows in blocks])


def stacked(columns: Columns, height: int) -> Array:
    """The columns as floats [columns, rows]."""
    return np.asarray(columns, float).reshape(len(columns), height)


@np.errstate(all="ignore")
def _with_numpy(function: Callable[..., Array], x: Array, keys: Array) -> Array:
    """Equal keys are given as one, so that what they look up is looked up once."""
    return function(x, shortened(keys))
