"""The `storage` command."""

import click

from ftml.cli.backend import connect, find
from ftml.cli.reports import json_option, optional_experiment
from ftml.cli.terminal import print_table

PARTS = ("models", "checkpoints", "curves", "logs", "total")


@click.command()
@optional_experiment
@click.option("--owner", metavar="NAME", help="Only this user's experiments.")
@json_option
def storage(experiment: str | None, owner: str | None, as_json: bool) -> None:
    """Show the disk space that each experiment uses, largest first.

    `ftml delete EXPERIMENT --models` deletes an experiment's models and keeps its results.
    """
    chosen = None if experiment is None else find(experiment)
    with connect() as client:
        found = [client.storage(chosen)] if chosen else client.storages(owner=owner)
    found.sort(key=lambda item: -item.total)
    if as_json:
        click.echo(f"[{','.join(item.model_dump_json() for item in found)}]")
    elif not found:
        click.echo("No experiments.")
    else:
        rows = [
            (s.experiment_id, s.name or "", s.owner, *(_size(getattr(s, part)) for part in PARTS))
            for s in found
        ]
        sums = (_size(sum(getattr(item, part) for item in found)) for part in PARTS)
        rows += [("All", "", "", *sums)] * (len(found) > 1)
        print_table(["Id", "Name", "Owner", *map(str.capitalize, PARTS)], rows, range(3, 8))


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count) if count else "-"
