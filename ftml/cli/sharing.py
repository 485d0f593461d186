"""The commands that grow an experiment, move it to another server, and check it."""

from pathlib import Path
from typing import Any

import click

from ftml.cli.backend import connect, find
from ftml.cli.experiments import detach_option, followed, leave, run_and_report, workers_option
from ftml.cli.reports import OutputPath, json_option, optional_experiment
from ftml.cli.terminal import plain
from ftml.errors import InputError


@click.command()
@click.argument("experiment")
@click.option(
    "--seeds",
    type=click.IntRange(min=1),
    metavar="N",
    help="Add any missing seeds from 0 to N − 1.",
)
@click.option("--seed", type=click.IntRange(min=0), multiple=True, metavar="S", help="Add a seed.")
@click.option(
    "--method",
    multiple=True,
    metavar="TYPE|YAML",
    help="Add a method, such as `auto` or '{type: fal, guess: 1, label: wide}'.",
)
@json_option
@detach_option
@workers_option
def extend(
    experiment: str,
    seeds: int | None,
    seed: tuple[int, ...],
    method: tuple[str, ...],
    as_json: bool,
    detach: bool,
    workers: int | None,
) -> None:
    """Add seeds or methods to an experiment.

    Only the new runs are computed. You can repeat --seed and --method.
    """
    if not (seeds or seed or method):
        raise click.UsageError("Give --seeds, --seed or --method.")
    if seeds and seed:
        raise click.UsageError("Give --seeds or --seed, and not both.")
    more, found = (seeds or list(seed) or None, [*map(_method, method)]), find(experiment, True)
    if detach:
        leave(lambda client: client.extend(found, *more), as_json)
    else:
        run_and_report(lambda client: client.extend(found, *more), workers, as_json)


def _method(text: str) -> Any:
    from ftml.specs.text import parse_spec_text

    try:
        return parse_spec_text(text) if ":" in text else text
    except InputError as error:
        raise InputError("--method", error.faults[0].cause) from None


@click.command()
@optional_experiment
@click.option("--output", "-o", type=OutputPath(), required=True, help="The zip file to write.")
def bundle(experiment: str | None, output: Path) -> None:
    """Pack an experiment, with its data and models, into a zip file.

    `ftml import` opens the bundle on another server.
    """
    found = find(experiment)
    with connect() as client:
        client.bundle(found, output)
    holds = ", which holds its data too" * bool(found.spec["data"].get("dataset"))
    click.echo(f"Wrote {output}{holds}", err=True)


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@json_option
def import_(file: Path, as_json: bool) -> None:
    """Import a bundle as a new experiment, and print its id.

    FILE is a zip file written by `ftml bundle`. Nothing in it is executed.
    """
    with connect() as client:
        experiment = client.import_bundle(file)
    click.echo(experiment.model_dump_json() if as_json else experiment.id)
    data = experiment.spec["data"].get("dataset")
    what = f"{experiment.name or experiment.kind}: {experiment.progress.total:,} runs"
    click.echo(plain(f"Imported {what}" + f" on the data set {data}" * bool(data)), err=True)


@click.command()
@optional_experiment
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1),
    help="The largest relative difference that agrees.  [default: 0.0001]",
)
@click.option("--keep", is_flag=True, help="Keep the second experiment even if it agrees.")
@json_option
@workers_option
def verify(
    experiment: str | None, tolerance: float | None, keep: bool, as_json: bool, workers: int | None
) -> None:
    """Run an experiment again, and check that its results agree.

    The exit status is 1 if they differ by more than the tolerance.
    """
    found = find(experiment)
    with followed(lambda client: client.run_again(found), workers) as (client, again):
        report = client.differences(found, again, tolerance)
        if report.agrees and not keep:
            client.delete(again)
    click.echo(report.model_dump_json() if as_json else str(report))
    if keep or not report.agrees:
        click.echo(f"The second run is kept: `ftml compare {found.id} {again.id}`", err=True)
    if not report.agrees:
        raise click.exceptions.Exit(1)
