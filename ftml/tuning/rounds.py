"""How one method's trials are cut into rounds and batches, and what they are scored by."""

from ftml.errors import InputError
from ftml.runtime.progress import Cost
from ftml.specs import Spec
from ftml.specs.base import MAX_METHODS

# Trials that share their tasks' optima go in one batch, up to about this long.
BATCH_SECONDS = 2.0
# Rounds that need no more than one batch follow one another there, up to so many times as long.
JOINED_BATCHES = 5
PROPOSAL_SECONDS = 0.002


def stages(spec: Spec, cost: Cost) -> list[list[range]]:
    """The numbers of each batch's trials. A stage's batches can run at the same time.

    A stage is a round, or several rounds in one batch if they are short enough. `cost` is that of
    the method alone.
    """
    assert spec.tune
    numbers, at_once = range(spec.tune.trials), spec.tune.at_once
    together = joined = 1
    if cost.methods_share_work:
        each = seconds(spec, cost, 1) - cost.fixed_seconds
        together = max(int(max(BATCH_SECONDS, cost.fixed_seconds) / each), 1)
        joined = JOINED_BATCHES * together
    if at_once <= min(together, MAX_METHODS):
        return [[own] for own in _cut(numbers, joined - joined % at_once)]
    return [_cut(own, min(together, MAX_METHODS)) for own in _cut(numbers, at_once)]


def _cut(numbers: range, size: int) -> list[range]:
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


def seconds(spec: Spec, cost: Cost, trials: int) -> float:
    assert spec.tune
    return cost.fixed_seconds + trials * (
        PROPOSAL_SECONDS + cost.seconds_per_seed * len(spec.tune.seeds)
    )


def score_name(spec: Spec) -> str:
    """Such as `validation_loss`, which is `test_loss` measured on the validation tasks."""
    names = [name.replace("test_", "validation_") for name in spec.criteria]
    asked = spec.tune and spec.tune.metric
    if asked and asked not in names:
        raise InputError("tune.metric", f"{asked!r} is not one of {', '.join(names)}")
    return asked or names[0]
