"""The resources of the HTTP API, shared by the server and the client."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ftml.data.datasets import DatasetInfo
from ftml.field_docs import describe_fields

State = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
FINISHED: tuple[State, ...] = ("succeeded", "failed", "cancelled")
Role = Literal["read", "write", "admin"]
# The name of whoever holds the server's own token.
ADMIN = "admin"

Item = TypeVar("Item")


class Resource(BaseModel):
    model_config = ConfigDict(json_schema_extra=describe_fields, defer_build=True)


class Page(Resource, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None
    """Send it as `cursor` to get the next page. Null on the last page."""


class Person(Resource):
    """The holder of a token."""

    name: str
    role: Role
    """`read` sees everything, `write` also adds and changes their own, and `admin` anyone's."""
    created_at: datetime | None = None
    """Null for the holder of the server's own token."""


class NewPerson(Person):
    token: str
    """Only its hash is stored, so it cannot be shown again."""


class Plugin(Resource):
    """A method, loss, geometry, generator or network that is not built in."""

    model_config = ConfigDict(frozen=True)

    role: str
    name: str
    """Its `type` in a spec."""
    source: str
    """The module that defines it."""
    version: str | None
    hash: str
    """The SHA-256 of its package's source. The same hash means the same code."""

    @property
    def title(self) -> str:
        return f"the {self.role} {self.name!r} from {self.source}"

    @property
    def short_hash(self) -> str:
        return self.hash[:12]

    @property
    def edition(self) -> str:
        return f"version {self.version}, " * bool(self.version) + f"hash {self.short_hash}"

    def is_same_code(self, other: "Plugin") -> bool:
        return (self.role, self.name, self.hash) == (other.role, other.name, other.hash)


class InstalledPlugin(Plugin):
    settings: dict[str, Any]
    """The JSON Schema of each."""
    description: str = ""
    """The first paragraph of its docstring."""


class Plugins(Resource):
    items: list[InstalledPlugin]
    failures: list[str]
    """The error of each module that failed to import."""


class ExperimentProgress(Resource):
    """The experiment's runs by state."""

    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    fraction: float
    """The share of the work that is done, from 0 to 1."""
    seconds_left: float | None = None


class Behind(Resource):
    """What an experiment with no slot waits behind, while all the workers that fit are busy."""

    running: list[str]
    """The ids of the experiments that hold those workers, from the one with the most, up to 10."""
    queued: int
    """How many of its owner's own experiments come before it, counted up to 1,000."""


class Experiment(Resource):
    id: str
    name: str | None
    owner: str = ADMIN
    tags: list[str] = []
    notes: str = ""
    priority: int = 0
    """Of one person's experiments, those with the highest go first."""
    kind: str
    state: State
    """`failed` once every run has ended and at least one failed. The others' results stand."""
    spec: dict[str, Any]
    """With every default filled in and the data pinned. It can be submitted again as it is."""
    written_spec: str | None = None
    """The spec's text as it was submitted. Null if an earlier release stored it."""
    origin: dict[str, str] | None = None
    """Where an imported experiment came from."""
    plugins: list[Plugin] = []
    """Those that its runs use. One that was changed before a retry may be there twice."""
    progress: ExperimentProgress
    waiting: str | None = None
    """What holds the runs up: other work, no fitting worker, or a part that is out of use."""
    behind: Behind | None = None
    """Set if `waiting` is only a matter of its turn."""
    error: str | None = None
    """The error of the first run that failed."""
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    seconds: float = 0
    """How long it has held a worker. Time in the queue, paused or before a retry is left out."""


def _one_line(text: str) -> str:
    if any(ord(character) < 32 or ord(character) == 127 for character in text):
        raise ValueError("must not hold control characters")
    if not any(c.isprintable() and not c.isspace() for c in text):
        raise ValueError("must not be blank")
    return text.strip()


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


Tag = Annotated[str, Field(max_length=100), AfterValidator(_one_line)]


class Changes(Resource):
    """What to change of an experiment. A field that is left out stays as it is."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=False)

    name: Annotated[str, Field(max_length=200), AfterValidator(_one_line)] | None = None
    """Null takes the name away."""
    tags: Annotated[list[Tag], Field(max_length=100)] = []
    """These replace all its tags."""
    notes: Annotated[str, Field(max_length=20_000), AfterValidator(_without_nul)] = ""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0


class LogEntry(Resource):
    position: int
    """It grows with each entry. Send it as `after` to get those that follow."""
    time: datetime
    source: Literal["ftml", "output"]
    """`output` is what the computing process printed, a plug-in's prints among it."""
    batch: int | None
    text: str
    """One or more whole lines."""


class Log(Page[LogEntry]):
    dropped: bool
    """Entries before these were dropped, to keep the log within its size."""
    state: State
    """The experiment's. Once it has ended, the last page is the whole rest of the log."""


class Storage(Resource):
    """The bytes that an experiment takes. Its data set is not counted."""

    experiment_id: str
    name: str | None
    owner: str
    models: int
    checkpoints: int
    curves: int
    """These and the log are in the database. Models and checkpoints are in the store."""
    logs: int
    total: int


class Run(Resource):
    id: int
    experiment_id: str
    method: str
    point: dict[str, Any]
    seed: int
    state: State
    metrics: dict[str, float]
    notes: list[str]
    error: str | None
    has_model: bool
    device: str | None
    hardware: str | None = None
    resolved: dict[str, Any] | None = None
    """What each setting that the spec left open came to, by dotted path."""
    versions: dict[str, str]
    plugins: list[Plugin] = []
    data_hash: str | None
    started_at: datetime | None
    finished_at: datetime | None


class Trial(Resource):
    """One try of a method's settings, scored on validation tasks."""

    method: str
    point: dict[str, Any]
    number: int
    """From 0, for each method at each point."""
    settings: dict[str, Any]
    """A value for each setting that has a range."""
    metric: str
    value: float | None
    """The mean over the trial's seeds. Null unless it succeeded."""
    steps: list[float]
    """Its scores on the way. A pruned trial was stopped at the last."""
    state: Literal["running", "unfinished", "succeeded", "pruned", "failed"]
    """`unfinished` is one that was begun, in an experiment that is not running."""
    error: str | None
    chosen: bool
    """Whether the method's runs have these settings."""
    notes: list[str]
    """Of the chosen trial, such as that it lies at the edge of a range."""


class Result(Resource):
    """The mean over seeds, with a 95% Student's t interval that is null for one seed."""

    method: str
    point: dict[str, Any]
    metric: str
    n: int
    """The seeds that the mean rests on."""
    failed: int
    """The seeds left out because a run failed."""
    mean: float
    ci_low: float | None
    ci_high: float | None


class Tally(Resource):
    """The runs of one method at one point. Where none succeeded, it has no result."""

    method: str
    point: dict[str, Any]
    total: int
    succeeded: int
    failed: int
    error: str | None
    """The error of the first run that failed."""
    notes: list[str]
    """The first few distinct notes of the runs."""
    split: str | None = None
    """The held-out tasks that the `test_*` metrics were scored on, such as `test` or `dev`."""
    level: bool = True
    """Every method at this point has ended the same seeds."""


class Results(Page[Result]):
    tallies: list[Tally] = []


class Curve(Resource):
    """The mean over seeds at each x. For one seed, the interval's entries are null."""

    method: str
    point: dict[str, Any]
    metric: str
    n: int
    failed: int
    partial: bool
    """No seed has finished, so this is the stretch that all the started seeds have reached."""
    x: list[int]
    mean: list[float]
    ci_low: list[float | None]
    ci_high: list[float | None]


class DatasetVersion(Resource):
    hash: str
    size: int
    rows: int
    created_at: datetime


class Dataset(Resource):
    name: str
    owner: str = ADMIN
    hash: str
    """The SHA-256 of the stored file."""
    size: int
    """The stored file's length in bytes."""
    info: DatasetInfo
    created_at: datetime
    earlier_hashes: list[str] = []
    """What the name held before, newest first. A spec can still pin these with `data.hash`."""
    versions: list[DatasetVersion] = []
    """All that the name has held, newest first."""


class Worker(Resource):
    id: str
    host: str
    pid: int
    device: str
    state: Literal["starting", "idle", "busy"]
    experiment_id: str | None
    trouble: str | None = None
    """What the worker is waiting out, such as a store that is full."""
    versions: dict[str, str]
    plugins: list[Plugin] = []
    plugin_failures: list[str] = []
    """The error of each module that it failed to import."""
    started_at: datetime
    seen_at: datetime


class Queue(Resource):
    """The batches that wait for a worker, by the device that their specs ask for."""

    device: str
    batches: int
    runs: int
    oldest_seconds: float


class Workers(Page[Worker]):
    queues: list[Queue] = []


class Health(Resource):
    status: Literal["ok"] = "ok"
    version: str


class Readiness(Resource):
    ready: bool
    checks: dict[str, str]
    """`ok` or what is wrong, for `database`, `broker` and `store`."""
    workers: int


class FieldError(Resource):
    field: str
    """A dotted path, or empty for the whole input."""
    cause: str
    line: int | None = None
    """Its line in the text of a spec, from 1."""


class Problem(Resource):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []
