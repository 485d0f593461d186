"""Running the service: `serve`, `worker`, `migrate`, and the embedded stack of other commands."""

import re
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from ftml.service.settings import Settings
    from ftml_api.credentials import Credentials

REGISTRATION_SECONDS = 60


@contextmanager
def embedded_stack(workers: int | None = None) -> Iterator[tuple[str, str]]:
    """The API on a free loopback port, and local workers, for as long as the block runs.

    It gives the URL, and a token that lives only in this process.
    """
    from ftml.service.settings import Settings
    from ftml_api.credentials import Credentials

    settings = Settings.from_environment(log_level="error")
    credentials = Credentials(secrets.token_hex(24))
    with _stack(settings, credentials, "127.0.0.1", 0, workers) as url:
        yield url, credentials.token


@contextmanager
def _stack(
    settings: "Settings", credentials: "Credentials", host: str, port: int, workers: int | None
) -> Iterator[str]:
    from ftml.service.logs import configure_logs
    from ftml.service.supervisor import local_workers

    credentials.check_exposure(host)
    configure_logs(settings.model_copy(update={"token": credentials.token}))
    # The workers start first, so that torch loads while this process imports the API.
    with local_workers(settings, workers) as supervisor:
        from ftml.service.context import open_service
        from ftml.service.placement import live_workers
        from ftml_api.server import serving

        service = open_service(settings)
        with serving(service, host, port, credentials) as url:
            # Batches are planned for the workers that are known, so wait until all are.
            deadline = time.monotonic() + REGISTRATION_SECONDS
            while time.monotonic() < deadline:
                with service.database.read() as connection:
                    known = {worker.pid for worker in live_workers(connection)}
                if all(p.pid in known or p.poll() is not None for p in supervisor.processes):
                    break
                time.sleep(0.02)
            yield url


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--workers",
    type=click.IntRange(0, 1024),
    help="Local workers; 0 for the API alone.  [default: one per GPU, else per core]",
)
@click.option("--no-token", is_flag=True, help="Let in every account on this machine.")
def serve(host: str, port: int, workers: int | None, no_token: bool) -> None:
    """Serve the API and the dashboard, with local workers.

    Requests need the token that `ftml token` prints.
    """
    from ftml.service.settings import Settings
    from ftml.service.tokens import announcing
    from ftml_api.credentials import Credentials

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = Settings.from_environment()
    credentials = Credentials("") if no_token else Credentials.of(settings)
    with (
        suppress(KeyboardInterrupt),
        _stack(settings, credentials, host, port, workers) as url,
        announcing(settings.home, url) if credentials.kept else nullcontext(),
    ):
        from ftml_api.dashboard import warm_up

        warm_up()
        key = "" if no_token else f"#key={credentials.link_key(private=sys.stdout.isatty())}"
        click.echo(f"ftml is serving at {url}/{key}")
        click.echo(f"Its API reference is at {url}/docs{key}")
        while True:
            time.sleep(1)


@click.command()
@click.option("--device", default="auto", help="cpu, cuda or cuda:N.  [default: a GPU if any]")
def worker(device: str) -> None:
    """Run one worker slot."""
    from ftml.service.settings import Settings
    from ftml.service.supervisor import local_devices
    from ftml_worker.startup import run_worker

    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise click.BadParameter("must be cpu, cuda or cuda:N", param_hint="--device")
    settings = Settings.from_environment()
    run_worker(settings, local_devices(settings, 1)[0] if device == "auto" else device)


@click.command()
def migrate() -> None:
    """Bring the database's schema up to date."""
    from ftml.service.context import open_service
    from ftml.service.tables import REVISION

    open_service(upgrade=True)
    click.echo(f"The database has schema {REVISION}.")
