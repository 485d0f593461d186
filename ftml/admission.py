"""Checking a spec against its data and the limits before anything runs, without torch."""

from pathlib import Path

from ftml.progress import Cost
from ftml.specs import RegretSpec, Spec


def admit(spec: Spec, dataset: Path | None) -> Cost:
    """The cost of a spec that has no sweep, or an `InputError` if it cannot run on `dataset`."""
    if isinstance(spec, RegretSpec):
        from ftml.convex.admission import admit_regret

        return admit_regret(spec, dataset)
    from ftml.fewshot.admission import admit_fewshot

    return admit_fewshot(spec, dataset)
