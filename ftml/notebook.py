"""Running a spec in this process, with no service."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress as ProgressBar

from ftml import plugins, provenance
from ftml.admission import admit
from ftml.data.datasets import ReadOptions, ingest, ingest_frame
from ftml.devices import choose_device
from ftml.engine import execute
from ftml.errors import InputError
from ftml.results.report import Report, Runs
from ftml.specs import Spec, parse_spec
from ftml.specs.files import read_spec
from ftml.specs.sweep import Point

AnyPath = str | os.PathLike[str]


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
    machine = provenance.versions() | {"device": device, "hardware": provenance.hardware(device)}
    return Report(parsed, groups, machine)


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
