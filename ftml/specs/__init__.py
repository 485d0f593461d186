"""Experiment specs: what a user may ask for, checked before anything runs."""

from typing import Any

from ftml.errors import InputError
from ftml.specs.base import MAX_ALL_TRIALS
from ftml.specs.faults import unknown_key
from ftml.specs.fewshot import FewshotSpec
from ftml.specs.regret import RegretSpec

__all__ = ["FewshotSpec", "RegretSpec", "Spec", "parse_spec"]

Spec = RegretSpec | FewshotSpec

KINDS: dict[str, type[Spec]] = {"regret": RegretSpec, "fewshot": FewshotSpec}


def parse_spec(document: Any) -> Spec:
    """Check a spec, at every point of its sweep, and fill in its defaults.

    Args:
        document: The spec as a mapping, as it is read from JSON or YAML.

    Returns:
        A `RegretSpec` or a `FewshotSpec`, according to the spec's `kind`.

    Raises:
        InputError: If any setting is unknown, missing or out of range.

    Example:
        >>> spec = parse_spec(
        ...     {"kind": "regret", "data": {"synthetic": {}}, "methods": ["fal"], "seeds": 3}
        ... )
        >>> spec.seeds, spec.loss.type
        ([0, 1, 2], 'logistic')
    """
    if not isinstance(document, dict):
        raise InputError("", "a spec must be a mapping of keys to values")
    kind = document.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        cause = f"must be one of {', '.join(KINDS)}"
        raise unknown_key(document, "kind") or InputError("kind", cause)
    spec = KINDS[kind].parse(document)
    trials = sum(len(at.ranges) * at.tune.trials for _, at in spec.points() if at.tune)
    if trials > MAX_ALL_TRIALS:
        cause = f"the spec has {trials:,} trials in all; the limit is {MAX_ALL_TRIALS:,}"
        raise InputError("tune.trials", cause)
    if spec.tune and spec.tune.trials and not trials:
        cause = "no method has a range to tune, such as `guess: {loguniform: [0.001, 10]}`"
        raise InputError("tune.trials", cause)
    return spec
