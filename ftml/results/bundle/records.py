"""What a bundle holds, with the limit of every value."""

import itertools
import json
import math
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from ftml.components import Text
from ftml.data.datasets import DatasetInfo
from ftml.schemas import Plugin, Tag
from ftml.specs.base import MAX_METHODS, MAX_POINTS, MAX_RUNS, MAX_SEED

FORMAT = 1
MANIFEST, HEADER = "manifest.json", "experiment.json"
RUNS, TRIALS, CURVES = "runs.jsonl", "trials.jsonl", "curves.jsonl"
CURVE_VALUES, MODELS = "curves.bin", "models.bin"

MAX_HEADER_BYTES = 8_000_000
MAX_LINE_BYTES = 1_000_000
MAX_MODEL_BYTES = 2_000_000_000
MAX_CHUNK_CELLS = 2**20
MAX_CHUNKS = 2_000_000
MAX_METRICS = 1000
# The mean of a hundred thousand such numbers is still finite.
LARGEST = 1e300


def data_member(content_hash: str) -> str:
    return f"data/{content_hash}"


def _in_utc(instant: datetime) -> datetime:
    if not 2000 <= instant.year < 3000:
        raise ValueError("must be a time from the years 2000 to 2999")
    return instant.astimezone(UTC)


def _finite(value: Any) -> Any:
    json.dumps(value, allow_nan=False)
    return value


# Postgres can store neither a NUL in text nor a NaN in JSON.
_NO_NUL = r"^[^\x00]*$"
Prose = Annotated[str, Field(max_length=100_000, pattern=_NO_NUL)]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Count = Annotated[int, Field(ge=0, le=MAX_SEED)]
Instant = Annotated[AwareDatetime, AfterValidator(_in_utc)]
Settings = Annotated[dict[str, JsonValue], AfterValidator(_finite)]


class BundleRecord(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Member(BundleRecord):
    size: Annotated[int, Field(ge=0)]
    sha256: Hash


class Manifest(BundleRecord):
    format: Literal[1]
    files: dict[Text, Member]


class Machine(BundleRecord):
    """What computed some of the runs."""

    device: Text | None = None
    hardware: Prose | None = None
    versions: Annotated[dict[Text, Text], Field(max_length=100)] = Field(default_factory=dict)
    plugins: Annotated[list[Plugin], Field(max_length=1000)] = Field(default_factory=list)


class DataRecord(BundleRecord):
    name: Text
    info: DatasetInfo


class _Pin(BaseModel):
    dataset: Text | None = None
    hash: Hash | None = None


class _Method(BaseModel):
    type: Text
    label: Text


class Outline(BaseModel):
    """What can be checked of a spec even without the plug-ins that it names."""

    model_config = ConfigDict(strict=True, defer_build=True)

    name: Text | None
    kind: Literal["regret", "fewshot"]
    device: Literal["auto", "cpu", "cuda"]
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    data: _Pin
    evaluate: _Pin | None = None
    methods: Annotated[list[_Method], Field(min_length=1, max_length=MAX_METHODS)]
    seeds: Annotated[list[Count], Field(min_length=1)]
    sweep: dict[Text, Annotated[list[JsonValue], Field(min_length=1)]]

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        count = math.prod(map(len, self.sweep.values()))
        if count > MAX_POINTS or count * len(self.methods) * len(self.seeds) > MAX_RUNS:
            raise ValueError(f"has more than {MAX_POINTS:,} points or {MAX_RUNS:,} runs")
        for values in (self.labels, self.seeds, list(map(repr, self.points))):
            if len(set(values)) < len(values):
                raise ValueError("repeats a label, a seed or a point")
        return self

    @cached_property
    def labels(self) -> list[str]:
        return [method.label for method in self.methods]

    @cached_property
    def points(self) -> list[dict[str, Any]]:
        combinations = itertools.product(*self.sweep.values())
        return [dict(zip(self.sweep, values, strict=True)) for values in combinations]


class BundleHeader(BundleRecord):
    id: Text
    name: Text | None = None
    owner: Text | None = None
    tags: Annotated[list[Tag], Field(max_length=100)] = Field(default_factory=list)
    notes: Annotated[str, Field(max_length=20_000, pattern=_NO_NUL)] = ""
    spec: Settings
    written_spec: Annotated[str, Field(max_length=1_000_000, pattern=_NO_NUL)] | None = None
    data: Annotated[list[DataRecord], Field(max_length=2)] = Field(default_factory=list)
    machines: Annotated[list[Machine], Field(max_length=10_000)]
    created_at: Instant
    started_at: Instant | None = None
    finished_at: Instant | None = None
    seconds: Annotated[float, Field(ge=0, le=1e12)] = 0


class RunRecord(BundleRecord):
    point: Count
    method: Text
    seed: Count
    state: Literal["succeeded", "failed", "cancelled"]
    metrics: Annotated[dict[Text, Number], Field(max_length=MAX_METRICS)]
    notes: Prose | None = None
    """A line for each."""
    error: Prose | None = None
    resolved: Settings | None = None
    machine: Count | None = None
    """Its place among the header's."""
    started_at: Instant | None = None
    finished_at: Instant | None = None
    model_size: Annotated[int, Field(ge=0, le=MAX_MODEL_BYTES)] = 0
    """The models lie end to end, in the order of the runs."""

    @model_validator(mode="after")
    def _fits_its_state(self) -> Self:
        if self.state != "succeeded" and (self.metrics or self.model_size):
            raise ValueError("has results, though it did not succeed")
        if (self.state == "failed") != (self.error is not None):
            raise ValueError("must have an error if it failed, and else none")
        return self


class TrialRecord(BundleRecord):
    point: Count
    method: Text
    number: Count
    state: Literal["succeeded", "pruned", "failed"]
    settings: Settings
    metric: Text
    value: Number | None = None
    steps: list[Number] = Field(default_factory=list)
    error: Prose | None = None
    notes: Prose | None = None
    chosen: bool = False


class ChunkRecord(BundleRecord):
    """A stretch of one curve of every seed. Its seeds, x and values follow in the binary file."""

    point: Count
    method: Text
    metric: Text
    dtype: Literal["<f4", "<f8"]
    seeds: Annotated[int, Field(ge=1, le=MAX_RUNS)]
    length: Annotated[int, Field(ge=1, le=MAX_CHUNK_CELLS)]
