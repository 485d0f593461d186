"""The commands that read an experiment's results: tables, files and figures."""

import sys
from pathlib import Path
from typing import Any

import click

from ftml.cli import backend
from ftml.cli.backend import connect, find
from ftml.cli.terminal import print_results
from ftml.errors import InputError
from ftml.results.atomic import drafted

FORMATS = ("csv", "parquet", "md", "tex", "json", "yaml")
USUAL_CONTENT = {"md": "table", "tex": "table", "json": "spec", "yaml": "spec"}

optional_experiment = click.argument("experiment", required=False)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON, as the HTTP API returns it."
)
_metric_option = click.option(
    "--metric", metavar="NAME", help="The metric to show.  [default: the main metric]"
)
_method_option = click.option(
    "--method", metavar="LABEL", multiple=True, help="Only this method. May be repeated."
)
_point_option = click.option(
    "--point",
    type=click.IntRange(min=0),
    metavar="N",
    help="Only this sweep point, numbered from 0.",
)
_other_option = click.option(
    "--other",
    metavar="EXPERIMENT",
    callback=lambda _, __, name: None if name is None else find(name).id,
    help="An experiment to compare with.",
)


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
@_method_option
@_point_option
@json_option
def results(experiment: str | None, metric: str | None, as_json: bool, **part: Any) -> None:
    """Print the ranked table of final results.

    EXPERIMENT is an id, a prefix of an id, or a name. It defaults to your newest experiment.
    """
    found = find(experiment)
    if as_json:
        _require_whole(part)
        with connect() as client:
            click.echo(client.results(found.id, metric).model_dump_json())
    else:
        print_results(backend.table(found.id, metric=metric, **part))


@click.command()
@optional_experiment
@click.argument("other", required=False)
@click.option(
    "--baseline",
    metavar="LABEL",
    help="The method to compare with.  [default: the first, or the same label in OTHER]",
)
@_metric_option
@_method_option
@_point_option
@json_option
def compare(
    experiment: str | None,
    other: str | None,
    baseline: str | None,
    metric: str | None,
    as_json: bool,
    **part: Any,
) -> None:
    """Compare methods with a baseline, or compare two experiments.

    With OTHER, each method of EXPERIMENT is compared with the method that has the same label in
    OTHER, or with OTHER's --baseline. Differences are paired by seed if a seed gives the same tasks
    in both experiments.
    """
    found, theirs = find(experiment), None if other is None else find(other).id
    first = baseline or str(found.spec["methods"][0]["label"])
    if not as_json:
        baseline = baseline if theirs else first
        print_results(
            backend.table(found.id, metric=metric, baseline=baseline, other=theirs, **part)
        )
        return
    _require_whole(part)
    with connect() as client:
        if theirs is None:
            click.echo(client.compare(found, first, metric).model_dump_json())
        else:
            click.echo(client.compare(found, baseline, metric, other=theirs).model_dump_json())


def _require_whole(part: dict[str, Any]) -> None:
    if part["method"] or part["point"] is not None:
        raise click.UsageError("--json prints every method and point; `ftml export` can choose.")


@click.command()
@optional_experiment
@click.option(
    "--output", "-o", type=OutputPath(), help="The file to write.  [default: standard output]"
)
@click.option(
    "--content",
    type=click.Choice(["results", "curves", "runs", "table", "spec"]),
    help="What to export.  [default: table for md and tex, spec for json and yaml, else results]",
)
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="The file format.  [default: the output's extension]",
)
@click.option("--metric", metavar="NAME", help="Only this metric.")
@_method_option
@_point_option
@_other_option
@click.option("--baseline", metavar="LABEL", help="Export paired differences from this method.")
@click.option(
    "--max-points",
    type=click.IntRange(min=1),
    metavar="N",
    help="Thin each curve to at most N points.",
)
def export(
    experiment: str | None,
    output: Path | None,
    content: str | None,
    format: str | None,
    **filters: Any,
) -> None:
    """Export results as CSV, Parquet, Markdown or LaTeX.

    Results, curves and runs can be exported as csv or parquet, and the ranked table as md or tex.
    The spec can be exported as yaml, which is the text that you wrote, or as json, which has every
    default filled in.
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
    with drafted(output) as file:
        backend.export(file, found.id, content, format, **filters)
    if output:
        click.echo(f"Wrote {output}", err=True)


@click.command()
@optional_experiment
@click.option("--output", "-o", type=FigurePath(), required=True, help="A .png, .svg or .pdf file.")
@click.option(
    "--kind",
    type=click.Choice(["curves", "final", "bounds", "trials"]),
    help="The figure to draw.  [default: final if there is a sweep, else curves]",
)
@_metric_option
@click.option(
    "--against", metavar="PATH", help="The swept setting on the x axis.  [default: the first]"
)
@_point_option
@_method_option
@_other_option
@click.option(
    "--scale", type=click.Choice(["auto", "linear", "log"]), help="The scale of the metric's axis."
)
@click.option(
    "--theme", type=click.Choice(["light", "dark"]), help="The colour theme.  [default: light]"
)
@click.option("--title", help="A title for the figure.")
@click.option(
    "--width", type=int, metavar="POINTS", help="The width of each panel, at 72 points to the inch."
)
@click.option("--height", type=int, metavar="POINTS", help="The height of each panel.")
def plot(experiment: str | None, output: Path, kind: str | None, **options: Any) -> None:
    """Draw curves, final results, bounds or tuning trials.

    EXPERIMENT is an id, a prefix of an id, or a name. It defaults to your newest experiment.
    """
    from ftml.results.figure import format_of

    output.write_bytes(backend.figure(find(experiment).id, format_of(output), kind, **options))
    click.echo(f"Wrote {output}", err=True)
