"""Tables on standard output, and progress on standard error."""

import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import click

from ftml.results.plain import aligned, line, text
from ftml.results.plain import indented as indented
from ftml.results.plain import plain as plain

if TYPE_CHECKING:
    from ftml.results.text_table import ResultTable

LOG_SECONDS = 10


class Update(Protocol):
    def __call__(
        self, fraction: float, seconds_left: float | None = None, detail: str = ""
    ) -> None: ...


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> None:
    """`right` holds the numbers of the columns to align right. No cell is cut or wrapped."""
    click.echo("\n".join(map(line, aligned(headers, rows, right))))


def print_results(table: "ResultTable") -> None:
    click.echo(text(table, click.style))


@contextmanager
def progress_bar(description: str) -> Iterator[Update]:
    """A bar with the time left on a terminal. A log gets a line every ten seconds instead."""
    start = logged = time.monotonic()
    description = plain(description)

    def summary(fraction: float, seconds_left: float | None, detail: str) -> str:
        left = "" if seconds_left is None else f"{duration(seconds_left)} left"
        if seconds_left is None and not detail and 0.01 < fraction < 1:
            left = f"{duration((time.monotonic() - start) * (1 - fraction) / fraction)} left"
        return ", ".join(filter(None, (f"{int(100 * fraction)}%", plain(detail), left)))

    def log(fraction: float, seconds_left: float | None = None, detail: str = "") -> None:
        nonlocal logged
        if time.monotonic() - logged >= LOG_SECONDS:
            logged = time.monotonic()
            click.echo(f"{description}: {summary(fraction, seconds_left, detail)}", err=True)

    if not sys.stderr.isatty():
        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (
        SpinnerColumn(),
        TextColumn("{task.description:.40}", markup=False),
        BarColumn(bar_width=24),
        TextColumn("{task.fields[summary]}", markup=False),
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=1, summary="")

        def draw(fraction: float, seconds_left: float | None = None, detail: str = "") -> None:
            bar.update(task, completed=fraction, summary=summary(fraction, seconds_left, detail))

        yield draw
