"""What every kind of spec has: strict fields, labelled methods, seeds and a sweep."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
)

from ftml.components import Labelled, Section, Text
from ftml.errors import Fault, InputError
from ftml.specs.faults import refusal
from ftml.specs.sweep import Point, assign

MAX_RUNS = 100_000
MAX_POINTS = 1_000
MAX_METHODS = 100
MAX_SEED = 2**31 - 1


def _count_seeds(value: Any) -> Any:
    if isinstance(value, list):
        return value
    if type(value) is not int or not 1 <= value <= MAX_RUNS:
        raise ValueError(f"must be a list of seeds, or a count from 1 to {MAX_RUNS:,}")
    return list(range(value))


def _refuse_repeats(noun: str, values: Iterable[Hashable], advice: str = "") -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"the {noun} {value!r} is repeated{advice}")


Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]


class DataSource(Section):
    dataset: Text | None = None
    """The name of an uploaded data set."""
    hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """Its content hash, pinned at submission."""


class BaseSpec(Section):
    name: Text | None = None
    kind: str
    data: DataSource
    methods: Sequence[Labelled]
    seeds: Annotated[
        list[Seed],
        Field(min_length=1, max_length=MAX_RUNS),
        BeforeValidator(_count_seeds, json_schema_input_type=int | list[Seed]),
    ] = [0]
    """A count n, meaning 0 to n − 1, or a list."""
    sweep: dict[Text, Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_POINTS)]] = {}
    """Values by dotted path. Every combination is run."""
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @field_validator("seeds")
    @classmethod
    def _distinct_seeds(cls, seeds: list[int]) -> list[int]:
        _refuse_repeats("seed", seeds)
        return seeds

    @field_validator("methods")
    @classmethod
    def _distinct_labels(cls, methods: Sequence[Labelled]) -> Sequence[Labelled]:
        _refuse_repeats("label", (m.label for m in methods), "; give each method its own `label`")
        return methods

    @classmethod
    def parse(cls, document: Any) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise refusal(error, document) from None

    def points(self) -> list[tuple[Point, Self]]:
        """Each combination of the sweep, with the spec that it gives, which has no sweep."""
        count = math.prod(map(len, self.sweep.values()))
        runs = count * len(self.methods) * len(self.seeds)
        if count > MAX_POINTS:
            raise InputError("sweep", f"has {count:,} points; the limit is {MAX_POINTS:,}")
        if runs > MAX_RUNS:
            raise InputError("seeds", f"the spec has {runs:,} runs; the limit is {MAX_RUNS:,}")
        if not self.sweep:
            return [({}, self)]
        for path, values in self.sweep.items():
            for index, value in enumerate(values):
                if value in values[:index]:
                    raise InputError(f"sweep.{path}", f"the value {value!r} is repeated")
        combinations = itertools.product(*self.sweep.values())
        points = [dict(zip(self.sweep, values, strict=True)) for values in combinations]
        return [(point, self.at(point)) for point in points]

    def at(self, point: Point) -> Self:
        """The spec at one point of its sweep."""
        document = self.model_dump(mode="json", exclude={"sweep", "seeds"})
        assign(document, point)
        try:
            return self.parse(document).model_copy(update={"seeds": self.seeds})
        except InputError as error:
            first, *more = (
                Fault(f"sweep.{fault.field}", fault.cause)
                if fault.field in point
                else Fault("sweep", f"at {', '.join(point)}: {fault}")
                for fault in error.faults
            )
            raise InputError(*first, *more) from None

    def subset(self, labels: Sequence[str], seeds: Sequence[int]) -> Self:
        """The same spec with only these methods and seeds: one batch."""
        methods = [method for method in self.methods if method.label in labels]
        return self.model_copy(update={"methods": methods, "seeds": list(seeds)})

    def pinned(self, content_hash: str) -> Self:
        return self.model_copy(update={"data": self.data.model_copy(update={"hash": content_hash})})
