"""Tables on standard output, and progress on standard error."""

import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import click

if TYPE_CHECKING:
    from ftml.results.ranking import Table

LOG_SECONDS = 10

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


class Update(Protocol):
    def __call__(
        self, fraction: float, seconds_left: float | None = None, detail: str = ""
    ) -> None: ...


def plain(text: str) -> str:
    """One line, with nothing in it that a terminal would obey."""
    return _CONTROLS.sub(" ", text)


def indented(text: str, columns: int) -> str:
    """Plain lines, of which all but the first are set in, so that none can pass for ftml's own."""
    return ("\n" + " " * columns).join(map(plain, text.split("\n")))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> None:
    """`right` holds the numbers of the columns to align right. No cell is cut or wrapped."""
    click.echo("\n".join(map(_line, _aligned(headers, rows, right))))


def print_results(table: "Table") -> None:
    """The ranked table, with each sweep point named once, then its failures and notes."""
    starts = [i == 0 or row.point != table.rows[i - 1].point for i, row in enumerate(table.rows)]
    cells = [
        row.cells if start else [""] * table.settings + row.cells[table.settings :]
        for row, start in zip(table.rows, starts, strict=True)
    ]
    header, rule, *body = _aligned(table.headers, cells, table.numeric)
    output = [_line(header), _line(rule)]
    spaced = not all(starts)
    for row, start, texts in zip(table.rows, starts, body, strict=True):
        if start and spaced and row.point:
            output.append("")
        if row.best:
            for column in table.bold:
                texts[column] = click.style(texts[column], bold=True)
        output.append(click.style(_line(texts), fg="yellow") if row.failed else _line(texts))
    output += ["", table.caption]
    output += [f"{click.style('Failed:', fg='red')} {indented(text, 8)}" for text in table.failures]
    output += [f"Note: {plain(text)}" for text in table.notes]
    click.echo("\n".join(output))


def _aligned(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int]
) -> list[list[str]]:
    """The headers, a rule and the rows, with each cell padded to its column's width."""
    from rich.cells import cell_len

    grid = [[plain(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])

    def pad(column: int, cell: str) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if column in right else cell + space

    return [[pad(column, cell) for column, cell in enumerate(row)] for row in grid]


def _line(cells: Iterable[str]) -> str:
    return "  ".join(cells).rstrip()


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
