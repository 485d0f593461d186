"""Running the service: `serve`, `worker`, `migrate`, and the embedded stack of other commands."""

import math
import secrets
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from ftml.cli.interruptions import interruptible
from ftml.cli.terminal import duration, plain
from ftml.errors import InputError

if TYPE_CHECKING:
    from ftml.schemas import Experiment
    from ftml.service.context import Service
    from ftml.service.settings import Settings
    from ftml.service.supervisor import Devices, LocalWorker
    from ftml_api.credentials import Credentials

REGISTRATION_SECONDS = 60
STALL_SECONDS = 300


@dataclass(frozen=True)
class Stack:
    """An API and its local workers."""

    url: str
    credentials: "Credentials"
    service: "Service"
    workers: "list[LocalWorker]"

    def follow(self, updates: "Iterable[Experiment]") -> "Iterator[Experiment]":
        """An experiment's updates, which end in an error once it is clear that it cannot finish."""
        furthest, stalled_at = 0.0, math.inf
        for latest in updates:
            if cause := self._lack_of_workers(latest) or self._lack_of_plugins(latest):
                raise InputError("", plain(cause))
            if latest.progress.fraction > furthest:
                furthest, stalled_at = latest.progress.fraction, math.inf
            if latest.behind or latest.state == "paused":
                stalled_at = math.inf
            elif latest.waiting:
                stalled_at = min(stalled_at, time.monotonic())
                if time.monotonic() - stalled_at >= STALL_SECONDS:
                    cause = f"nothing has moved for {duration(STALL_SECONDS)}: {latest.waiting}"
                    raise InputError("", plain(cause))
            yield latest

    def _lack_of_workers(self, experiment: "Experiment") -> str | None:
        """Why no worker, of this stack or any other, is going to take the experiment."""
        from ftml.service.queue.placement import device_kind, eligible_kinds, kinds_of, live_workers

        def suffice(kinds: set[str]) -> bool:
            return not eligible_kinds(experiment.kind, experiment.spec["device"], kinds).isdisjoint(
                kinds
            )

        hopeful = {device_kind(worker.device) for worker in self.workers if not worker.has_given_up}
        if experiment.finished_at or suffice(hopeful):
            return None
        with self.service.database.read() as connection:
            if suffice(kinds_of(live_workers(connection))):
                return None
        for worker in self.workers:
            if suffice({device_kind(worker.device)}):
                return f"no worker can start: {worker.cause.removeprefix('--device: ')}"
        return "the spec has `device: cuda`, and no worker here has a usable GPU"

    def _lack_of_plugins(self, experiment: "Experiment") -> str | None:
        """Why no worker is going to take what is left, once all else has been done."""
        if not (experiment.plugins and experiment.waiting) or experiment.progress.running:
            return None
        from ftml.service.queue.matching import queued_needs
        from ftml.service.queue.placement import live_workers, why_waiting

        with self.service.database.read() as connection:
            live, queued = live_workers(connection), queued_needs(connection, experiment)
        expected = {worker.process.pid for worker in self.workers if not worker.has_given_up}
        causes = [why_waiting(experiment.kind, experiment.spec["device"], n, live) for n in queued]
        stuck = causes and all(causes) and expected <= {worker.pid for worker in live}
        return causes[0] if stuck else None


@contextmanager
def embedded_stack(workers: int | None = None) -> Iterator[Stack]:
    """A stack on a free loopback port while the block runs. Its token is this process's alone."""
    from ftml.service.settings import Settings
    from ftml_api.credentials import Credentials

    settings = Settings.from_environment(log_level="error")
    credentials = Credentials(secrets.token_hex(24))
    # One command has nobody to keep waiting, and a child process would only slow it.
    with _stack(settings, credentials, "127.0.0.1", 0, workers, in_processes=False) as stack:
        yield stack


@contextmanager
def _stack(
    settings: "Settings",
    credentials: "Credentials",
    host: str,
    port: int,
    workers: int | None,
    in_processes: bool,
) -> Iterator[Stack]:
    from ftml.service.fast_start import loading
    from ftml.service.log_format import configure_logs
    from ftml.service.supervisor import local_devices, local_workers

    credentials.check_exposure(host)
    configure_logs(settings.model_copy(update={"token": credentials.token}))
    # The workers start first, so that they load while this process imports the API.
    with local_workers(settings, _names(local_devices(settings, workers))) as started:
        with loading():
            from ftml.service.context import open_service
            from ftml.service.queue.placement import live_workers
            from ftml_api.server import serving

        service = open_service(settings)
        with serving(service, host, port, credentials, in_processes, credentials.kept) as url:
            # Batches are planned for the workers that are known, so wait until all are.
            # On a full disk, none can make itself known.
            deadline = time.monotonic() + REGISTRATION_SECONDS
            while time.monotonic() < deadline and not service.database.is_full():
                with service.database.read() as connection:
                    known = {worker.pid for worker in live_workers(connection)}
                if all(worker.process.pid in known or worker.failed_starts for worker in started):
                    break
                time.sleep(0.02)
            yield Stack(url, credentials, service, started)


def _names(devices: "Devices") -> list[str]:
    if devices.note:
        click.echo(plain(devices.note), err=True)
    return devices.names


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--workers",
    type=click.IntRange(0, 1024),
    help="Workers to start, or 0 for the API alone.  [default: one per GPU, else per core]",
)
@click.option(
    "--no-token",
    is_flag=True,
    help="Require no token, so that any account on this machine has full access.",
)
def serve(host: str, port: int, workers: int | None, no_token: bool) -> None:
    """Serve the API and the dashboard, with local workers.

    Requests need the token that `ftml token` prints.
    """
    from ftml.service.settings import Settings
    from ftml_api.credentials import Credentials

    settings = Settings.from_environment()
    credentials = Credentials("") if no_token else Credentials.of(settings)
    with (
        suppress(KeyboardInterrupt),
        interruptible(),
        _stack(settings, credentials, host, port, workers, in_processes=True) as stack,
    ):
        from ftml_api.dashboard import warm_up

        warm_up()
        key = "" if no_token else f"#key={credentials.link_key(private=sys.stdout.isatty())}"
        click.echo(f"ftml is serving at {stack.url}/{key}")
        click.echo(f"Its API reference is at {stack.url}/docs{key}")
        while True:
            time.sleep(1)


@click.command()
@click.option("--device", default="auto", help="cpu, cuda or cuda:N.  [default: a GPU if any]")
@click.option(
    "--exit-when-idle",
    type=click.FloatRange(0, 1e9),
    metavar="SECONDS",
    help="Exit after this long with nothing to do.",
)
def worker(device: str, exit_when_idle: float | None) -> None:
    """Run one worker, which computes queued experiments.

    On SIGTERM, SIGINT or SIGUSR1, the worker saves a checkpoint, returns its work to the queue and
    exits.
    """
    from ftml.runtime.devices import check_name
    from ftml.service.settings import Settings
    from ftml.service.supervisor import own_device
    from ftml_worker.startup import run_worker

    try:
        check_name(device)
    except InputError as error:
        raise click.BadParameter(error.faults[0].cause, param_hint="--device") from None
    if exit_when_idle is not None and math.isnan(exit_when_idle):
        raise click.BadParameter("is not a number", param_hint="--exit-when-idle")
    settings = Settings.from_environment()
    device = _names(own_device())[0] if device == "auto" else device
    run_worker(settings, device, idle_seconds=exit_when_idle)


@click.command()
def migrate() -> None:
    """Bring the database's schema up to date."""
    from ftml.service.context import open_service
    from ftml.service.db.schema import REVISION

    open_service(upgrade=True)
    click.echo(f"The database has schema {REVISION}.")
