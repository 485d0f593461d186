"""Running a NumPy function of a table's rows: as it stands on few rows, and as one loop on many.

NumPy passes over all the rows for each operation. For many rows, `fused` instead calls the function
on `Traced` stand-ins, which record its operations, and LLVM compiles those to one loop that reads
each cell once. Compiling takes a few hundredths of a second for each shape of model, so a process
starts to do it only once its work would take NumPy about that long. The two agree to rounding.

The last axis of every array in such a function is the rows, or has length 1 if all rows share it.
The function may use arithmetic, comparisons, `np.where`, and the functions of `tracing`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ftml.models.fusion.tracing import Array, Columns, Tape, shortened
from ftml.runtime.threads import one_blas_thread, run_all

Result = TypeVar("Result")

COMPILED_CELLS, MOST_CONSTANTS = 2**19, 1000
"""So much work is compiled, unless a row needs so many numbers that the loop would be too long."""
FIRST_CELLS = 2**25
"""Nothing is compiled until a process has been given so much of that work in all."""
BLOCK_CELLS, LEAST_BLOCK_ROWS = 360_000, 512
"""A core takes a block of about this many cells at a time, which stay in its cache."""

_given = 0
_NO_ROWS = np.zeros(0, int)


def fused(
    function: Callable[..., Any], columns: Columns, keys: Array, cells: int
) -> tuple[Array, Array]:
    """The floats `function(x, keys)`, and the rows in which any of them is NaN.

    x is the columns as floats [columns, rows], and `keys` has an integer for each row. `cells` is
    about how many numbers a row works on.
    """
    height, keys = len(keys), keys if keys.strides[0] else keys[:1]
    if height <= LEAST_BLOCK_ROWS:
        result = _with_numpy(function, stacked(columns, height), keys)
        return result, _nan_rows(result) if math.isnan(np.vdot(result, result)) else _NO_ROWS
    if (much := _repays_compiling(height * cells)) and len(columns):
        tape = Tape.of(function, columns, keys)
        if tape.constants <= MOST_CONSTANTS:
            from ftml.models.fusion.loops import compiled

            loop = compiled(tuple(tape.steps))
            result = np.empty((*loop.shape, height))
            # The loop keeps nothing in the cache, so its blocks can be longer.
            run = partial(loop, bytes(tape.words), result)
            return result, _nan_rows(result) if any(in_blocks(run, height, cells / 4)) else _NO_ROWS

    def block(rows: slice) -> Array:
        x = stacked([column[rows] for column in columns], rows.stop - rows.start)
        return _with_numpy(function, x, keys[rows] if len(keys) > 1 else keys)

    # Less work would not repay starting threads either.
    parts = (
        in_blocks(block, height, cells) if much else list(map(block, _blocks(height, 4 * cells)))
    )
    result = np.concatenate(parts, -1)
    return result, _nan_rows(result)


def in_blocks(work: Callable[[slice], Result], height: int, cells: float) -> list[Result]:
    """What `work` gives for each block of rows. The cores share the blocks."""
    blocks, results = _blocks(height, cells), dict[int, Result]()

    def job(rows: slice) -> None:
        results[rows.start] = work(rows)

    with one_blas_thread(height):
        run_all([partial(job, rows) for rows in blocks])
    return [results[rows.start] for rows in blocks]


def stacked(columns: Columns, height: int) -> Array:
    """The columns as floats [columns, rows]."""
    return np.asarray(columns, float).reshape(len(columns), height)


def _blocks(height: int, cells: float) -> list[slice]:
    step = max(int(BLOCK_CELLS / cells), LEAST_BLOCK_ROWS)
    return [slice(first, min(first + step, height)) for first in range(0, height, step)]


def _repays_compiling(cells: int) -> bool:
    global _given
    if cells < COMPILED_CELLS:
        return False
    _given += cells
    return _given >= FIRST_CELLS


def _nan_rows(values: Array) -> Array:
    return np.flatnonzero(np.isnan(np.atleast_2d(values)).any(0))


@np.errstate(all="ignore")
def _with_numpy(function: Callable[..., Array], x: Array, keys: Array) -> Array:
    """Equal keys are given as one, so that what they look up is looked up once."""
    return function(x, shortened(keys))
