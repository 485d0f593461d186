"""A bundle's zip file: its size, its members and their checksums. No member's name is a path."""

import hashlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, ValidationError

from ftml.data import archives, limits
from ftml.errors import InputError
from ftml.results.bundle import records

Parsed = TypeVar("Parsed", bound=BaseModel)

MAX_LISTING_BYTES = 100_000
_REQUIRED = {records.HEADER, records.RUNS, records.TRIALS, records.CURVES}
_REQUIRED |= {records.CURVE_VALUES, records.MODELS}
# zipfile raises RuntimeError for a password, and ValueError or OSError for a wild offset.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, OSError, RuntimeError, ValueError)


def refused(cause: str) -> InputError:
    return InputError("", f"the bundle {cause}")


class _ArchiveFile(io.BufferedReader):
    """zipfile reads its list of members whole, however long the file claims that it is."""

    most: int | None = MAX_LISTING_BYTES

    def read(self, size: int | None = -1) -> bytes:
        if self.most and size and size > self.most:
            raise refused("has too many files in it")
        return super().read(size)


class Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._zip = archive
        # A browser may unpack a download, and zipping it again adds a folder and some litter.
        self._entries = [
            entry
            for entry in archive.infolist()
            if not (
                entry.filename.endswith("/")
                or re.search(r"(^|/)(__MACOSX/|\.[^./])", entry.filename)
            )
        ]
        manifests = (e.filename for e in self._entries if e.filename.endswith(records.MANIFEST))
        self._folder = next(manifests, "").removesuffix(records.MANIFEST)
        self.members: dict[str, records.Member] = {}

    def check(self, allowance: int) -> None:
        """Sizes come first, so that a file past the limit is refused before it is unpacked."""
        entries = self._entries
        # zipfile yields no more of a member than its declared size.
        if sum(entry.file_size for entry in entries) > allowance:
            raise refused(f"unpacks to more than the limit of {allowance:,} bytes")
        names = [entry.filename.removeprefix(self._folder) for entry in entries]
        if records.MANIFEST not in names:
            raise InputError("", f"this is not an ftml bundle: it has no {records.MANIFEST}")
        if any(e.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for e in entries):
            raise refused("is compressed with another method than deflate")
        self.members = self._manifest().files
        for name in sorted({*names, *self.members, *_REQUIRED} - {records.MANIFEST}):
            if name not in names or name not in self.members:
                cause = "is not in its manifest" if name in names else "is missing"
                raise refused(f"is damaged: {name!r:.80} {cause}")
            if name not in _REQUIRED and not re.fullmatch("data/[0-9a-f]{64}", name):
                raise refused(f"has a file that does not belong in one: {name!r:.80}")
        if len(set(names)) < len(names):
            raise refused("has two files of one name")
        for name, member in self.members.items():
            with self.open(name) as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]
                if (digest, stream.tell()) != (member.sha256, member.size):
                    raise refused(f"is damaged: {name} does not match its checksum")

    def _manifest(self) -> records.Manifest:
        with self.open(records.MANIFEST) as stream:
            content = stream.read(MAX_LISTING_BYTES)
            version = json.loads(content)
        version = version.get("format") if isinstance(version, dict) else None
        if type(version) is int and version > records.FORMAT:
            raise refused(f"has format {version}; this ftml reads format {records.FORMAT}")
        return parse(records.Manifest, content, records.MANIFEST)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with _blaming_damage(), self._zip.open(self._folder + name) as stream:
            yield stream

    def stream(self, name: str) -> IO[bytes]:
        """Once `check` has passed, a member can be read without any damage."""
        return io.BufferedReader(self._zip.open(self._folder + name), 1 << 16)  # type: ignore[type-var]

    def whole(self, name: str, kind: type[Parsed], limit: int) -> Parsed:
        if self.members[name].size > limit:
            raise refused(f"has more than the limit of {limit:,} bytes in {name}")
        return parse(kind, self._zip.read(self._folder + name), name)

    def lines(self, name: str, kind: type[Parsed], most: int) -> Iterator[Parsed]:
        with self.stream(name) as stream:
            for number in range(1, most + 2):
                if not (line := stream.readline(records.MAX_LINE_BYTES)):
                    return
                if number > most:
                    raise refused(f"has more than {most:,} lines in {name}")
                yield parse(kind, line, f"{name}, line {number:,}")


def parse(kind: type[Parsed], content: Any, where: str) -> Parsed:
    try:
        if isinstance(content, bytes):
            return kind.model_validate_json(content)
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(f"{step!s:.40}" for step in first["loc"])
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        raise refused(f"is not valid: {': '.join(filter(None, (where, field, cause)))}") from None


@contextmanager
def _blaming_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise refused(f"is damaged or cut short ({str(error)[:200]})") from None


@contextmanager
def checked(path: Path, limit: int = limits.MAX_ARCHIVE_BYTES) -> Iterator[Archive]:
    if not archives.is_zip(path):
        raise InputError("", "this is not an ftml bundle; `ftml bundle` makes one")
    if path.stat().st_size > limit:
        raise refused(f"is larger than the limit of {limit:,} bytes")
    with _ArchiveFile(io.FileIO(path)) as file:
        with _blaming_damage():
            opened = zipfile.ZipFile(file)
        with opened:
            file.most, archive = None, Archive(opened)
            archive.check(archives.allowance(path, limit))
            yield archive
