"""How one method's trials are cut into rounds and batches, and what they are scored by."""

from ftml.errors import InputError
from ftml.runtime.progress import Cost
from ftml.specs import Spec
from ftml.specs.base import MAX_METHODS

# Trials that share their tasks' optima go in one batch, up to about this long.
BATCH_SECONDS = 2.0


def rounds(spec: Spec, cost: Cost) -> list[list[range]]:
    """For each round, the numbers of each batch's trials. `cost` is that of the method alone."""
    assert spec.tune
    numbers, at_once = range(spec.tune.trials), spec.tune.at_once
    together = 1
    if cost.methods_share_work:
        each = cost.seconds_per_seed * len(spec.tune.seeds)
        fitting = int(max(BATCH_SECONDS, cost.fixed_seconds) / max(each, 1e-6))
        together = min(max(fitting, 1), MAX_METHODS)
    return [_cut(own, together) for own in _cut(numbers, at_once)]


def _cut(numbers: range, size: int) -> list[range]:
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


def seconds(spec: Spec, cost: Cost, trials: int) -> float:
    assert spec.tune
    return cost.fixed_seconds + trials * cost.seconds_per_seed * len(spec.tune.seeds)


def score_name(spec: Spec) -> str:
    """Such as `validation_loss`, which is `test_loss` measured on the validation tasks."""
    names = [name.replace("test_", "validation_") for name in spec.criteria]
    asked = spec.tune and spec.tune.metric
    if asked and asked not in names:
        raise InputError("tune.metric", f"{asked!r} is not one of {', '.join(names)}")
    return asked or names[0]
