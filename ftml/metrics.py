"""How metrics and sweep points are named to people, and which way a metric is better."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ftml.errors import InputError

HEADLINES = ("test_accuracy", "test_rmse", "test_loss", "task_averaged_regret")
"""The metrics that methods are judged by. The first that an experiment has is its main one."""

MAIN = {"regret": "task_averaged_regret", "fewshot": "test_accuracy"}
"""The main metric of each kind of experiment, for use before it has any result."""

BOUNDS = {"task_averaged_regret": ("upper_bound", "lower_bound"), "regret": ("regret_bound",)}
"""The metrics that bound each measured one."""

_TITLES = {"task_averaged_regret": "Task-averaged regret", "test_rmse": "Test RMSE"}
_SETTINGS = {
    "data.samples_per_task": "Samples per task (m)",
    "data.synthetic.diameter": "Task diameter (D*)",
    "data.adversary.diameter": "Task diameter (D*)",
}
_DIRECTIONS = {"regret": -1, "loss": -1, "risk": -1, "rmse": -1, "accuracy": 1}


def title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " ").capitalize())


def direction(metric: str) -> int:
    """1 if higher is better, −1 if lower is, and 0 for a metric that only describes a run."""
    return _DIRECTIONS.get(metric.rpartition("_")[2], 0)


def ordered(available: Collection[str]) -> list[str]:
    """The main metric first."""
    preferred = (*HEADLINES, "validation_accuracy", *sorted(available))
    return [metric for metric in dict.fromkeys(preferred) if metric in available]


def choose(available: Collection[str], asked: str | None = None) -> str:
    """The metric asked for, or the main one among those available. An unknown one is refused."""
    if asked is None:
        return next(iter(ordered(available)), MAIN["regret"])
    if available and asked not in available:
        raise InputError("metric", f"{asked!r} is not one of {', '.join(sorted(available))}")
    return asked


def bounded(available: Collection[str]) -> list[str]:
    """The available metrics that have an available bound."""
    return [m for m in BOUNDS if m in available and any(name in available for name in BOUNDS[m])]


def setting_title(path: str) -> str:
    return _SETTINGS.get(path, path)


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def point_text(point: Mapping[str, Any], separator: str = ", ") -> str:
    return separator.join(f"{path} = {setting_text(value)}" for path, value in point.items())


def contrasted(points: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each point with a line for each setting, or entry of a mapping, that not all share."""

    def entries(prefix: str, mapping: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in mapping.items():
            if isinstance(value, Mapping) and value:
                yield from entries(f"{prefix}{name}.", value)
            else:
                yield prefix + name, value

    flat = [dict(entries("", point)) for point in points]
    shared = [entry for entry in flat[0].items() if all(entry in own.items() for own in flat)]
    varying = ({p: v for p, v in own.items() if (p, v) not in shared} or own for own in flat)
    return [point_text(point, "\n") for point in varying]


def point_key(point: Mapping[str, Any]) -> str:
    """A point as a dictionary key. Its settings may be lists or mappings."""
    return json.dumps(point, sort_keys=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
