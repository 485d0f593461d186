"""Telling rows that a model has already learned from, so that none is counted twice.

A fingerprint is a row's task in its high 32 bits, and a hash of its cells in the low ones. Equal
rows do occur, so rows count as given again only where all of a task's earlier rows are among them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Prints = NDArray[np.uint64]
Codes = NDArray[np.int64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def of(tasks: Codes, x: NDArray[Any], y: NDArray[Any]) -> Prints:
    """Cells are rounded to float32, since two readers of a file may differ in the last digit."""
    hashes = np.zeros(len(y), np.uint64)
    for column in (*x.T, y):
        with np.errstate(over="ignore"):
            cells = column.astype(np.float32) + np.float32(0)
        np.putmask(cells, np.isnan(cells), np.inf)
        hashes ^= cells.view(np.uint32)
        hashes *= _ODD
    return np.asarray(tasks.astype(np.uint64) << 32 | hashes >> 32, np.uint64)


def are_of(prints: NDArray[Any], tasks: int) -> bool:
    """Whether these are fingerprints of rows of so many tasks."""
    return prints.dtype == np.uint64 and prints.ndim == 1 and bool((_tasks(prints) < tasks).all())


def repeated(seen: Prints, new: Prints) -> Codes:
    """The tasks whose seen rows are all among the new ones."""
    seen = seen[np.isin(_tasks(seen), _tasks(new))] if len(new) else new
    if not len(seen):
        return _tasks(seen)
    seen, new = np.sort(seen), np.sort(new)
    earlier = np.arange(len(seen)) - np.searchsorted(seen, seen)
    partners = np.searchsorted(new, seen, "right") - np.searchsorted(new, seen)
    return np.setdiff1d(_tasks(seen), _tasks(seen[earlier >= partners]))


def without(seen: Prints, tasks: Codes) -> Prints:
    """The fingerprints of all other tasks."""
    return seen[~np.isin(_tasks(seen), tasks)]


def _tasks(prints: Prints) -> Codes:
    return (prints >> 32).astype(np.int64)
