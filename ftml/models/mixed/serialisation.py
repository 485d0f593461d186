"""A model as JSON and named arrays, and back. Only the types that its fields declare are made."""

import math
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.drift import PARTS
from ftml.models.mixed.families import Family
from ftml.models.mixed.observations import Array
from ftml.models.mixed.posterior import ScorePosterior
from ftml.models.mixed.task_statistics import BY_TASK
from ftml.models.mixed.transformations import LINKS

_hints = cache(get_type_hints)


def pack(model: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    """An array is kept under its path, such as `posteriors.0.weights`. JSON holds an empty one."""
    arrays: dict[str, Array] = {}

    def plain(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, np.ndarray):
            whole = value.dtype.kind in "iu"
            if not value.size:
                return {"shape": list(value.shape), "whole": whole}
            arrays[".".join(path)] = value.astype(np.int64 if whole else float, copy=False)
            return ".".join(path)
        if isinstance(value, tuple):
            return [plain(item, (*path, str(i))) for i, item in enumerate(value)]
        if is_dataclass(value):
            own = {f.name: plain(getattr(value, f.name), (*path, f.name)) for f in fields(value)}
            return {"type": type(value).__name__} | own
        return value.item() if isinstance(value, np.generic) else value

    return plain(model, ()), arrays


def unpack(kind: Any, value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(kind, UnionType) or getattr(get_origin(kind), "__name__", "") == "Union":
        if value is None and NoneType in get_args(kind):
            return None
        options = [option for option in get_args(kind) if option is not NoneType]
        [kind] = options[:1] * (len(options) == 1) or [
            option for option in options if option.__name__ == value["type"]
        ]
    if kind == Array:
        if isinstance(value, str):
            return arrays[value]
        if 0 in value["shape"]:
            return np.zeros(value["shape"], int if value["whole"] else float)
    elif get_origin(kind) is tuple:
        return tuple(unpack(get_args(kind)[0], item, arrays) for item in value)
    elif isinstance(kind, type) and is_dataclass(kind):
        hints = _hints(kind)
        return kind(**{f.name: unpack(hints[f.name], value[f.name], arrays) for f in fields(kind)})
    elif get_origin(kind) is Literal:
        if value in get_args(kind):
            return value
    elif kind is float:
        if math.isfinite(value):
            return float(value)
    elif type(value) is kind:
        return value
    raise ValueError("a field of the model has the wrong type")


def check(design: Design, family: Family, posteriors: tuple[ScorePosterior, ...]) -> None:
    """That the arrays which a trial prediction would not read in full have their shapes."""
    width, varying, columns = design.width, len(design.varying), len(design.columns.levels)
    sound = len(posteriors) == family.outputs and design.terms.fences.shape == (2, columns)
    sound &= len(design.terms.transforms) == columns and all(
        w.link in LINKS for w in design.terms.transforms
    )
    for posterior in posteriors:
        known, path, count = posterior.known, posterior.known.path, len(posteriors[0].known.codes)
        shapes = [
            (posterior.weights, (width,)),
            (posterior.factor, (width, width)),
            (posterior.tasks, (varying, varying)),
            (posterior.drift, (2 + PARTS * (design.process is not None),)),
            (posterior.groups, (len(design.columns.groups),)),
            (posterior.new_task_shift, (width,)),
            (known.sums, (count, varying, width + 1)),
            *(
                (values, (count,))
                for values in (getattr(known, name) for name in BY_TASK if name != "sums")
            ),
            *((values, (len(path),)) for values in (path.task, path.targets, path.weights)),
        ]
        sound &= all(a.shape == shape and np.isfinite(a).all() for a, shape in shapes)
        sound &= path.x.shape == (len(path), columns) and posterior.noise > 0
        sound &= bool((np.diff(known.codes) > 0).all() and (path.weights > 0).all())
        sound &= np.array_equal(
            path.task[known.spans[0]], known.codes[: count * bool(design.process)]
        )
    if not sound:
        raise ValueError("the model's parts do not fit together")
