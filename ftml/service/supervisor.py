"""The local worker processes of `ftml serve` and `ftml run`."""

import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ftml.service import resources
from ftml.service.settings import Settings

log = logging.getLogger(__name__)

REFUSED = 2
READY = b"\0"
FAILED_STARTS = 3
PROBE_SECONDS = 120
RETRY_SECONDS = 10
SETTLED_SECONDS = 60
STOP_SECONDS = 15
API_MEGABYTES = 300
ENGINE_MEGABYTES = 500


class Devices(NamedTuple):
    """The device of each local worker, and why a GPU of this machine is left out, if one is."""

    names: list[str]
    note: str | None = None


def local_devices(settings: Settings, count: int | None) -> Devices:
    """One slot for each GPU, else for each core, as memory allows. Beyond the GPUs, CPU slots."""
    gpus, note = Devices([]) if count == 0 else _usable_gpus()
    if count is None:
        megabytes = resources.memory_bytes() // 10**6 - API_MEGABYTES
        fitting = megabytes // (settings.batch_megabytes + ENGINE_MEGABYTES)
        count = max(1, min(len(gpus) or resources.cores() // settings.threads, fitting))
    return Devices((gpus + ["cpu"] * count)[:count], note)


def own_device() -> Devices:
    """The device of a lone worker. Slurm's tasks that see the same cards each take another."""
    gpus, note = _usable_gpus()
    return Devices([gpus[resources.task_number() % len(gpus)] if gpus else "cpu"], note)


def _usable_gpus() -> Devices:
    """Asked of torch in another process, which a bad driver may crash or freeze."""
    has_driver = shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
    if not has_driver or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Devices([])
    probe = [sys.executable, "-P", "-m", "ftml.runtime.devices"]
    try:
        done = subprocess.run(probe, capture_output=True, timeout=PROBE_SECONDS)
        output = done.stdout
        mishap = f"trying it, torch {describe_exit(done.returncode)}" if done.returncode else ""
    except subprocess.TimeoutExpired as expired:
        output, mishap = expired.stdout or b"", f"it did not answer within {PROBE_SECONDS} s"
    lines = (line.partition(" ") for line in output.decode(errors="replace").splitlines())
    causes = {device: cause for device, _, cause in lines if device.startswith("cuda:")}
    usable = [device for device, cause in causes.items() if not cause]
    if cause := next(filter(None, causes.values()), mishap):
        outcome = "Leaving out a GPU that" if usable else "Using the CPU, since the GPU"
        return Devices(usable, f"{outcome} is unusable: {cause}")
    return Devices(usable)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"died of signal {-status} ({signal.strsignal(-status)}){hint}"


class LocalWorker:
    """A worker process, which is started again whenever it dies, unless it refused to work.

    Its standard input is a socket. It stops when that closes, so it cannot outlive this process.
    It writes READY there once it can compute, and the cause if it ends in an error.
    """

    def __init__(self, device: str, environment: dict[str, str]) -> None:
        self.device = device
        self.failed_starts = 0
        self.cause = ""
        self._environment = environment
        self._due: float | None = None
        self._start()

    @property
    def has_given_up(self) -> bool:
        return self.failed_starts >= FAILED_STARTS

    def _start(self) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ftml_worker", self.device],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=self._environment,
                process_group=0,
            )
        self._started = time.monotonic()

    def tend(self) -> None:
        now, status = time.monotonic(), self.process.poll()
        if status is None:
            if now > self._started + SETTLED_SECONDS:
                self.failed_starts = 0
        elif self._due is None:
            self._note_exit(status)
            self._due = now + (RETRY_SECONDS if self.has_given_up else 0)
        elif now >= self._due and status != REFUSED:
            self._due = None
            self._start()

    def _note_exit(self, status: int) -> None:
        said = b""
        with self._link, suppress(OSError):
            said = self._link.recv(4000, socket.MSG_DONTWAIT)
        self.cause = said.removeprefix(READY).decode(errors="replace")
        self.cause = self.cause or f"the worker {describe_exit(status)}"
        if status == REFUSED:
            self.failed_starts = FAILED_STARTS
        elif said == READY and status <= 0:
            self.failed_starts = 0  # It could work, and was stopped from outside.
        else:
            self.failed_starts += 1
        event = "a worker refused to start" if status == REFUSED else "restarting a worker"
        log.warning(event, extra={"device": self.device, "cause": self.cause})

    def await_exit(self) -> None:
        with self._link:
            try:
                self.process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()


@contextmanager
def local_workers(settings: Settings, devices: list[str]) -> Iterator[list[LocalWorker]]:
    """A worker for each device, for as long as the block runs."""
    environment = os.environ | settings.environment()
    workers = [LocalWorker(device, environment) for device in devices]
    stopping = threading.Event()

    def watch() -> None:
        while not stopping.wait(0.5):
            for worker in workers:
                worker.tend()

    watcher = threading.Thread(target=watch, name="supervisor", daemon=True)
    watcher.start()
    try:
        yield workers
    finally:
        stopping.set()
        watcher.join()
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.await_exit()
