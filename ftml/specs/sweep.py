"""Sweep paths: which settings of a spec a dotted path names."""

import copy
from typing import Any

from ftml.errors import InputError

Point = dict[str, Any]

FIXED = {"name", "kind", "seeds", "sweep", "device", "methods", "data", "data.dataset", "data.hash"}


def assign(document: dict[str, Any], path: str, value: Any) -> None:
    """Set `path` in a spec that has every default filled in."""
    *parents, key = path.split(".")
    if path in FIXED or (parents[:1] == ["methods"] and key in ("label", "type")):
        raise InputError(f"sweep.{path}", "this setting cannot be swept")
    owners = [node for node in _find(document, parents) if isinstance(node, dict) and key in node]
    if not owners:
        raise InputError(f"sweep.{path}", "this path does not exist in the spec")
    for owner in owners:
        owner[key] = copy.deepcopy(value)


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
