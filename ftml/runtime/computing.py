"""Computing every point of a checked spec in this process, and gathering the results."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from rich.console import Console
from rich.progress import Progress as ProgressBar

from ftml import plugins
from ftml.results.bundle import BundleHeader, DataRecord, Machine
from ftml.results.in_memory import DataFolder, InMemory, Runs
from ftml.runtime import provenance
from ftml.runtime.admission import admit
from ftml.runtime.devices import choose_device
from ftml.runtime.dispatch import execute
from ftml.specs import Spec
from ftml.specs.base import first_alike
from ftml.specs.sweep import Point


def compute(
    spec: Spec,
    folder: DataFolder,
    data: list[DataRecord],
    written: str | None,
    device: str | None = None,
    compiled: bool = True,
) -> InMemory:
    """Run a spec whose data is pinned, and lies in `folder`."""
    device = str(device or spec.device)
    # A convex experiment is seldom wide enough to gain from a GPU.
    device = choose_device("cpu" if (device, spec.kind) == ("auto", "regret") else device)
    if not compiled and spec.kind == "regret":
        device = "python"
    points: Sequence[tuple[Point, Spec]] = spec.points()
    started = datetime.now(UTC)
    stored = folder.file(spec.data.hash) if spec.data.hash else None
    for _, at in points:
        admit(at, stored)
    groups: list[Runs] = []
    first = first_alike(points)
    console = Console(stderr=True)
    quiet = not (console.is_terminal or console.is_jupyter)
    with ProgressBar(console=console, transient=True, disable=quiet) as bar:
        line = bar.add_task("Running", total=len(points))
        for index, (point, at) in enumerate(points):
            labels = [method.label for method in at.methods]
            by_label = {own: Runs(own, point) for own in labels if first[index, own] == index}
            part = at.subset(list(by_label), at.seeds)
            for progress in execute(part, stored, device) if by_label else ():
                for chunk in progress.curves:
                    by_label[chunk.method].chunks[chunk.metric].append(chunk)
                for outcome in progress.outcomes:
                    by_label[outcome.method].outcomes[outcome.seed] = outcome
                for trial in progress.trials:
                    by_label[trial.method].trials[trial.number] = trial
                bar.update(line, completed=index + progress.fraction)
            for place, label in enumerate(labels):
                own = by_label.get(label) or groups[first[index, label] * len(labels) + place]
                groups.append(replace(own, point=point))
    used = (p for _, at in points if plugins.any_defined() for p in plugins.used_by(at))
    machine = Machine(
        device=device,
        hardware=provenance.hardware(device),
        versions=provenance.versions(),
        plugins=list(plugins.ordered(used)),
    )
    # Nothing that a bundle would refuse may cost a user the results.
    header = BundleHeader.model_construct(
        id=secrets.token_hex(6),
        name=spec.name,
        spec=spec.model_dump(mode="json"),
        written_spec=written,
        data=data,
        machines=[machine],
        created_at=started,
        started_at=started,
        finished_at=(finished := datetime.now(UTC)),
        seconds=(finished - started).total_seconds(),
    )
    return InMemory(spec, groups, header, folder)
