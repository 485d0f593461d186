"""The one entry to both engines. A worker and a notebook call the same generator."""

from collections.abc import Iterator
from pathlib import Path

from ftml.runtime.progress import Assignment, Progress
from ftml.specs import RegretSpec, Spec


def execute(
    spec: Spec,
    dataset: Path | None = None,
    device: str = "cpu",
    checkpoint: bytes | None = None,
    assignment: Assignment | None = None,
) -> Iterator[Progress]:
    """Compute every method and seed of a spec that has no sweep. Stop by ceasing to iterate.

    `dataset` is the stored file of the data set that the spec names. Each run ends in exactly one
    outcome; a run that diverges ends with an error, and the others go on. Settings that have a
    range are tuned first. With an `assignment`, only that part of one method's tuning is done.
    """
    if assignment and assignment.numbers:
        from ftml.tuning.trials import Trials

        return Trials(spec, dataset, device, assignment).run(checkpoint)
    if assignment:
        from ftml.tuning.choice import run_chosen

        return run_chosen(spec, dataset, device, checkpoint, assignment.earlier)
    if spec.ranges:
        from ftml.tuning.study import tune_and_run

        return tune_and_run(spec, dataset, device)
    if isinstance(spec, RegretSpec):
        from ftml.convex.engine import run_regret

        return run_regret(spec, dataset, device, checkpoint)
    from ftml.fewshot.engine import run_fewshot

    return run_fewshot(spec, dataset, device, checkpoint)
