"""A SQLite file that is private, used by one host at a time, and able to shrink on a full disk."""

import mmap
import os
import shutil
import sqlite3
import threading
import time
from array import array
from contextlib import closing, suppress
from pathlib import Path

from ftml.service import private
from ftml.service.db import notifications
from ftml.service.db.host_lock import lock_for_host

BUSY_SECONDS = 60
MIN_RESERVE_BYTES = 2**20
MAX_RESERVE_BYTES = 2**25
SHARED_MEMORY_BYTES = 2**15
# A write-ahead log of half this size is copied into the file in the background, and then cut back
# to that half. If it still reaches the whole, writers stop to copy it.
LOG_BYTES = 2**25
LONGEST_PAUSE_SECONDS = 0.02
_COPY_LOG = "PRAGMA wal_checkpoint(PASSIVE)"


class SqliteFile:
    """Opens connections to one file, and looks after the side files that go with it."""

    def __init__(self, path: Path, lease_seconds: float) -> None:
        self.path = path.resolve()
        self.host_lock = lock_for_host(self.path, lease_seconds)
        # SQLite gives its side files the mode of the main one.
        for suffix in ("", "-wal", "-shm", "-reserve"):
            private.close(self._beside(suffix))
        self._journal = "wal" if _can_share_memory(self.host_lock.descriptor) else "delete"
        self._copying = threading.Lock()

    def connect(self) -> sqlite3.Connection:
        """A connection that opens no transaction by itself."""
        self.host_lock.check()
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            connection = sqlite3.connect(
                self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._configure(connection)
            except sqlite3.OperationalError as error:
                connection.close()
                if time.monotonic() > deadline or not self._remedy(error):
                    raise
                time.sleep(0.02)
            else:
                return connection

    def _configure(self, connection: sqlite3.Connection) -> None:
        """Let readers go on beside a writer, in a file that shrinks when rows are deleted."""
        if not connection.execute("PRAGMA page_count").fetchone()[0]:
            connection.execute("PRAGMA page_size = 16384")
            connection.execute("PRAGMA auto_vacuum = FULL")
        connection.execute(f"PRAGMA journal_mode = {self._journal}")
        connection.execute(f"PRAGMA journal_size_limit = {LOG_BYTES // 2}")
        connection.execute("PRAGMA wal_autocheckpoint = 0")  # See `after_commit`.
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA cache_size = -16000")
        connection.execute("PRAGMA secure_delete = FAST")
        connection.create_aggregate("pack_floats", 1, _Floats)  # type: ignore[arg-type]

    def _remedy(self, error: sqlite3.OperationalError) -> bool:
        """Do what may let a connection open, and say whether to try again."""
        if error.sqlite_errorcode == sqlite3.SQLITE_IOERR_SHMMAP and self._journal != "wal":
            # The file comes from another disk. Held exclusively, its log needs no shared memory.
            with closing(sqlite3.connect(self.path)) as alone, suppress(sqlite3.OperationalError):
                alone.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = DELETE")
            return True
        # SQLite does not wait for the lock that two first starts contend for.
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return True
        return self.give_room(error, SHARED_MEMORY_BYTES)  # Opening may have no deletion in mind.

    def begin_writing(self, connection: sqlite3.Connection) -> None:
        """Begin a transaction that holds the write lock, as soon as no other process does.

        Left to itself, SQLite would sleep for as long as it has waited, up to 0.1 s at a time.
        """
        started = time.monotonic()
        connection.execute("PRAGMA busy_timeout = 0")
        try:
            while True:
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    waited = time.monotonic() - started
                    if (
                        error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY
                        or waited > BUSY_SECONDS
                    ):
                        raise
                time.sleep(min(0.0001 + waited / 50, LONGEST_PAUSE_SECONDS))
        finally:
            connection.execute(f"PRAGMA busy_timeout = {1000 * BUSY_SECONDS:.0f}")

    def after_commit(self, connection: sqlite3.Connection) -> None:
        """Tell those who wait for news, and only then do the slow copying of a long log."""
        notifications.notify(self.path)
        size = _size(self._beside("-wal"))
        if size > LOG_BYTES:
            # The commit stands even if this fails, as on a full disk, and the next tries again.
            with self._copying, suppress(sqlite3.OperationalError):
                connection.execute(_COPY_LOG)
        elif size > LOG_BYTES // 2 and self._copying.acquire(blocking=False):
            threading.Thread(target=self._copy_log, name="checkpoint", daemon=False).start()

    def _copy_log(self) -> None:
        try:
            with suppress(sqlite3.OperationalError), closing(self.connect()) as connection:
                connection.execute(_COPY_LOG)
        finally:
            self._copying.release()

    def let_others_write(self, held_seconds: float) -> None:
        """Pause after holding the lock, and for longer while others use the pause.

        SQLite keeps no queue of writers, so each has to find the lock free when it tries again.
        The pause also outlasts a copy of the log, so that the next write can use its room again.
        """
        with self._copying:
            pass
        written = self._beside("-wal" if self._journal == "wal" else "")
        deadline, seen = time.monotonic() + 3 * held_seconds, None
        while time.monotonic() < deadline and seen != (seen := written.stat().st_mtime_ns):
            time.sleep(min(held_seconds, 0.11))

    @property
    def has_log(self) -> bool:
        return self._journal == "wal"

    def flush_log(self) -> None:
        """Put every commit so far on the disk. The log bears no lock that closing it could drop."""
        with suppress(FileNotFoundError), self._beside("-wal").open("rb") as log:
            os.fsync(log.fileno())

    def is_full(self) -> bool:
        return shutil.disk_usage(self.path.parent).free < 2**18

    def keep_reserve(self) -> None:
        """Hold room in a file of filler, since deleting rows takes room before it gives any."""
        reserve = self._beside("-reserve")
        needed = MIN_RESERVE_BYTES + _size(self.path) + _size(self._beside("-wal"))
        lacking = min(needed, MAX_RESERVE_BYTES) - _size(reserve)
        if lacking > 2**19 and shutil.disk_usage(self.path.parent).free > 2 * lacking:
            reserve.touch(0o600)
            with suppress(OSError), reserve.open("ab") as file:
                file.write(os.urandom(lacking))  # Zeros take no room on a disk that compresses.

    def give_room(self, error: BaseException | None, amount: int = 2**22) -> bool:
        """Free some of the reserve, if `error` may come from a full disk and there is any left."""
        # A quota that is used up is reported as an I/O error.
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        size = _size(self._beside("-reserve"))
        if not size or code not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return False
        os.truncate(self._beside("-reserve"), max(0, size - amount))
        return True

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)


class _Floats(list[float]):
    """An aggregate that gives its floats as bytes. SQLite's own would round them, as text."""

    step = list.append

    def finalize(self) -> bytes:
        return array("d", self).tobytes()


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _can_share_memory(descriptor: int) -> bool:
    """A write-ahead log needs a file mapped into memory, which some network disks refuse."""
    try:
        mmap.mmap(descriptor, 1).close()
    except OSError:
        return False
    except ValueError:  # The file is empty, for lack of room.
        pass
    return True
