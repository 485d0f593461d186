"""The process that computes. It holds the engines, and knows neither database nor queue."""

import os
import re
import signal
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

import numpy as np

from ftml import plugins
from ftml.errors import BadCheckpoint, InputError
from ftml.runtime import provenance
from ftml.runtime.devices import why_unusable
from ftml.runtime.dispatch import execute
from ftml.runtime.progress import CurveChunk, Outcome, Progress, TrialProgress
from ftml.service.fast_start import loading
from ftml.service.partial_results import PartialResults
from ftml.specs import parse_spec
from ftml_worker import tracebacks
from ftml_worker.protocol import Failure, Importing, Job, ProgressUpdate, Ready, Stop, Stopped
from ftml_worker.watchdog import Watchdog

BUFFER_BYTES = 4_000_000
# Storing a run's rows takes as long as storing so many bytes of curves.
RUN_BYTES = 10_000
UPDATE_SECONDS = 0.2
# The rest of a run's error is left for the traceback.
MAX_CAUSE = 600


class Buffer:
    """What the engine has yielded since results were last sent."""

    def __init__(self) -> None:
        self._curves: dict[tuple[str, str, Sequence[int]], list[CurveChunk]] = defaultdict(list)
        self._outcomes: list[Outcome] = []
        self._trials: dict[int, TrialProgress] = {}
        self.size = 0

    def __bool__(self) -> bool:
        return bool(self._curves or self._outcomes)

    def add(self, progress: Progress) -> None:
        for chunk in progress.curves:
            # Copied, since the engine may write over its arrays as it goes on.
            key = (chunk.method, chunk.metric, tuple(chunk.seeds))
            self._curves[key].append(CurveChunk(*key, chunk.x.copy(), chunk.values.copy()))
            self.size += chunk.values.nbytes
        self._outcomes += progress.outcomes
        self._trials |= {trial.number: trial for trial in progress.trials}
        self.size += sum(RUN_BYTES + len(outcome.model or b"") for outcome in progress.outcomes)

    def partial_results(self, fraction: float, checkpoint: bytes | None) -> PartialResults:
        curves = [
            CurveChunk(
                *key,
                np.concatenate([chunk.x for chunk in chunks]),
                np.concatenate([chunk.values for chunk in chunks], axis=1),
            )
            for key, chunks in self._curves.items()
        ]
        return PartialResults(
            fraction, curves, self._outcomes, checkpoint, [*self._trials.values()]
        )


def compute(parent: Connection, job: Job, watchdog: Watchdog) -> None:
    """Run one batch, and end with its final results or with `Stopped`.

    Partial results tell the service that the batch has advanced. So none are sent while the engine
    is in a phase that it would have to repeat, where its checkpoint stays the same.
    """
    buffer, stop, saved = Buffer(), None, None
    started = updated = time.monotonic()
    due = started + job.checkpoint_seconds
    for progress in watchdog.watched(_steps(job)) if job.has_plugins else _steps(job):
        buffer.add(progress)
        while parent.poll():
            stop = parent.recv()
        if stop and not stop.save:
            return parent.send(Stopped())
        now = time.monotonic()
        if progress.checkpoint and saved is None:
            saved = b"" if buffer else progress.checkpoint()
        # Partial results carry a checkpoint, which should not be most of what is written.
        full = buffer.size > max(BUFFER_BYTES, len(saved or b"")) and progress.fraction < 1
        if progress.checkpoint and (stop or now >= due or full):
            checkpoint = progress.checkpoint()
            if checkpoint != saved:
                parent.send(buffer.partial_results(progress.fraction, checkpoint))
                buffer, saved = Buffer(), checkpoint
            if stop:
                return parent.send(Stopped())
            due = time.monotonic() + _interval(job, now - started, time.monotonic() - now)
        if now >= updated + UPDATE_SECONDS:
            parent.send(ProgressUpdate(progress.fraction))
            updated = now
    return parent.send(buffer.partial_results(1.0, None))


def _steps(job: Job) -> Iterator[Progress]:
    yield from execute(
        parse_spec(job.spec), job.dataset, job.device, job.checkpoint, job.assignment
    )


def _interval(job: Job, age: float, last_took: float) -> float:
    """Checkpoints thin out as a batch ages, and never take more than a twentieth of the time."""
    usual = min(max(job.checkpoint_seconds, age / 20), 30 * job.checkpoint_seconds)
    return max(usual, 20 * last_took)


def _warm_up(device: str) -> Ready:
    """torch takes seconds to load, so on a CPU it waits for the first batch that needs it."""
    import ftml.convex.compile.cache
    import ftml.convex.engine.driver  # noqa: F401

    if device == "cpu":
        return Ready(provenance.versions(), None, hardware=provenance.hardware(device))
    import torch

    if cause := why_unusable(device):
        raise InputError("", cause)
    index = torch.device(device).index or 0
    torch.cuda.set_device(index)
    memory = torch.cuda.get_device_properties(index).total_memory
    return Ready(provenance.versions(), memory, hardware=provenance.hardware(device))


def _with_plugins(ready: Ready, parent: Connection, watchdog: Watchdog, fatal: list[str]) -> Ready:
    """The modules in `fatal` ended an earlier child."""
    failures = []
    for module in (module for module in plugins.modules() if module not in fatal):
        parent.send(Importing(module))
        try:
            with watchdog.watching():
                plugins.load_module(module)
        except InputError as error:
            failures.append(str(error))
        parent.send(Importing(None))
    if found := plugins.loaded():
        sys.meta_path.insert(0, plugins.LateImports())
    return ready._replace(plugins=found, plugin_failures=tuple(failures))


def _failure(error: BaseException, has_plugins: bool = False) -> Failure:
    refused = isinstance(error, InputError)
    cause = str(error) if refused else f"{type(error).__name__}: {error}"
    if has_plugins and not refused:
        if len(cause) > MAX_CAUSE:
            # Cut between words, since a part of a secret would not be masked.
            cause = re.sub(r"\S{0,200}\Z", "…", cause[:MAX_CAUSE], count=1)
        cause = f"{cause}\n{tracebacks.of_exception(error, plugins.hashed())}"
    return Failure(cause, traceback.format_exc(), isinstance(error, BadCheckpoint), refused)


def _follow_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(parent: Connection, device: str, watchdog: Watchdog, fatal: list[str]) -> None:
    # A service manager signals every process at once. The parent decides how this one stops.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        with loading():
            parent.send(_with_plugins(_warm_up(device), parent, watchdog, fatal))
    except Exception as error:
        return parent.send(_failure(error))
    while True:
        message = parent.recv()
        try:
            if not isinstance(message, Stop):
                compute(parent, message, watchdog)
        except BaseException as error:  # A plug-in may call `sys.exit`.
            parent.send(_failure(error, message.has_plugins))


if __name__ == "__main__":
    _, link, device, dumps, hang_seconds, *fatal = sys.argv
    try:
        main(Connection(int(link)), device, Watchdog(int(dumps), float(hang_seconds)), fatal)
    except (EOFError, ConnectionError):
        os._exit(1)
