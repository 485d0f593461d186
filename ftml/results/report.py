"""What `ftml.run` returns: results in memory, with a server's tables, figures and comparisons."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ftml import metrics, schemas
from ftml.errors import InputError
from ftml.results import verification, views
from ftml.results.atomic import drafted
from ftml.results.bundle import BundleHeader
from ftml.results.figure import Figure
from ftml.results.finals import Finals, Point, require_methods
from ftml.results.statistics import SeedCurves, rounding_of, summarise_curves, thin
from ftml.results.text_table import ResultTable
from ftml.runtime.progress import CurveChunk, Outcome, Trial
from ftml.schemas import Curve, Results
from ftml.specs import Spec, written

if TYPE_CHECKING:
    import polars as pl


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
    """One method at one point: the outcome and the curves of each seed."""

    method: str
    point: Point
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    chunks: dict[str, list[CurveChunk]] = field(default_factory=lambda: defaultdict(list))
    trials: dict[int, Trial] = field(default_factory=dict)
    """By number, if the method was tuned."""
    machines: dict[int, int | None] = field(default_factory=dict)
    """By seed, a place among the header's machines. Default: the first."""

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
    header: BundleHeader
    """When and by what it was computed: `header.machines` has the commit and the hardware."""
    folder: DataFolder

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

    def trials(
        self, method: str | None = None, point: int | None = None, chosen: bool | None = None
    ) -> list[schemas.Trial]:
        """Those of the tuned methods, as `/trials` gives them."""
        require_methods(self.methods, "method", [method] if method else [])
        return [
            schemas.Trial(**asdict(trial), point=group.point)
            for number, group in self.placed()
            for trial in group.trials.values()
            if method in (None, group.method)
            and point in (None, number)
            and chosen in (None, trial.chosen)
        ]

    def frame(self, **options: Any) -> "pl.DataFrame":
        """Final results. The options are `metric`, `method`, `point` and `baseline`."""
        from ftml.results.export import results_frame

        return results_frame(views.results(self, views.TableView.parse(**options)).items)

    def table(self, metric: str | None = None, **options: Any) -> ResultTable:
        """The ranked table. The options are `method`, `point` and `baseline`."""
        return views.table(self, views.TableView.parse(metric=metric, **options))

    def compare(self, other: "Report | str | None" = None, **options: Any) -> ResultTable:
        """Each method minus the one labelled `other`, or this report minus another."""
        if isinstance(other, Report):
            return views.table(self, views.TableView.parse(**options), other)
        return self.table(**{"baseline": other or self.methods[0]} | options)

    def plot(
        self, kind: str | None = None, other: "Report | None" = None, **options: Any
    ) -> Figure:
        """`curves`, `final`, `bounds` or `trials`, with the options of `ftml plot`."""
        return views.figure(self, views.FigureView.parse(kind=kind, **options), other)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a bundle, for `Report.load` or `ftml import`. It holds the data too."""
        from ftml.results.saved import save

        with drafted(path) as file:
            save(self, file)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Report":
        """Open a bundle, from `save` or from a server. Nothing in it is run."""
        from ftml.results.saved import load

        return load(Path(path))

    def verify(
        self, tolerance: float = verification.TOLERANCE, device: str | None = None
    ) -> verification.Verification:
        """Run the spec again, and report how its numbers differ from these."""
        from ftml.runtime.in_process import compute

        again = compute(self.spec, self.folder, self.header.data, None, device)
        return verification.verify(self, again, tolerance)

    @property
    def written_spec(self) -> str:
        """The spec as YAML, without the defaults that `spec` has filled in."""
        return written.offered(self.header.written_spec, self.document)

    def placed(self) -> Iterator[tuple[int, Runs]]:
        """Each of `groups`, with the number of its point."""
        return ((index // len(self.methods), own) for index, own in enumerate(self.groups))

    def __repr__(self) -> str:
        return self.table().markdown()

    _repr_markdown_ = __repr__

    # The rest makes it a `Source`.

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
        outcomes = (outcome for group in self.groups for outcome in group.outcomes.values())
        return sorted({name for outcome in outcomes for name in outcome.metrics})

    def curve_metrics(self) -> list[str]:
        return sorted({name for group in self.groups for name in group.chunks})

    def finals(self, metric: str | None = None) -> Finals:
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
        rounding = rounding_of(self.document)
        for number, group in self.placed():
            if point in (None, number):
                found = group.seed_curves(metric, max_points)._replace(rounding=rounding)
                if found.seeds:
                    summary = summarise_curves(found).plain() | {"n": len(found.seeds)}
                    yield Curve(**found._asdict() | summary | {"x": found.x.tolist()})

    def seed_curves(self) -> Iterator[SeedCurves]:
        every = (group.seed_curves(name) for group in self.groups for name in sorted(group.chunks))
        return (curves for curves in every if curves.seeds)

    def machines(self) -> list[dict[str, str]]:
        return [
            machine.versions | ({"hardware": machine.hardware} if machine.hardware else {})
            for machine in self.header.machines
            if machine.versions
        ]
