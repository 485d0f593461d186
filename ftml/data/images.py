"""Decoding an upload of pictures, once, into one safetensors file."""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from PIL import Image

from ftml.data.images_decoding import decode, squared
from ftml.data.images_index import METADATA_KEY, PICTURE_SUFFIXES, PictureIndex
from ftml.data.images_layout import OMNIGLOT_PATH, Arrangement, Label, arrange, is_split_list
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
    classes = _classes(pictures, arrangement)
    del pictures
    counts = {label: len(members) for label, members in classes.items()}
    if len(counts) < 2:
        raise InputError(
            "files",
            "the pictures must lie in one folder per class, with at least two classes, or come "
            "with train.csv, val.csv and test.csv",
        )
    _refuse_copied_classes(classes)
    kept = [picture.pixels for label in counts for picture in classes.pop(label)]
    size = size or max(MIN_SIZE, *(max(pixels.size) for pixels in kept))
    tensor = _stack(kept, size)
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
    return dataclasses.replace(index, ignored=files - len(lists) - len(tensor))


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


def _classes(pictures: list[_Picture], arrangement: Arrangement) -> dict[Label, list[_Picture]]:
    """Without copies: twice in a class, a picture could be both support and query.

    Omniglot keeps its published 20 drawings of each character, though two in Braille are the same.
    """
    labels = arrangement.labels
    named = [(labels[p.path], p.path.rpartition("/")[2], p) for p in pictures if p.path in labels]
    classes: dict[Label, dict[str | bytes, _Picture]] = {}
    for label, name, picture in sorted(named, key=lambda row: (row[0], row[1], row[2].digest)):
        identity = name if arrangement.layout == "omniglot" else picture.digest
        classes.setdefault(label, {}).setdefault(identity, picture)
    return {label: list(members.values()) for label, members in classes.items()}


def _refuse_copied_classes(classes: Mapping[Label, list[_Picture]]) -> None:
    """A copied folder could be tested on after training on it. A few shared pictures are usual."""
    owners: dict[bytes, Label] = {}
    for label, members in classes.items():
        shared = Counter(owners.setdefault(picture.digest, label) for picture in members)
        for other, count in shared.items():
            if other != label and count > max(1, min(len(members), len(classes[other])) / 2):
                cause = f"the classes {other.name!r} and {label.name!r} share {count} pictures"
                raise InputError("files", f"{cause}; if one is a copy, remove it")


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
