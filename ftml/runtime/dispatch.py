"""The one entry to both engines. A worker and `ftml.run` call the same generator."""

from collections.abc import Iterator
from pathlib import Path

from ftml.runtime.engines import run_engine
from ftml.runtime.progress import Assignment, Progress
from ftml.specs import Spec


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
    if not (assignment or spec.ranges):
        return run_engine(spec, dataset, device, checkpoint)
    from ftml.tuning.study import run_assignment, tune_and_run

    if assignment:
        return run_assignment(spec, dataset, device, checkpoint, assignment)
    return tune_and_run(spec, dataset, device)
