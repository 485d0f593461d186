"""Sweep paths: which settings of a spec a dotted path names."""

import copy
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.specs.base import BaseSpec

Point = dict[str, Any]

FIXED = {"name", "kind", "seeds", "sweep", "device", "methods", "data", "data.dataset", "data.hash"}
FIXED |= {"priority", "evaluate.dataset", "evaluate.hash"}


def first_alike(sweep: Sequence[tuple[Point, "BaseSpec"]]) -> dict[tuple[int, str], int]:
    """For each point and label, the first point at which that method's runs are the same.

    A sweep over one method's setting leaves the others as they are, so they are computed once.
    """
    first: dict[object, int] = {}
    found = {}
    for index, (point, spec) in enumerate(sweep):
        rest = {path: value for path, value in point.items() if not path.startswith("methods.")}
        shared = json.dumps(rest)
        for method in spec.methods:
            own = method.model_dump_json(), repr(spec.ranges.get(method.label))
            found[index, method.label] = first.setdefault((shared, own), index)
    return found


def assign(document: dict[str, Any], point: Point) -> None:
    """Set the point's paths in a spec that has every default filled in."""
    setters: dict[tuple[int, str], str] = {}
    for path, value in point.items():
        *parents, key = path.split(".")
        if path in FIXED or (parents[:1] == ["methods"] and key in ("label", "type")):
            raise InputError(f"sweep.{path}", "this setting cannot be swept")
        owners = [n for n in _find(document, parents) if isinstance(n, dict) and key in n]
        if not owners:
            raise InputError(f"sweep.{path}", "this path does not exist in the spec")
        rivals = [other for other in point if other.startswith(f"{path}.")]
        for owner in owners:
            rivals += {setters.setdefault((id(owner), key), path)} - {path}
            owner[key] = copy.deepcopy(value)
        if rivals:
            raise InputError(f"sweep.{path}", f"sets what `{rivals[0]}` sets too")


def _find(document: dict[str, Any], steps: list[str]) -> list[Any]:
    """`methods` or `methods.*` is every method; `methods.X` is the one with that label or index."""
    if steps[:1] == ["methods"]:
        name, methods = ".".join(steps[1:]), document["methods"]
        labelled = [method for method in methods if method["label"] == name]
        return labelled or [m for index, m in enumerate(methods) if name in ("", "*", str(index))]
    node: Any = document
    for step in steps:
        node = node.get(step) if isinstance(node, dict) else None
    return [node]
