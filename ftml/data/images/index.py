"""What a stored set of pictures holds, read from the file's header alone.

The file is safetensors with one uint8 tensor, `pictures[picture, channel, row, column]`, in which
each class's pictures are adjacent and the classes come in the index's order.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ftml.errors import InputError

PICTURE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
METADATA_KEY = "ftml-pictures"
FULL_WHITE = 65_535

Layout = Literal["omniglot", "mini-imagenet", "folders"]
Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class PictureIndex:
    """`classes`, `counts` and `splits` have one entry per class.

    Where the upload names no split every class is `train`, and a run holds some out.
    """

    layout: Layout
    size: int
    channels: int
    classes: list[str]
    counts: list[int]
    splits: list[Split]
    ignored: int = 0
    white: int = FULL_WHITE
    """The value of a 16-bit pixel that was taken for white."""


def read_index(path: Path) -> PictureIndex:
    """The description that a stored set of images carries, read without its pixels."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            return PictureIndex(**json.loads(file.metadata()[METADATA_KEY]))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError("data.dataset", "this data set does not hold pictures") from error


def in_fixed_shuffle(classes: Iterable[str]) -> list[str]:
    """An order that looks random, but follows from the names alone."""
    return sorted(classes, key=lambda name: hashlib.sha256(name.encode()).digest())
