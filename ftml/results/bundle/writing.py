"""Writing a bundle, a piece at a time."""

import hashlib
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ftml.results.bundle import records
from ftml.results.bundle.records import (
    BundleHeader,
    BundleRecord,
    ChunkRecord,
    RunRecord,
    TrialRecord,
)
from ftml.results.statistics import SeedCurves

PIECE_BYTES = 1 << 20


def write(
    file: IO[bytes],
    header: BundleHeader,
    runs: Iterable[tuple[RunRecord, bytes | None]],
    trials: Iterable[TrialRecord],
    curves: Iterable[SeedCurves],
    data: Mapping[str, Path],
) -> None:
    """`runs` come with their models, and `data` has the stored files by their hashes."""
    members: dict[str, records.Member] = {}

    def add(name: str, pieces: Iterable[bytes]) -> None:
        entry, digest = zipfile.ZipInfo(name), hashlib.sha256()
        # Numbers barely compress.
        entry.compress_type = zipfile.ZIP_STORED if name.endswith(".bin") else zipfile.ZIP_DEFLATED
        entry.external_attr = 0o644 << 16
        with archive.open(entry, "w", force_zip64=True) as member:
            for piece in pieces:
                digest.update(piece)
                member.write(piece)
        members[name] = records.Member(size=entry.file_size, sha256=digest.hexdigest())

    def add_both(index: str, content: str, pairs: Iterable[tuple[BundleRecord, bytes]]) -> None:
        """A zip file takes one member at a time, so the index waits in a temporary file."""

        def contents() -> Iterator[bytes]:
            for record, piece in pairs:
                lines.write(_line(record))
                yield piece

        with tempfile.TemporaryFile(prefix="ftml-") as lines:
            add(content, contents())
            lines.seek(0)
            add(index, iter(partial(lines.read, PIECE_BYTES), b""))

    points = records.Outline.model_validate(header.spec).points
    with zipfile.ZipFile(file, "w") as archive:
        add(records.HEADER, [header.model_dump_json(indent=1).encode()])
        add_both(records.RUNS, records.MODELS, (_with_size(*run) for run in runs))
        add(records.TRIALS, map(_line, trials))
        add_both(records.CURVES, records.CURVE_VALUES, _chunks(curves, points))
        for content_hash, path in data.items():
            with path.open("rb") as stored:
                add(records.data_member(content_hash), iter(partial(stored.read, PIECE_BYTES), b""))
        manifest = records.Manifest(format=1, files=members)
        add(records.MANIFEST, [manifest.model_dump_json(indent=1).encode()])


def _line(record: BundleRecord) -> bytes:
    return record.model_dump_json(exclude_none=True).encode() + b"\n"


def _with_size(run: RunRecord, model: bytes | None) -> tuple[RunRecord, bytes]:
    run.model_size = len(model or b"")
    return run, model or b""


def _chunks(
    curves: Iterable[SeedCurves], points: Sequence[dict[str, Any]]
) -> Iterator[tuple[ChunkRecord, bytes]]:
    numbers = {repr(point): number for number, point in enumerate(points)}
    for curve in (curve for curve in curves if not curve.partial):
        with np.errstate(over="ignore"):
            single = curve.values.astype("<f4")
        values = single if np.array_equal(single, curve.values) else curve.values.astype("<f8")
        step = records.MAX_CHUNK_CELLS // len(curve.seeds)
        for start in range(0, len(curve.x), step):
            x = curve.x[start : start + step].astype("<i8")
            record = ChunkRecord.model_validate(
                {"point": numbers[repr(curve.point)], "method": curve.method}
                | {"metric": curve.metric, "dtype": values.dtype.str}
                | {"seeds": len(curve.seeds), "length": len(x)}
            )
            parts = np.asarray(curve.seeds, "<i4"), x, values[:, start : start + step]
            yield record, b"".join(part.tobytes() for part in parts)
