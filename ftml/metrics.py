"""How metrics and sweep points are named to people, and which way a metric is better."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ftml.errors import InputError

HEADLINES = (
    "test_accuracy",
    "test_rmse",
    "test_mse",
    "test_loss",
    "test_regret",
    "task_averaged_regret",
)
"""The metrics that methods are judged by. The first that an experiment has is its main one."""

MAIN = {"regret": "task_averaged_regret", "fewshot": "test_accuracy"}
"""The main metric of each kind of experiment, for use before it has any result."""

BOUNDS = {"task_averaged_regret": ("upper_bound", "lower_bound"), "regret": ("regret_bound",)}
"""The metrics that bound each measured one."""

OVER_EPISODES = "_ci"
"""A metric with this suffix is half of a run's own 95% interval, over its test episodes."""

_TITLES = {
    "task_averaged_regret": "Task-averaged regret",
    "test_regret": "Regret on test tasks",
    "train_loss": "Training loss",
}
# Curves with a value for each task by itself, so that the final value is only the last task's.
_PER_TASK = {"regret", "regret_bound", "guess", "step_size", "distance", "target_error"}
_PER_TASK |= {"quadratic_growth"}
_RUNNING = {"task_averaged_regret", "upper_bound", "lower_bound"}
_SETTINGS = {
    "samples_per_task": "Samples per task (m)",
    "diameter": "Task diameter (D*)",
    "lipschitz": "Lipschitz constant (G)",
    "evaluate.steps": "Adaptation steps",
    "evaluate.batch": "Adaptation batch",
    "evaluate.adapt": "Adaptation",
    "synthetic": "Generated tasks",
}
_RANGES = ("uniform", "loguniform", "choice")
_SECTIONS = {"data", "synthetic", "adversary", "evaluate", "methods", "*"}
_WORDS = {"lr": "learning rate", "rmse": "RMSE", "mse": "MSE"}
_DIRECTIONS = {"regret": -1, "loss": -1, "risk": -1, "rmse": -1, "mse": -1, "accuracy": 1}


def title(metric: str) -> str:
    if metric.endswith(OVER_EPISODES):
        return f"{title(metric.removesuffix(OVER_EPISODES))}: ± over episodes"
    return _TITLES.get(metric) or _in_words(metric)


def final_title(metric: str, split: str | None = None, curves: Collection[str] = ()) -> str:
    """Of a final value. `split` names the held-out tasks, and `curves` add per-task metrics."""
    if metric in _PER_TASK or (metric in curves and metric not in _RUNNING):
        return f"{title(metric)} on the last task"
    if split and metric.startswith("test_"):
        return title(metric).replace("Test", split.capitalize()).replace("test", split)
    return title(metric)


def setting_at(spec: Mapping[str, Any], point: Mapping[str, Any], section: str, key: str) -> Any:
    """A section's setting at a point of the sweep, or None."""
    whole = point.get(section, spec.get(section))
    return point.get(f"{section}.{key}", whole.get(key) if isinstance(whole, dict) else None)


def split_at(spec: Mapping[str, Any], point: Mapping[str, Any]) -> str | None:
    """The name of the held-out tasks, if the spec chooses among several."""
    split = setting_at(spec, point, "evaluate", "split")
    return split if isinstance(split, str) else None


def sealed_at(spec: Mapping[str, Any], point: Mapping[str, Any]) -> bool:
    """Whether `tune` or a split column gives every seed the same test tasks."""
    paths = ("tune", "trials"), ("data", "split_column")
    return any(setting_at(spec, point, *path) is not None for path in paths)


def _in_words(name: str) -> str:
    text = " ".join(_WORDS.get(word, word) for word in name.replace(".", "_").split("_"))
    return text[:1].upper() + text[1:]


def direction(metric: str) -> int:
    """1 if higher is better, −1 if lower is, and 0 for a metric that only describes a run."""
    return _DIRECTIONS.get(metric.rpartition("_")[2], 0)


def ordered(available: Collection[str]) -> list[str]:
    """The main metric first."""
    preferred = (*HEADLINES, "validation_accuracy", "validation_mse", *sorted(available))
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
    """A swept path as a paper would name it: `methods.maml.inner_lr` is a learning rate of maml."""
    *parents, key = path.removesuffix(".type").split(".")
    owner = ".".join(step for step in parents if step not in _SECTIONS)
    if parents[:1] == ["methods"]:
        owner = f"method {owner}" if owner.isdecimal() else owner
        return _in_words(key) + f" of {owner}" * bool(owner)
    name = f"{owner}.{key}".removeprefix(".")
    return _SETTINGS.get(path) or _SETTINGS.get(name) or _in_words(name)


def setting_text(value: Any) -> str:
    """A number is as short as it can be without losing a digit."""
    if isinstance(value, float):
        exact = Decimal(repr(value)).normalize()
        return f"{exact:f}" if -5 < exact.adjusted() < 6 else f"{exact:e}".replace("+", "")
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def swept_text(value: Any) -> str:
    """A value of a sweep, which may be a range."""
    if isinstance(value, dict) and len(value) == 1:
        ((kind, values),) = value.items()
        if kind in _RANGES and isinstance(values, list):
            return f"tuned in {setting_text(values)}"
    return setting_text(value)


def point_text(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{path} = {setting_text(value)}" for path, value in point.items())


def entries(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values within nested mappings, by dotted path."""
    for name, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield from entries(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def contrasted(points: Sequence[Mapping[str, Any]]) -> list[str]:
    """Each point with a line for each setting, or entry of a mapping, that not all share."""
    flat = [dict(entries(point)) for point in points]
    shared = [entry for entry in flat[0].items() if all(entry in own.items() for own in flat)]
    varying = ({p: v for p, v in own.items() if (p, v) not in shared} or own for own in flat)
    return ["\n".join(_setting_line(*entry) for entry in own.items()) for own in varying]


def _setting_line(path: str, value: Any) -> str:
    setting, _, kind = path.rpartition(".")
    if kind in _RANGES and isinstance(value, list):
        return f"{setting_title(setting)} tuned in {setting_text(value)}"
    return f"{setting_title(path)} = {setting_text(value)}"


def point_key(point: Mapping[str, Any]) -> str:
    """A point as a dictionary key. Its settings may be lists or mappings."""
    return json.dumps(point, sort_keys=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
