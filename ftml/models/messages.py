"""What the API's routes for models take and give. The client imports this, so it is light."""

from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

Label = bool | int | float | str
Cell = bool | Annotated[int, Field(ge=-(2**63), lt=2**63)] | float | str | None


class _Message(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Question(_Message):
    """Rows to predict."""

    model_config = ConfigDict(extra="forbid")

    rows: list[dict[str, Cell]]
    """Each is a mapping from column names to cells. A date is text, such as 2024-12-31."""
    examples: list[dict[str, Cell]] | None = None
    """Rows with targets, to adapt to first. They are not kept."""
    level: Annotated[
        float | None, Field(gt=0, lt=1, validation_alias=AliasChoices("level", "interval"))
    ] = None
    """Asks for intervals with this probability, such as 0.9."""


class Predictions(_Message):
    """The answer to a `Question`."""

    predictions: list[Label]
    """For each row, a value in the target's units or the likeliest label."""
    intervals: list[tuple[float, float]] | None = None
    classes: list[Label] | None = None
    probabilities: list[list[float]] | None = None
    """For each row, in the order of `classes`."""
    notes: list[str] = []
    """Clipped numbers, unseen categories and new tasks."""


class PredictedRows(_Message):
    """A file's rows with their predictions."""

    columns: list[str]
    rows: list[list[Label | None]]
    """The first of them."""
    total: int
    notes: list[str]


class Coefficient(_Message):
    """The effect of one term that all tasks share, for one unit of its column."""

    model_config = ConfigDict(serialize_by_alias=True)

    term: str
    label: str | None = Field(None, alias="class")
    """The class, where there are three or more."""
    estimate: float
    low: float | None
    high: float | None
    """The ends of its 95% interval."""
    spread: float | None
    """Its standard deviation between tasks."""


class Explained(_Message):
    """What a run's model has learned."""

    target: str
    task_column: str | None
    order_column: str | None
    columns: list[str]
    """The columns that the model reads."""
    classes: list[Label] | None
    coefficients: list[Coefficient]
    sentences: list[str]
    figure: dict[str, Any]
    """A Vega-Lite spec."""


class ModelSummary(_Message):
    """Which run of an experiment has the model to use, and how good it is."""

    sentences: list[str]
    """How well a new task is predicted. Empty unless tasks of a table were held out."""
    run: int | None
    """The run whose model to use."""
