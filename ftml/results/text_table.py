"""A table of results as cells of text, which shows itself in a terminal, a notebook or a paper."""

from os import PathLike
from pathlib import Path

from pydantic import Field, computed_field

from ftml.errors import InputError
from ftml.schemas import Resource

BLANK = "–"


class ResultRow(Resource):
    point: int
    """The number of the row's sweep point, from 0."""
    method: str = ""
    """Its label."""
    cells: list[str]
    best: bool
    """Whether it ranks first, by the first of the metrics."""
    failed: int
    model_run: int | None = None
    """The id of the first of its runs that has a model."""


class ResultTable(Resource):
    """Final results as text, best method first within each sweep point."""

    metric: str
    caption: str
    headers: list[str]
    metrics: list[str | None] = Field(default_factory=list)
    """The metric that each column holds, if it holds one."""
    settings: int
    """The number of leading columns that hold swept settings."""
    numeric: list[int]
    """The columns that hold numbers."""
    rows: list[ResultRow]
    notes: list[str]
    failures: list[str]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def bold(self) -> list[int]:
        """The columns to stress in a best row: the method, and the one metric that it won."""
        return [self.settings + 1, self.settings + 2]

    def markdown(self) -> str:
        from ftml.results.markdown import markdown

        return markdown(self)

    def latex(self) -> str:
        r"""Floats that fit the `article` class, and need `\usepackage{booktabs}`."""
        from ftml.results.latex import latex

        return latex(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write Markdown or LaTeX, as the name's suffix says."""
        writers = {".md": self.markdown, ".tex": self.latex}
        if (write := writers.get(Path(path).suffix.lower())) is None:
            raise InputError(str(path), "a table's name must end in .md or .tex")
        Path(path).write_text(write(), encoding="utf-8")

    def __repr__(self) -> str:
        from ftml.results.plain import text

        return text(self)

    __str__ = __repr__
    _repr_markdown_ = markdown
