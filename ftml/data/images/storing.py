"""Decoding an upload of pictures, once, into one safetensors file."""

import dataclasses
import hashlib
import json
import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from ftml.data.images.decoding import decode, squared
from ftml.data.images.folders import OMNIGLOT_PATH, Arrangement, Label, arrange, is_split_list
from ftml.data.images.index import FULL_WHITE, METADATA_KEY, PICTURE_SUFFIXES, PictureIndex
from ftml.errors import InputError

MIN_SIZE, USUAL_SIZE, MAX_SIZE, OMNIGLOT_SIZE = 8, 84, 224, 28
MAX_DECODED_BYTES = 4 * 2**30
MAX_INDEX_BYTES = 10_000_000
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")


class _Picture(NamedTuple):
    """Its shrunk pixels wait in a temporary file, so memory does not grow with their number."""

    path: str
    digest: bytes
    mode: str
    size: tuple[int, int]
    white: int | None
    offset: int

    def pixels(self, spool: IO[bytes]) -> Image.Image:
        spool.seek(self.offset)
        content = spool.read(len(self.mode) * math.prod(self.size))
        return Image.frombytes(self.mode, self.size, content)


def store_pictures(
    members: Iterable[tuple[str, bytes]], destination: Path, size: int | None = None
) -> PictureIndex:
    """Store the pictures among `members`, which are paths and contents, at `size` pixels a side.

    The file depends neither on the order of the members nor on the stray files among them.
    """
    if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError("image_size", f"must be from {MIN_SIZE} to {MAX_SIZE}")
    with tempfile.TemporaryFile(prefix="ftml-") as spool:
        return _store(members, destination, size, spool)


def _store(
    members: Iterable[tuple[str, bytes]], destination: Path, size: int | None, spool: IO[bytes]
) -> PictureIndex:
    pictures, lists, files = _read(members, size, spool)
    arrangement = arrange(sorted({picture.path for picture in pictures}), lists)
    classes = _classes(pictures, arrangement)
    counts = {label: len(members) for label, members in classes.items()}
    if len(counts) < 2:
        raise InputError(
            "files",
            "the pictures must lie in one folder per class, with at least two classes, or come "
            "with train.csv, val.csv and test.csv",
        )
    _refuse_copied_classes(classes)
    kept = [picture for members in classes.values() for picture in members]
    size = size or max(MIN_SIZE, *(max(picture.size) for picture in kept))
    colour = any(p.mode == "RGB" and len(squared(p.pixels(spool), size)) == 3 for p in kept)
    index = PictureIndex(
        layout=arrangement.layout,
        size=size,
        channels=3 if colour else 1,
        classes=[label.name for label in counts],
        counts=list(counts.values()),
        splits=[label.split for label in counts],
        white=max((picture.white for picture in kept if picture.white), default=FULL_WHITE),
    )
    _write(destination, index, kept, spool)
    return dataclasses.replace(index, ignored=files - len(lists) - len(kept))


def _read(
    members: Iterable[tuple[str, bytes]], size: int | None, spool: IO[bytes]
) -> tuple[list[_Picture], dict[str, bytes], int]:
    """The pictures, shrunk as they come; the split lists; and the number of files."""
    pictures, lists, files, pickles = [], {}, 0, False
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
            pixels, white = decode(name, content, side)
            if max(pixels.size) > side:
                pixels = pixels.resize((side, side), Image.Resampling.BILINEAR)
            digest = hashlib.sha256(content).digest()
            pictures.append(_Picture(name, digest, pixels.mode, pixels.size, white, spool.tell()))
            spool.write(pixels.tobytes())
            _check_decoded(spool.tell())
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


def _write(
    destination: Path, index: PictureIndex, pictures: list[_Picture], spool: IO[bytes]
) -> None:
    """The safetensors library would need the whole tensor in memory."""
    shape = (len(pictures), index.channels, index.size, index.size)
    _check_decoded(math.prod(shape))
    fields = dataclasses.asdict(index)
    if index.white == FULL_WHITE:
        del fields["white"]  # A default must not change the content hash.
    if len(description := json.dumps(fields)) > MAX_INDEX_BYTES:
        raise InputError("files", f"the list of classes is over {MAX_INDEX_BYTES:,} bytes long")
    tensor = {"dtype": "U8", "shape": shape, "data_offsets": [0, math.prod(shape)]}
    parts = {"__metadata__": {METADATA_KEY: description}, "pictures": tensor}
    header = json.dumps(parts, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    with destination.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for picture in pictures:
            planes = squared(picture.pixels(spool), index.size)
            if picture.white and picture.white != index.white:
                # One scale for the whole set, so that a dark picture stays dark.
                planes = np.rint(planes * (picture.white / index.white)).astype(np.uint8)
            file.write(np.broadcast_to(planes, shape[1:]).tobytes())


def _check_decoded(count: int) -> None:
    if count > MAX_DECODED_BYTES:
        limit = f"{MAX_DECODED_BYTES / 2**30:g} GiB"
        raise InputError("files", f"the pictures decode to over {limit}; set a smaller image_size")
