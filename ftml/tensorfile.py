"""The container of models and checkpoints: safetensors with a versioned JSON header, no pickle."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from ftml.errors import InputError

FORMAT = 1
_DAMAGE = SafetensorError, AttributeError, KeyError, RecursionError, TypeError, ValueError


def pack(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    metadata = {"ftml": json.dumps({"format": FORMAT, **header}, allow_nan=False)}
    own = {name: array.copy(order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(own, metadata)


def pack_each(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> list[bytes]:
    """`pack` for each index of the arrays' first axis. The files differ only in their numbers."""
    first = pack(header, {name: array[0, ...] for name, array in arrays.items()})
    start, layout = _layout(first)
    stored = (
        arrays[name] for name in sorted(arrays, key=lambda name: layout[name]["data_offsets"])
    )
    rows = [np.ascontiguousarray(array.reshape(len(array), -1)).view(np.uint8) for array in stored]
    return [first[:start] + numbers.tobytes() for numbers in np.hstack(rows)]


def _layout(content: bytes) -> tuple[int, dict[str, Any]]:
    """Where the numbers start, and the JSON before them. safetensors reads it from paths only."""
    start = 8 + int.from_bytes(content[:8], "little")
    return start, json.loads(content[8:start])


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(_layout(content)[1]["__metadata__"]["ftml"])
        version = header.pop("format")
    except _DAMAGE as error:
        raise InputError("", "this is not an ftml model file, or it is damaged") from error
    if version != FORMAT:
        raise InputError("", f"the file has format {version}; this ftml reads format {FORMAT}")
    return header, arrays
