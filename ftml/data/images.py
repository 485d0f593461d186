"""Decoding an upload of pictures, once, into one safetensors file."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from PIL import Image

from ftml.data.images_decoding import decode, squared
from ftml.data.images_index import METADATA_KEY, PICTURE_SUFFIXES, PictureIndex
from ftml.data.images_layout import OMNIGLOT_PATH, arrange, is_split_list
from ftml.errors import InputError

MIN_SIZE, USUAL_SIZE, MAX_SIZE, OMNIGLOT_SIZE = 8, 84, 224, 28
MAX_DECODED_BYTES = 4 * 2**30
MAX_INDEX_BYTES = 10_000_000
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")


class _Picture(NamedTuple):
    path: str
    digest: bytes
    pixels: Image.Image


def store_pictures(
    members: Iterable[tuple[str, bytes]], destination: Path, size: int | None = None
) -> PictureIndex:
    """Store the pictures among `members`, which are paths and contents, at `size` pixels a side.

    The file depends neither on the order of the members nor on the stray files among them.
    """
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError("image_size", f"must be from {MIN_SIZE} to {MAX_SIZE}")
    pictures, lists, files = _read(members, size)
    arrangement = arrange(sorted({picture.path for picture in pictures}), lists)
    labels = arrangement.labels
    # Omniglot's small archives repeat files of the large one. Twice in a class, a picture could
    # be both support and query.
    distinct = {
        (labels[p.path], p.path.rpartition("/")[2], p.digest): p.pixels
        for p in pictures
        if p.path in labels
    }
    del pictures
    keys = sorted(distinct)
    counts = {label: len(list(group)) for label, group in itertools.groupby(k[0] for k in keys)}
    if len(counts) < 2:
        raise InputError(
            "files",
            "the pictures must lie in one folder per class, with at least two classes, or come "
            "with train.csv, val.csv and test.csv",
        )
    size = size or max(MIN_SIZE, *(max(pixels.size) for pixels in distinct.values()))
    tensor = _stack([distinct.pop(key) for key in keys], size)
    index = PictureIndex(
        layout=arrangement.layout,
        size=size,
        channels=tensor.shape[1],
        classes=[label.name for label in counts],
        counts=list(counts.values()),
        splits=[label.split for label in counts],
    )
    header = json.dumps(dataclasses.asdict(index))
    if len(header) > MAX_INDEX_BYTES:
        raise InputError("files", f"the list of classes is over {MAX_INDEX_BYTES:,} bytes long")
    safetensors.numpy.save_file({"pictures": tensor}, destination, {METADATA_KEY: header})
    return dataclasses.replace(index, ignored=files - len(lists) - len(keys))


def _read(
    members: Iterable[tuple[str, bytes]], size: int | None
) -> tuple[list[_Picture], dict[str, bytes], int]:
    """The pictures, shrunk as they come; the split lists; and the number of files."""
    pictures, lists, files, decoded, pickles = [], {}, 0, 0, False
    for name, content in members:
        files += 1
        # A name that is not UTF-8 must still be hashed, stored and shown.
        path = PurePosixPath(name.encode(errors="backslashreplace").decode())
        if any(part.startswith(".") or part in SYSTEM_FOLDERS for part in path.parts):
            continue
        name, suffix = str(path), path.suffix.lower()
        pickles |= suffix in PICKLE_SUFFIXES
        if is_split_list(name):
            lists[name] = content
        elif suffix in PICTURE_SUFFIXES:
            side = size or (OMNIGLOT_SIZE if OMNIGLOT_PATH.search(name) else USUAL_SIZE)
            pixels = decode(name, content, side)
            if max(pixels.size) > side:
                pixels = pixels.resize((side, side), Image.Resampling.BILINEAR)
            pictures.append(_Picture(name, hashlib.sha256(content).digest(), pixels))
            decoded += pixels.width * pixels.height * len(pixels.mode)
            _check_decoded(decoded)
    if not pictures:
        advice = "; pickles are never loaded, so upload the picture files" if pickles else ""
        raise InputError("files", f"the upload holds no pictures{advice}")
    return pictures, lists, files


def _stack(pictures: list[Image.Image], size: int) -> NDArray[np.uint8]:
    """Empties `pictures` on the way, to free their memory."""
    colour = any(p.mode == "RGB" and len(squared(p, size)) == 3 for p in pictures)
    shape = (len(pictures), 3 if colour else 1, size, size)
    _check_decoded(int(np.prod(shape)))
    tensor = np.empty(shape, np.uint8)
    for row in reversed(tensor):
        row[:] = squared(pictures.pop(), size)
    return tensor


def _check_decoded(count: int) -> None:
    if count > MAX_DECODED_BYTES:
        limit = f"{MAX_DECODED_BYTES / 2**30:g} GiB"
        raise InputError("files", f"the pictures decode to over {limit}; set a smaller image_size")
