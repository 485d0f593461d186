"""`ftml data`: adding, fetching, showing and removing data sets."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ftml.cli.backend import add_dataset, connect
from ftml.cli.reports import json_option
from ftml.cli.terminal import print_table, progress_bar
from ftml.data.downloads import PUBLIC_SETS, download
from ftml.metrics import counted

if TYPE_CHECKING:
    from ftml.schemas import Dataset

Command = TypeVar("Command", bound=Callable[..., Any])

SHOWN_COLUMNS = 60

_READING_OPTIONS = (
    click.option(
        "--separator",
        type=click.Choice([",", ";", "|", "tab", "space"]),
        metavar="SEP",
        help="The separator between the cells of a text file: , ; | tab or space.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, for ambiguous numbers such as 1,234.",
    ),
    click.option(
        "--date-order",
        type=click.Choice(["day-first", "month-first"]),
        help="How to read ambiguous dates such as 01/02/2024.",
    ),
    click.option(
        "--header-row", type=int, help="The row that holds the column names, or 0 if there is none."
    ),
    click.option(
        "--missing", metavar="A,B", help="The values that mean a missing cell, in place of NA."
    ),
    click.option("--sheet", metavar="NAME", help="The sheet to read from a workbook."),
    click.option(
        "--encoding",
        metavar="NAME",
        help="The character encoding of a text file.  [default: utf-8]",
    ),
)


def reading_options(command: Command) -> Command:
    """The options that settle an ambiguous table, as keywords for `ReadOptions.parse`."""
    for option in reversed(_READING_OPTIONS):
        command = option(command)
    return command


@click.group()
def data() -> None:
    """Add, fetch, show and remove data sets."""


@data.command()
@click.argument("name")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--format",
    type=click.Choice(["auto", "table", "miniwiki", "images", "omniglot", "mini-imagenet"]),
    help="What the files hold.  [default: detected from their content]",
)
@reading_options
@click.option(
    "--image-size", type=int, metavar="PIXELS", help="Resize images to a square with this side."
)
@json_option
def add(name: str, files: Sequence[Path], as_json: bool, **options: Any) -> None:
    """Upload FILES as the data set NAME, and show what was read."""
    _print(_upload(name, files, options), as_json)


@data.command()
@click.argument("name", type=click.Choice(list(PUBLIC_SETS)))
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where downloads are kept.  [default: the user's cache]",
)
@click.option("--as", "alias", metavar="NAME", help="Add it under this name instead.")
@click.option(
    "--mirror", metavar="URL", help="Download from this URL, which must have the same files."
)
@click.option("--download-only", is_flag=True, help="Print the files' paths, and add nothing.")
def fetch(
    name: str, alias: str | None, folder: Path | None, mirror: str | None, download_only: bool
) -> None:
    """Download a public data set to this machine, and add it."""
    from platformdirs import user_cache_path

    public, paths = PUBLIC_SETS[name], []
    click.echo(f"{name}: {public.credit}", err=True)
    for file in public.files:
        with progress_bar(file.name) as update:
            paths.append(download(file, folder or user_cache_path("ftml"), mirror, update))
    if download_only:
        click.echo("\n".join(map(str, paths)))
    else:
        _print(_upload(alias or name, paths, {"format": public.format}), as_json=False)


@data.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the data sets."""
    with connect() as client:
        datasets = client.datasets()
    if as_json:
        click.echo(f"[{','.join(dataset.model_dump_json() for dataset in datasets)}]")
    elif not datasets:
        click.echo("No data sets yet. Add one with `ftml data add NAME FILE`.")
    else:
        rows = [
            (d.name, d.info.format, f"{d.info.rows:,}", str(len(d.info.columns) or ""), d.hash[:12])
            for d in datasets
        ]
        print_table(["name", "format", "rows", "columns", "hash"], rows, right=(2, 3))


@data.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a data set's rows, columns and types as they were read."""
    with connect() as client:
        _print(client.dataset(name), as_json)


@data.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a data set that no experiment uses."""
    with connect() as client:
        client.delete_dataset(name)
    click.echo(f"Removed {name}.")


def _upload(name: str, files: Sequence[Path], options: Mapping[str, Any]) -> "Dataset":
    with progress_bar("Uploading and reading") as update:
        return add_dataset(name, files, options, update)


def _print(dataset: "Dataset", as_json: bool) -> None:
    if as_json:
        click.echo(dataset.model_dump_json())
        return
    info = dataset.info
    if info.format == "images":
        click.echo(f"{dataset.name}: {info.rows:,} pictures")
    else:
        click.echo(
            f"{dataset.name}: {counted(info.rows, 'row')}, {counted(len(info.columns), 'column')}"
        )
        # In a wide table, the columns that are not complete numbers are the ones to check.
        shown = [
            column
            for index, column in enumerate(info.columns)
            if index < SHOWN_COLUMNS or column.missing or column.type not in ("integer", "number")
        ]
        rows = [(c.name, c.type, f"{c.missing:,}", c.example or "") for c in shown]
        print_table(["column", "type", "missing", "first value"], rows, right=(2,))
        if hidden := len(info.columns) - len(shown):
            click.echo(f"The other {hidden:,} columns are numbers with no missing cell.")
    for note in info.notes:
        click.echo(note)
    click.echo(f"hash: {dataset.hash}")
