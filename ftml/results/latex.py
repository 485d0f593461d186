r"""A table as LaTeX floats that fit a page of the `article` class, with only `booktabs`.

Sweep points become headings, and counts that every row shares go to the caption. Columns that
still do not fit go on in another block, and rows that do not in another float.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

from ftml import metrics
from ftml.results.table_cells import BLANK, ResultRow, TableCells

# In points, for \small type.
TEXT_WIDTH = 345
COLUMN_GAP = 7
LABEL_WIDTH = 110
LINES_PER_PAGE = 47
LINE_CHARACTERS = 70
BOLD = 1.16
SIZES = {r"\small": 1.0, r"\footnotesize": 0.92}
MAX_REMARK = 400

_WIDTHS = {
    character: width
    for characters, width in {
        ".,:;!il'[]": 2.6,
        " -fj": 3.1,
        "()rstI": 3.7,
        "0123456789acegoz_/*–": 4.7,
        "bdhknpquvxy": 5.2,
        "±w": 7.2,
        "mMW%": 9.5,
    }.items()
    for character in characters
}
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


def latex(table: TableCells) -> str:
    layout = _Layout(table)
    remarks = [f"Failed: {text}" for text in table.failures] + table.notes
    remarks = [text if len(text) <= MAX_REMARK else f"{text[:MAX_REMARK]}..." for text in remarks]
    caption = table.caption + layout.shared_counts
    floats: list[list[str]] = [[]]
    room: float = LINES_PER_PAGE - 1 - _lines(caption)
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
            rf"\centering{layout.size}\setlength{{\tabcolsep}}{{3.5pt}}",
            *[r"\addtocounter{table}{-1}"] * bool(number),
            r"\caption[]{Continued.}" if number else rf"\caption{{{_prose(caption)}}}",
            *body,
            r"\end{table}",
            # LaTeX holds only so many floats that wait for a page.
            *[r"\clearpage"] * (number % 16 == 15),
        ]
    return "\n".join([*lines, ""])


class _Layout:
    def __init__(self, table: TableCells) -> None:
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
            column: _wrapped(table.headers[column], max([40, *map(_width, own)]))
            for column, own in cells.items()
        }
        self.widths = {column: self._column_width(column) for column in columns}
        # Smaller type is used only where it saves a block.
        self.size = min(SIZES, key=lambda size: len(self._groups(size)))

    def _column_width(self, column: int) -> float:
        def own(row: ResultRow) -> float:
            text = row.cells[column]
            width = max(map(_width, self._cell(row, column)))
            width += 4.1 * text.startswith("-")  # A minus is wider than a hyphen.
            return width * (BOLD if row.best and column in self.table.bold else 1)

        return max([*map(_width, self.headers[column]), *map(own, self.table.rows)])

    def blocks(self, room: float) -> Iterator[tuple[float, list[str]]]:
        """Each `tabular`, with its height in lines."""
        head = 3 + max(map(len, self.headers.values()))
        for columns in self._groups(self.size):
            height, body, point = float(head), list[str](), None
            for row in self.table.rows:
                lines = max(len(self._cell(row, column)) for column in columns)
                title = self._title(row)
                if body and height + lines + (len(title) + 1) * (title != point) > room:
                    yield height, self._tabular(columns, body)
                    height, body, point = head, [], None
                if title != point:
                    span = rf"\multicolumn{{{len(columns)}}}{{l}}"
                    body += [r"\midrule", *(rf"{span}{{\emph{{{escape(t)}}}}} \\" for t in title)]
                    height, point = height + len(title) + 0.5, title
                body.append(self._row(row, columns))
                height += lines
            yield height, self._tabular(columns, body)

    def _groups(self, size: str) -> list[list[int]]:
        groups = [[*self.keys]]
        for column in self.others:
            width = sum(SIZES[size] * self.widths[c] + COLUMN_GAP for c in (*groups[-1], column))
            if width > TEXT_WIDTH and groups[-1] != self.keys:
                groups.append([*self.keys])
            groups[-1].append(column)
        return groups

    def _cell(self, row: ResultRow, column: int) -> list[str]:
        text = row.cells[column]
        return [text] if column in self.table.numeric else _wrapped(text, LABEL_WIDTH)

    def _title(self, row: ResultRow) -> list[str]:
        settings = zip(self.table.headers[: self.table.settings], row.cells, strict=False)
        text = ", ".join(f"{metrics.setting_title(path)} = {value}" for path, value in settings)
        return _wrapped(text[:MAX_REMARK], TEXT_WIDTH - 30) if text else []

    def _row(self, row: ResultRow, columns: Sequence[int]) -> str:
        texts = []
        for column in columns:
            lines = [*map(escape, self._cell(row, column))]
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
    text = re.sub(r"`([^`]+)`", r"\1", text)
    words = (textwrap.wrap(word, 24, break_on_hyphens=False) for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(escape, pieces)) for pieces in words)


def _lines(text: str) -> int:
    return 1 + len(text) // LINE_CHARACTERS


def _width(text: str) -> float:
    """In points, a little on the wide side."""
    return sum(_WIDTHS.get(c, 7.3 if c.isascii() else 9.5) for c in text)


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
