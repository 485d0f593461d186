"""Experiment specs: what a user may ask for, checked before anything runs."""

from typing import Any

from ftml.errors import InputError
from ftml.specs.faults import unknown_key
from ftml.specs.fewshot import FewshotSpec
from ftml.specs.regret import RegretSpec

__all__ = ["FewshotSpec", "RegretSpec", "Spec", "parse_spec"]

Spec = RegretSpec | FewshotSpec

KINDS: dict[str, type[Spec]] = {"regret": RegretSpec, "fewshot": FewshotSpec}


def parse_spec(document: Any) -> Spec:
    """Check a spec as read from JSON or YAML, every point of its sweep included."""
    if not isinstance(document, dict):
        raise InputError("", "a spec must be a mapping of keys to values")
    kind = document.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        cause = f"must be one of {', '.join(KINDS)}"
        raise unknown_key(document, "kind") or InputError("kind", cause)
    spec = KINDS[kind].parse(document)
    tuned = [at.ranges for _, at in spec.points()]
    if spec.tune and spec.tune.trials and not any(tuned):
        cause = "no method has a range to tune, such as `guess: {loguniform: [0.001, 10]}`"
        raise InputError("tune.trials", cause)
    return spec
