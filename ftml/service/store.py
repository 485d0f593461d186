"""Files that do not belong in the database: data sets, checkpoints and models.

datasets/HASH                  one file for each distinct content
experiments/ID/BATCH-...       checkpoints, and the models of many runs end to end
stores/ID                      an empty mark that ties the store to its database
"""

import contextlib
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import fsspec
import sqlalchemy as sa
from fsspec.implementations.local import LocalFileSystem

from ftml.errors import InputError
from ftml.service import tables
from ftml.service.database import Database
from ftml.service.errors import StoreError, StoreOutage
from ftml.service.settings import Settings

CACHE_SECONDS = 7 * 24 * 3600


def dataset_key(content_hash: str) -> str:
    return f"datasets/{content_hash}"


def experiment_key(experiment_id: str) -> str:
    return f"experiments/{experiment_id}"


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    """Each fsspec back end has errors of its own, with no base class in common."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreOutage(f"cannot use the store: {type(error).__name__}: {error}") from error


class Store:
    def __init__(self, settings: Settings) -> None:
        url = settings.store_url or str(settings.home / "store")
        try:
            self._files, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError("FTML_STORE_URL", settings.redact(str(error))) from None
        self._root = root.rstrip("/")
        self._is_local = isinstance(self._files, LocalFileSystem)
        self._cache = settings.home / "cache"
        self._verified: set[tuple[Path, int, int]] = set()

    @_reaching()
    def put(self, key: str, content: bytes | Path) -> None:
        """Write a whole file durably. Readers never see a part of it."""
        if self._is_local:
            with _replacing(Path(self._path(key))) as draft:
                if isinstance(content, Path):
                    shutil.copyfile(content, draft)
                else:
                    draft.write_bytes(content)
        elif isinstance(content, Path):
            self._files.put_file(str(content), self._path(key))
        else:
            self._files.pipe_file(self._path(key), content)

    @_reaching()
    def read(self, key: str, start: int | None = None, end: int | None = None) -> bytes:
        try:
            return bytes(self._files.cat_file(self._path(key), start=start, end=end))
        except FileNotFoundError:
            raise StoreError(f"the store has lost the file {key}") from None

    @_reaching()
    def exists(self, key: str) -> bool:
        return bool(self._files.exists(self._path(key)))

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
            raise StoreError(f"the store has lost the file {key}; upload it again") from None
        stamp = (path, status.st_mtime_ns, status.st_size)
        if verify and stamp not in self._verified:
            if hash_file(path) != content_hash:
                (self._cache / content_hash).unlink(missing_ok=True)
                raise StoreError(f"the stored file {key} is damaged; upload it again")
            self._verified.add(stamp)
        return path

    def attach(self, database: Database) -> None:
        """Refuse a store other than the database's own, where files would be out of reach."""
        with database.write(alone=True) as connection:
            mark = connection.scalar(sa.select(tables.stores.c.id))
            if mark is None:
                mark = secrets.token_hex(8)
                self.put(f"stores/{mark}", b"")
                connection.execute(tables.stores.insert().values(id=mark))
        if not self.exists(f"stores/{mark}"):
            raise InputError(
                "FTML_STORE_URL",
                "this is not the store that the database was set up with. Give every process the "
                f"same one, or adopt this one by creating the empty file stores/{mark} in it",
            )

    def _download(self, content_hash: str) -> Path:
        path = self._cache / content_hash
        if not path.exists():
            for old in self._cache.glob("*"):
                with contextlib.suppress(FileNotFoundError):
                    if old.stat().st_atime < time.time() - CACHE_SECONDS:
                        old.unlink()
            with _replacing(path) as draft:
                self._files.get_file(self._path(dataset_key(content_hash)), str(draft))
        return path

    def _path(self, key: str) -> str:
        return f"{self._root}/{key}"


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path` on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
        _flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
