"""Running a spec in this process, with no service, and reading the results."""

import os
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress as ProgressBar

from ftml import metrics, plugins
from ftml.admission import admit
from ftml.data.datasets import ReadOptions, ingest, ingest_frame
from ftml.devices import choose_device
from ftml.engine import execute
from ftml.errors import InputError
from ftml.progress import CurveChunk, Outcome
from ftml.results import export, ranking
from ftml.results.statistics import summarise
from ftml.schemas import Curve, Result, Results, Tally
from ftml.specs import Spec, parse_spec
from ftml.specs.files import read_spec
from ftml.specs.sweep import Point

AnyPath = str | os.PathLike[str]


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
        xs, values = defaultdict(list), defaultdict(list)
        for chunk in self.chunks.get(metric, ()):
            for seed, row in zip(chunk.seeds, chunk.values, strict=True):
                xs[seed].append(chunk.x)
                values[seed].append(row)
        seeds = [seed for seed in self.succeeded if seed in values]
        if not seeds:
            return np.empty(0, np.int64), np.empty((0, 0))
        rows = [np.concatenate(values[seed]) for seed in seeds]
        return np.concatenate(xs[seeds[0]]), np.array(rows, dtype=np.float64)

    def tally(self) -> Tally:
        errors = [outcome.error for outcome in self.outcomes.values() if outcome.error]
        notes = dict.fromkeys(note for o in self.outcomes.values() for note in o.notes)
        return Tally(
            method=self.method,
            point=self.point,
            total=len(self.outcomes),
            succeeded=len(self.succeeded),
            failed=len(errors),
            error=errors[0] if errors else None,
            notes=list(notes),
        )

    def describe(self, metric: str, values: Any) -> dict[str, Any]:
        named = {"method": self.method, "point": self.point, "metric": metric}
        counts = {"n": len(values), "failed": len(self.outcomes) - len(self.succeeded)}
        return summarise(values).plain() | named | counts


@dataclass(frozen=True, repr=False)
class Report:
    """What `run` returns. It prints as the ranked table."""

    spec: Spec
    groups: list[Runs]

    def runs(self, method: str, point: Mapping[str, Any] | None = None) -> Runs:
        """The per-seed outcomes and curves of a method. With a sweep, name the point too."""
        for group in self.groups:
            if group.method == method and group.point == (point or {}):
                return group
        raise InputError("method", f"the spec has no method {method!r} at the point {point or {}}")

    def results(self) -> Results:
        """As the service's `/results` gives them."""
        items = []
        for group in self.groups:
            finals = defaultdict(list)
            for seed in group.succeeded:
                for metric, value in group.outcomes[seed].metrics.items():
                    finals[metric].append(value)
            items += [Result(**group.describe(*final)) for final in sorted(finals.items())]
        return Results(items=items, tallies=[group.tally() for group in self.groups])

    def curves(self, metric: str | None = None) -> list[Curve]:
        """Means over seeds, as `/curves` gives them. Default: the main metric."""
        name = metrics.choose({name for group in self.groups for name in group.chunks}, metric)
        found = [(group, *group.curve(name)) for group in self.groups]
        return [
            Curve(**group.describe(name, values), x=x.tolist(), partial=False)
            for group, x, values in found
            if len(x)
        ]

    def frame(self) -> pl.DataFrame:
        return export.results_frame(self.results().items)

    def __repr__(self) -> str:
        return export.markdown(ranking.tabulate(self.results()))

    _repr_markdown_ = __repr__


def run(
    spec: Mapping[str, Any] | AnyPath,
    data: Any = None,
    *,
    device: str | None = None,
    compiled: bool = True,
    **options: str | int,
) -> Report:
    """Compute a spec, given as a mapping or a file, and return its results.

    `data` stands in for the data set that the spec names: a file, a list of files, or a Polars or
    pandas frame. `options` are those of `ftml data add`, such as `separator=";"`, and its
    notes on how a file was read come as warnings. Unless `compiled`, your own convex code runs as
    plain Python, where a debugger can follow it.
    """
    if not isinstance(spec, Mapping):
        plugins.look_beside(Path(spec))
    parsed = parse_spec(dict(spec) if isinstance(spec, Mapping) else read_spec(Path(spec)))
    if (data is None) != (parsed.data.dataset is None):
        cause = "pass the file or frame that `data.dataset` names, and nothing for generated tasks"
        raise InputError("data", cause)
    device = str(device or parsed.device)
    # A convex experiment is seldom wide enough to gain from a GPU.
    device = choose_device("cpu" if (device, parsed.kind) == ("auto", "regret") else device)
    if not compiled and parsed.kind == "regret":
        device = "python"
    points: Sequence[tuple[Point, Spec]] = parsed.points()
    console = Console(stderr=True)
    quiet = not (console.is_terminal or console.is_jupyter)
    with tempfile.TemporaryDirectory() as folder:
        stored = None if data is None else _store(data, Path(folder) / "data", options)
        for _, at in points:
            admit(at, stored)
        groups: list[Runs] = []
        with ProgressBar(console=console, transient=True, disable=quiet) as bar:
            line = bar.add_task("Running", total=len(points))
            for index, (point, at) in enumerate(points):
                by_label = {method.label: Runs(method.label, point) for method in at.methods}
                for progress in execute(at, stored, device):
                    for chunk in progress.curves:
                        by_label[chunk.method].chunks[chunk.metric].append(chunk)
                    for outcome in progress.outcomes:
                        by_label[outcome.method].outcomes[outcome.seed] = outcome
                    bar.update(line, completed=index + progress.fraction)
                groups += by_label.values()
    return Report(parsed, groups)


def _store(data: Any, destination: Path, options: Mapping[str, str | int]) -> Path:
    files = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(files, Sequence) and all(isinstance(file, str | os.PathLike) for file in files):
        settings = ReadOptions.parse({key: str(value) for key, value in options.items()})
        info = ingest([Path(file) for file in files], destination, settings)
    elif options:
        raise InputError(next(iter(options)), "is only for files")
    else:
        info = ingest_frame(data, destination)
    for note in info.notes:
        warnings.warn(note, stacklevel=3)
    return destination
