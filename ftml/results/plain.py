"""Tables as aligned text, with nothing in it that a terminal would obey."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ftml.results.table_cells import TableCells

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def plain(text: str) -> str:
    """One line, without control characters."""
    return _CONTROLS.sub(" ", text)


def indented(text: str, columns: int) -> str:
    """Plain lines, of which all but the first are set in, so that none can pass for ftml's own."""
    return ("\n" + " " * columns).join(map(plain, text.split("\n")))


def text(table: "TableCells", style: Callable[..., str] = lambda text, **_: text) -> str:
    """The table with each sweep point named once, then its failures and notes."""
    settings = [row.cells[: table.settings] for row in table.rows]
    starts = [i == 0 or own != settings[i - 1] for i, own in enumerate(settings)]
    cells = [
        row.cells if start else [""] * table.settings + row.cells[table.settings :]
        for row, start in zip(table.rows, starts, strict=True)
    ]
    header, rule, *body = aligned(table.headers, cells, table.numeric)
    output = [line(header), line(rule)]
    spaced = not all(starts)
    for row, start, texts in zip(table.rows, starts, body, strict=True):
        if start and spaced and row is not table.rows[0]:
            output.append("")
        if row.best:
            for column in table.bold:
                texts[column] = style(texts[column], bold=True)
        output.append(style(line(texts), fg="yellow") if row.failed else line(texts))
    output += ["", plain(table.caption)]
    output += [f"{style('Failed:', fg='red')} {indented(cause, 8)}" for cause in table.failures]
    output += [f"Note: {plain(note)}" for note in table.notes]
    return "\n".join(output)


def aligned(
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


def line(cells: Iterable[str]) -> str:
    return "  ".join(cells).rstrip()
