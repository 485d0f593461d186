"""The container of models and checkpoints: safetensors with a versioned JSON header, no pickle."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from ftml.errors import InputError

FORMAT = 1
_DAMAGE = SafetensorError, AttributeError, KeyError, RecursionError, TypeError, ValueError


def pack(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    return packer(header)(arrays)


def packer(header: Mapping[str, Any]) -> Callable[[Mapping[str, NDArray[Any]]], bytes]:
    """For many files with one header, which costs more to write than a small model's arrays."""
    metadata = {"ftml": json.dumps({"format": FORMAT, **header}, allow_nan=False)}
    return lambda arrays: safetensors.numpy.save(
        {name: array.copy(order="C") for name, array in arrays.items()}, metadata
    )


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    try:
        arrays = safetensors.numpy.load(content)
        # safetensors reads metadata from paths only. Its layout is a length, then JSON.
        length = int.from_bytes(content[:8], "little")
        header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["ftml"])
        version = header.pop("format")
    except _DAMAGE as error:
        raise InputError("", "this is not an ftml model file, or it is damaged") from error
    if version != FORMAT:
        raise InputError("", f"the file has format {version}; this ftml reads format {FORMAT}")
    return header, arrays
