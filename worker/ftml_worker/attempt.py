"""One attempt at one batch: feeding the child, storing what it sends, and interrupting it."""

import enum
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ftml.errors import BadCheckpoint
from ftml.service import saving
from ftml.service.context import Service
from ftml.service.db.database import OUTAGES
from ftml.service.errors import StoreError, StoreOutage
from ftml.service.outages import Outage
from ftml.service.partial_results import PartialResults
from ftml.service.queue import leases
from ftml.service.queue.leases import Claim, LostClaim
from ftml_worker.child_process import ChildDied, ChildProcess
from ftml_worker.protocol import Failure, Job, ProgressUpdate, Stop

log = logging.getLogger(__name__)

Result = TypeVar("Result")

PATIENCE_SECONDS = 300
OUTPUT_SECONDS = 0.5


class Interruption(enum.IntEnum):
    """Why an attempt ends early. A later reason overrides an earlier one."""

    NONE = 0
    PREEMPTED = 1
    PAUSE = 2
    SHUTDOWN = 3
    TIME_LIMIT = 4
    LOST = 5


SECONDS_TO_OBEY = {
    Interruption.PAUSE: 30.0,
    Interruption.SHUTDOWN: 7.0,
    Interruption.TIME_LIMIT: 3.0,
    Interruption.LOST: 1.0,
}
CAUSES = {
    Interruption.PREEMPTED: "it is another experiment's turn",
    Interruption.PAUSE: "the experiment is paused",
}


class Attempt:
    """`run` blocks one thread, while another calls `heartbeat` and `interrupt`."""

    def __init__(
        self, service: Service, child: ChildProcess, claim: Claim, slowdown: float = 1
    ) -> None:
        """`slowdown` multiplies the time between checkpoints, in a large cluster."""
        self._service = service
        self._checkpoint_seconds = service.settings.checkpoint_seconds * slowdown
        self._child = child
        self._claim = claim
        self._started = time.monotonic()
        self._output_due = self._started + OUTPUT_SECONDS
        self._fraction: float | None = None
        self._slice_seconds = math.inf
        self._lock = threading.Lock()
        self._computing = False
        self._lost = False
        self._interruption = Interruption.NONE

    def run(self) -> None:
        log.info("batch started", extra=self._claim.fields)
        try:
            self._run()
        except LostClaim:
            log.info("batch cancelled or taken over", extra=self._claim.fields)
        finally:
            self._service.outages.forget("saving")

    def heartbeat(self) -> None:
        """Renew the lease. Interrupt the child if the batch is lost, late, paused or preempted."""
        settings, age = self._service.settings, time.monotonic() - self._started
        seconds = self._claim.seconds + age
        if not leases.renew(self._service, self._claim, self._fraction, seconds):
            self._lost = True
            self.interrupt(Interruption.LOST)
        elif seconds - self._claim.earlier_seconds > settings.time_limit_seconds:
            self.interrupt(Interruption.TIME_LIMIT)
        elif self._interruption < Interruption.PAUSE and (cause := self._reason_to_stop(age)):
            self.interrupt(Interruption.PAUSE if cause == "paused" else Interruption.PREEMPTED)

    def _reason_to_stop(self, age: float) -> str | None:
        return leases.reason_to_stop(
            self._service,
            self._claim,
            self._child.device,
            self._child.plugins,
            may_yield=self._slice_seconds < math.inf and not self._interruption,
            slice_over=age > self._slice_seconds,
        )

    def interrupt(self, reason: Interruption) -> None:
        with self._lock:
            if not self._computing or reason <= self._interruption:
                return
            self._interruption = reason
            self._child.send(Stop(save=reason is not Interruption.LOST))
        if reason in SECONDS_TO_OBEY:
            timer = threading.Timer(SECONDS_TO_OBEY[reason], self._force)
            timer.daemon = True
            timer.start()

    def _force(self) -> None:
        with self._lock:
            if self._computing:
                self._child.kill()

    def _run(self) -> None:
        service = self._service
        try:
            ending = self._compute(
                self._persist(_job, self._child.device, self._checkpoint_seconds)
            )
        except LostClaim:
            raise
        except BadCheckpoint as error:
            return self._persist(leases.start_again, str(error))
        except (*OUTAGES, StoreOutage) as error:
            cause = f"{Outage.of(error)}, and stayed so for {PATIENCE_SECONDS} s"
            return self._persist(leases.report_outage, cause)
        except StoreError as error:
            return self._persist(leases.fail, str(error))
        except ChildDied as error:
            if self._interruption <= Interruption.PREEMPTED:
                return self._report_death(error)
            ending = None
        except Exception as error:
            log.exception("could not load or store a batch", extra=self._claim.fields)
            cause = f"could not load or store the batch: {type(error).__name__}: {error}"
            return self._persist(leases.report_failure, cause, False)
        if isinstance(ending, PartialResults):
            seconds = round(time.monotonic() - self._started, 3)
            return log.info("batch finished", extra=self._claim.fields | {"seconds": seconds})
        if isinstance(ending, Failure) and ending.bad_checkpoint and self._claim.checkpoint:
            return self._persist(leases.start_again, ending.cause)
        if isinstance(ending, Failure):
            self._log_failure("engine failed", ending.traceback)
            # A CUDA error can leave the context unusable, and a full heap stays full.
            if self._child.device != "cpu" or "memory" in ending.cause.lower():
                self._child.kill()
            if ending.refused and self._claim.plugins:
                return self._persist(leases.fail, ending.cause)
            return self._persist(leases.report_failure, ending.cause, True)
        if self._interruption is Interruption.TIME_LIMIT:
            limit = service.settings.time_limit_seconds
            cause = f"the batch reached its time limit of {limit:g} s; a retry goes on from here"
            return self._persist(leases.fail, cause, True)
        cause = CAUSES.get(self._interruption, "its worker is stopping")
        self._persist(leases.release, cause)
        return log.info("batch handed back", extra=self._claim.fields)

    def _report_death(self, error: ChildDied) -> None:
        """A plug-in that hung or crashed gets no second attempt, each of which would be as slow."""
        if not error.from_outside:
            self._log_failure("a plug-in hung" if error.hung else str(error), error.traceback)
        if error.from_outside or not self._claim.plugins:
            return self._persist(leases.report_failure, str(error), False)
        used = " and ".join(plugin.title for plugin in self._claim.plugins)
        cause = f"{error} in a batch with {used}"
        if error.hung:
            cause = (
                f"a batch with {used} hung: it made no progress for "
                f"{self._service.settings.hang_seconds:g} s. If it is only slow, raise "
                "FTML_HANG_SECONDS on the workers, and retry"
            )
        return self._persist(leases.fail, f"{cause}\n{error.traceback}".strip(), error.hung)

    def _log_failure(self, event: str, traceback: str) -> None:
        """A plug-in's traceback is in its runs' error, and is no fault of the service."""
        level = logging.WARNING if self._claim.plugins else logging.ERROR
        log.log(level, event, extra=self._claim.fields | {"traceback": traceback})

    def _compute(self, job: Job) -> object:
        """Store what the child sends, and give the message that ends the job."""
        assert self._child.ready
        provenance: dict[str, object] = {
            "device": job.device,
            "versions": self._child.ready.versions,
            "hardware": self._child.ready.hardware,
        }
        self._child.send(job)
        self._computing = True
        try:
            # The attempt's number names its files, so the claim must be on the disk before any is.
            self._service.database.flush()
            ending = self._follow(provenance)
        except Exception:
            self._child.kill()
            raise
        finally:
            with self._lock:
                self._computing = False
            self._record_output(last=True)
        if isinstance(ending, PartialResults):
            self._persist(saving.save, ending, provenance)
        return ending

    def _follow(self, provenance: dict[str, object]) -> object:
        while True:
            if time.monotonic() > self._output_due:
                self._record_output()
            if not self._child.has_message(OUTPUT_SECONDS):
                continue
            match message := self._child.receive():
                case ProgressUpdate():
                    self._fraction = message.fraction
                case PartialResults(checkpoint=bytes()):
                    self._fraction = message.fraction
                    self._save_partial(message, provenance)
                case _:
                    return message

    def _record_output(self, last: bool = False) -> None:
        """Here, and not beside the heartbeat, which must never wait for the experiment's lock."""
        if printed := self._child.output.take(unended=last):
            with suppress(LostClaim, *OUTAGES):
                self._persist(leases.record_output, printed)
        self._output_due = time.monotonic() + OUTPUT_SECONDS

    def _save_partial(self, results: PartialResults, provenance: dict[str, object]) -> None:
        if self._interruption is not Interruption.LOST:
            try:
                self._claim = self._persist(saving.save, results, provenance)
                # The time to a first checkpoint may be spent again at each resumption, so a slice
                # is several times as long.
                least = 3 * (time.monotonic() - self._started)
                usual = self._service.settings.slice_seconds
                self._slice_seconds = min(self._slice_seconds, max(usual, least))
            except LostClaim:
                self.interrupt(Interruption.LOST)

    def _persist(self, step: Callable[..., Result], *arguments: object) -> Result:
        """Take a step under the claim, waiting out a database or a store that is down."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        pause = 0.1
        while True:
            try:
                with self._service.outages.watching("saving"):
                    return step(self._service, self._claim, *arguments)
            except (*OUTAGES, StoreOutage) as error:
                if self._lost:
                    raise LostClaim from None
                if time.monotonic() > deadline:
                    raise
                log.warning("the database or the store does not answer", extra={"cause": error})
                time.sleep(pause := min(2 * pause, 1))


def _job(service: Service, claim: Claim, slot_device: str, checkpoint_seconds: float) -> Job:
    content_hash = claim.spec["data"]["hash"]
    # The engine looks for a data set to test on beside the one to train on.
    if test_hash := (claim.spec.get("evaluate") or {}).get("hash"):
        service.store.dataset(test_hash, verify=True)
    return Job(
        claim.spec,
        service.store.dataset(content_hash, verify=True) if content_hash else None,
        "cpu" if claim.spec["device"] == "cpu" else slot_device,
        saving.load_checkpoint(service, claim),
        checkpoint_seconds,
        bool(claim.plugins),
        saving.load_assignment(service, claim),
    )
