"""Which rows a seed plays, in which order, and which it holds out. Nothing here reads a method."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ftml.errors import InputError
from ftml.specs.regret import RegretSpec

if TYPE_CHECKING:
    from ftml.data.tasks import TaskTable

Indices = NDArray[np.int64]


class Rows(NamedTuple):
    """Rows of a table, task after task, and how many each task has."""

    order: Indices
    sizes: Indices


class TaskBounds(NamedTuple):
    """Task t is the rows from `starts[t]` to `ends[t]`; those from `scored[t]` are never played."""

    starts: Indices
    scored: Indices
    ends: Indices
    splits: NDArray[np.str_] | None = None

    @property
    def sizes(self) -> Indices:
        return self.scored - self.starts

    @classmethod
    def of(cls, table: "TaskTable") -> "TaskBounds":
        starts, ends = table.offsets[:-1], table.offsets[1:]
        if table.held_out is None:
            return cls(starts, ends, ends)
        scored = ends - np.add.reduceat(table.held_out.astype(np.int64), starts)
        return cls(starts, scored, ends, np.array(table.splits))


class Sample(NamedTuple):
    tasks: Indices
    """The tasks played, in order."""
    train: Rows
    support: Rows
    """The rows of each held-out task to adapt on."""
    query: Rows
    """Its other rows, to score on."""


def sample(bounds: TaskBounds, spec: RegretSpec, seed: int) -> Sample:
    """A seed's order does not depend on `samples_per_task`: smaller tasks are cut from larger."""
    sizes = bounds.sizes
    tasks, rows = np.arange(len(sizes)), np.arange(bounds.ends[-1])
    if spec.data.shuffle:
        random = np.random.default_rng(seed)
        shuffled = random.permutation(tasks)
        tasks = shuffled if spec.shuffles_tasks else tasks
        if len(rows) == sizes.min() * len(sizes):  # The tasks are equal, and fill the table.
            random.permuted(table := rows.reshape(len(sizes), -1), axis=1, out=table)
        else:
            for size in np.unique(sizes):
                places = bounds.starts[sizes == size, None] + np.arange(size)
                rows[places] = random.permuted(places, axis=1)
    tasks, held = hold_out(bounds, spec, tasks)
    played = sizes[tasks].clip(0, spec.data.samples_per_task)
    train = Rows(rows[ranges(bounds.starts[tasks], played)], played)
    if not len(held):
        return Sample(tasks, train, Rows(held, held), Rows(held, held))
    shots = np.full(len(held), spec.shots)
    scored = bounds.starts[held] + shots if bounds.splits is None else bounds.scored[held]
    return Sample(
        tasks,
        train,
        Rows(rows[ranges(bounds.starts[held], shots)], shots),
        Rows(rows[ranges(scored, bounds.ends[held] - scored)], bounds.ends[held] - scored),
    )


def hold_out(bounds: TaskBounds, spec: RegretSpec, tasks: Indices) -> tuple[Indices, Indices]:
    """The tasks to train on and to test on: the data set's own splits, or the last in order."""
    if (evaluate := spec.evaluate) is None:
        return tasks, tasks[:0]
    sizes = bounds.sizes[tasks]
    if bounds.splits is not None:
        train = bounds.splits[tasks] == "train"
        held = (bounds.splits == evaluate.split)[tasks] & (bounds.scored < bounds.ends)[tasks]
        if not (train.any() and held.any()):
            raise InputError("evaluate.split", f"needs both train and {evaluate.split} tasks")
        if spec.shots > (fewest := sizes[held].min()):
            raise InputError(
                "evaluate.shots", f"a held-out task has only {fewest} rows to adapt on"
            )
        return tasks[train], tasks[held]
    if evaluate.split == "dev":
        raise InputError("evaluate.split", "this data set has no splits of its own")
    if len(tasks) < 2:
        raise InputError("evaluate", "the data has one task, so none can be held out")
    eligible = np.flatnonzero(sizes > spec.shots)
    if len(eligible) == 0:
        cause = f"leaves no row to score on: the largest task has {sizes.max()} rows"
        raise InputError("evaluate.shots", cause)
    count = min(max(round(evaluate.test_tasks * len(tasks)), 1), len(tasks) - 1)
    return np.delete(tasks, eligible[-count:]), tasks[eligible[-count:]]


def synthetic_copies(spec: RegretSpec) -> int:
    """How often a synthetic task is drawn: once to play or score on, and enough for the shots."""
    assert spec.data.samples_per_task
    return 1 + math.ceil(spec.shots / spec.data.samples_per_task)


def ranges(starts: Indices, sizes: Indices) -> Indices:
    """range(start, start + size) for each pair, joined."""
    shifts: Indices = np.repeat(starts - sizes.cumsum() + sizes, sizes)
    return shifts + np.arange(len(shifts))
