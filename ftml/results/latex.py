r"""A table as LaTeX floats that fit a page of the `article` class, with only `booktabs`.

Sweep points become headings, and counts that every row shares go to the caption. Columns that
still do not fit go on in another block, and rows that do not in another float.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from ftml import metrics
from ftml.results.table import BLANK, Row, Table

# In points, for \small type.
TEXT_WIDTH = 345
COLUMN_GAP = 8
LABEL_WIDTH = 110
LINES_PER_PAGE = 46
LINE_CHARACTERS = 70
MAX_REMARK = 400

_GREEK = "αβγδεζηθικμνξπρστυφχψω"
_SYMBOLS = {c: "\\" + unicodedata.name(c).split()[-1].lower() for c in _GREEK + "ΓΔΘΞΠΣΦΨΩ"}
_SYMBOLS |= {c: f"\\{name[1:].title()}" for c, name in _SYMBOLS.items() if c.isupper()}
_SYMBOLS |= {"λ": r"\lambda", "Λ": r"\Lambda", "√": r"\surd", "≤": r"\le", "≥": r"\ge"}
_SYMBOLS |= {"±": r"\pm", "−": "-", "‖": r"\|", "≈": r"\approx", "∞": r"\infty"}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # At the start of a row, [ and * would be read as arguments of the \\ before it.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {character: f"${symbol}$" for character, symbol in _SYMBOLS.items()}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "-": "-{}",
        BLANK: "--",
    }
)


def escape(text: str) -> str:
    return re.sub(r"-\{\}(?!-)", "-", " ".join(text.split()).translate(_ESCAPES))


def latex(table: Table) -> str:
    layout = _Layout(table)
    remarks = [f"Failed: {text}" for text in table.failures] + table.notes
    remarks = [text if len(text) <= MAX_REMARK else f"{text[:MAX_REMARK]}..." for text in remarks]
    caption = table.caption + layout.shared_counts
    floats: list[list[str]] = [[]]
    room = LINES_PER_PAGE - _lines(caption)
    parts = [*layout.blocks(room), *((_lines(text), _remark(text)) for text in remarks)]
    for height, lines in parts:
        if height > room and floats[-1]:
            floats.append([])
            room = LINES_PER_PAGE - 2
        floats[-1] += lines
        room -= height
    lines = [r"% Needs \usepackage{booktabs}"]
    for number, body in enumerate(floats):
        lines += [
            r"\begin{table}[tbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            *[r"\addtocounter{table}{-1}"] * bool(number),
            r"\caption[]{Continued.}" if number else rf"\caption{{{_prose(caption)}}}",
            *body,
            r"\end{table}",
            # LaTeX holds only so many floats that wait for a page.
            *[r"\clearpage"] * (number % 16 == 15),
        ]
    return "\n".join([*lines, ""])


class _Layout:
    def __init__(self, table: Table) -> None:
        self.table = table
        columns = [*range(table.settings, len(table.headers))]
        self.label = next(column for column in columns if column not in table.numeric)
        self.shared_counts = ""
        if table.headers[self.label - 1] == "Rank" and "Failed" in table.headers[self.label :]:
            failed = table.headers.index("Failed", self.label)
            counts = {(row.cells[failed - 1], row.cells[failed]) for row in table.rows}
            if len(counts) == 1 and (only := counts.pop())[1] == "0":
                columns = [column for column in columns if column not in (failed - 1, failed)]
                self.shared_counts = f" Seeds: {only[0]} for each method, and none failed."
        self.keys = [column for column in columns if column <= self.label]
        self.others = columns[len(self.keys) :]
        cells = {column: [row.cells[column] for row in table.rows] for column in columns}
        self.headers = {
            column: _wrapped(table.headers[column], max(40, *map(_width, own), 0))
            for column, own in cells.items()
        }
        self.widths = {c: max(map(_width, [*cells[c], *self.headers[c]])) for c in columns}
        self.widths[self.label] = min(self.widths[self.label], LABEL_WIDTH)

    def blocks(self, room: int) -> Iterator[tuple[int, list[str]]]:
        """Each `tabular`, with its height in lines."""
        head = 3 + max(map(len, self.headers.values()))
        for columns in self._groups():
            height, body, point = head, list[str](), None
            for row in self.table.rows:
                label = _wrapped(row.cells[self.label], LABEL_WIDTH)
                title = self._title(row)
                if body and height + len(label) + (len(title) + 1) * (title != point) > room:
                    yield height, self._tabular(columns, body)
                    height, body, point = head, [], None
                if title != point:
                    span = rf"\multicolumn{{{len(columns)}}}{{l}}"
                    body += [r"\midrule", *(rf"{span}{{\emph{{{escape(t)}}}}} \\" for t in title)]
                    height, point = height + len(title) + 1, title
                body.append(self._row(row, columns, label))
                height += len(label)
            yield height, self._tabular(columns, body)

    def _groups(self) -> list[list[int]]:
        groups = [[*self.keys]]
        for column in self.others:
            width = sum(self.widths[c] + COLUMN_GAP for c in (*groups[-1], column))
            if width > TEXT_WIDTH and groups[-1] != self.keys:
                groups.append([*self.keys])
            groups[-1].append(column)
        return groups

    def _title(self, row: Row) -> list[str]:
        settings = zip(self.table.headers[: self.table.settings], row.cells, strict=False)
        text = ", ".join(f"{metrics.setting_title(path)} = {value}" for path, value in settings)
        return _wrapped(text[:MAX_REMARK], TEXT_WIDTH - 30) if text else []

    def _row(self, row: Row, columns: Sequence[int], label: Sequence[str]) -> str:
        texts = []
        for column in columns:
            lines = [*map(escape, label if column == self.label else [row.cells[column]])]
            if column in self.table.numeric:
                lines = [re.sub(r"^-(?=\d)", "$-$", line) for line in lines]
            if row.best and column in self.table.bold:
                lines = [rf"\textbf{{{line}}}" for line in lines]
            texts.append(_stacked(lines, "t", "l"))
        return " & ".join(texts) + r" \\"

    def _tabular(self, columns: Sequence[int], body: Sequence[str]) -> list[str]:
        sides = ["r" if column in self.table.numeric else "l" for column in columns]
        headers = (
            _stacked([*map(escape, self.headers[column])], "b", side)
            for column, side in zip(columns, sides, strict=True)
        )
        return [
            r"\par\smallskip",
            rf"\begin{{tabular}}{{{''.join(sides)}}}",
            r"\toprule",
            " & ".join(headers) + r" \\",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]


def _stacked(lines: Sequence[str], edge: str, side: str) -> str:
    if len(lines) == 1:
        return lines[0]
    text = r"\\".join(lines)
    return rf"\begin{{tabular}}[{edge}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"


def _remark(text: str) -> list[str]:
    return [rf"\par\smallskip{{\footnotesize\raggedright {_prose(text)}\par}}"]


def _prose(text: str) -> str:
    """A long word, such as a path or a hash, may be broken."""
    words = (textwrap.wrap(word, 24, break_on_hyphens=False) for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(escape, pieces)) for pieces in words)


def _lines(text: str) -> int:
    return 2 + len(text) // LINE_CHARACTERS


def _width(text: str) -> float:
    """In points, and on the wide side: a bold digit takes 5.3."""

    def own(character: str) -> float:
        if character in " .,:;ijlft'()":
            return 3.4
        if character in "mwMW%@" or not character.isascii():
            return 9.5
        return 7.8 if character.isupper() or character in "+-&#_<>=" else 5.3

    return sum(map(own, text))


def _wrapped(text: str, width: float) -> list[str]:
    """Broken at spaces, and within any word that is wider than a label may be."""
    lines = [""]
    for word in text.split():
        if lines[-1] and _width(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
            continue
        lines.append("")
        for character in word:
            if _width(lines[-1] + character) > max(width, LABEL_WIDTH):
                lines.append("")
            lines[-1] += character
    return lines[1:] or [""]
