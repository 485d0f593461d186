"""Generated tables for the mixed model. Column 0 is the time."""

import numpy as np

from ftml.models.mixed.observations import ColumnRoles, Observations

ORDERED, PLAIN = ColumnRoles((0, 0, 0, 3), order=0), ColumnRoles((0, 0, 0, 3))


def panel(tasks=30, rows=10, seed=0, drift=0.3, noise=0.3, first=0):
    """Rows with a curve, a random intercept and slope and a random walk; and their true means."""
    random = np.random.default_rng(seed)
    task, count = np.arange(tasks).repeat(rows), tasks * rows
    time = np.tile(np.arange(rows), tasks) + random.uniform(0, 0.5, count)
    x = np.c_[time, random.normal(size=(count, 2)), random.integers(3, size=count)]
    own = random.normal(size=(tasks, 2))[task]
    walk = drift * random.normal(size=(tasks, rows)).cumsum(1).ravel()
    mean = 0.1 * time + np.sin(2 * x[:, 1]) + (1 + 0.5 * own[:, 1]) * x[:, 2] + (x[:, 3] == 1)
    mean += own[:, 0] + walk
    return Observations(x, task + first, mean + noise * random.normal(size=count)), mean


def with_targets(rows, y):
    return Observations(rows.x, rows.task, y, rows.weight)


def rmse(guess, truth):
    return np.sqrt(np.mean((guess - truth) ** 2))
