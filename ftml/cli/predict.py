"""`ftml model` and `ftml predict`: saving a run's model, and using it with no server."""

import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ftml.cli.backend import connect, find
from ftml.cli.data import reading_options
from ftml.cli.reports import OutputPath, optional_experiment
from ftml.errors import InputError
from ftml.service.fast_start import loading

if TYPE_CHECKING:
    from ftml.schemas import Run

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@optional_experiment
@click.option("--output", "-o", type=OutputPath(), required=True, help="The file to write.")
@click.option("--method", metavar="LABEL", help="The run's method, if the experiment has several.")
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    help="The run's seed.  [default: the lowest that succeeded]",
)
@click.option("--run", "run_id", type=int, metavar="ID", help="Choose the run by its id instead.")
def model(experiment: str | None, output: Path, run_id: int | None, **filters: Any) -> None:
    """Save the model that one run of an experiment learned.

    EXPERIMENT is an id, a prefix of an id, or a name. It defaults to your newest experiment.
    """
    given = {name: value for name, value in filters.items() if value is not None}
    if run_id is not None and (experiment or given):
        raise click.UsageError("--run names the run; give no experiment, --method or --seed.")
    found = None if run_id is not None else find(experiment)
    with connect() as client:
        if found:
            run_id = _only(client.runs(found.id, **given)).id
        assert run_id is not None
        content = client.model(run_id)
    output.write_bytes(content)
    click.echo(f"Wrote the model of run {run_id} to {output}", err=True)


def _only(runs: "list[Run]") -> "Run":
    runs = sorted((run for run in runs if run.has_model), key=lambda run: run.seed)
    if not runs:
        raise InputError("", "no such run of this experiment has a model")
    if len(methods := sorted({run.method for run in runs})) > 1:
        raise InputError("--method", f"choose one of {', '.join(map(repr, methods))}")
    points = {repr(run.point): run.id for run in reversed(runs)}
    if len(points) > 1:
        choices = "; ".join(f"{id} at {point}" for point, id in sorted(points.items())[:10])
        raise InputError("--run", f"the experiment has a sweep; choose a run, such as {choices}")
    return runs[0]


@click.command()
@click.argument("model_file", metavar="MODEL", type=FILE)
@click.argument("rows", type=FILE)
@click.option(
    "--examples", type=FILE, metavar="FILE", help="A file of labelled rows to adapt to first."
)
@click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="LEVEL",
    help="Add the ends of an interval with this probability, such as 0.9.",
)
@click.option(
    "--probabilities", is_flag=True, help="Add a column with the probability of each class."
)
@click.option("--column", default="prediction", show_default=True, help="The new column's name.")
@reading_options
def predict(
    model_file: Path,
    rows: Path,
    examples: Path | None,
    interval: float | None,
    probabilities: bool,
    column: str,
    **options: Any,
) -> None:
    """Predict ROWS with MODEL, and print them as CSV.

    If the model knows a row's task, from training or from --examples, it uses that task's own fit.
    Otherwise it predicts for a new task.

    For a model of images, both files need a column `picture`, with paths relative to the file's
    directory. The examples need a column `label` too.
    """
    # Looking for pydantic's plug-ins or for garbage, and starting BLAS threads, each take longer
    # than predicting does.
    click.get_current_context().with_resource(loading())
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from ftml.data.archives import blaming
    from ftml.data.datasets import ReadOptions
    from ftml.models.loading import load
    from ftml.models.picture_rows import classified
    from ftml.models.predictions import Asked, for_spreadsheets, predicted
    from ftml.models.table import TableModel

    notes: list[str] = []
    settings, asked = ReadOptions.parse(options), Asked(interval, probabilities, column)
    with blaming(model_file):
        loaded = load(model_file)
    if isinstance(loaded, TableModel):
        table = predicted(loaded, rows, examples, settings, asked, notes)
    else:
        table = classified(loaded, rows, examples, settings, asked)
    for note in notes:
        click.echo(note, err=True)
    # Polars would report a closed pipe as an error of its own.
    for_spreadsheets(table).write_csv(text := io.BytesIO())
    sys.stdout.buffer.write(text.getbuffer())
