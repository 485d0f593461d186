"""One host at a time for a SQLite file.

SQLite's processes coordinate through shared memory and locks, which a network disk does not carry
between hosts: two hosts would write over each other's pages. So a host first takes a lock that
needs neither, and that expires. It is a file in the folder `FILE-hosts`, shared by the host's
processes and touched every second. A host creates its file and then looks for others', so two
cannot both find none.
"""

import errno
import fcntl
import hashlib
import os
import random
import socket
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ftml.errors import InputError
from ftml.service import private

HEARTBEAT_SECONDS = 1.0
# No lease is taken over before it has been watched for this long, whatever the clocks say.
WATCH_SECONDS = 4.0
LATE_SECONDS = 2.5
MAX_LEASE_SECONDS = 60.0

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # It counts a machine's sleep.

_held: "weakref.WeakValueDictionary[Path, HostLock]" = weakref.WeakValueDictionary()
_taking = threading.Lock()


def lock_for_host(file: Path, seconds: float) -> "HostLock":
    """This process's lease on a file. A host that has been silent for `seconds` loses its own."""
    with _taking:
        lease = _held.get(file)
        if lease is None or not lease.renew():
            lease = _held[file] = HostLock(file, min(seconds, MAX_LEASE_SECONDS))
        return lease


class HostLock:
    """It lasts until this host's last process has dropped it or ended."""

    descriptor: int
    _renewed: float

    def __init__(self, file: Path, seconds: float) -> None:
        self._file = file
        self._folder = file.with_name(f"{file.name}-hosts")
        private.make_folder(self._folder)
        self._path = self._folder / _host_id(self._folder)
        with _one_at_a_time(self._folder):
            while not self._try_to_take(self._wait_out_others(seconds)):
                time.sleep(random.uniform(0.05, 0.5))
            with suppress(FileExistsError):
                file.touch(0o600, exist_ok=False)
        weakref.finalize(self, _release, self._path, self.descriptor)
        threading.Thread(
            target=_heartbeat, args=[weakref.ref(self)], name="lease", daemon=True
        ).start()

    def check(self) -> None:
        """Call before using the file. After a freeze, it learns whether the lease still holds."""
        if _now() - self._renewed > LATE_SECONDS:
            self.renew()

    def renew(self) -> bool:
        """False if the files were deleted. If another host has taken them, the process ends."""
        started = _now()
        try:
            holds = _touch(self._path, self.descriptor)
        except OSError:
            # No host saw this renewal, so the lock is checked again once the disk is back.
            return True
        late = _now() - self._renewed > LATE_SECONDS
        if late and self._folder.exists() and (not holds or self._others()):
            cause = f"another host took {self._file} over while this one was frozen or cut off"
            print(f"Error: {cause}", file=sys.stderr, flush=True)
            # Even closing the file would write to it.
            os._exit(1)
        self._renewed = started
        return holds

    def _others(self) -> dict[Path, float]:
        """When each other host last showed a sign of life, by the disk's clock."""
        found = {}
        for path in set(self._folder.iterdir()) - {self._path}:
            # Opening a file makes a network disk drop what it has cached about it.
            with suppress(FileNotFoundError), path.open("rb") as opened:
                if not path.name.startswith("."):
                    found[path] = os.fstat(opened.fileno()).st_mtime
        return found

    def _wait_out_others(self, seconds: float) -> dict[Path, float]:
        """The leases of hosts that have died. A host that is alive is a reason to refuse."""
        seen, started = self._others(), _now()
        if not seen:
            return seen
        os.utime(self._folder)
        age = max(0, self._folder.stat().st_mtime - max(seen.values()))
        wait = max(WATCH_SECONDS, seconds - age)
        cause = f"{_name(max(seen, key=seen.__getitem__))} still uses {self._file}"
        print(f"Waiting up to {wait:.0f} s to see whether {cause}", file=sys.stderr, flush=True)
        while seen and _now() - started < wait:
            time.sleep(0.1)
            before, seen = seen, self._others()
            for path, touched in seen.items():
                if touched != before.get(path):
                    raise InputError("FTML_HOME", self._refusal(path))
        return seen

    def _refusal(self, other: Path) -> str:
        return (
            f"{self._file} is in use on {_name(other)}, and SQLite cannot be shared between hosts. "
            "Wait for it, give this job its own FTML_HOME, set FTML_URL to that host's server, or "
            "share work through Postgres and Redis"
        )

    def _try_to_take(self, dead: dict[Path, float]) -> bool:
        self._renewed = _now()
        self.descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        is_first = _is_alone(self.descriptor)
        fcntl.flock(self.descriptor, fcntl.LOCK_SH)
        if not _touch(self._path, self.descriptor) or self._others() != dead:
            _release(self._path, self.descriptor)
            return False
        with suppress(OSError):  # The name is only for messages, and the disk may be full.
            os.pwrite(self.descriptor, socket.gethostname().encode(), 0)
        for path in dead:
            path.unlink(missing_ok=True)
        if dead and is_first:
            self._fence()
        return True

    def _fence(self) -> None:
        """Replace the files by copies. A host that wakes in mid-write then spoils only the old."""
        copy = self._folder / ".copy"
        for path in (self._file, self._file.with_name(f"{self._file.name}-wal")):
            # With no room for a copy, the check before each commit has to do.
            with suppress(OSError), path.open("rb") as old, copy.open("wb") as new:
                copy.chmod(0o600)
                while piece := old.read(2**24):
                    new.write(piece)
                    os.utime(self._path)
                new.flush()
                os.fsync(new.fileno())
                copy.replace(path)
            copy.unlink(missing_ok=True)
        self._file.with_name(f"{self._file.name}-shm").unlink(missing_ok=True)


def _host_id(folder: Path) -> str:
    """The same for processes that share memory: those of one kernel, on one mount of the disk."""
    kernel = _BOOT_ID.read_text() if _BOOT_ID.exists() else socket.gethostname()
    return hashlib.sha256(f"{kernel} {folder.stat().st_dev}".encode()).hexdigest()[:16]


def _name(lease: Path) -> str:
    with suppress(OSError):
        if name := lease.read_text():
            return name
    return "another host"


def _now() -> float:
    return time.clock_gettime(_CLOCK)


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    """Among this host's processes. Whether the lock reaches other hosts does not matter."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _touch(path: Path, descriptor: int) -> bool:
    """Show a sign of life, and say whether `path` is still the file that was opened."""
    try:
        os.utime(path)
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise


def _is_alone(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _release(path: Path, descriptor: int) -> None:
    with suppress(OSError):
        if _is_alone(descriptor) and os.path.samestat(path.stat(), os.fstat(descriptor)):
            path.unlink()
    os.close(descriptor)


def _heartbeat(reference: "weakref.ref[HostLock]") -> None:
    while lease := reference():
        with suppress(OSError):
            lease.renew()
        del lease
        time.sleep(HEARTBEAT_SECONDS)
