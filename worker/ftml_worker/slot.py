"""A worker's one slot: taking batches in one thread, and showing signs of life in another."""

import contextlib
import logging
import os
import socket
import threading
import time

from ftml.errors import InputError
from ftml.service import claims, placement, resources, workers
from ftml.service.context import Service
from ftml.service.database import OUTAGES
from ftml.service.reconciler import reconciling
from ftml_worker.attempt import SECONDS_TO_OBEY, Attempt, Interruption
from ftml_worker.child_process import ChildProcess

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.4
LOOK_SECONDS = 2.0


class Slot:
    def __init__(self, service: Service, child: ChildProcess, stop: threading.Event) -> None:
        self.id = workers.own_id(service)
        self._service = service
        self._child = child
        self._stop = stop
        self._working = threading.Lock()
        self._attempt: Attempt | None = None
        self._announced: tuple[float, object] | None = None
        self._looked = 0.0
        service.database.keep_one_connection()

    def work(self) -> None:
        """Compute batches until none is left for this slot."""
        with self._working:
            while not (self._stop.is_set() or self._child.refusal):
                if not self._child.warm_up(0.1):
                    continue
                try:
                    claim = claims.claim_next(
                        self._service, self.id, self._child.device, self._child.plugins
                    )
                    if claim is None:
                        return
                    self._attempt = Attempt(self._service, self._child, claim)
                    self._attempt.run()
                    placement.wake_workers(self._service)
                except OUTAGES as error:
                    log.warning("the database does not answer", extra={"cause": error})
                    return
                finally:
                    self._attempt = None

    def serve(self, consumer: threading.Thread) -> None:
        """Keep the slot alive and known until it is told to stop, and then let its batch go."""
        self._beat()
        log.info("worker started", extra={"worker": self.id, "device": self._child.device})
        beat = min(BEAT_SECONDS, self._service.settings.lease_seconds / 4)
        try:
            with reconciling(self._service, as_worker=True):
                while consumer.is_alive() and not self._stop.wait(beat):
                    self._beat()
            self._finish()
        finally:
            with contextlib.suppress(*OUTAGES):
                workers.withdraw(self._service, self.id)
        placement.wake_workers(self._service)
        log.info("worker stopped", extra={"worker": self.id})

    def _finish(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_OBEY[Interruption.SHUTDOWN] + 2
        while not self._working.acquire(timeout=0.05) and time.monotonic() < deadline:
            if attempt := self._attempt:
                attempt.interrupt(Interruption.SHUTDOWN)
                with contextlib.suppress(*OUTAGES):
                    attempt.keep_up()

    def _beat(self) -> None:
        if self._working.acquire(blocking=False):
            self._child.warm_up(0)
            self._working.release()
        if self._child.refusal:
            raise InputError("--device", f"cannot use {self._child.device}: {self._child.refusal}")
        try:
            if attempt := self._attempt:
                attempt.keep_up()
            self._announce()
            if self._child.plugins and not self._working.locked():
                self._look()
        except OUTAGES as error:
            log.warning("the database does not answer", extra={"cause": error})

    def _look(self) -> None:
        """Workers that lack a batch's plug-ins may take every ring that was meant for this one."""
        if time.monotonic() < self._looked + LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        with self._service.database.read() as connection:
            turn = placement.next_in_turn(connection, self._child.device, self._child.plugins)
        if turn and turn.experiment.plugins:
            threading.Thread(target=self.work, daemon=True).start()

    def _announce(self) -> None:
        settings, ready = self._service.settings, self._child.ready
        trouble = next(map(str, self._service.troubles.current()), None)
        news = ready, trouble
        if self._announced:
            at, told = self._announced
            if told == news and time.monotonic() < at + settings.lease_seconds / 4:
                return
        batch_bytes, failures = None, ready.plugin_failures if ready else ()
        if ready:
            usual = settings.batch_megabytes * 10**6
            batch_bytes = ready.gpu_bytes // 2 if ready.gpu_bytes else usual
        workers.announce(
            self._service,
            self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            device=self._child.device,
            batch_bytes=batch_bytes,
            memory_bytes=resources.memory_bytes(),
            versions=ready.versions if ready else {},
            plugins=ready and ready.plugins,
            plugin_failures=[claims.storable(self._service, text) for text in failures],
            trouble=trouble,
        )
        self._announced = time.monotonic(), news
