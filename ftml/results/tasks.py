"""Where two specs differ, and whether a seed still means the same tasks in both."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from ftml import metrics
from ftml.errors import InputError
from ftml.results.source import Source
from ftml.specs import parse_spec
from ftml.specs.sweep import assign

Settings = dict[str, Any]
"""A spec at one point, by dotted path. Methods go by their labels, and null is left out."""

# These say nothing about what a run computes.
_ASIDE = ("name", "seeds", "sweep", "device", "priority", "tags", "notes", "methods")
# Every other setting of `data` and `evaluate` is taken to change the tasks, so that a new one can
# never be paired by mistake. These change only how the same rows are seen, learned from or scored.
_SAME_TASKS = {
    *("data.dataset", "data.drop_columns", "data.scale"),
    *("evaluate.adapt", "evaluate.state", "evaluate.delta", "evaluate.steps", "evaluate.batch"),
    *("evaluate.transductive", "evaluate.every", "evaluate.validation_episodes"),
}


def settings_at(source: Source) -> list[Settings]:
    """For each point. Parsing adds the defaults of settings that are newer than the experiment."""
    stored = {**source.document, "seeds": 1}
    try:
        documents = [at.model_dump(mode="json") for _, at in parse_spec(stored).points()]
    except InputError:  # A plug-in is missing.
        documents = [copy.deepcopy(stored) for _ in source.points]
        for document, point in zip(documents, source.points, strict=True):
            assign(document, point)
    return list(map(_flat, documents))


def _flat(document: Mapping[str, Any]) -> Settings:
    kept = {key: value for key, value in document.items() if key not in _ASIDE}
    methods = {method["label"]: method for method in document["methods"]}
    flat = {path: value for path, value in metrics.entries(kept) if value is not None}
    return flat | {"methods": methods}


def changed_tasks(ours: Settings, theirs: Settings) -> list[str]:
    """The settings through which a seed gives other tasks, other rows or another split."""
    roots = {"data", "evaluate"}
    if "data.dataset" not in ours:  # Tasks are generated to suit these.
        roots |= {"loss", "domain"}
    changed = [
        path
        for path in ours | theirs
        if path.partition(".")[0] in roots
        and path not in _SAME_TASKS
        and ours.get(path) != theirs.get(path)
    ]
    if _is_tuned(ours) != _is_tuned(theirs):  # Tuning sets tasks aside.
        changed.append("tune")
    return ["the data set" if path == "data.hash" else path for path in changed]


def _is_tuned(settings: Settings) -> bool:
    return any(path.startswith("tune.") for path in settings)


def differing(
    ours: Settings, theirs: Settings, rivals: Mapping[str, str]
) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Each setting that differs, with its two values, also between rivals of one type."""
    for path in ours | theirs:
        if path != "methods" and ours.get(path) != theirs.get(path):
            yield path, (ours.get(path), theirs.get(path))
    for label, rival in rivals.items():
        own, other = ours["methods"][label], theirs["methods"][rival]
        keys = own | other if own["type"] == other["type"] else ["type"] * (label == rival)
        for key in keys:
            if key != "label" and own.get(key) != other.get(key):
                yield f"methods.{label}.{key}", (own.get(key), other.get(key))
