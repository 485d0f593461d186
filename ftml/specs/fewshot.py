"""`kind: fewshot`: meta-training a deep network on pictures, sinusoids or a table."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from ftml.components import Section, Text
from ftml.errors import InputError
from ftml.fewshot import Method, Network
from ftml.fewshot.method import Batch, Iterations, Kind, Shots, TestSteps, Ways
from ftml.fewshot.networks.convolutional import Convolutional
from ftml.fewshot.networks.resnet import ResNet12
from ftml.registry import OneOf
from ftml.specs.base import MAX_METHODS, BaseSpec, DataSource
from ftml.specs.regret import RegretSpec, TableData

Precision = Literal["auto", "bfloat16", "float32", "float64"]

SHOTS = {"sinusoid": 10, "table": 5}
SINUSOID_QUERIES = 100


def _ascending(ends: list[float]) -> list[float]:
    if ends[0] > ends[1]:
        raise ValueError("must be [least, greatest]")
    return ends


Ends = Annotated[
    list[Annotated[float, Field(ge=-1e6, le=1e6)]],
    Field(min_length=2, max_length=2),
    AfterValidator(_ascending),
]


class Sinusoid(Section):
    """y = amplitude · sin(frequency · x − phase). Each is drawn uniformly between two ends."""

    amplitude: Ends = [0.1, 5.0]
    frequency: Ends = [1.0, 1.0]
    phase: Ends = [0.0, math.pi]
    x: Ends = [-5.0, 5.0]


def _kind(data: dict[str, Any]) -> Kind:
    if data.get("sinusoid") is not None:
        return "sinusoid"
    return "table" if data.get("task_column") or data.get("target_column") else "pictures"


class FewshotData(TableData):
    """Exactly one of `dataset` and `sinusoid`. With a `task_column`, the data set is a table."""

    sinusoid: Sinusoid | None = None
    ways: Ways = 5
    """Classes in an episode of pictures."""
    shots: Annotated[int, Field(ge=0, le=1_000)] = 1
    """Labelled examples in a test episode: 1 picture of each class, 5 rows, or 10 points."""
    rotations: bool | None = None
    """Quarter turns of a training class are new classes. Default: for Omniglot only."""
    small_classes: Literal["refuse", "drop"] = "refuse"
    """What to do with a class that has fewer pictures than an episode takes."""

    @property
    def kind(self) -> Kind:
        return _kind(vars(self))

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.dataset is None) == (self.sinusoid is None):
            raise ValueError("needs exactly one of `dataset` and `sinusoid`; `{}` gives defaults")
        if self.kind != "pictures":
            _unused(self, ("ways", "rotations", "small_classes"), "applies only to pictures")
        if self.kind != "table":
            names = [name for name in TableData.model_fields if name not in DataSource.model_fields]
            _unused(self, names, "applies only to a table, with `task_column` and `target_column`")
            if not self.shots:
                raise InputError("shots", "must be at least 1, except for a table")
        if self.sinusoid:
            _unused(self, ["hash"], "applies only to an uploaded `dataset`")
        cause = "is not used by deep methods; put it in `drop_columns`"
        _unused(self, ("weight_column", "group_columns"), cause)
        return self


class FewshotEvaluate(Section):
    episodes: Annotated[int, Field(ge=0, le=1_000_000)] = 300
    """Test episodes; a table has one for each held-out task. With 0 a run skips the test."""
    queries: Shots = 1
    """Examples to predict in an episode: 1 picture of each class, or 100 points of a sinusoid."""
    steps: TestSteps | None = None
    """Adaptation steps. Each method has a default."""
    batch: Batch | None = None
    """Default: the method's `inner_batch`, at most the support set; or else all of that set."""
    transductive: bool = False
    """Normalise all of an episode's queries together, so that they inform each other."""
    every: Iterations | None = None
    """Meta-iterations between validations. Default: a tenth of the run, at least 100."""
    validation_episodes: Annotated[int, Field(ge=0, le=1_000_000)] = 25
    split: Literal["test", "validation", "dev"] = "test"
    """The classes or tasks of the test episodes. `dev` is `validation`."""
    test_tasks: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of a table's tasks held out, where it has no splits of its own."""
    dataset: Text | None = None
    """Another uploaded set of pictures, whose classes are the test classes."""
    hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """Its content hash, pinned at submission."""


class FewshotSpec(BaseSpec):
    kind: Literal["fewshot"]
    data: FewshotData
    methods: Annotated[
        list[Annotated[Method, OneOf("deep method")]], Field(min_length=1, max_length=MAX_METHODS)
    ]
    network: Annotated[Network, OneOf("network", default="auto")] = Convolutional(type="auto")
    """Default: for pictures `auto`, or `pooled` if a method is `protonet`; else `mlp`."""
    loss: Literal["squared", "logistic"] | None = None
    """For a table: `squared`, the default, to predict numbers, or `logistic` for classes."""
    evaluate: FewshotEvaluate = FewshotEvaluate()
    precision: Precision = "auto"
    """Of the convolutions. `auto` is `bfloat16` where that is faster, else `float32`."""
    compile: bool | Literal["auto"] = "auto"
    """On a CPU, turn each meta-iteration into machine code. `auto` does where that saves time."""
    cuda_graphs: bool = True
    """On a GPU, replay each meta-iteration as a CUDA graph. The results are the same without."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_from_the_data(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(data := value.get("data"), dict):
            return value
        kind, value, network = _kind(data), dict(value), value.get("network", {})
        methods = value["methods"] if isinstance(value.get("methods"), list) else []
        names = [method.get("type") if isinstance(method, dict) else method for method in methods]
        if kind == "pictures" and "protonet" in names and isinstance(network, dict):
            # Its paper's, on which it learns far sooner. All the methods of a spec share a network.
            value["network"] = network = {"type": "pooled"} | network
        network = {"type": network} if isinstance(network, str) else network
        if isinstance(network, dict) and network.get("type") in (None, "auto"):
            value["network"] = network | {"type": "auto" if kind == "pictures" else "mlp"}
        if kind == "pictures" or not isinstance(evaluate := value.get("evaluate", {}), dict):
            return value
        if kind == "table":
            value["loss"] = value.get("loss") or "squared"
            # As `kind: regret` has it, so that one spec serves both kinds.
            if "shots" in evaluate and data.get("shots", evaluate["shots"]) == evaluate["shots"]:
                evaluate = dict(evaluate)
                data = data | {"shots": evaluate.pop("shots")}
        else:
            evaluate = {"queries": SINUSOID_QUERIES} | evaluate
        return value | {"data": {"shots": SHOTS[kind]} | data, "evaluate": evaluate}

    @field_validator("methods")
    @classmethod
    def _suited_to_the_data(cls, methods: list[Method], info: ValidationInfo) -> list[Method]:
        data = info.data.get("data")
        return [method.suited_to(data.kind) for method in methods] if data else methods

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        kind, evaluate = self.data.kind, self.evaluate
        if kind != "pictures":
            if isinstance(self.network, Convolutional | ResNet12):
                raise InputError("network.type", f"`{self.network.type}` needs pictures; use `mlp`")
            advice = "; put both tables in one, with a `data.split_column`" * (kind == "table")
            _unused(evaluate, ["dataset"], f"applies only to pictures{advice}", "evaluate.")
        if kind == "table":
            cause = "does not apply to a table, whose held-out rows are all predicted, each alone"
            _unused(evaluate, ("queries", "transductive"), cause, "evaluate.")
        else:
            _unused(evaluate, ["test_tasks"], "applies only to a table", "evaluate.")
            if self.loss not in (None, "squared" if kind == "sinusoid" else "logistic"):
                raise InputError("loss", "can be chosen only for a table")
        if evaluate.dataset is None:
            _unused(evaluate, ["hash"], "needs `evaluate.dataset`", "evaluate.")
        if not (evaluate.episodes or evaluate.validation_episodes):
            raise InputError("evaluate.validation_episodes", "cannot be 0 if the test is skipped")
        if self.tune and not evaluate.episodes:
            raise InputError("evaluate.episodes", "cannot be 0 with `tune`: they score its trials")
        return self

    @property
    def criteria(self) -> tuple[str, ...]:
        """The final metrics by which a trial may be scored, the default first."""
        if self.data.kind == "sinusoid":
            return ("test_mse",)
        if self.loss == "squared":
            return "test_rmse", "test_mse"
        return "test_accuracy", "test_loss"

    @property
    def scored_on(self) -> Literal["test", "validation"]:
        return "validation" if self.is_trial or self.evaluate.split != "test" else "test"

    @property
    def episode_seed(self) -> int | None:
        """Where settings are tuned, all runs meet this seed's validation and test episodes."""
        return self.tune.split_seed if self.tune else None

    @property
    def test_data(self) -> DataSource | None:
        """The second data set, if the test has one of its own."""
        name, content = self.evaluate.dataset, self.evaluate.hash
        return None if name is None else DataSource(dataset=name, hash=content)

    def with_test_hash(self, content_hash: str) -> Self:
        evaluate = self.evaluate.model_copy(update={"hash": content_hash})
        return self.model_copy(update={"evaluate": evaluate})

    def as_regret(self, split: str) -> RegretSpec:
        """The convex experiment that holds out the same tasks and rows of the table."""
        evaluate = {"shots": self.data.shots, "test_tasks": self.evaluate.test_tasks}
        document = {
            "kind": "regret",
            "data": self.data.model_dump(mode="json", include=set(TableData.model_fields)),
            "loss": self.loss,
            "methods": ["single_task"],
            "evaluate": evaluate | {"split": split},
            "tune": self.tune and self.tune.model_dump(mode="json") | {"trials": 0},
        }
        return RegretSpec.parse(document)


def _unused(section: Section, names: Any, cause: str, prefix: str = "") -> None:
    """Refuse a setting that would be ignored."""
    for name in names:
        if getattr(section, name) != type(section).model_fields[name].default:
            raise InputError(prefix + name, cause)
