"""Sharing work on a table among the cores. NumPy and Polars release the interpreter's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")

# Calls on fewer cells are so quick that threads would only queue for the lock.
THREAD_CELLS = 1 << 15


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], cells: int) -> list[Result]:
    """The result for each item, whose work calls NumPy or Polars on so many cells at a time."""
    if len(items) < 2 or cells < THREAD_CELLS:
        return list(map(work, items))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, items))
