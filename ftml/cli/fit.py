"""`ftml fit`, `ftml update` and `ftml explain`: from a table to a model, with no server."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ftml.cli.data import reading_options
from ftml.cli.predict import FILE
from ftml.cli.reports import FigurePath, OutputPath
from ftml.errors import InputError
from ftml.metrics import counted

if TYPE_CHECKING:
    from ftml.models.table import TableModel

SHOWN_COLUMNS = 12

_HOLDS = {"squared": "numbers", "poisson": "counts", "logistic": "classes"}
_output = click.option(
    "--output", "-o", type=OutputPath(), required=True, help="The model file to write."
)


@click.command()
@click.argument("table", type=FILE)
@click.option(
    "--task",
    required=True,
    metavar="COLUMN",
    help="The column that says which task a row belongs to.",
)
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
@click.option(
    "--order",
    metavar="COLUMN",
    help="A column of numbers or dates that puts each task's rows in sequence.",
)
@click.option("--weight", metavar="COLUMN", help="A column that says how much each row counts.")
@click.option(
    "--group",
    multiple=True,
    metavar="COLUMN",
    help="A column that groups the tasks, such as a shop's region. May be repeated.",
)
@click.option(
    "--drop",
    multiple=True,
    metavar="COLUMN",
    help="A column that is not a feature. May be repeated.",
)
@click.option(
    "--loss",
    type=click.Choice(list(_HOLDS)),
    help="For numbers, counts or classes.  [default: chosen from the target's values]",
)
@click.option(
    "--linear",
    is_flag=True,
    help="Fit a plain linear mixed model, with no curves, drift or transformed target.",
)
@click.option(
    "--assess/--no-assess",
    default=True,
    help="Cross-validate on held-out tasks, which takes up to five more fits.",
)
@click.option("--forget", is_flag=True, help="Keep the tasks' names and fits out of the file.")
@_output
@reading_options
def fit(
    table: Path,
    task: str,
    target: str,
    order: str | None,
    weight: str | None,
    group: Sequence[str],
    drop: Sequence[str],
    loss: str | None,
    linear: bool,
    assess: bool,
    forget: bool,
    output: Path,
    **options: Any,
) -> None:
    """Fit a model to TABLE, and report its accuracy on new tasks.

    A task is a group of rows, such as one shop's or one patient's. Every column other than the task
    and the target is a feature, except for identifiers and free text. There is nothing to tune.

    Example: ftml fit sales.csv --task shop --target sold -o sales.ftml
    """
    from ftml.data.datasets import ReadOptions
    from ftml.data.uploads import of_files
    from ftml.models import first_settings, fitting

    _keep(table, output)
    notes: list[str] = []
    frame = of_files([table], ReadOptions.parse(options), notes)
    with fitting.named_as("--{}"):
        tasks, loss = fitting.prepare(frame, notes, task, target, order, weight, group, drop, loss)
    del frame
    for note in notes:
        click.echo(note, err=True)
    model = fitting.fit_table(tasks, None, loss, linear)
    for note in model.notes or first_settings.order_hint(tasks):
        click.echo(note, err=True)
    size = f"{counted(len(tasks.targets), 'row')} of {counted(len(tasks.names), 'task')}"
    names = [repr(name) for name in model.columns[:SHOWN_COLUMNS]] or ["none"]
    more = [f"and {len(model.columns) - len(names):,} more"] * (len(model.columns) > len(names))
    click.echo(f"Fitted {target!r} as {_HOLDS[loss]} (loss: {loss}) on {size}.")
    click.echo(f"Features: {', '.join(names + more)}.")
    if assess:
        model = fitting.assessed(model, tasks, linear)
        click.echo(model.assessment or "There are too few tasks to test it on a new one.")
    _write(model.forget() if forget else model, output)


@click.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@click.argument("rows", type=FILE)
@_output
@reading_options
def update(model_file: Path, rows: Path, output: Path, **options: Any) -> None:
    """Update MODEL with new labelled ROWS.

    The rows can belong to known tasks or to new ones. Pass only rows that the model has not seen.
    """
    from ftml.data.archives import blaming
    from ftml.data.datasets import ReadOptions

    _keep(rows, output)
    model, notes = _load(model_file), list[str]()
    frame = model.read(rows, ReadOptions.parse(options), notes)
    with blaming(rows):
        updated = model.update(given := model.input(frame))
    for note in notes + given.cautions(rows.name):
        click.echo(note, err=True)
    _write(updated, output)


@click.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@click.option(
    "--plot", type=FigurePath(), help="Also draw the coefficients in this .png, .svg or .pdf file."
)
@click.option("--effects", is_flag=True, help="Print each task's own coefficients, as CSV.")
def explain(model_file: Path, plot: Path | None, effects: bool) -> None:
    """Print MODEL's coefficients and how they vary between tasks."""
    from ftml.models.predictions import for_spreadsheets

    explanation = _load(model_file).explain()
    if plot:
        explanation.plot().save(plot)
    click.echo(for_spreadsheets(explanation.effects).write_csv()[:-1] if effects else explanation)


def _load(file: Path) -> "TableModel":
    from ftml.data.archives import blaming
    from ftml.models.file import table_model
    from ftml.runtime.tensorfile import unpack

    with blaming(file):
        return table_model(*unpack(file.read_bytes()))


def _keep(table: Path, output: Path) -> None:
    if output.exists() and output.samefile(table):
        raise InputError("--output", "is the table itself; name another file")


def _write(model: "TableModel", output: Path) -> None:
    model.save(output)
    names = f"the names and fits of {counted(len(model.tasks), 'task')}"
    click.echo(f"Wrote {output}, which holds {names if model.tasks else 'no task'}.")
