"""The settings that every kind of spec shares: data, methods, seeds, a sweep and tuning."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
)

from ftml.components import Labelled, Section, Text
from ftml.errors import Fault, InputError
from ftml.specs.faults import refusal
from ftml.specs.ranges import Place, Range, fill, find
from ftml.specs.sweep import Point, assign

MAX_RUNS = 100_000
MAX_POINTS = 1_000
MAX_METHODS = 100
MAX_SEED = 2**31 - 1
MAX_TRIALS = 1_000
MAX_TRIAL_SEEDS = 128
MAX_ALL_TRIALS = 20_000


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


def _distinct_seeds(seeds: list[int]) -> list[int]:
    _refuse_repeats("seed", seeds)
    return seeds


def _few_seeds(seeds: list[int]) -> list[int]:
    if len(seeds) > MAX_TRIAL_SEEDS:
        raise ValueError(f"must be at most {MAX_TRIAL_SEEDS} seeds")
    return seeds


Seed = Annotated[int, Field(ge=0, le=MAX_SEED)]
Seeds = Annotated[
    list[Seed],
    Field(min_length=1, max_length=MAX_RUNS),
    BeforeValidator(_count_seeds, json_schema_input_type=int | list[Seed]),
    AfterValidator(_distinct_seeds),
]


class DataSource(Section):
    """Where the tasks come from."""

    dataset: Text | None = None
    """The name of an uploaded data set."""
    hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """The version of the data set to use. By default, submission fills in the latest one's."""


class Tune(Section):
    """Choose the methods' settings on validation tasks. No trial ever sees the test tasks.

    To tune a setting, give it a range in place of a value: `{loguniform: [a, b]}`,
    `{uniform: [a, b]}` or `{choice: [...]}`.
    """

    trials: Annotated[int, Field(ge=0, le=MAX_TRIALS)]
    """The number of trials for each tuned method at each sweep point. With 0, nothing is tuned,
    but the same validation and test tasks are held out."""
    metric: Text | None = None
    """The metric by which trials are scored, such as `validation_loss`. The default is the
    experiment's main metric, measured on the validation tasks."""
    seeds: Annotated[Seeds, AfterValidator(_few_seeds)]
    """The seeds for each trial, which are separate from the experiment's. The default is 8, or 1
    for a few-shot experiment."""
    at_once: Annotated[int, Field(ge=1, le=MAX_TRIALS)]
    """How many trials are proposed together and run in parallel. The default is 8, or 4 for a
    few-shot experiment."""
    prune: bool = True
    """Whether to stop a trial early when it falls behind the earlier ones."""
    validation_tasks: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The fraction of tasks on which to score trials, if the data has no splits of its own."""
    split_seed: Seed = 0
    """The seed that picks the validation and test tasks, and the settings to try."""


class BaseSpec(Section):
    """The base class of every kind of spec.

    If a method's setting has a range to tune, the range is kept in `ranges`, and the method itself
    holds the range's first value.
    """

    tune_defaults: ClassVar[dict[str, int]] = {"seeds": 1, "at_once": 4}

    name: Text | None = None
    """A name for the experiment, which commands accept in place of its id."""
    kind: str
    data: DataSource
    methods: Sequence[Labelled]
    seeds: Seeds = [0]
    """A list of seeds, or a count n that stands for the seeds 0 to n − 1."""
    sweep: dict[Text, Annotated[list[JsonValue], Field(min_length=1, max_length=MAX_POINTS)]] = {}
    """The settings to vary, as lists of values by dotted path. Every combination is run."""
    tune: Tune | None = None
    """How to tune the methods' settings that are given as ranges."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """Among one user's experiments, those with the highest priority run first."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to compute. With `auto`, any worker may take it, and few-shot work prefers a GPU."""

    _ranges: dict[str, dict[str, Range]] = {}
    _is_trial: bool = False

    @field_validator("name")
    @classmethod
    def _not_blank(cls, name: str | None) -> str | None:
        if name is not None and name.isspace():
            raise ValueError("must not be blank")
        return name

    @field_validator("tune", mode="before")
    @classmethod
    def _defaults_of_the_kind(cls, tune: Any) -> Any:
        return cls.tune_defaults | tune if isinstance(tune, dict) else tune

    @field_validator("methods")
    @classmethod
    def _distinct_labels(cls, methods: Sequence[Labelled]) -> Sequence[Labelled]:
        _refuse_repeats("label", (m.label for m in methods), "; give each method its own `label`")
        return methods

    @model_serializer(mode="wrap")
    def _with_ranges(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Write the ranges back. Pydantic would publish a return annotation as the schema."""
        document = dump(self)
        for method in document.get("methods", ()) if self._ranges else ():
            own = self._ranges.get(method.get("label"), {})
            method |= {name: values.written() for name, values in own.items()}
        return document

    @classmethod
    def parse(cls, document: Any) -> Self:
        if not (found := find(document)):
            return cls._validate(document)
        spec, *_ = cls._extremes(document, found)
        if not (spec.tune and spec.tune.trials):
            index, name = next(iter(found))
            cause = "is a range, so the spec needs a budget, such as `tune: {trials: 30}`"
            raise InputError(f"methods.{index}.{name}", cause)
        spec._ranges = {}
        for (index, name), own in sorted(found.items()):
            method = spec.methods[index]
            whole = type(getattr(method, name)) is int
            spec._ranges.setdefault(method.label, {})[name] = own._replace(whole=whole)
        return spec

    @classmethod
    def _validate(cls, document: Any) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise refusal(error, document, cls) from None

    @classmethod
    def _extremes(cls, document: dict[str, Any], found: dict[Place, Range]) -> list[Self]:
        return [
            cls._validate(
                fill(document, {at: own.values[: i + 1][-1] for at, own in found.items()})
            )
            for i in range(max(len(own.values) for own in found.values()))
        ]

    @property
    def ranges(self) -> Mapping[str, Mapping[str, Range]]:
        """The ranges to tune, by the method's label and then by the setting's name."""
        return self._ranges

    @property
    def is_trial(self) -> bool:
        """Whether it is scored on the validation tasks, and must not read the test tasks."""
        return self._is_trial

    def extremes(self) -> list[Self]:
        """Return specs without ranges that together use every range's ends and every choice."""
        if not self._ranges:
            return [self]
        document = self.model_dump(mode="json")
        return self._extremes(document, find(document))

    def settled(self, methods: Sequence[dict[str, Any]], seeds: Sequence[int]) -> Self:
        """Return the spec with these fixed methods and seeds, and the same held-out tasks."""
        document = self.model_dump(mode="json", exclude={"methods", "seeds"})
        document["tune"]["trials"] = 0
        return self._validate(document | {"methods": list(methods), "seeds": list(seeds)})

    def as_trial(self) -> Self:
        trial = self.model_copy()
        trial._is_trial = True
        return trial

    def points(self) -> list[tuple[Point, Self]]:
        """Return each sweep point, paired with the spec at that point."""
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
        """Return the spec with this sweep point's values filled in, and no sweep."""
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
        """Return the spec of one batch, which has only these methods and seeds."""
        methods = [method for method in self.methods if method.label in labels]
        kept = {label: own for label, own in self._ranges.items() if label in labels}
        tune = self.tune if kept or not self.tune else self.tune.model_copy(update={"trials": 0})
        part = self.model_copy(update={"methods": methods, "seeds": list(seeds), "tune": tune})
        part._ranges = kept
        return part

    def pinned(self, content_hash: str) -> Self:
        return self.model_copy(update={"data": self.data.model_copy(update={"hash": content_hash})})


def first_alike(sweep: Sequence[tuple[Point, BaseSpec]]) -> dict[tuple[int, str], int]:
    """For each point and label, the first point at which that method's runs are the same.

    A sweep over one method's setting leaves the others as they are, so they are computed once.
    """
    first: dict[object, int] = {}
    found = {}
    for index, (point, spec) in enumerate(sweep):
        rest = {path: value for path, value in point.items() if not path.startswith("methods.")}
        shared = json.dumps(rest)
        for method in spec.methods:
            own = method.model_dump_json(), repr(spec.ranges.get(method.label))
            found[index, method.label] = first.setdefault((shared, own), index)
    return found
