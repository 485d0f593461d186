"""Whether tasks drift along a time that nobody named as the order."""

from collections.abc import Iterable

import numpy as np

from ftml.models.mixed.observations import Array, ColumnRoles, Observations, runs

DISTINCT, FEWEST_ROWS = 0.9, 4


def order_among(times: Iterable[int], rows: Observations, columns: ColumnRoles) -> int | None:
    """The column along which neighbouring rows are most alike, if they are so along any."""
    evidence = {time: _evidence(rows, time, columns) for time in times}
    # Drift that is not there fades in the fit, so a false alarm costs only time for each row.
    enough = max(0.5, np.log10(len(rows)) - 1.5)
    shown = [time for time in evidence if evidence[time] > enough]
    return max(shown, key=evidence.__getitem__, default=None)


def _evidence(rows: Observations, column: int, columns: ColumnRoles) -> float:
    """Durbin and Watson's statistic around each task's own line in time, in standard errors."""
    if np.isnan(rows.x[:, column]).any():
        return 0.0
    places = np.lexsort((rows.targets, rows.x[:, column], rows.task))
    time, (starts, sizes) = rows.x[places, column], runs(rows.task[places])

    def sums(values: Array) -> Array:
        return np.add.reduceat(values, starts)

    def steps(values: Array) -> Array:
        squares = np.diff(values, prepend=0) ** 2
        squares[starts] = 0
        return squares

    def off_line(values: Array) -> Array:
        values = values - (sums(values) / sizes).repeat(sizes)
        return np.asarray(values - line * sums(values * line).repeat(sizes))

    if np.count_nonzero(steps(time)) <= DISTINCT * (len(time) - len(sizes)):
        return 0.0
    line = time - (sums(time) / sizes).repeat(sizes)
    line /= np.sqrt(sums(line**2)).clip(1e-300).repeat(sizes)
    residual = off_line(rows.targets[places])
    for other in np.flatnonzero(np.equal(columns.levels, 0)):
        values = rows.x[places, other]
        if other != column and np.isfinite(values).all() and np.ptp(values):
            values = off_line((values - values.mean()) / np.ptp(values))
            residual -= values * (values @ residual) / (values @ values + 1e-12)
    squares = sums(residual**2)
    used = (sizes >= FEWEST_ROWS) & (squares > 1e-12 * rows.targets.var())
    expected = (2 * (sizes - 1) - sums(steps(line)))[used] / (sizes[used] - 2)
    correlations = 1 - sums(steps(residual))[used] / squares[used] / expected
    return float(sizes[used] @ correlations / np.sqrt(max(sizes[used].sum(), 1)))
