"""A table of results as cells of text, which shows itself in a terminal, a notebook or a paper."""

from os import PathLike
from pathlib import Path

from ftml.errors import InputError
from ftml.results import latex, markdown, plain
from ftml.results.table_cells import TableCells


class ResultTable(TableCells):
    """Final results as text, with the best method first within each sweep point.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 12, "features": 4}, "samples_per_task": 4}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["fal"], "seeds": 3})
        >>> print(report.table().markdown())
        | Rank | Method | Task-averaged regret | Seeds | Failed |
        ...
    """

    def markdown(self) -> str:
        """Give the table as Markdown, followed by its caption and notes."""
        return markdown.markdown(self)

    def latex(self) -> str:
        r"""Give LaTeX floats that fit the `article` class and need `\usepackage{booktabs}`."""
        return latex.latex(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write Markdown or LaTeX to `path`, as its suffix says."""
        writers = {".md": self.markdown, ".tex": self.latex}
        if (write := writers.get(Path(path).suffix.lower())) is None:
            raise InputError(str(path), "a table's name must end in .md or .tex")
        Path(path).write_text(write(), encoding="utf-8")

    def __repr__(self) -> str:
        return plain.text(self)

    __str__ = __repr__
    _repr_markdown_ = markdown
