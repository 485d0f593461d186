"""A task's drift, from its rows, in time that is linear in their number.

Up to `NEIGHBOURS` rows, a task is exact. In a longer one each row is conditioned only on its
neighbours in time, which screen it from the rest (Vecchia, 1988).
"""

from collections.abc import Iterator

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.observations import (
    Array,
    Observations,
    counting,
    runs,
)
from ftml.models.mixed.stacks import STACK_ROWS, alike, padded
from ftml.models.mixed.task_statistics import TaskStatistics

NEIGHBOURS, STRIDE = 192, 96


def whitened(design: Design, drift: Array, rows: Observations) -> Iterator[tuple[Array, Array]]:
    """Stacks of R^-½ [a | y], each with its tasks' places. The rows are by task and in time."""
    starts, sizes = runs(rows.task)
    first, later = (NEIGHBOURS, STRIDE) if design.process else (STACK_ROWS, STACK_ROWS)
    counts = 1 + -(-(sizes - first).clip(0) // later)
    task, number = np.arange(len(sizes)).repeat(counts), counting(counts)
    lengths = np.minimum(first, sizes[task] - number * later)
    for some in alike(lengths, design.process is not None):
        places, real = padded(starts[task[some]] + number[some] * later, lengths[some])
        stack, _, covariance = _stacked(design, drift, rows, places, real)
        if covariance is not None:
            stack = np.linalg.solve(np.linalg.cholesky(covariance), stack)
            stack[number[some] > 0, : first - later] = 0
        yield task[some], stack


def smoothed(
    design: Design, drift: Array, known: TaskStatistics, x: Array, place: Array
) -> tuple[Array, Array]:
    """What drift alone would predict of [a | y] at these rows, and the variance that it leaves."""
    assert design.process
    time, result = design.process(x), np.zeros((len(x), design.width + 1))
    variance = design.process.covariance(drift, time, time)
    if not len(asked := np.flatnonzero(place >= 0)):
        return result, variance
    starts, sizes, chosen = neighbours(design, known, x[asked, design.process.column], place[asked])
    asked, counts = asked[np.argsort(chosen, kind="stable")], np.bincount(chosen)
    firsts = counts.cumsum() - counts
    for some in alike(np.maximum(sizes, counts), sizes.max() > 32):
        places, real = padded(starts[some], sizes[some])
        stack, root, covariance = _stacked(design, drift, known.path, places, real)
        assert covariance is not None
        wanted = asked[padded(firsts[some], counts[some])[0]]
        own = design.process(known.path.x[places])[:, :, None]
        cross = design.process.covariance(drift, own, time[wanted][:, None]) * root[:, :, None]
        gain = np.linalg.solve(covariance, cross)
        result[wanted] = gain.mT @ stack
        variance[wanted] -= (gain * cross).sum(1)
    return result, variance.clip(0)


def neighbours(
    design: Design, known: TaskStatistics, times: Array, place: Array
) -> tuple[Array, Array, Array]:
    """The spans of the known rows on which rows at these times, of these tasks, are conditioned.

    It gives the start and the size of each distinct span, and the span of each row.
    """
    assert design.process
    starts, sizes = known.spans
    key = starts[place]
    if sizes.max() > NEIGHBOURS:
        before = _rows_before(design, known.path, key, sizes[place], design.process.scaled(times))
        offsets = (before - NEIGHBOURS // 2 + STRIDE // 4) // (STRIDE // 2) * (STRIDE // 2)
        key += offsets.clip(0, (sizes[place] - NEIGHBOURS).clip(0))
    used, numbers = np.zeros(len(known.path), bool), np.empty(len(known.path), int)
    used[key] = True
    [firsts] = used.nonzero()
    numbers[firsts] = np.arange(len(firsts))
    own = sizes[starts.searchsorted(firsts, "right") - 1]
    return firsts, np.minimum(own, NEIGHBOURS), numbers[key]


def _rows_before(
    design: Design, path: Observations, starts: Array, sizes: Array, time: Array
) -> Array:
    """A binary search within each row's task."""
    assert design.process
    low, high = np.zeros_like(sizes), sizes
    for _ in range(int(sizes.max()).bit_length()):
        middle = (low + high) // 2
        earlier = design.process(path.x[starts + np.minimum(middle, sizes - 1)]) < time
        low, high = (
            np.where(earlier, np.minimum(middle + 1, high), low),
            np.where(earlier, high, middle),
        )
    return low


def _stacked(
    design: Design, drift: Array, rows: Observations, places: Array, real: Array
) -> tuple[Array, Array, Array | None]:
    """[a | y] times the root of the row's precision, that root, and any covariance with drift."""
    x, root = rows.x[places], np.sqrt(rows.weights[places] * real)
    stack = design(x.reshape(places.size, -1), 1).reshape(*places.shape, -1)
    stack[..., -1] = rows.targets[places]
    stack *= root[..., None]
    if design.process is None:
        return stack, root, None
    time = design.process(x)
    covariance = design.process.covariance(drift, time[:, :, None], time[:, None])
    covariance *= root[:, :, None] * root[:, None]
    # The factor keeps it positive where rounding outweighs the noise.
    diagonal = np.arange(places.shape[1])
    covariance[:, diagonal, diagonal] = covariance[:, diagonal, diagonal] * (1 + 1e-13) + 1
    return stack, root, covariance
