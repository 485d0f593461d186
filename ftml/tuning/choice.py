"""Choosing the best trial, and running its settings on the test tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ftml import metrics
from ftml.errors import InputError
from ftml.runtime.engines import run_engine
from ftml.runtime.progress import Outcome, Progress, TrialProgress
from ftml.specs import Spec
from ftml.specs.ranges import value_text

# The share of a range, at either end, that counts as its edge.
EDGE = 0.05


def run_chosen(
    spec: Spec,
    dataset: Path | None,
    device: str,
    checkpoint: bytes | None,
    trials: Sequence[TrialProgress],
) -> Iterator[Progress]:
    """Every seed of a spec's one method, with the best settings of its `trials`."""
    label = spec.methods[0].label
    if (best := choose(spec, trials)) is None:
        cause = next((trial.error for trial in trials if trial.error), "none ran")
        error = f"none of its {metrics.counted(len(trials), 'trial')} succeeded: {cause}"
        yield Progress(1.0, outcomes=[Outcome(label, seed, error=error) for seed in spec.seeds])
        return
    resolved = {f"methods.{label}.{name}": value for name, value in best.settings.items()}
    for progress in run_engine(_with(spec, best.settings), dataset, device, checkpoint):
        outcomes = [
            replace(own, notes=[*best.notes, *own.notes], resolved={**own.resolved, **resolved})
            for own in progress.outcomes
        ]
        yield replace(progress, outcomes=outcomes, trials=[best])


def choose(spec: Spec, trials: Sequence[TrialProgress]) -> TrialProgress | None:
    """The best that succeeded, and of equals the earliest."""
    scored = [
        (-metrics.direction(trial.metric) * trial.value, trial.number, trial)
        for trial in trials
        if trial.value is not None
    ]
    if not scored:
        return None
    *_, best = min(scored)
    return replace(best, chosen=True, notes=list(_edges(spec, best, trials)))


def _edges(spec: Spec, best: TrialProgress, trials: Sequence[TrialProgress]) -> Iterator[str]:
    """A word for each best value that is near an end of its range, or has no trial beyond it."""
    for name, own in spec.ranges[best.method].items():
        if own.kind == "choice":
            continue
        share = own.share(best.settings[name])
        shares = [own.share(trial.settings[name]) for trial in trials]
        low, high = own.values
        if share < 0.5 and share <= max(EDGE, min(shares)):
            side, beyond = "low", low - (1 if own.whole else 1e-6 * (abs(low) or 1))
        elif share > 0.5 and share >= min(1 - EDGE, max(shares)):
            side, beyond = "high", high + (1 if own.whole else 1e-6 * (abs(high) or 1))
        else:
            continue
        try:
            _with(spec, best.settings | {name: beyond})
        except InputError:
            continue  # The setting itself ends there.
        ends = f"its range, {value_text(low)} to {value_text(high)}"
        if min(share, 1 - share) <= EDGE:
            found = f"lies at the {side} edge of {ends}: a wider range"
        else:
            found = f"is the {side}est that was tried in {ends}: more trials or a wider range"
        yield f"The best `{name}` {found} may do better."


def _with(spec: Spec, settings: dict[str, Any]) -> Spec:
    return spec.settled([spec.methods[0].model_dump(mode="json") | settings], spec.seeds)
