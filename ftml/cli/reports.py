"""The commands that read an experiment's results: tables, files and figures."""

import shutil
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from ftml.cli.connection import connect, find, ranked_table
from ftml.cli.terminal import print_results
from ftml.errors import InputError

FORMATS = ("csv", "parquet", "md", "tex", "json")
USUAL_CONTENT = {"md": "table", "tex": "table", "json": "spec"}

optional_experiment = click.argument("experiment", required=False)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the API's JSON.")
_metric_option = click.option("--metric", metavar="NAME", help="[default: the main metric]")


class OutputPath(click.Path):
    """A file to write, refused before the work is done if its folder is missing."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(str(super().convert(value, param, ctx)))
        if not path.parent.is_dir():
            self.fail(f"there is no folder {path.parent}", param, ctx)
        return path


class FigurePath(OutputPath):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from ftml.results.figure import format_of

        path = super().convert(value, param, ctx)
        format_of(path)
        return path


@click.command()
@optional_experiment
@_metric_option
@json_option
def results(experiment: str | None, metric: str | None, as_json: bool) -> None:
    """Print the ranked table of final results.

    EXPERIMENT is an id, the start of one, or a name. Default: the newest.
    """
    found = find(experiment)
    if as_json:
        with connect() as client:
            click.echo(client.results(found.id, metric).model_dump_json())
    else:
        print_results(ranked_table(found.id, metric))


@click.command()
@optional_experiment
@click.option("--baseline", metavar="LABEL", help="[default: the spec's first method]")
@_metric_option
@json_option
def compare(
    experiment: str | None, baseline: str | None, metric: str | None, as_json: bool
) -> None:
    """Compare each method with a baseline, seed by seed."""
    found = find(experiment)
    baseline = baseline or str(found.spec["methods"][0]["label"])
    if as_json:
        with connect() as client:
            click.echo(client.compare(found.id, baseline, metric).model_dump_json())
    else:
        print_results(ranked_table(found.id, metric, baseline))


@click.command()
@optional_experiment
@click.option("--output", "-o", type=OutputPath(), help="[default: standard output]")
@click.option(
    "--content",
    type=click.Choice(["results", "curves", "runs", "table", "spec"]),
    help="[default: the table for md and tex, the spec for json, else results]",
)
@click.option("--format", type=click.Choice(FORMATS), help="[default: the output's suffix]")
@click.option("--metric", metavar="NAME", help="Only this metric.")
@click.option("--method", metavar="LABEL", help="Only this method.")
@click.option("--baseline", metavar="LABEL", help="Paired differences from this method.")
@click.option("--max-points", type=click.IntRange(min=1), metavar="N", help="Thin the curves.")
def export(
    experiment: str | None,
    output: Path | None,
    content: str | None,
    format: str | None,
    **filters: Any,
) -> None:
    """Write results as CSV, Parquet, Markdown or LaTeX.

    Results, curves and runs are csv or parquet. The table is md or tex. The spec is json, which
    `ftml run` takes as it is.
    """
    if format is None and output is not None:
        format = output.suffix.lower().removeprefix(".")
        if format not in FORMATS:
            raise InputError(str(output), f"must end in .{', .'.join(FORMATS)}, or give --format")
    format = format or {"table": "md", "spec": "json"}.get(content or "", "csv")
    if format == "parquet" and output is None and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary: give --output.")
    found = find(experiment)
    content = content or USUAL_CONTENT.get(format, "results")
    # An earlier file of the same name is kept until the new one has arrived whole.
    with tempfile.TemporaryFile() as exported:
        with connect() as client:
            client.export_to(exported, found.id, content, format, **filters)
        exported.seek(0)
        with output.open("wb") if output else nullcontext(sys.stdout.buffer) as file:
            shutil.copyfileobj(exported, file)
    if output:
        click.echo(f"Wrote {output}", err=True)


@click.command()
@optional_experiment
@click.option("--output", "-o", type=FigurePath(), required=True, help="A .png, .svg or .pdf file.")
@click.option(
    "--kind",
    type=click.Choice(["curves", "final", "bounds"]),
    help="[default: final if there is a sweep, else curves]",
)
@_metric_option
@click.option("--against", metavar="PATH", help="The swept setting along x.  [default: the first]")
@click.option("--point", type=click.IntRange(min=0), metavar="N", help="One sweep point, from 0.")
@click.option("--scale", type=click.Choice(["auto", "linear", "log"]), help="Of the metric's axis.")
@click.option("--title", help="[default: none]")
@click.option("--width", type=int, metavar="POINTS", help="Of each panel, at 72 to the inch.")
@click.option("--height", type=int, metavar="POINTS", help="Of each panel.")
def plot(experiment: str | None, output: Path, kind: str | None, **options: Any) -> None:
    """Draw curves, final results or bounds for a paper."""
    found = find(experiment)
    with connect() as client:
        figure = client.figure(found.id, kind, **options)
    figure.save(output)
    click.echo(f"Wrote {output}", err=True)
