"""Reading a bundle. All of it is checked before any of it is handed out, and none of it is run."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ftml.data import limits
from ftml.errors import InputError
from ftml.results.bundle import records, stored_data
from ftml.results.bundle.archive import Archive, checked, parse, refused
from ftml.results.bundle.records import BundleHeader, ChunkRecord, Outline, RunRecord, TrialRecord
from ftml.runtime import tensorfile
from ftml.runtime.progress import CurveChunk
from ftml.specs import parse_spec, written
from ftml.specs.base import MAX_TRIALS


class Placed(NamedTuple):
    point: int
    chunk: CurveChunk


class Bundle:
    """`data` has each data set's file by its hash."""

    def __init__(self, archive: Archive, folder: Path) -> None:
        self._archive = archive
        self.header = archive.whole(records.HEADER, BundleHeader, records.MAX_HEADER_BYTES)
        self.outline = parse(Outline, self.header.spec, f"{records.HEADER}: spec")
        self._check_spec()
        self._check_curves(self._check_runs())
        self._check_trials()
        self.data = self._unpack_data(folder)

    def runs(self) -> Iterator[tuple[RunRecord, bytes | None]]:
        """Each with its model."""
        count = len(self.outline.points) * len(self.outline.labels) * len(self.outline.seeds)
        with self._archive.stream(records.MODELS) as models:
            for run in self._archive.lines(records.RUNS, RunRecord, count):
                yield run, _exactly(models, run.model_size, records.MODELS) or None
            _require_end(models, records.MODELS)

    def trials(self) -> Iterator[TrialRecord]:
        """Points that share a method's trials each list them."""
        most = len(self.outline.points) * len(self.outline.labels) * MAX_TRIALS
        return self._archive.lines(records.TRIALS, TrialRecord, most)

    def curves(self) -> Iterator[Placed]:
        def array(dtype: str, count: int) -> NDArray[np.generic]:
            size = count * np.dtype(dtype).itemsize
            return np.frombuffer(_exactly(numbers, size, records.CURVE_VALUES), dtype)

        with self._archive.stream(records.CURVE_VALUES) as numbers:
            for own in self._archive.lines(records.CURVES, ChunkRecord, records.MAX_CHUNKS):
                if own.seeds * own.length > records.MAX_CHUNK_CELLS:
                    raise refused(f"has a chunk of more than {records.MAX_CHUNK_CELLS:,} values")
                seeds, x = array("<i4", own.seeds).tolist(), array("<i8", own.length)
                values = array(own.dtype, own.seeds * own.length).reshape(own.seeds, -1)
                yield Placed(own.point, CurveChunk(own.method, own.metric, seeds, x, values))  # type: ignore[arg-type]
            _require_end(numbers, records.CURVE_VALUES)

    def _check_spec(self) -> None:
        """Results can be read without their plug-ins. The text must be that of this spec."""
        header = self.header
        try:
            parse_spec(header.spec)
        except InputError as error:
            if not any(machine.plugins for machine in header.machines):
                raise refused(f"has a spec that this ftml does not accept: {error}") from None
        if header.written_spec and not written.agrees(header.written_spec, header.spec):
            header.written_spec = None

    def _check_runs(self) -> dict[tuple[int, str], set[int]]:
        """Gives the seeds that succeeded, by point and method."""
        outline, seeds = self.outline, set(self.outline.seeds)
        groups = [
            (point, label) for point in range(len(outline.points)) for label in outline.labels
        ]
        left = {group: set(seeds) for group in groups}
        succeeded: dict[tuple[int, str], set[int]] = {group: set() for group in groups}
        for run, model in self.runs():
            name = f"{run.method!r} at point {run.point} with seed {run.seed}"
            if run.seed not in left.get((run.point, run.method), ()):
                raise refused(f"has a run twice, or one that its spec does not: {name}")
            if run.machine is not None and run.machine >= len(self.header.machines):
                raise refused(f"does not list the machine of {name}")
            left[run.point, run.method].remove(run.seed)
            if run.state == "succeeded":
                succeeded[run.point, run.method].add(run.seed)
            try:
                if model:
                    tensorfile.unpack(model)
            except InputError as error:
                raise refused(f"has a bad model for {name}: {error}") from None
        if missing := sum(map(len, left.values())):
            raise refused(f"lacks {missing:,} of the runs of its spec")
        return succeeded

    def _check_curves(self, succeeded: dict[tuple[int, str], set[int]]) -> None:
        """A curve's chunks follow one another, with the same seeds and a growing x."""
        seen, key, seeds, last = set(), None, list[int](), -1
        for point, chunk in self.curves():
            if key != (key := (point, chunk.method, chunk.metric)):
                seeds, last = list(chunk.seeds), -1
                own = succeeded.get((point, chunk.method), set())
                is_sound = key not in seen and len(own.intersection(seeds)) == len(seeds)
                seen.add(key)
            is_rising = last < chunk.x[0] and (chunk.x[:-1] < chunk.x[1:]).all()
            is_finite = float(np.abs(chunk.values).max()) <= records.LARGEST
            last = chunk.x[-1]
            if not (is_sound and is_rising and is_finite and chunk.seeds == seeds and last < 2**53):
                raise refused(f"has a bad curve: {chunk.metric!r} of {chunk.method!r}")

    def _check_trials(self) -> None:
        seen, chosen = set(), set()
        for trial in self.trials():
            group, key = (trial.point, trial.method), (trial.point, trial.method, trial.number)
            is_known = (
                trial.point < len(self.outline.points) and trial.method in self.outline.labels
            )
            is_scored = trial.value is not None or trial.state != "succeeded"
            is_rival = trial.chosen and (group in chosen or trial.state != "succeeded")
            if not (is_known and is_scored) or is_rival or key in seen:
                raise refused(f"has a bad trial: number {trial.number} of {trial.method!r}")
            seen.add(key)
            if trial.chosen:
                chosen.add(group)

    def _unpack_data(self, folder: Path) -> dict[str, Path]:
        pinned = {(pin["dataset"], pin.get("hash")) for pin in written.pins(self.header.spec)}
        described = {(data.name, data.info.hash) for data in self.header.data}
        held = {own.sha256 for name, own in self._archive.members.items() if "/" in name}
        if pinned != described or held != {content_hash for _, content_hash in pinned}:
            raise refused("does not hold the data that its spec names")
        files = {}
        for data in self.header.data:
            name = records.data_member(data.info.hash)
            if name not in self._archive.members or self._archive.members[name].sha256 != name[5:]:
                raise refused("does not hold the data that its spec names")
            files[data.info.hash] = path = folder / data.info.hash
            with self._archive.stream(name) as stream, path.open("wb") as file:
                shutil.copyfileobj(stream, file)
            try:
                stored_data.check(path, data.info)
            except InputError as error:
                cause = error.faults[0].cause
                raise refused(f"has a bad data set: {data.name!r} {cause}") from None
        return files


@contextmanager
def opened(path: Path, folder: Path, limit: int = limits.MAX_ARCHIVE_BYTES) -> Iterator[Bundle]:
    """Its data is unpacked into `folder`, and `limit` is the most bytes that it may take."""
    with checked(path, limit) as archive:
        yield Bundle(archive, folder)


def _exactly(stream: IO[bytes], size: int, name: str) -> bytes:
    pieces = [stream.read(min(size - start, 1 << 24)) for start in range(0, size, 1 << 24)]
    if sum(map(len, pieces)) < size:
        raise refused(f"has less in {name} than its index lists")
    return b"".join(pieces)


def _require_end(stream: IO[bytes], name: str) -> None:
    if stream.read(1):
        raise refused(f"has more in {name} than its index lists")
