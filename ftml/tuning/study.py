"""A spec with ranges in one process: the batches that a service would share out, in turn."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ftml.runtime.admission import admit
from ftml.runtime.dispatch import execute
from ftml.runtime.progress import Assignment, Progress, Trial
from ftml.specs import Spec
from ftml.tuning.rounds import rounds


def tune_and_run(spec: Spec, dataset: Path | None, device: str) -> Iterator[Progress]:
    """It has no checkpoints."""
    assert spec.tune
    plain = [method.label for method in spec.methods if method.label not in spec.ranges]
    tried = spec.tune.trials * len(spec.tune.seeds) * len(spec.ranges)
    done, total = 0, tried + len(spec.methods) * len(spec.seeds)

    def compute(part: Spec, assignment: Assignment | None, runs: int) -> Iterator[Progress]:
        nonlocal done
        for progress in execute(part, dataset, device, None, assignment):
            fraction = (done + progress.fraction * runs) / total
            yield replace(progress, fraction=fraction, checkpoint=None)
        done += runs

    for label in spec.ranges:
        part, trials = spec.subset([label], spec.seeds), dict[int, Trial]()
        for batches in rounds(part, admit(part, dataset)):
            earlier = list(trials.values())
            for numbers in batches:
                runs = len(numbers) * len(spec.tune.seeds)
                for progress in compute(part, Assignment(numbers, earlier), runs):
                    trials |= {trial.number: trial for trial in progress.trials}
                    yield progress
        yield from compute(part, Assignment((), list(trials.values())), len(spec.seeds))
    if plain:
        yield from compute(spec.subset(plain, spec.seeds), None, len(plain) * len(spec.seeds))
