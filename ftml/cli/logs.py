"""The `logs` command."""

import sys
from contextlib import suppress

import click

from ftml.cli.backend import connect, find
from ftml.cli.reports import optional_experiment
from ftml.cli.terminal import plain


@click.command()
@optional_experiment
@click.option(
    "--follow/--no-follow",
    "-f",
    default=None,
    help="Keep printing until the experiment ends.  [default: follow in a terminal]",
)
@click.option("--json", "as_json", is_flag=True, help="Print each entry as a line of JSON.")
def logs(experiment: str | None, follow: bool | None, as_json: bool) -> None:
    """Print an experiment's log, including its plug-ins' output.

    EXPERIMENT is an id, a prefix of an id, or a name. It defaults to your newest experiment.
    """
    found = find(experiment)
    with suppress(KeyboardInterrupt), connect() as client:
        for entry in client.logs(found, sys.stdout.isatty() if follow is None else follow):
            if as_json:
                click.echo(entry.model_dump_json())
                continue
            label = f"{entry.time.astimezone():%Y-%m-%d %H:%M:%S} "
            label += "" if entry.batch is None else f"batch {entry.batch} "
            label += "| " * (entry.source == "output")
            lines = entry.text.expandtabs().split("\n")
            click.echo("\n".join(label + plain(line) for line in lines))
