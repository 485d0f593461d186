"""The command that lists an experiment's trials."""

import json
from itertools import groupby
from typing import TYPE_CHECKING

import click

from ftml.cli.backend import connect, find
from ftml.cli.reports import json_option, optional_experiment
from ftml.cli.terminal import plain, print_table

if TYPE_CHECKING:
    from ftml.schemas import Trial


@click.command()
@optional_experiment
@click.option("--method", metavar="LABEL", help="Only this method.")
@click.option(
    "--point",
    type=click.IntRange(min=0),
    metavar="N",
    help="Only this sweep point, numbered from 0.",
)
@click.option("--chosen", is_flag=True, help="Only the trials whose settings were chosen.")
@json_option
def trials(
    experiment: str | None, method: str | None, point: int | None, chosen: bool, as_json: bool
) -> None:
    """List a tuned experiment's trials and their validation scores.

    `ftml plot --kind trials` draws them.
    """
    from ftml.metrics import point_text

    found = find(experiment)
    with connect() as client:
        items = client.trials(found.id, method, point, chosen or None)
    if as_json:
        click.echo(json.dumps({"items": [item.model_dump(mode="json") for item in items]}))
        return
    if not items:
        is_tuned = (found.spec.get("tune") or {}).get("trials")
        click.echo("No such trial yet." if is_tuned else "This experiment tunes nothing.", err=True)
    studies = groupby(items, lambda trial: (trial.method, point_text(trial.point)))
    for index, ((label, where), own) in enumerate(studies):
        click.echo("\n" * bool(index) + plain(f"{label} at {where}" if where else label))
        _print(list(own))


def _print(study: "list[Trial]") -> None:
    from ftml.metrics import title
    from ftml.specs.ranges import value_text

    names = list(study[0].settings)
    rows = [
        [
            str(trial.number),
            *(value_text(trial.settings[name]) for name in names),
            "" if trial.value is None else f"{trial.value:.5g}",
            _state(trial),
        ]
        for trial in study
    ]
    print_table(["Trial", *names, title(study[0].metric), "State"], rows, range(len(names) + 2))
    for note in (note for trial in study for note in trial.notes):
        click.echo(plain(note))


def _state(trial: "Trial") -> str:
    if trial.state == "pruned":
        return f"pruned at {trial.steps[-1]:.5g}"
    if trial.error:
        return f"failed: {trial.error.splitlines()[0]}"
    return "chosen" if trial.chosen else trial.state
