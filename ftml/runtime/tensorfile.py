"""The container of models and checkpoints: safetensors with a versioned JSON header, no pickle.

The header starts with `crc32`: eight hexadecimal digits, the CRC-32 of the whole file with zeros in
their place. A file without it is read unchecked, since the first release wrote none.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from ftml.errors import InputError

FORMAT = 2
"""Format 1 had no mixed models, and no model in it knew tasks or counts. It is read as it is."""
_BLANK = b"00000000"
_BEFORE_CRC = rb"{\"crc32\": \""
_DAMAGE = SafetensorError, AttributeError, KeyError, RecursionError, TypeError, ValueError


def pack(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    blank = _pack_blank(header, arrays)
    before, after = _around_crc(blank)
    return b"".join((before, b"%08x" % zlib.crc32(blank), after))


def pack_each(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> list[bytes]:
    """`pack` for each index of the arrays' first axis. The files differ only in their numbers."""
    first = _pack_blank(header, {name: array[0, ...] for name, array in arrays.items()})
    start, layout = _layout(first)
    stored = (
        arrays[name] for name in sorted(arrays, key=lambda name: layout[name]["data_offsets"])
    )
    rows = [np.ascontiguousarray(array.reshape(len(array), -1)).view(np.uint8) for array in stored]
    before, after = _around_crc(first[:start])
    shared = zlib.crc32(first[:start])
    return [
        b"".join((before, b"%08x" % zlib.crc32(numbers, shared), after, numbers))
        for numbers in map(np.ndarray.tobytes, np.hstack(rows))
    ]


def _pack_blank(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> bytes:
    text = json.dumps({"crc32": _BLANK.decode(), "format": FORMAT, **header}, allow_nan=False)
    own = {name: array.copy(order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(own, {"ftml": text})


def _around_crc(content: bytes) -> tuple[bytes, memoryview]:
    """What comes before the checksum's digits, and what comes after them."""
    at = content.index(_BEFORE_CRC) + len(_BEFORE_CRC)
    return content[:at], memoryview(content)[at + len(_BLANK) :]


def _layout(content: bytes) -> tuple[int, dict[str, Any]]:
    """Where the numbers start, and the JSON before them. safetensors reads it from paths only."""
    start = 8 + int.from_bytes(content[:8], "little")
    return start, json.loads(content[8:start])


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(_layout(content)[1]["__metadata__"]["ftml"])
        version = header.pop("format")
        intact = "crc32" not in header or header.pop("crc32") == _checksum(content)
    except _DAMAGE as error:
        raise InputError("", "this is not an ftml model file, or it is damaged") from error
    if version not in range(1, FORMAT + 1):
        cause = f"the file has format {version!r:.20}; this ftml reads formats up to {FORMAT}"
        raise InputError("", cause)
    if not intact:
        raise InputError("", "this model file is damaged: it does not match its checksum")
    return header, arrays


def _checksum(content: bytes) -> str:
    before, after = _around_crc(content)
    return f"{zlib.crc32(after, zlib.crc32(before + _BLANK)):08x}"
