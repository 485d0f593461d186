"""What a reader may ask for, and the cursors that page through the answer."""

import base64
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeVar

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from ftml.errors import InputError
from ftml.schemas import State

Item = TypeVar("Item")

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
Serial = Annotated[int, Field(ge=0, lt=2**63)]
Int32 = Annotated[int, Field(ge=0, lt=2**31)]
Limit = Annotated[int, Field(ge=1, le=10_000)]
MaxPoints = Annotated[int, Field(ge=1, le=10**9)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


class PageQuery(BaseModel):
    # Descriptions taken from docstrings would add 20 ms to the start of every command.
    model_config = ConfigDict(extra="forbid")

    limit: Limit = 100
    cursor: Annotated[str, Field(max_length=4000)] | None = Field(
        default=None, description="The `next_cursor` of the page before."
    )


class ExperimentQuery(PageQuery):
    state: State | None = None
    kind: Literal["regret", "fewshot"] | None = None
    name: Name | None = Field(
        default=None, description="A part of the name in any case, or the start of the id."
    )
    search: Name | None = Field(
        default=None,
        description="Words, each of which is in the name, a tag or the notes in any case, "
        "or starts the id.",
    )
    tag: Name | None = None
    owner: Name | None = None
    dataset: Name | None = Field(default=None, description="The name of a data set that it uses.")


class LogQuery(PageQuery):
    limit: Limit = 1000
    after: Serial = Field(
        default=0, description="Only the entries that follow the one with this `position`."
    )


class ExperimentRunQuery(PageQuery):
    limit: Limit = 1000
    method: Name | None = None
    state: State | None = None
    seed: Int32 | None = None
    metric: Name | None = Field(
        default=None,
        description="Only runs that have this metric, between `min` and `max` if they are given.",
    )
    min: Finite | None = None
    max: Finite | None = None
    sort: Name = Field(
        default="id",
        description="`id`, `method`, `state` or a metric's name. A leading `-` reverses the order.",
    )


class RunQuery(ExperimentRunQuery):
    limit: Limit = 100
    experiment: Name | None = None


class ResultQuery(PageQuery):
    limit: Limit = 10_000
    metric: Name | None = None
    method: Name | None = None


class AwaitedResultQuery(ResultQuery):
    wait: Annotated[float, Field(ge=0, le=60)] = Field(
        default=0, description="The most seconds to wait for the experiment's end first."
    )


class ComparisonQuery(ResultQuery):
    baseline: Name = Field(description="The label of the method to subtract, seed by seed.")


class CurveQuery(ResultQuery):
    point: Int32 | None = Field(
        default=None,
        description="The number of one point of the sweep, from 0, in the order of the results.",
    )
    seed: Int32 | None = None
    max_points: MaxPoints | None = Field(
        default=None,
        description="At most this many evenly spaced points of each curve, the last among them.",
    )


def write_cursor(*position: Any) -> str:
    return base64.urlsafe_b64encode(pydantic_core.to_json(position)).decode().rstrip("=")


def read_cursor(cursor: str, *kinds: Any) -> tuple[Any, ...]:
    try:
        position = base64.urlsafe_b64decode(cursor + "==")
        return TypeAdapter(tuple[kinds]).validate_json(position)  # type: ignore[valid-type]
    except ValueError:
        raise InputError("cursor", "is not a `next_cursor` of this query") from None


def cut_page(
    rows: Sequence[Item], limit: int, position: Callable[[Item], tuple[Any, ...]]
) -> tuple[Sequence[Item], str | None]:
    """The first `limit` rows, and a cursor at the last of them if more follow."""
    if len(rows) <= limit:
        return rows, None
    return rows[:limit], write_cursor(*position(rows[limit - 1]))
