"""Ranges: a method's setting that is left for tuning to choose."""

import math
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from ftml.errors import InputError
from ftml.metrics import setting_text

KINDS = ("uniform", "loguniform", "choice")
MAX_CHOICES = 100

Place = tuple[int, str]
"""A method's index, and the name of its setting."""


class Range(NamedTuple):
    kind: str
    values: list[Any]
    """The two ends, or the choices."""
    whole: bool = False
    """Whether the setting takes whole numbers only."""

    def written(self) -> dict[str, list[Any]]:
        return {self.kind: list(self.values)}

    def holds(self, value: Any) -> bool:
        if self.kind == "choice":
            return value in self.values
        return type(value) in (int, float) and bool(self.values[0] <= value <= self.values[1])

    def share(self, value: float) -> float:
        """Where a number lies, from 0 at the low end to 1 at the high end."""
        low, high, at = map(math.log if self.kind == "loguniform" else float, [*self.values, value])
        return (at - low) / (high - low)


def value_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else setting_text(value)


def is_range(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(value.get(kind), list) for kind in KINDS)


def find(document: Any) -> dict[Place, Range]:
    """The ranges of a spec as it was written. Whatever else is wrong with it is found later."""
    if not isinstance(document, dict):
        return {}
    for key, section in document.items():
        inner = section.items() if isinstance(section, dict) else ()
        for path, value in [(key, section), *((f"{key}.{name}", value) for name, value in inner)]:
            if is_range(value) and len(value) == 1 and key != "sweep":
                raise InputError(path, _not_a_method(path))
    methods = document.get("methods")
    return {
        (index, name): _read(f"methods.{index}.{name}", name, value)
        for index, method in enumerate(methods if isinstance(methods, list) else ())
        for name, value in (method.items() if isinstance(method, dict) else ())
        if is_range(value) or _misspelt(value)
    }


def fill(document: dict[str, Any], values: Mapping[Place, Any]) -> dict[str, Any]:
    """A copy of the spec with these values in their places."""
    methods = list(document["methods"])
    for (index, name), value in values.items():
        methods[index] = methods[index] | {name: value}
    return document | {"methods": methods}


def _not_a_method(path: str) -> str:
    advice = "tune `step_scale` in each method" if path == "lipschitz" else "use `sweep`"
    return f"only a method's own settings can have a range; {advice}"


def _misspelt(value: Any) -> bool:
    if not isinstance(value, dict) or len(value) != 1:
        return False
    ((key, values),) = value.items()
    return isinstance(values, list) and bool(get_close_matches(str(key), KINDS, 1, 0.8))


def _read(path: str, name: str, written: dict[str, Any]) -> Range:
    if name in ("type", "label"):
        raise InputError(path, "cannot have a range; list each method on its own")
    (kind, values), *more = written.items()
    if more or kind not in KINDS:
        raise InputError(path, "a range has one key: `uniform`, `loguniform` or `choice`")
    path = f"{path}.{kind}"
    if kind == "choice":
        if not 1 <= len(values) <= MAX_CHOICES:
            raise InputError(path, f"must be a list of 1 to {MAX_CHOICES} values")
        for index, value in enumerate(values):
            if value in values[:index]:
                raise InputError(path, f"the value {value!r:.80} is repeated")
        return Range(kind, values)
    numbers = all(type(end) in (int, float) for end in values)
    if not (numbers and len(values) == 2 and -1e300 < values[0] < values[1] < 1e300):
        raise InputError(path, "must be two numbers [low, high], the low one first")
    if kind == "loguniform" and values[0] <= 0:
        raise InputError(path, "must start above 0; use `uniform` for a range that includes it")
    return Range(kind, values)
