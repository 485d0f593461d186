"""The local worker processes of `ftml serve` and `ftml run`."""

import logging
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ftml.service.settings import Settings

log = logging.getLogger(__name__)

REFUSED = 2
STOP_SECONDS = 15
TORCH_MEGABYTES = 500


def gpu_count() -> int:
    """Asked of torch in another process, and only on a machine that has the driver."""
    if not shutil.which("nvidia-smi"):
        return 0
    probe = [sys.executable, "-P", "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.run(probe, capture_output=True, check=True).stdout)


def local_devices(settings: Settings, count: int | None) -> list[str]:
    """One slot for each GPU, else for each core that memory allows. Beyond the GPUs, CPU slots."""
    gpus = [f"cuda:{index}" for index in range(gpu_count() if count != 0 else 0)]
    if count is None:
        megabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 10**6
        fitting = megabytes // (settings.batch_megabytes + TORCH_MEGABYTES)
        count = len(gpus) or max(1, min(_cores() // settings.threads, fitting))
    return (gpus + ["cpu"] * count)[:count]


def _cores() -> int:
    """The cores that this process may use, within its container's quota if it has one."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    return cores if quota == "max" else min(cores, round(int(quota) / int(period)))


class Supervisor:
    """Starts a worker for each device, and again whenever one dies.

    A worker stops when its standard input closes, so none outlives this process however it ends.
    """

    def __init__(self, settings: Settings, devices: list[str]) -> None:
        self._environment = os.environ | settings.environment()
        self._devices = devices
        self._stopping = threading.Event()
        self.processes = [self._start(device) for device in devices]
        self._watcher = threading.Thread(target=self._watch, name="supervisor", daemon=True)
        self._watcher.start()

    def _start(self, device: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "ftml_worker", device],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=self._environment,
            process_group=0,
        )

    def _watch(self) -> None:
        while not self._stopping.wait(1):
            for index, process in enumerate(self.processes):
                if process.poll() not in (None, REFUSED):
                    log.warning("restarting a worker", extra={"status": process.returncode})
                    process.communicate()
                    self.processes[index] = self._start(self._devices[index])

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.join()
        for process in self.processes:
            process.terminate()
        for process in self.processes:
            try:
                process.communicate(timeout=STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


@contextmanager
def local_workers(settings: Settings, count: int | None) -> Iterator[Supervisor]:
    supervisor = Supervisor(settings, local_devices(settings, count))
    try:
        yield supervisor
    finally:
        supervisor.stop()
