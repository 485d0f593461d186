"""Writing results in memory as a bundle, and reading them back."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import IO

from ftml import plugins
from ftml.errors import InputError
from ftml.results import bundle
from ftml.results.bundle import RunRecord, TrialRecord
from ftml.results.in_memory import DataFolder, InMemory, Runs
from ftml.runtime.progress import Outcome, TrialProgress
from ftml.specs import parse_spec


def save(report: InMemory, file: IO[bytes]) -> None:
    trials = (
        TrialRecord(**asdict(trial) | {"point": point, "notes": "\n".join(trial.notes) or None})
        for point, group in report.placed()
        for trial in group.trials.values()
    )
    data = {own.info.hash: report.folder.file(own.info.hash) for own in report.header.data}
    bundle.write(file, report.header, _runs(report), trials, report.seed_curves(), data)


def _runs(report: InMemory) -> Iterator[tuple[RunRecord, bytes | None]]:
    for point, group in report.placed():
        for seed in report.spec.seeds:
            which = {"point": point, "method": group.method, "seed": seed, "metrics": {}}
            if (outcome := group.outcomes.get(seed)) is None:
                yield RunRecord.model_validate(which | {"state": "cancelled"}), None
                continue
            which |= {"notes": "\n".join(outcome.notes) or None, "error": outcome.error}
            which |= {"resolved": dict(outcome.resolved), "machine": group.machines.get(seed, 0)}
            if outcome.error is not None:
                yield RunRecord.model_validate(which | {"state": "failed"}), None
            else:
                which |= {"state": "succeeded", "metrics": outcome.metrics}
                yield RunRecord.model_validate(which), outcome.model


@plugins.answerable()
def load(path: Path) -> InMemory:
    folder = DataFolder()
    with bundle.opened(path, folder.path) as opened:
        try:
            spec = parse_spec(opened.header.spec)
        except InputError as error:
            raise InputError("", f"the bundle's plug-ins must be installed here: {error}") from None
        groups = {
            (number, label): Runs(label, point)
            for number, point in enumerate(opened.outline.points)
            for label in opened.outline.labels
        }
        for run, model in (pair for pair in opened.runs() if pair[0].state != "cancelled"):
            group, notes = groups[run.point, run.method], _lines(run.notes)
            group.outcomes[run.seed] = Outcome(
                run.method, run.seed, run.metrics, notes, model, run.error, run.resolved or {}
            )
            group.machines[run.seed] = run.machine
        for point, chunk in opened.curves():
            groups[point, chunk.method].chunks[chunk.metric].append(chunk)
        for own in opened.trials():
            trial = TrialProgress(
                **own.model_dump(exclude={"point", "notes"}), notes=_lines(own.notes)
            )
            groups[own.point, own.method].trials[own.number] = trial
        return InMemory(spec, list(groups.values()), opened.header, folder)


def _lines(text: str | None) -> list[str]:
    return text.split("\n") if text else []
