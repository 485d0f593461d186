"""What `ftml.run` returns: results in memory, with a server's tables, figures and comparisons."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ftml import metrics
from ftml.errors import InputError
from ftml.progress import CurveChunk, Outcome
from ftml.results import views
from ftml.results.figure import Figure
from ftml.results.finals import Finals, Point
from ftml.results.statistics import SeedCurves, summarise_curves, thin
from ftml.results.table import Table
from ftml.schemas import Curve, Results
from ftml.specs import Spec

if TYPE_CHECKING:
    import polars as pl


@dataclass
class Runs:
    """One method at one point: the outcome and the curves of each seed."""

    method: str
    point: Point
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    chunks: dict[str, list[CurveChunk]] = field(default_factory=lambda: defaultdict(list))

    @property
    def succeeded(self) -> list[int]:
        return sorted(seed for seed, outcome in self.outcomes.items() if outcome.error is None)

    def curve(self, metric: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """x, and the values [seeds, x] of the seeds that succeeded and have this curve."""
        found = self.seed_curves(metric)
        return found.x, found.values

    def seed_curves(self, metric: str, max_points: int | None = None) -> SeedCurves:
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
class Report:
    """It prints as the ranked table."""

    spec: Spec
    groups: list[Runs]
    """For each point in order, each method's."""
    machine: Mapping[str, str] = field(default_factory=dict)
    """The versions, commit, device and hardware that computed it."""
    id: str = field(default_factory=lambda: secrets.token_hex(6))

    def runs(self, method: str, point: Mapping[str, Any] | None = None) -> Runs:
        """The per-seed outcomes and curves of a method. With a sweep, name the point too."""
        for group in self.groups:
            if group.method == method and group.point == (point or {}):
                return group
        raise InputError("method", f"the spec has no method {method!r} at the point {point or {}}")

    def results(self) -> Results:
        """As the service's `/results` gives them."""
        return self.finals().results()

    def curves(self, metric: str | None = None) -> list[Curve]:
        """Means over seeds, as `/curves` gives them. Default: the main metric."""
        return list(self.mean_curves(metrics.choose(self.curve_metrics(), metric), None, None))

    def frame(self, **options: Any) -> "pl.DataFrame":
        """Final results. The options are `metric`, `method`, `point` and `baseline`."""
        from ftml.results.export import results_frame

        return results_frame(views.results(self, views.TableView.parse(**options)).items)

    def table(self, metric: str | None = None, **options: Any) -> Table:
        """The ranked table. The options are `method`, `point` and `baseline`."""
        return views.table(self, views.TableView.parse(metric=metric, **options))

    def compare(self, other: "Report | str | None" = None, **options: Any) -> Table:
        """Each method minus the one labelled `other`, or this report minus another."""
        if isinstance(other, Report):
            return views.table(self, views.TableView.parse(**options), other)
        return self.table(**{"baseline": other or self.methods[0]} | options)

    def plot(
        self, kind: str | None = None, other: "Report | None" = None, **options: Any
    ) -> Figure:
        """`curves`, `final` or `bounds`, with the options of `ftml plot`."""
        return views.figure(self, views.FigureView.parse(kind=kind, **options), other)

    def __repr__(self) -> str:
        return self.table().markdown()

    _repr_markdown_ = __repr__

    # The rest makes it a `Source`.

    @cached_property
    def document(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json")

    @cached_property
    def methods(self) -> list[str]:
        return [method.label for method in self.spec.methods]

    @cached_property
    def points(self) -> list[Point]:
        return [group.point for group in self.groups[:: len(self.methods)]]

    def final_metrics(self) -> list[str]:
        outcomes = (outcome for group in self.groups for outcome in group.outcomes.values())
        return sorted({name for outcome in outcomes for name in outcome.metrics})

    def curve_metrics(self) -> list[str]:
        return sorted({name for group in self.groups for name in group.chunks})

    def finals(self, metric: str | None = None) -> Finals:
        found = Finals(self.document, self.methods, self.points)
        for index, group in enumerate(self.groups):
            own = found.runs[index // len(self.methods), group.method]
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
        for index, group in enumerate(self.groups):
            if point in (None, index // len(self.methods)):
                found = group.seed_curves(metric, max_points)
                if found.seeds:
                    summary = summarise_curves(found).plain() | {"n": len(found.seeds)}
                    yield Curve(**found._asdict() | summary | {"x": found.x.tolist()})

    def seed_curves(self, point: int, method: str) -> Iterator[SeedCurves]:
        group = self.groups[point * len(self.methods) + self.methods.index(method)]
        return (own for own in map(group.seed_curves, sorted(group.chunks)) if own.seeds)

    def machines(self) -> list[Mapping[str, str]]:
        return [self.machine]
