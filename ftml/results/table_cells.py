"""What a table of results holds, whichever format it is then written in."""

from pydantic import Field, computed_field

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


class TableCells(Resource):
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
