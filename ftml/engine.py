"""The one entry to both engines. A worker and a notebook call the same generator."""

from collections.abc import Iterator
from pathlib import Path

from ftml.progress import Progress
from ftml.specs import RegretSpec, Spec


def execute(
    spec: Spec, dataset: Path | None = None, device: str = "cpu", checkpoint: bytes | None = None
) -> Iterator[Progress]:
    """Compute every method and seed of a spec that has no sweep. Stop by ceasing to iterate.

    `dataset` is the stored file of the data set that the spec names. Each run ends in exactly one
    outcome; a run that diverges ends with an error, and the others go on.
    """
    if isinstance(spec, RegretSpec):
        from ftml.convex.engine import run_regret

        return run_regret(spec, dataset, device, checkpoint)
    from ftml.fewshot.engine import run_fewshot

    return run_fewshot(spec, dataset, device, checkpoint)
