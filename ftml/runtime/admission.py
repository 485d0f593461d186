"""Checking a spec against its data and the limits before anything runs, without torch."""

from dataclasses import replace
from pathlib import Path

from ftml.errors import InputError
from ftml.runtime.progress import Cost
from ftml.specs import RegretSpec, Spec
from ftml.tuning.rounds import score_name


def admit(spec: Spec, dataset: Path | None) -> Cost:
    """The cost of a spec that has no sweep, or an `InputError` if it cannot run on `dataset`.

    With ranges, it is the cost of the final runs at the dearest of the ranges' ends.
    """
    if spec.ranges:
        if spec.scored_on != "test":
            cause = "must be `test` with ranges: the validation tasks choose the settings"
            raise InputError("evaluate.split", cause)
        score_name(spec)
        extremes = spec.extremes()
        admit(extremes[0].as_trial(), dataset)
        costs = [admit(extreme, dataset) for extreme in extremes]
        dearest = max(costs, key=lambda cost: cost.seconds_per_seed)
        return replace(dearest, peak_bytes=max(cost.peak_bytes for cost in costs))
    if isinstance(spec, RegretSpec):
        from ftml.convex.engine.cost import admit_regret

        return admit_regret(spec, dataset)
    from ftml.fewshot.cost import admit_fewshot

    return admit_fewshot(spec, dataset)
