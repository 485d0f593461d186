"""A worker's main loops: one thread takes batches, while another sends heartbeats."""

import contextlib
import logging
import os
import socket
import threading
import time

from ftml.errors import InputError
from ftml.service import resources
from ftml.service.context import Service
from ftml.service.db.database import OUTAGES
from ftml.service.queue import fair_share, leases, placement, workers
from ftml.service.queue.reconciler import reconciling
from ftml.service.supervisor import ENGINE_MEGABYTES
from ftml_worker.attempt import SECONDS_TO_OBEY, Attempt, Interruption
from ftml_worker.child_process import ChildProcess

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 0.4
# Beyond this many workers, each renews its lease and saves less often, to spare the database.
EAGER_WORKERS = 25
POLL_SECONDS = 2.0


class Slot:
    """One place in which a batch can be computed. Each worker has exactly one."""

    def __init__(
        self,
        service: Service,
        child: ChildProcess,
        stop: threading.Event,
        idle_seconds: float | None = None,
    ) -> None:
        self.id = workers.own_id(service)
        self._service = service
        self._child = child
        self._stop = stop
        self._working = threading.Lock()
        self._attempt: Attempt | None = None
        self._announced: tuple[float, object] | None = None
        self._polled = 0.0
        self._slowdown = 1.0
        self._memory_bytes = resources.memory_bytes()
        self._own_memory_bytes = resources.own_memory_bytes()
        self._idle_seconds, self._busy_at = idle_seconds, time.monotonic()
        service.database.keep_one_connection()

    def work(self) -> None:
        """Compute batches until none is left for this slot."""
        with self._working:
            while not (self._stop.is_set() or self._child.refusal):
                if not self._child.warm_up(0.1):
                    continue
                try:
                    with self._service.database.unflushed():
                        claim = leases.claim_next(
                            self._service, self.id, self._child.device, self._child.plugins
                        )
                    if claim is None:
                        return
                    self._attempt = Attempt(self._service, self._child, claim, self._slowdown)
                    self._attempt.run()
                    self._busy_at = time.monotonic()
                    if not placement.wake_workers(self._service):
                        return
                except OUTAGES as error:
                    log.warning("the database does not answer", extra={"cause": error})
                    return
                finally:
                    self._attempt = None

    def serve(self, consumer: threading.Thread) -> None:
        """Keep the slot alive and known until it is told to stop, and then let its batch go."""
        self._heartbeat()
        log.info("worker started", extra={"worker": self.id, "device": self._child.device})
        try:
            with reconciling(self._service, as_worker=True):
                while consumer.is_alive() and not self._stop.wait(self._heartbeat_seconds):
                    self._heartbeat()
                    self._leave_if_idle()
            self._finish()
        finally:
            with contextlib.suppress(*OUTAGES):
                workers.withdraw(self._service, self.id)
        placement.wake_workers(self._service)
        log.info("worker stopped", extra={"worker": self.id})

    @property
    def _heartbeat_seconds(self) -> float:
        return min(HEARTBEAT_SECONDS * self._slowdown, self._service.settings.lease_seconds / 4)

    def _finish(self) -> None:
        """Wait for the batch to save. Heartbeats keep pace, as a cluster may stop at once."""
        deadline = (renewed := time.monotonic()) + SECONDS_TO_OBEY[Interruption.SHUTDOWN] + 2
        while not self._working.acquire(timeout=0.05) and time.monotonic() < deadline:
            if attempt := self._attempt:
                attempt.interrupt(Interruption.SHUTDOWN)
                if time.monotonic() > renewed + self._heartbeat_seconds:
                    renewed = time.monotonic()
                    with contextlib.suppress(*OUTAGES):
                        attempt.heartbeat()

    def _heartbeat(self) -> None:
        if self._working.acquire(blocking=False):
            self._child.warm_up(0)
            self._working.release()
        if self._child.refusal:
            raise InputError("--device", f"cannot use {self._child.device}: {self._child.refusal}")
        try:
            if attempt := self._attempt:
                attempt.heartbeat()
            self._announce()
            if self._child.plugins and not self._working.locked():
                self._poll()
        except OUTAGES as error:
            log.warning("the database does not answer", extra={"cause": error})

    def _poll(self) -> None:
        """Workers that lack a batch's plug-ins may take every message meant for this one."""
        if time.monotonic() < self._polled + POLL_SECONDS:
            return
        self._polled = time.monotonic()
        self._find_work()

    def _find_work(self) -> bool:
        """Start on what is queued without waiting for a message, and say whether there was any."""
        with self._service.database.read() as connection:
            child = self._child
            found = fair_share.ranked(self._service, connection, child.device, child.plugins)
        if found:
            threading.Thread(target=self.work, daemon=True).start()
        return bool(found)

    def _leave_if_idle(self) -> None:
        """A database that does not answer gives no work, and is no reason to hold an allocation."""
        if self._attempt or not self._child.ready:
            self._busy_at = time.monotonic()
            return
        if self._idle_seconds is None or time.monotonic() - self._busy_at <= self._idle_seconds:
            return
        with contextlib.suppress(*OUTAGES):
            if self._find_work() or self._attempt:
                return
        log.info("leaving, with nothing to do", extra={"worker": self.id})
        self._stop.set()

    def _announce(self) -> None:
        settings, ready = self._service.settings, self._child.ready
        trouble = next(map(str, self._service.outages.current()), None)
        news = ready, trouble
        if self._announced:
            at, told = self._announced
            if told == news and time.monotonic() < at + settings.lease_seconds / 4:
                return
        batch_bytes, failures = None, ready.plugin_failures if ready else ()
        if ready:
            own = self._own_memory_bytes
            room = max(own - ENGINE_MEGABYTES * 10**6, own // 4)
            usual = min(settings.batch_megabytes * 10**6, room)
            batch_bytes = ready.gpu_bytes // 2 if ready.gpu_bytes else usual
        worker_count = workers.announce(
            self._service,
            self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            device=self._child.device,
            batch_bytes=batch_bytes,
            memory_bytes=self._memory_bytes,
            versions=ready.versions if ready else {},
            plugins=ready and ready.plugins,
            plugin_failures=[leases.storable(self._service, text) for text in failures],
            trouble=trouble,
        )
        self._announced = time.monotonic(), news
        self._slowdown = max(1, worker_count / EAGER_WORKERS)
