"""An experiment's results as this process holds them, seed by seed."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ftml import schemas
from ftml.errors import InputError
from ftml.results.bundle import BundleHeader
from ftml.results.finals import Finals, Point, require_methods
from ftml.results.statistics import SeedCurves, mean_curve, rounding_of, thin
from ftml.runtime.progress import CurveChunk, Outcome, TrialProgress
from ftml.schemas import Curve
from ftml.specs import Spec


class DataFolder:
    """Stored data sets, named by their hashes. They are removed when no report needs them."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="ftml-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def file(self, content_hash: str) -> Path:
        if not (self.path / content_hash).exists():
            raise InputError("data", "is gone from the temporary folder; run the spec again")
        return self.path / content_hash


@dataclass
class Runs:
    """The runs of one method at one sweep point, one for each seed. `Report.runs` gives them.

    Attributes:
        method: The method's label.
        point: The swept settings, by their dotted paths. It is empty without a sweep.
        outcomes: By seed, how each run ended: its final `metrics`, its `notes`, and either the
            bytes of its `model` or an `error`.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["fal"], "seeds": 3})
        >>> runs = report.runs("fal")
        >>> runs.succeeded
        [0, 1, 2]
        >>> runs.outcomes[0].metrics["task_averaged_regret"] > 0
        True
        >>> x, values = runs.curve("regret")
        >>> x.shape, values.shape
        ((12,), (3, 12))
    """

    method: str
    point: Point
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    chunks: dict[str, list[CurveChunk]] = field(default_factory=lambda: defaultdict(list))
    trials: dict[int, TrialProgress] = field(default_factory=dict)
    """By number, if the method was tuned."""
    machines: dict[int, int | None] = field(default_factory=dict)
    """By seed, a place among the header's machines. Default: the first."""

    @property
    def succeeded(self) -> list[int]:
        """The seeds whose runs ended without an error, in order."""
        return sorted(seed for seed, outcome in self.outcomes.items() if outcome.error is None)

    def curve(self, metric: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Give one metric's curve for every seed.

        Args:
            metric: The name of a metric that has a curve, such as `"regret"`.

        Returns:
            The task numbers or meta-iterations, and a matrix with a column for each of those. It
            has a row for each seed that succeeded and has this curve, in the order of the seeds.
        """
        found = self.seed_curves(metric)
        return found.x, found.values

    def seed_curves(self, metric: str, max_points: int | None = None) -> SeedCurves:
        """Give what `curve` does, thinned to `max_points`, with the seed of each row."""
        xs, values = defaultdict(list), defaultdict(list)
        for chunk in self.chunks.get(metric, ()):
            for seed, row in zip(chunk.seeds, chunk.values, strict=True):
                xs[seed].append(chunk.x)
                values[seed].append(row)
        seeds = [seed for seed in self.succeeded if seed in values]
        x = np.concatenate(xs[seeds[0]]) if seeds else np.empty(0, np.int64)
        kept = thin(len(x), max_points)
        rows = np.array([np.concatenate(values[seed])[kept] for seed in seeds], np.float64, ndmin=2)
        failed = len(self.outcomes) - len(self.succeeded)
        about = self.method, self.point, metric
        return SeedCurves(*about, seeds, x[kept], rows[: len(seeds)], failed, partial=False)


@dataclass(frozen=True, repr=False)
class InMemory:
    """The `ResultSource` behind a `Report`."""

    spec: Spec
    groups: list[Runs]
    """For each sweep point in order, the runs of each method."""
    header: BundleHeader
    """When and by what it was computed: `header.machines` has the commit and the hardware."""
    folder: DataFolder

    def placed(self) -> Iterator[tuple[int, Runs]]:
        """Each of `groups`, with the number of its point."""
        return ((index // len(self.methods), own) for index, own in enumerate(self.groups))

    def trials(
        self, method: str | None = None, point: int | None = None, chosen: bool | None = None
    ) -> list[schemas.Trial]:
        """List the settings that were tried while tuning, with their scores.

        Args:
            method: Only the trials of the method with this label.
            point: Only those at the sweep point with this number, from 0.
            chosen: If true, only the trial that won for each method. If false, only the others.
        """
        require_methods(self.methods, "method", [method] if method else [])
        return [
            schemas.Trial(**asdict(trial), point=group.point)
            for number, group in self.placed()
            for trial in group.trials.values()
            if method in (None, group.method)
            and point in (None, number)
            and chosen in (None, trial.chosen)
        ]

    @property
    def id(self) -> str:
        return self.header.id

    @property
    def document(self) -> dict[str, Any]:
        return self.header.spec | {"name": self.header.name}

    @cached_property
    def methods(self) -> list[str]:
        return [method.label for method in self.spec.methods]

    @cached_property
    def points(self) -> list[Point]:
        return [group.point for group in self.groups[:: len(self.methods)]]

    def final_metrics(self) -> list[str]:
        """Name the metrics that have a final value, which `table` and `frame` can show."""
        outcomes = (outcome for group in self.groups for outcome in group.outcomes.values())
        return sorted({name for outcome in outcomes for name in outcome.metrics})

    def curve_metrics(self) -> list[str]:
        """Name the metrics that have a curve, which `curves` and `plot` can show."""
        return sorted({name for group in self.groups for name in group.chunks})

    def finals(self, metric: str | None = None) -> Finals:
        """Gather each seed's final value of one `metric`, or by default of all."""
        found = Finals(self.document, self.methods, self.points)
        for point, group in self.placed():
            own = found.runs[point, group.method]
            own.total, own.succeeded = len(self.spec.seeds), set(group.succeeded)
            for seed, outcome in group.outcomes.items():
                if outcome.notes:
                    own.notes["\n".join(outcome.notes)] = None
                if outcome.error is not None:
                    own.errors[seed] = outcome.error
                    continue
                for name, value in outcome.metrics.items():
                    if metric in (None, name):
                        own.values[name][seed] = value
        return found

    def mean_curves(
        self, metric: str, point: int | None, max_points: int | None
    ) -> Iterator[Curve]:
        """Average a `metric` over seeds, at one `point` or all, and thin it to `max_points`."""
        rounding = rounding_of(self.document)
        for number, group in self.placed():
            if point in (None, number):
                found = group.seed_curves(metric, max_points)._replace(rounding=rounding)
                if found.seeds:
                    yield mean_curve([found]).plain()

    def seed_curves(self) -> Iterator[SeedCurves]:
        """Give every seed's curves, by sweep point, method and metric."""
        every = (group.seed_curves(name) for group in self.groups for name in sorted(group.chunks))
        return (curves for curves in every if curves.seeds)

    def machines(self) -> list[dict[str, str]]:
        """List each distinct set of versions, with the hardware, that computed a run."""
        return [
            machine.versions | ({"hardware": machine.hardware} if machine.hardware else {})
            for machine in self.header.machines
            if machine.versions
        ]
