"""Files that do not belong in the database: data sets, checkpoints and models.

datasets/HASH                  one file for each distinct content
experiments/ID/BATCH-...       checkpoints, and the models of many runs end to end
stores/ID                      an empty mark that ties the store to its database
databases/ID/...               the same three, for each database that came after the first
"""

import contextlib
import hashlib
import os
import secrets
import shutil
import stat
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import fsspec
import sqlalchemy as sa
from fsspec.implementations.cached import CachingFileSystem
from fsspec.implementations.local import LocalFileSystem

from ftml.errors import InputError
from ftml.service import private
from ftml.service.db import schema
from ftml.service.db.database import Database
from ftml.service.errors import StoreError, StoreOutage
from ftml.service.settings import Settings

CACHE_SECONDS = 7 * 24 * 3600
# These have no folders, and asking for one would create a bucket.
_OBJECT_STORES = ("s3://", "gs://", "abfs://")


def dataset_key(content_hash: str) -> str:
    return f"datasets/{content_hash}"


def experiment_key(experiment_id: str) -> str:
    return f"experiments/{experiment_id}"


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(content: bytes, crc: int | None) -> bool:
    """Schema 0001 kept no checksums, so of its files only the structure can be checked."""
    if crc is not None:
        return zlib.crc32(content) == crc
    from ftml.runtime import tensorfile

    try:
        tensorfile.unpack(content)
    except InputError:
        return False
    return True


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    """Each fsspec back end has errors of its own, with no base class in common."""
    try:
        yield
    except (StoreError, StoreOutage):
        raise
    except Exception as error:
        raise StoreOutage(f"cannot use the store: {type(error).__name__}: {error}") from error


class Store:
    """One database's files. It refuses a store that the database was not set up with."""

    def __init__(self, settings: Settings, database: Database) -> None:
        url = settings.store_url or str(settings.home / "store")
        try:
            self._files, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError("FTML_STORE_URL", settings.redact(str(error))) from None
        # Such a layer would keep stale copies of deleted files, and data sets have a cache here.
        while isinstance(self._files, CachingFileSystem):
            self._files = self._files.fs
        self._root = root.rstrip("/")
        self._is_local = isinstance(self._files, LocalFileSystem)
        self._cache = settings.home / "cache"
        self._verified: set[tuple[Path, int, int]] = set()
        self._mode = 0o700
        self._protect(settings)
        self._mark = self._own_mark(database)
        self._find_root()

    @_reaching()
    def _protect(self, settings: Settings) -> None:
        """Close the folders, unless the operator has made the store's a group's to write to."""
        root = Path(self._root)
        if not (settings.store_url and self._is_local):
            private.make_home(settings.home)
            private.make_folder(root if self._is_local else self._cache)
        elif root.exists():
            group = stat.S_ISGID | stat.S_IWGRP
            if root.stat().st_mode & group == group:
                self._mode = 0o770
                return
            for name in ("datasets", "experiments", "stores", "databases"):
                if (root / name).is_dir():
                    private.make_folder(root / name)

    def _own_mark(self, database: Database) -> str:
        with database.read() as connection:
            mark: str | None = connection.scalar(sa.select(schema.stores.c.id))
        if mark is not None:
            return mark
        with database.write(alone=True) as connection:
            mark = connection.scalar(sa.select(schema.stores.c.id))
            if mark is None:
                mark = secrets.token_hex(8)
                self._place(mark)
                connection.execute(schema.stores.insert().values(id=mark))
        return mark

    def _place(self, mark: str) -> None:
        """Take the top of an unused store, or else a folder apart. Two may be trying at once."""
        if not self._marks():
            self._write(f"stores/{mark}", b"")
            if self._marks() == {mark}:
                return
            self.remove(f"stores/{mark}")
        self._write(f"databases/{mark}/stores/{mark}", b"")

    def _find_root(self) -> None:
        if self.is_there():
            return
        self._root += f"/databases/{self._mark}"
        if not self.is_there():
            raise InputError(
                "FTML_STORE_URL",
                "this is not the store that the database was set up with. Give every process the "
                f"same one, or adopt this one by creating the empty file stores/{self._mark} in it",
            )

    @_reaching()
    def _marks(self) -> set[str]:
        try:
            paths = self._files.ls(self._path("stores"), detail=False)
        except FileNotFoundError:
            return set()
        names = (path.rpartition("/")[2] for path in paths)
        return {name for name in names if name.isalnum() and name != "stores"}

    def is_there(self) -> bool:
        return self.exists(f"stores/{self._mark}")

    def check(self) -> None:
        """Write a file and remove it, since a store that is full or read-only still answers."""
        self.require_there()
        key = f"stores/.probe-{secrets.token_hex(8)}"
        self._write(key, bytes(8192))
        self.remove(key)

    def require_there(self) -> None:
        """A disk that is not mounted has lost no file, and its mount point must be given none."""
        if not self.is_there():
            raise StoreOutage("cannot use the store: it is not there")

    def put(self, key: str, content: bytes | Path) -> None:
        """Write a whole file durably. Readers never see a part of it.

        A path must be a temporary file that will not change, since it may become the stored one.
        """
        if self._is_local:
            self.require_there()
        self._write(key, content)

    @_reaching()
    def put_unlisted(self, files: Mapping[str, bytes]) -> None:
        """Write files durably, under names that no reader learns until this has returned.

        So new local files need no drafts, and all can share one wait for the disk.
        """
        new: list[Path] = []
        if self._is_local and files:
            self.require_there()
        try:
            for key, content in files.items():
                if self._is_local and not (path := Path(self._path(key))).exists():
                    new.append(path)
                    _create(path, self._mode).write_bytes(content)
                else:
                    self._write(key, content)
            for path in (*new, *{path.parent for path in new}):
                _flush(path)
        except BaseException:
            for path in new:
                with contextlib.suppress(OSError):
                    path.unlink()
            raise

    @_reaching()
    def _write(self, key: str, content: bytes | Path) -> None:
        path = self._path(key)
        if self._is_local:
            with _replacing(Path(path)) as draft:
                if isinstance(content, Path):
                    _link_or_copy(content, draft, self._mode)
                else:
                    _create(draft, self._mode).write_bytes(content)
            return
        if not self._files.unstrip_protocol("").startswith(_OBJECT_STORES):
            self._files.makedirs(path.rpartition("/")[0], exist_ok=True)
        if isinstance(content, Path):
            self._files.put_file(str(content), path)
        else:
            self._files.pipe_file(path, content)

    @_reaching()
    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes:
        try:
            return bytes(self._files.cat_file(self._path(key), start=start, end=end))
        except FileNotFoundError:
            self.require_there()
            raise StoreError(f"the store has lost the file {key}") from None

    @_reaching()
    def exists(self, key: str) -> bool:
        return bool(self._files.exists(self._path(key)))

    @_reaching()
    def sizes(self, folder: str) -> dict[str, int]:
        """The bytes of each file in a folder, by its path."""
        found = self._files.find(self._path(folder), detail=True)
        return {path: facts["size"] or 0 for path, facts in found.items()}

    @_reaching()
    def remove(self, key: str) -> None:
        """Remove a file or a folder, if it is there."""
        path = self._path(key)
        with contextlib.suppress(FileNotFoundError):
            self._files.rm(path, recursive=self._files.isdir(path))

    @_reaching()
    def dataset(self, content_hash: str, verify: bool = False) -> Path:
        """A data set as a local file: the stored one itself, or a cached copy."""
        key = dataset_key(content_hash)
        try:
            path = Path(self._path(key)) if self._is_local else self._download(content_hash)
            status = path.stat()
        except FileNotFoundError:
            self.require_there()
            raise StoreError(f"the store has lost the file {key}; upload it again") from None
        stamp = (path, status.st_mtime_ns, status.st_size)
        if verify and stamp not in self._verified:
            if hash_file(path) != content_hash:
                (self._cache / content_hash).unlink(missing_ok=True)
                raise StoreError(f"the stored file {key} is damaged; upload it again")
            self._verified.add(stamp)
        return path

    def remove_dataset(self, content_hash: str) -> None:
        """Under schema 0001, several databases could use one folder. Another may need the file."""
        if self._marks() <= {self._mark}:
            self.remove(dataset_key(content_hash))
        (self._cache / content_hash).unlink(missing_ok=True)

    def _download(self, content_hash: str) -> Path:
        path = self._cache / content_hash
        if not path.exists():
            for old in self._cache.glob("*"):
                with contextlib.suppress(FileNotFoundError):
                    if old.stat().st_atime < time.time() - CACHE_SECONDS:
                        old.unlink()
            with _replacing(path) as draft:
                self._files.get_file(
                    self._path(dataset_key(content_hash)), str(_create(draft, 0o700))
                )
        return path

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """The name of a draft to create, which then takes the place of `path` on the disk."""
    draft = path.with_name(f".{secrets.token_hex(8)}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
        _flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _link_or_copy(source: Path, path: Path, mode: int) -> None:
    """A link cannot cross disks, and would not take the group of a store that a group shares."""
    if mode == 0o700:
        _make_folders(path.parent, mode)
        with contextlib.suppress(OSError):
            source.chmod(0o600)
            path.hardlink_to(source)
            return
    shutil.copyfile(source, _create(path, mode))


def _create(path: Path, mode: int) -> Path:
    _make_folders(path.parent, mode)
    path.touch(0o600)
    if mode != 0o700:
        path.chmod(mode & 0o666)
    return path


def _make_folders(path: Path, mode: int) -> None:
    if not path.is_dir():
        _make_folders(path.parent, mode)
        path.mkdir(0o700, exist_ok=True)
        if mode != 0o700 and path.stat().st_uid == os.geteuid():
            path.chmod(mode | stat.S_ISGID)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
