"""Where two specs differ, and whether a seed still means the same tasks in both."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from ftml import metrics
from ftml.errors import InputError
from ftml.results.source import ResultSource
from ftml.specs import parse_spec
from ftml.specs.sweep import assign
from ftml.specs.written import ASIDE

Settings = dict[str, Any]
"""A spec at one point, by dotted path. Methods go by their labels, and null is left out."""

_ASIDE = (*ASIDE, "seeds", "sweep", "methods")
# Every other setting of `data` and `evaluate` is taken to change the tasks, so that a new one can
# never be paired by mistake. These change only how the same rows are seen, learned from or scored.
_SAME_TASKS = {
    *("data.dataset", "data.drop_columns", "data.scale"),
    *("evaluate.adapt", "evaluate.state", "evaluate.delta", "evaluate.steps", "evaluate.batch"),
    *("evaluate.transductive", "evaluate.every", "evaluate.validation_episodes"),
    *("evaluate.dataset", "evaluate.refit", "data.weight_column"),
}
LAST_HELD_OUT = "data.last_tasks_held_out"
"""Under `shuffle: false`, the first release held out a table's last tasks for every seed."""
# These have no effect on a table, each of whose held-out tasks is one episode.
_EPISODES = ("data.ways", "data.small_classes", "evaluate.episodes", "evaluate.queries")
_SEALING = ("tune.split_seed", "tune.validation_tasks")


def settings_at(source: ResultSource) -> list[Settings]:
    """For each point. Parsing adds the defaults of settings that are newer than the experiment."""
    stored = {**source.document, "seeds": 1}
    try:
        documents = [at.model_dump(mode="json") for _, at in parse_spec(stored).points()]
    except InputError:  # A plug-in is missing.
        documents = [copy.deepcopy(stored) for _ in source.points]
        for document, point in zip(documents, source.points, strict=True):
            assign(document, point)
    settings = list(map(_flat, documents))
    is_early = any("source" not in machine for machine in source.machines())
    for own in settings if is_early else ():
        if own.get("data.shuffle") is False and {"data.dataset", "evaluate.split"} <= own.keys():
            own[LAST_HELD_OUT] = True
    return settings


def _flat(document: Mapping[str, Any]) -> Settings:
    kept = {key: value for key, value in document.items() if key not in _ASIDE}
    methods = {method["label"]: method for method in document["methods"]}
    flat = {path: value for path, value in metrics.entries(kept) if value is not None}
    return flat | {"methods": methods}


def is_deep_table(settings: Settings) -> bool:
    return settings["kind"] == "fewshot" and "data.task_column" in settings


def _of_a_table(settings: Settings) -> Settings:
    """A few-shot spec holds out the tasks and rows that these settings of `kind: regret` do."""
    kept = {path: value for path, value in settings.items() if path not in _EPISODES}
    kept["evaluate.shots"] = kept.pop("data.shots", None)
    return kept


def changed_tasks(ours: Settings, theirs: Settings) -> list[str]:
    """The settings through which a seed gives other tasks, other rows or another split."""
    ours, theirs = (_of_a_table(own) if is_deep_table(own) else own for own in (ours, theirs))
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
    if ("tune.split_seed" in ours) != ("tune.split_seed" in theirs):  # Tuning sets tasks aside.
        changed.append("tune")
    else:
        changed += [path for path in _SEALING if ours.get(path) != theirs.get(path)]
    return ["the data set" if path.endswith(".hash") else path for path in changed]


def same_units(ours: Settings, theirs: Settings, metric: str) -> bool:
    """Most metrics are sums of the loss on scaled targets, so they follow those two settings."""
    paths = (path for path in ours | theirs if path.startswith(("loss", "data.scale")))
    is_alike = all(ours.get(path) == theirs.get(path) for path in paths)
    return is_alike or metric in ("test_accuracy", "test_rmse")


def differing(
    ours: Settings, theirs: Settings, rivals: Mapping[str, str]
) -> Iterator[tuple[str, tuple[Any, Any]]]:
    """Each setting that differs, with its two values, also between rivals of one type."""
    if ours["kind"] != theirs["kind"]:
        yield "kind", (ours["kind"], theirs["kind"])
        return
    # Where only one is tuned, its budget stands for all of `tune`.
    lone = ("tune.trials" in ours) != ("tune.trials" in theirs)
    for path in ours | theirs:
        is_implied = lone and path.startswith("tune.") and path != "tune.trials"
        if path != "methods" and not is_implied and ours.get(path) != theirs.get(path):
            yield path, (ours.get(path), theirs.get(path))
    for label, rival in rivals.items():
        own, other = ours["methods"][label], theirs["methods"][rival]
        keys = own | other if own["type"] == other["type"] else ["type"] * (label == rival)
        for key in keys:
            if key != "label" and own.get(key) != other.get(key):
                yield f"methods.{label}.{key}", (own.get(key), other.get(key))
