"""All that a method learns, and the same as plain tensors for checkpoints and transforms."""

from collections.abc import Mapping
from typing import Any

from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.weights import WeightLayout, Weights

State = dict[str, Any]
"""Weights, tensors and dicts of tensors, by name. `phi` is the network's weights.

An entry whose name starts with `_` serves training alone, and is left out of tests and models.
"""


def public(state: State) -> State:
    return {name: value for name, value in state.items() if not name.startswith("_")}


def flattened(state: State, layout: WeightLayout) -> dict[str, Tensor]:
    """Weights are under `KEY`, a tensor under `KEY/`, and the tensors of a dict under `KEY/NAME`.

    A dict that has the names and shapes of φ counts as weights.
    """
    flat = {}
    for key, entry in state.items():
        if isinstance(entry, Weights) and "/" not in key:
            flat[key] = entry.flat
            continue
        named = entry if isinstance(entry, Mapping) else {"": entry}
        tensors = all(isinstance(n, str) and torch.is_tensor(v) for n, v in named.items())
        if "/" in key or not tensors:
            cause = "must be a tensor or a dict of tensors by name, under a name with no '/'"
            raise TypeError(f"the state's {key!r} {cause}")
        if layout.fits(named):
            flat[key] = layout.join(named)
        else:
            flat |= {f"{key}/{name}": value for name, value in named.items()}
    return flat


def nested(flat: Mapping[str, Tensor], layout: WeightLayout) -> State:
    """The inverse of `flattened`."""
    state: State = {}
    for path, value in flat.items():
        key, slash, name = path.partition("/")
        if name:
            state.setdefault(key, {})[name] = value
        else:
            state[key] = value if slash else Weights(value, layout)
    return state
