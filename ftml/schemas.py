"""The objects that the HTTP API sends and receives, shared by the server and the client.

The docstrings of the classes and their fields become the descriptions in `/openapi.json`.
"""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ftml.data.datasets import DatasetInfo
from ftml.field_docs import describe_fields

State = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
FINISHED: tuple[State, ...] = ("succeeded", "failed", "cancelled")
Role = Literal["read", "write", "admin"]
# The user name of whoever holds the server's own token.
ADMIN = "admin"

Item = TypeVar("Item")


class Resource(BaseModel):
    """The base class of every object in the API."""

    model_config = ConfigDict(json_schema_extra=describe_fields, defer_build=True)


class Page(Resource, Generic[Item]):
    """One page of a list."""

    items: list[Item]
    next_cursor: str | None = None
    """Send this as `cursor` to get the next page. It is null on the last page."""


class Person(Resource):
    """A user of the server, who is identified by a token."""

    name: str
    role: Role
    """`read` can see everything. `write` can also add experiments and data sets, and change the
    user's own. `admin` can also change anyone's, and manage tokens."""
    created_at: datetime | None = None
    """When the token was created. It is null for the server's own token."""


class NewPerson(Person):
    """A user who has just been added, with their token."""

    token: str
    """The new token. The server stores only its hash, so it cannot be shown again."""


class Plugin(Resource):
    """A method, loss, geometry, generator or network that is not built in."""

    model_config = ConfigDict(frozen=True)

    role: str
    """What it is, such as `method` or `loss`."""
    name: str
    """The `type` by which a spec refers to it."""
    source: str
    """The module that defines it."""
    version: str | None
    hash: str
    """The SHA-256 of its package's source. Two plug-ins with the same hash have the same code."""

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
    """A plug-in that the server has loaded."""

    settings: dict[str, Any]
    """The JSON Schema of each of its settings, by name."""
    description: str = ""
    """The first paragraph of its docstring."""


class Plugins(Resource):
    """The server's plug-ins, and the errors of any that it could not load."""

    items: list[InstalledPlugin]
    failures: list[str]
    """The error of each module that could not be imported."""


class ExperimentProgress(Resource):
    """How many of an experiment's runs are in each state, and how much work remains."""

    total: int
    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    trials: int = 0
    """How many tuning trials there are in all. A tuned method's runs wait for its trials."""
    trials_done: int = 0
    fraction: float
    """The fraction of the work that is done, from 0 to 1."""
    seconds_left: float | None = None
    """An estimate of the remaining time, or null if there is none."""


class Behind(Resource):
    """The work that is ahead of an experiment, while every suitable worker is busy."""

    running: list[str]
    """The ids of up to 10 experiments that occupy those workers, those with the most first."""
    queued: int
    """How many of the owner's other experiments are ahead in the queue, counted up to 1,000."""


class Experiment(Resource):
    """A submitted spec, with its state and progress."""

    id: str
    name: str | None
    owner: str = ADMIN
    tags: list[str] = []
    notes: str = ""
    priority: int = 0
    """Among one user's experiments, those with the highest priority run first."""
    kind: str
    state: State
    """`failed` means that all runs have ended and at least one failed. The results of the other
    runs remain available."""
    spec: dict[str, Any]
    """The spec with its defaults and its data's hash filled in. It can be submitted as it is."""
    written_spec: str | None = None
    """The spec's text as it was submitted. It is null if an earlier version of ftml stored it."""
    origin: dict[str, str] | None = None
    """Where an imported experiment came from."""
    plugins: list[Plugin] = []
    """The plug-ins that its runs use. One whose code changed before a retry can appear twice."""
    progress: ExperimentProgress
    waiting: str | None = None
    """Why the runs are held up, such as other work, no suitable worker or a full store."""
    behind: Behind | None = None
    """The work that is ahead of it. It is set only if the experiment is just waiting its turn."""
    error: str | None = None
    """The error of the first run that failed."""
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    seconds: float = 0
    """How long it has had a worker. Time spent queued, paused or awaiting a retry is excluded."""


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
    """Changes to an experiment. A field that is left out keeps its value."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=False)

    name: Annotated[str, Field(max_length=200), AfterValidator(_one_line)] | None = None
    """The new name. Send null to remove the name."""
    tags: Annotated[list[Tag], Field(max_length=100)] = []
    """The new tags, which replace all the existing ones."""
    notes: Annotated[str, Field(max_length=20_000), AfterValidator(_without_nul)] = ""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0


class LogEntry(Resource):
    """An entry in an experiment's log."""

    position: int
    """A number that increases with each entry. Send it as `after` to get the later entries."""
    time: datetime
    source: Literal["ftml", "output"]
    """`ftml` marks the service's own events, and `output` what the computation printed."""
    batch: int | None
    """The id of the batch that the entry concerns, if any."""
    text: str
    """One or more whole lines."""


class Log(Page[LogEntry]):
    """One page of an experiment's log, oldest entry first."""

    dropped: bool
    """Whether entries before these were discarded to keep the log within its size limit."""
    state: State
    """The experiment's state. Once it has ended, the last page completes the log."""


class Storage(Resource):
    """The disk space that an experiment uses, in bytes, not counting its data set.

    Models and checkpoints are in the store. Curves and logs are in the database.
    """

    experiment_id: str
    name: str | None
    owner: str
    models: int
    checkpoints: int
    curves: int
    logs: int
    total: int


class Run(Resource):
    """One method, at one sweep point, with one seed."""

    id: int
    experiment_id: str
    method: str
    """The method's label."""
    point: dict[str, Any]
    """The value of each swept setting, by its dotted path."""
    seed: int
    state: State
    metrics: dict[str, float]
    """The final metrics, by name."""
    notes: list[str]
    """Remarks that help to interpret the metrics, such as that a bound does not apply."""
    error: str | None
    has_model: bool
    device: str | None
    hardware: str | None = None
    """The model of the CPU or GPU on which the run finished."""
    resolved: dict[str, Any] | None = None
    """The value chosen for each setting that the spec left open, by its dotted path."""
    versions: dict[str, str]
    plugins: list[Plugin] = []
    data_hash: str | None
    """The content hash of the data set, or null for generated tasks."""
    started_at: datetime | None
    finished_at: datetime | None


class Trial(Resource):
    """One candidate for a tuned method's settings, with its score on the validation tasks."""

    method: str
    point: dict[str, Any]
    number: int
    """The trial's number, counted from 0 for each method at each sweep point."""
    settings: dict[str, Any]
    """The value that it tried for each setting that has a range."""
    metric: str
    value: float | None
    """The mean of the metric over the trial's seeds. It is null unless the trial succeeded."""
    steps: list[float]
    """Its intermediate scores. A pruned trial was stopped after the last of them."""
    state: Literal["running", "unfinished", "succeeded", "pruned", "failed"]
    """`unfinished` means that the trial was started, but its experiment is not running."""
    error: str | None
    chosen: bool
    """Whether the method's final runs use these settings."""
    notes: list[str]
    """Remarks on the chosen trial, such as that a value lies at the edge of its range."""


class Result(Resource):
    """The mean over seeds of one final metric, for one method at one sweep point.

    `ci_low` and `ci_high` give a 95% Student's t interval. They are null for a single seed, and
    when every seed gives the same result.
    """

    method: str
    point: dict[str, Any]
    metric: str
    n: int
    """The number of seeds in the mean."""
    failed: int
    """The number of seeds that were left out because a run failed."""
    mean: float
    ci_low: float | None
    ci_high: float | None


class Tally(Resource):
    """A count of one method's runs at one sweep point, given even if none of them succeeded."""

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
    """Whether all methods at this sweep point have finished the same seeds."""


class Results(Page[Result]):
    """One page of an experiment's results, with counts of its runs."""

    tallies: list[Tally] = []


class Curve(Resource):
    """The mean over seeds of one curve at each `x`, for one method at one sweep point.

    `ci_low` and `ci_high` give a 95% interval. For a single seed, their entries are null.
    """

    method: str
    point: dict[str, Any]
    metric: str
    n: int
    failed: int
    partial: bool
    """True while no seed has finished. The curve then ends where the slowest started seed is."""
    x: list[int]
    mean: list[float]
    ci_low: list[float | None]
    ci_high: list[float | None]


class DatasetVersion(Resource):
    """One upload of a data set."""

    hash: str
    size: int
    rows: int
    created_at: datetime


class Dataset(Resource):
    """An uploaded table or set of images."""

    name: str
    owner: str = ADMIN
    hash: str
    """The SHA-256 of the stored file."""
    size: int
    """The size of the stored file in bytes."""
    info: DatasetInfo
    created_at: datetime
    earlier_hashes: list[str] = []
    """The hashes of earlier versions, newest first. A spec can choose one with `data.hash`."""
    versions: list[DatasetVersion] = []
    """Every version that was uploaded under this name, newest first."""


class Worker(Resource):
    """A running worker process."""

    id: str
    host: str
    pid: int
    device: str
    state: Literal["starting", "idle", "busy"]
    experiment_id: str | None
    trouble: str | None = None
    """A problem that is stopping the worker until someone fixes it, such as a full store."""
    versions: dict[str, str]
    plugins: list[Plugin] = []
    plugin_failures: list[str] = []
    """The error of each plug-in module that it could not import."""
    started_at: datetime
    seen_at: datetime


class Queue(Resource):
    """The batches that are waiting for a worker and whose specs ask for this `device`."""

    device: str
    batches: int
    runs: int
    oldest_seconds: float
    """How long the oldest of these batches has waited."""


class Workers(Page[Worker]):
    """The running workers, and the work that is queued for them."""

    queues: list[Queue] = []


class Health(Resource):
    """The response of an API process that is up."""

    status: Literal["ok"] = "ok"
    version: str


class Readiness(Resource):
    """Whether the database, the broker and the store are all usable."""

    ready: bool
    checks: dict[str, str]
    """For each of `database`, `broker` and `store`, either `ok` or what is wrong."""
    workers: int
    """The number of running workers."""


class FieldError(Resource):
    """One thing that is wrong with a request."""

    field: str
    """The dotted path of the field. It is empty if the error concerns the whole input."""
    cause: str
    line: int | None = None
    """For an error in a spec, its line number, counted from 1."""


class ProblemDetails(Resource):
    """The body of an error response, as an RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []
