"""Final metrics seed by seed: each method's means, and its paired differences from a baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ftml import metrics
from ftml.errors import InputError
from ftml.results.statistics import rounding_of, summarise, varies
from ftml.schemas import Result, Results, Tally

MAX_NOTES = 10

Point = dict[str, Any]


@dataclass
class Seeds:
    """The runs of one method at one point."""

    total: int = 0
    succeeded: set[int] = field(default_factory=set)
    errors: dict[int, str] = field(default_factory=dict)
    """Of the seeds that failed."""
    notes: dict[str, None] = field(default_factory=dict)
    """Each run's, a line for each."""
    values: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    """By metric, and then by seed."""


class _Sample(NamedTuple):
    method: str
    point: Point
    metric: str
    values: Sequence[float]
    failed: int
    is_random: bool


@dataclass(frozen=True)
class Finals:
    """An experiment's final metrics."""

    spec: Mapping[str, Any]
    methods: Sequence[str]
    points: Sequence[Point]
    runs: dict[tuple[int, str], Seeds] = field(default_factory=lambda: defaultdict(Seeds))
    """By the number of the point, and the method's label."""

    @cached_property
    def rounding(self) -> float:
        return rounding_of(self.spec)

    def results(self, methods: Sequence[str] = ()) -> Results:
        """Each metric's mean over the seeds that succeeded, for these methods or for all."""
        samples = []
        for point, label in self._groups(methods):
            own = self.runs[point, label]
            for name, by_seed in sorted(own.values.items()):
                values = [by_seed[seed] for seed in sorted(by_seed)]
                is_random = not metrics.direction(name) or varies(values, self.rounding)
                about = label, self.points[point], name
                samples.append(_Sample(*about, values, len(own.errors), is_random))
        return self._summarised(samples, methods)

    def minus(self, baseline: str, methods: Sequence[str] = ()) -> Results:
        """Each method minus the baseline, over the seeds at which both succeeded."""
        require_methods(self.methods, "baseline", [baseline])
        samples = []
        for point, label in self._groups(methods):
            own, base = self.runs[point, label], self.runs[point, baseline]
            failed = len(own.errors | base.errors)
            for name, ours in sorted(own.values.items()) if label != baseline else ():
                differences, is_random = paired(ours, base.values.get(name, {}), self.rounding)
                if differences:
                    is_random |= not metrics.direction(name)
                    about = label, self.points[point], name
                    samples.append(_Sample(*about, differences, failed, is_random))
        return self._summarised(samples, methods)

    def _groups(self, methods: Sequence[str]) -> list[tuple[int, str]]:
        require_methods(self.methods, "method", methods)
        labels = [label for label in self.methods if not methods or label in methods]
        return [(point, label) for point in range(len(self.points)) for label in labels]

    def _summarised(self, samples: Sequence[_Sample], methods: Sequence[str]) -> Results:
        matrix = np.full((max((len(s.values) for s in samples), default=0), len(samples)), np.nan)
        for column, sample in enumerate(samples):
            matrix[: len(sample.values), column] = sample.values
        summary = summarise(matrix).only_where([sample.is_random for sample in samples]).plain()
        items = [
            Result(
                method=sample.method,
                point=sample.point,
                metric=sample.metric,
                failed=sample.failed,
                **{name: values[column] for name, values in summary.items()},
            )
            for column, sample in enumerate(samples)
        ]
        groups = self._groups(methods)
        level = [self._is_level(point, methods) for point in range(len(self.points))]
        return Results(items=items, tallies=[self._tally(*at, level[at[0]]) for at in groups])

    def _is_level(self, point: int, methods: Sequence[str]) -> bool:
        members = (self.runs[point, label] for label in methods or self.methods)
        first, *rest = (own.succeeded | own.errors.keys() for own in members)
        return all(ended == first for ended in rest)

    def _tally(self, point: int, label: str, level: bool) -> Tally:
        own = self.runs[point, label]
        notes = dict.fromkeys(note for text in own.notes for note in text.split("\n"))
        return Tally(
            method=label,
            point=self.points[point],
            total=own.total,
            succeeded=len(own.succeeded),
            failed=len(own.errors),
            error=next(iter(own.errors.values()), None),
            notes=list(notes)[:MAX_NOTES],
            split=metrics.split_at(self.spec, self.points[point]),
            level=level,
        )


def paired(
    ours: Mapping[int, float], theirs: Mapping[int, float], rounding: float
) -> tuple[list[float], bool]:
    """The differences at the seeds that both have, and whether the seed changes either side."""
    seeds = sorted(ours.keys() & theirs.keys())
    own, other = [ours[seed] for seed in seeds], [theirs[seed] for seed in seeds]
    is_random = varies(own, rounding) or varies(other, rounding)
    return [a - b for a, b in zip(own, other, strict=True)], is_random


def require_methods(known: Sequence[str], field: str, labels: Sequence[str]) -> None:
    for label in labels:
        if label not in known:
            raise InputError(field, f"{label!r} is not one of {', '.join(known)}")
