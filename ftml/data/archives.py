"""Compressed files and archives, read as bounded streams. Nothing is ever extracted to disk."""

import bz2
import errno
import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from isal import igzip, igzip_lib

from ftml.data import limits
from ftml.errors import InputError

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": igzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# zipfile raises RuntimeError for a password and for an unknown compression; bz2 a bare OSError.
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    OSError,
    RuntimeError,
    igzip_lib.IsalError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in every refusal raised inside, and turn damage into a refusal."""
    try:
        yield
    except InputError as error:
        field, cause = error.faults[0]
        raise InputError(field or "file", f"{path.name}: {cause}") from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and (error.filename is not None or error.errno in _FULL):
            raise
        cause = f"{path.name}: is damaged or cut short ({str(error)[:200]})"
        raise InputError("file", cause) from error


class _Bounded(io.RawIOBase):
    def __init__(self, stream: IO[bytes], limit: int) -> None:
        self._stream, self._limit, self._count = stream, limit, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._stream.read(len(buffer))
        self._count += len(content)
        limits.check(self._count, self._limit, "bytes once decompressed")
        buffer[: len(content)] = content
        return len(content)


def _bounded(stream: IO[bytes], limit: int) -> IO[bytes]:
    return io.BufferedReader(_Bounded(stream, limit))


def allowance(path: Path, limit: int) -> int:
    """The most bytes that a file may expand to."""
    return min(limit, max(limits.FREE_BYTES, limits.MAX_EXPANSION * path.stat().st_size))


def first_bytes(path: Path) -> bytes:
    """Enough of a file's start to tell its kind. A pipe is refused."""
    if path.is_fifo():
        raise InputError("", "is a pipe, which can be read only once; save it as a file")
    with path.open("rb") as file:
        return file.read(16)


@contextmanager
def decompressed(path: Path, limit: int) -> Iterator[IO[bytes]]:
    """The content of a plain, gzip, xz or bzip2 file."""
    start = first_bytes(path)
    opener = next((o for magic, o in _DECOMPRESSORS.items() if start.startswith(magic)), open)
    limits.check(path.stat().st_size, limit, "bytes")
    with opener(path, "rb") as stream:
        yield stream if opener is open else _bounded(stream, allowance(path, limit))


def may_be_compressed(path: Path) -> bool:
    """Whether the file starts as a compressed one does. Polars would also expand a zlib stream."""
    return first_bytes(path).startswith((*_DECOMPRESSORS, b"x^", b"x\x01"))


def is_zip(path: Path) -> bool:
    """Whether the file's content is a zip archive, whatever its name."""
    return first_bytes(path).startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_archive(path: Path) -> bool:
    """Whether the file is a zip archive, or a tar archive that may be compressed."""
    if is_zip(path):
        return True
    with decompressed(path, limits.MAX_ARCHIVE_BYTES) as stream:
        return stream.read(512)[257:263] in (b"ustar\0", b"ustar ")


def entries(
    path: Path, limit: int = limits.MAX_ARCHIVE_BYTES
) -> Generator[tuple[str, IO[bytes]], None, None]:
    """The name and content of each regular file of a zip or tar archive, less system litter."""
    for name, stream in (_zip_entries if is_zip(path) else _tar_entries)(path, limit):
        member = PurePosixPath(name.replace("\\", "/"))
        if member.is_absolute() or ".." in member.parts:
            raise InputError("", f"the entry {name[:200]!r} points outside the archive")
        if "__MACOSX" not in member.parts and not member.name.startswith("."):
            yield str(member), stream


def members(files: Iterable[Path]) -> Iterator[tuple[str, bytes]]:
    """The name and bytes of every file in some archives. A loose file is its own only member."""
    for path in files:
        with blaming(path):
            if is_archive(path):
                for name, stream in entries(path):
                    yield name, whole(stream)
            else:
                with path.open("rb") as stream:
                    yield path.name, whole(stream)


def whole(stream: IO[bytes]) -> bytes:
    """All the bytes of an archive's entry, which is refused if it is over the limit."""
    pieces: list[bytes] = []
    size = 0
    while piece := stream.read(1 << 18):
        size += len(piece)
        limits.check(size, limits.MAX_MEMBER_BYTES, "bytes in one entry")
        pieces.append(piece)
    return b"".join(pieces)


def _zip_entries(path: Path, limit: int) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        listed = archive.infolist()
        limits.check(len(listed), limits.MAX_MEMBERS, "entries")
        # zipfile yields no more of an entry than its declared size.
        declared = sum(entry.file_size for entry in listed)
        limits.check(declared, allowance(path, limit), "bytes once decompressed")
        for entry in listed:
            if not entry.filename.endswith("/") and not stat.S_ISLNK(entry.external_attr >> 16):
                with archive.open(entry) as stream:
                    yield entry.filename, stream


def _tar_entries(path: Path, limit: int) -> Iterator[tuple[str, IO[bytes]]]:
    allowed, declared = allowance(path, limit), 0
    with decompressed(path, limit) as content, tarfile.open(fileobj=content, mode="r|") as archive:
        for count, entry in enumerate(archive, 1):
            declared += entry.size
            limits.check(count, limits.MAX_MEMBERS, "entries")
            limits.check(declared, allowed, "bytes once decompressed")
            if entry.isreg() and (stream := archive.extractfile(entry)):
                yield entry.name, _bounded(stream, entry.size)
        # A compressed file's checksum is only verified at its end.
        while content.read(1 << 20):
            pass
