"""Sweep paths: which settings of a spec a dotted path names."""

import copy
from typing import Any

from ftml.errors import InputError

Point = dict[str, Any]

FIXED = {"name", "kind", "seeds", "sweep", "device", "methods", "data", "data.dataset", "data.hash"}
FIXED |= {"priority", "evaluate.dataset", "evaluate.hash"}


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
