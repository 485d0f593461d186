"""Tuning a spec's methods: one batch of it for a worker, or all of it for `ftml.run`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ftml.runtime.admission import admit
from ftml.runtime.engines import run_engine
from ftml.runtime.progress import Assignment, Progress, TrialProgress
from ftml.specs import Spec
from ftml.tuning.choice import run_chosen
from ftml.tuning.rounds import stages


def run_assignment(
    spec: Spec, dataset: Path | None, device: str, checkpoint: bytes | None, assignment: Assignment
) -> Iterator[Progress]:
    """Run the assigned trials of a spec's one method, or its best settings if none is assigned."""
    if not assignment.numbers:
        return run_chosen(spec, dataset, device, checkpoint, assignment.earlier)
    from ftml.tuning.trial_batch import TrialBatch  # It imports Optuna, which is slow to load.

    return TrialBatch(spec, dataset, device, assignment).run(checkpoint)


def tune_and_run(spec: Spec, dataset: Path | None, device: str) -> Iterator[Progress]:
    """Run in turn the batches that a service would share out. This saves no checkpoints."""
    assert spec.tune
    plain = [method.label for method in spec.methods if method.label not in spec.ranges]
    tried = spec.tune.trials * len(spec.tune.seeds) * len(spec.ranges)
    done, total = 0, tried + len(spec.methods) * len(spec.seeds)

    def compute(part: Spec, assignment: Assignment | None, runs: int) -> Iterator[Progress]:
        nonlocal done
        reports = (
            run_assignment(part, dataset, device, None, assignment)
            if assignment
            else run_engine(part, dataset, device, None)
        )
        for progress in reports:
            fraction = (done + progress.fraction * runs) / total
            yield replace(progress, fraction=fraction, checkpoint=None)
        done += runs

    for label in spec.ranges:
        part, trials = spec.subset([label], spec.seeds), dict[int, TrialProgress]()
        for batches in stages(part, admit(part, dataset)):
            earlier = list(trials.values())
            for numbers in batches:
                runs = len(numbers) * len(spec.tune.seeds)
                for progress in compute(part, Assignment(numbers, earlier), runs):
                    trials |= {trial.number: trial for trial in progress.trials}
                    yield progress
        yield from compute(part, Assignment((), list(trials.values())), len(spec.seeds))
    if plain:
        yield from compute(spec.subset(plain, spec.seeds), None, len(plain) * len(spec.seeds))
