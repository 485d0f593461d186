"""A table as Markdown, in which a user's text stays text."""

import re
from collections.abc import Iterable

from ftml.results.table_cells import TableCells

_SPECIAL = re.compile(r"[\\`*\[\]<>&|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")


def markdown(table: TableCells) -> str:
    def line(cells: Iterable[str], best: bool = False) -> str:
        texts = (f"**{c}**" if best and i in table.bold else c for i, c in enumerate(cells))
        return f"| {' | '.join(texts)} |"

    lines = [
        line(map(_escape, table.headers)),
        line("---:" if column in table.numeric else "---" for column in range(len(table.headers))),
        *(line(map(_escape, row.cells), row.best) for row in table.rows),
        "",
        _escape(table.caption),
    ]
    remarks = [f"- Failed: {_escape(text)}" for text in table.failures]
    remarks += [f"- Note: {_escape(text)}" for text in table.notes]
    return "\n".join([*lines, *([""] if remarks else []), *remarks, ""])


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))
