"""Which rows a seed plays, in which order, and which it holds out. Nothing here reads a method."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ftml.errors import InputError
from ftml.specs.regret import Evaluate, RegretSpec

if TYPE_CHECKING:
    from ftml.data.tasks.grouping import TaskTable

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

    def first_scored(self, shots: int) -> Indices:
        """Where the rows to score on begin, if a task is held out."""
        return self.scored if (self.scored < self.ends).any() else self.starts + shots

    @classmethod
    def of(cls, table: "TaskTable") -> "TaskBounds":
        starts, ends = table.offsets[:-1], table.offsets[1:]
        splits = None if table.splits is None else np.array(table.splits)
        if table.held_out is None:
            return cls(starts, ends, ends, splits)
        scored = ends - np.add.reduceat(table.held_out.astype(np.int64), starts)
        return cls(starts, scored, ends, splits)


class TaskOrder(NamedTuple):
    """One seed's tasks, and the generators that are to shuffle their rows."""

    played: Indices
    held: Indices
    randoms: list[np.random.Generator]


class Sample(NamedTuple):
    """The tasks and rows of one or more seeds, end to end."""

    tasks: Indices
    """The tasks played, in order."""
    train: Rows
    support: Rows
    """The rows of each held-out task to adapt on."""
    query: Rows
    """Its other rows, to score on. With no `evaluate`, those to play after training."""


class Sampler:
    """A seed's order does not depend on `samples_per_task`: smaller tasks are cut from larger."""

    def __init__(self, bounds: TaskBounds, spec: RegretSpec) -> None:
        self.bounds, self._spec, every = bounds, spec, np.arange(len(bounds.starts))
        # Each part has a generator, so nothing of a sealed task, not even its size, moves a
        # training row.
        self.parts = list(hold_out(bounds, spec, every)) if spec.sealed else [every]

    def order(self, seed: int) -> TaskOrder:
        spec, randoms = self._spec, [np.random.default_rng(seed)]
        drawn, shuffles = randoms[0].permutation(self.parts[0]), spec.shuffles_tasks
        if len(self.parts) > 1:
            randoms.append(np.random.default_rng([seed, 4]))
            held = randoms[1].permutation(self.parts[1]) if shuffles else self.parts[1]
        else:
            at_random = shuffles or spec.data.dataset is not None
            drawn, held = hold_out(self.bounds, spec, drawn if at_random else self.parts[0])
        return TaskOrder(drawn if shuffles else np.sort(drawn), held, randoms)

    def sample(self, orders: Sequence[TaskOrder], stride: int = 0) -> Sample:
        """Each seed's rows lie `stride` further on in the table than those of the seed before."""
        bounds, spec = self.bounds, self._spec
        tasks, held = np.array([o.played for o in orders]), np.array([o.held for o in orders])
        played = bounds.sizes.clip(0, spec.data.samples_per_task)
        scored = bounds.first_scored(spec.shots) if spec.evaluate else bounds.starts
        cuts = [
            (bounds.starts[tasks], played[tasks]),
            (bounds.starts[held], np.full(held.shape, spec.shots)),
            (scored[held], (bounds.ends - scored if spec.evaluate else played)[held]),
        ]
        parts = [
            Rows(ranges(starts.ravel(), sizes.ravel()), sizes.ravel()) for starts, sizes in cuts
        ]
        by_seed = [
            np.split(part.order, sizes.sum(1).cumsum()[:-1])
            for part, (_, sizes) in zip(parts, cuts, strict=True)
            if len(part.order)
        ]
        for index, rows in enumerate(self._shuffled(orders)):
            for own in by_seed:
                np.add(rows[own[index]], index * stride, out=own[index])
        return Sample(tasks.ravel(), *parts)

    def _shuffled(self, orders: Sequence[TaskOrder]) -> Iterator[Indices]:
        """For each seed, the table's rows with each task's shuffled. The array is used again."""
        rows, sizes = np.arange(self.bounds.ends[-1]), self.bounds.sizes
        groups = [
            (number, self.bounds.starts[part[sizes[part] == size], None] + np.arange(size))
            for number, part in enumerate(self.parts if self._spec.shuffles_rows else ())
            for size in np.unique(sizes[part])
        ]
        for order in orders:
            for number, places in groups:
                shuffled = order.randoms[number].permuted(places, axis=1)
                if places.size == len(rows):  # The tasks are equal, and fill the table.
                    rows = shuffled.ravel()
                else:
                    rows[places] = shuffled
            yield rows


def sample(bounds: TaskBounds, spec: RegretSpec, seed: int) -> Sample:
    sampler = Sampler(bounds, spec)
    return sampler.sample([sampler.order(seed)])


def hold_out(bounds: TaskBounds, spec: RegretSpec, tasks: Indices) -> tuple[Indices, Indices]:
    """The tasks to train on and to score on: by their splits, or else the last of `tasks`."""
    if not spec.holds_out:
        return tasks, tasks[:0]
    if (splits := _sealed_splits(bounds, spec) if spec.tune else bounds.splits) is not None:
        return _by_splits(bounds, spec, tasks, splits[tasks])
    assert spec.evaluate
    if spec.scored_on == "dev":
        cause = "this data set has no splits of its own; name a `data.split_column`"
        raise InputError("evaluate.split", cause)
    if len(tasks) < 2:
        raise InputError("evaluate", "the data has one task, so none can be held out")
    eligible = np.flatnonzero(bounds.sizes[tasks] > spec.shots)
    if len(eligible) == 0:
        cause = f"leaves no row to score on: the largest task has {bounds.sizes.max()} rows"
        raise InputError("evaluate.shots", cause)
    count = min(max(round(spec.evaluate.test_tasks * len(tasks)), 1), len(tasks) - 1)
    return np.delete(tasks, eligible[-count:]), tasks[eligible[-count:]]


def _by_splits(
    bounds: TaskBounds, spec: RegretSpec, tasks: Indices, splits: NDArray[np.str_]
) -> tuple[Indices, Indices]:
    """A held-out task with no row to score on is left out."""
    train, held = tasks[splits == "train"], tasks[splits == spec.scored_on]
    name = "test" if spec.scored_on == "test" else "validation"
    if not (len(train) and len(held)):
        field = "data.split_column" if spec.data.split_column else "evaluate.split"
        raise InputError(field, f"needs both train and {name} tasks")
    if spec.evaluate is None:
        return train, held
    scored = held[(bounds.first_scored(spec.shots) < bounds.ends)[held]]
    if not len(scored):
        rows = bounds.sizes[held].max()
        cause = f"leaves no row to score on: the largest {name} task has {rows} rows"
        raise InputError("evaluate.shots", cause)
    if spec.shots > (fewest := bounds.sizes[scored].min()):
        raise InputError("evaluate.shots", f"a held-out task has only {fewest} rows to adapt on")
    return train, scored


def _sealed_splits(bounds: TaskBounds, spec: RegretSpec) -> NDArray[np.str_]:
    """The data's own splits, and those that it lacks, taken from its training tasks.

    They depend on no seed of a run and on no row, so all points of a sweep have the same.
    """
    assert spec.tune
    count, generator = len(bounds.starts), spec.data.synthetic
    splits = np.full(count, "train") if bounds.splits is None else bounds.splits.astype("U5")
    wanted = {"dev": spec.tune.validation_tasks} if "dev" not in splits else {}
    if bounds.splits is None:
        wanted = {"test": (spec.evaluate or Evaluate()).test_tasks} | wanted
    left = np.flatnonzero(splits == "train")
    sizes = [max(1, round(share * len(left))) for share in wanted.values()]
    if sizes and sum(sizes) >= len(left):
        cause = f"needs tasks to train, validate and test on, but would hold out all {len(left)}"
        raise InputError("tune", cause)
    if not (generator and generator.ordered):
        left = np.random.default_rng([spec.tune.split_seed, 5]).permutation(left)
    for split, size in zip(wanted, sizes, strict=True):
        splits[left[-size:]], left = split, left[:-size]
    return splits


def synthetic_copies(spec: RegretSpec) -> int:
    """How often a synthetic task is drawn: once to play or score on, and enough for the shots."""
    assert spec.data.samples_per_task
    return 1 + math.ceil(spec.shots / spec.data.samples_per_task)


def ranges(starts: Indices, sizes: Indices) -> Indices:
    """range(start, start + size) for each pair, joined."""
    shifts: Indices = np.repeat(starts - sizes.cumsum() + sizes, sizes)
    shifts += np.arange(len(shifts))
    return shifts
