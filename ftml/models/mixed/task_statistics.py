"""What a model keeps of the tasks that it has seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.observations import Array, Observations, counting, runs

BY_TASK = ("codes", "sums", "counts", "misfits", "influence", "extras")


@dataclass(frozen=True, eq=False)
class TaskStatistics:
    """The sufficient statistics of each known task, in the order of their codes."""

    codes: Array
    sums: Array
    """[tasks, varying, width + 1]: zᵀR⁻¹[a | y], where R is the covariance of drift and noise."""
    counts: Array
    misfits: Array
    """The squared Mahalanobis length of each task's residuals, which shows how noisy it is."""
    influence: Array
    """Each task's weight in the fit of the shared weights, which its first rows decided."""
    extras: Array
    """What a task's level varies by besides, because its group has no level of its own."""
    path: Observations
    """Where tasks drift, their rows in time, with observed scores as targets and their precisions
    as weights. Otherwise it is empty."""

    @classmethod
    def nothing(cls, design: Design) -> Self:
        none, sums = np.zeros(0), np.zeros((0, len(design.varying), design.width + 1))
        path = Observations(np.zeros((0, len(design.columns.levels))), none.astype(int), none, none)
        return cls(none.astype(int), sums, none, none, none, none, path)

    def find(self, task: Array) -> Array:
        """The place of each code, or −1."""
        if not len(self.codes):
            return np.full(len(task), -1)
        if self.codes[0] == 0 and self.codes[-1] == len(self.codes) - 1:
            known = task.max(initial=0) < len(self.codes)
            return task if known else np.where(task < len(self.codes), task, -1)
        places = np.searchsorted(self.codes, task).clip(max=len(self.codes) - 1)
        return np.where(self.codes[places] == task, places, -1)

    @cached_property
    def spans(self) -> tuple[Array, Array]:
        """Where each task starts in the path, and its number of rows."""
        return runs(self.path.task)

    def only(self, places: Array) -> "TaskStatistics":
        """The tasks at these places, which must rise."""
        path = self.path
        if len(path):
            starts, sizes = (part[places] for part in self.spans)
            path = path[starts.repeat(sizes) + counting(sizes)]
        return TaskStatistics(**{name: getattr(self, name)[places] for name in BY_TASK}, path=path)

    def replacing(self, other: "TaskStatistics") -> "TaskStatistics":
        """With the other's tasks, in place of any that have the same codes."""
        kept = other.find(self.codes) < 0
        return merged([self if kept.all() else self.only(kept.nonzero()[0]), other])


def merged(parts: list[TaskStatistics]) -> TaskStatistics:
    """The tasks of all the parts, which must have none in common."""
    if len(parts := [part for part in parts if len(part.codes)]) == 1:
        return parts[0]
    codes = np.concatenate([part.codes for part in parts])
    order = slice(None) if (codes[1:] > codes[:-1]).all() else np.argsort(codes)
    own = {name: np.concatenate([getattr(part, name) for part in parts])[order] for name in BY_TASK}
    path = joined(*(part.path for part in parts))
    return TaskStatistics(**own, path=path[np.argsort(path.task, kind="stable")])


def joined(*parts: Observations) -> Observations:
    """The rows of all the parts, in turn."""
    fields = ((rows.x, rows.task, rows.targets, rows.weights) for rows in parts)
    return Observations(*map(np.concatenate, zip(*fields, strict=True)))
