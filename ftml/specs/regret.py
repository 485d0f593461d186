"""`kind: regret`: online convex meta-learning on a table or on generated tasks."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ftml.errors import InputError
from ftml.specs.base import BaseSpec, DataSource, Method, Methods, Positive, Section, Text

MAX_TASKS = 1_000_000
MAX_FEATURES = 10_000
MAX_CLASSES = 1_000
MAX_SAMPLES = 1_000_000

LossName = Literal["logistic", "ova_logistic", "squared", "hinge", "absolute", "linear"]
LearnerName = Literal["ogd", "omd", "ftrl"]
Adaptation = Literal["mean", "last", "regularised"]
CLASSIFICATION_LOSSES = ("logistic", "ova_logistic", "hinge")


class Synthetic(Section):
    tasks: Annotated[int, Field(ge=1, le=MAX_TASKS)] = 500
    features: Annotated[int, Field(ge=1, le=MAX_FEATURES)] = 50
    classes: Annotated[int, Field(ge=2, le=MAX_CLASSES)] = 4
    """Read by the classification losses only."""
    diameter: Annotated[float, Field(ge=0, le=1e12)] = 0.2
    """D*: the diameter of the set that holds the tasks' parameters."""
    noise: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    """The standard deviation of noise added to each row's scores."""


class Adversary(Section):
    tasks: Annotated[int, Field(ge=1, le=MAX_TASKS)] = 200
    features: Annotated[int, Field(ge=3, le=MAX_FEATURES)] = 10
    diameter: Positive = 0.2


class RegretData(DataSource):
    """Exactly one of `dataset`, `synthetic` and `adversary`."""

    task_column: Text | None = None
    target_column: Text | None = None
    drop_columns: Annotated[list[Text], Field(max_length=MAX_FEATURES)] = []
    """Every other column is a feature."""
    missing_targets: Literal["refuse", "drop"] = "refuse"
    synthetic: Synthetic | None = None
    adversary: Adversary | None = None
    samples_per_task: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] | None = None
    """At most this many rows of each task. Default: all of a table's, 16 for generated tasks."""
    shuffle: bool = True
    """The seed orders tasks and rows. False: order of first appearance, and the first rows."""
    scale: Literal["auto", "none"] = "auto"
    """`auto` encodes and scales a table's raw columns, and adds an intercept."""

    @model_validator(mode="before")
    @classmethod
    def _default_samples(cls, value: Any) -> Any:
        if not isinstance(value, dict) or value.get("dataset") is not None:
            return value
        return value | {"samples_per_task": 16} if value.get("samples_per_task") is None else value

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (
            sum(source is not None for source in (self.dataset, self.synthetic, self.adversary))
            != 1
        ):
            raise ValueError("needs exactly one of `dataset`, `synthetic` and `adversary`")
        for key in ("hash", "task_column", "target_column", "drop_columns"):
            if self.dataset is None and getattr(self, key):
                raise InputError(key, "applies only to an uploaded `dataset`")
        return self


class Domain(Section):
    type: Literal["ball", "box", "simplex"] = "ball"
    radius: Positive | None = None
    """A ball's radius, or a box's half-width. Default: from the loss and `data.scale`."""


class Fmrl(Method):
    """Follow-the-Meta-Regularized-Leader: the type names the target that φ follows."""

    type: Literal["fal", "fli_last", "fli_average", "strawman"]
    learner: LearnerName = "ogd"
    guess: Positive = 0.1
    """D_1, the first guess at how far a task's target lies from φ."""
    growth: Annotated[float, Field(ge=1, le=1e3)] = 2.0
    """The guess is multiplied by this whenever it proves too small."""


class Baseline(Method):
    """A fixed φ and guess: the domain's centre, or the best in hindsight."""

    type: Literal["single_task", "omniscient"]
    learner: LearnerName = "ogd"


class ConvexMaml(Method):
    """First-order MAML: one step on half of a task's rows, and a meta-step on the other half."""

    type: Literal["maml"]
    inner_lr: Positive = 1.0
    meta_lr: Positive = 0.1


RegretMethod = Fmrl | Baseline | ConvexMaml


class Evaluate(Section):
    """Hold tasks out, adapt on `shots` rows of each, and score on the rest."""

    test_tasks: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of tasks held out, where the data set has no splits of its own."""
    split: Literal["test", "dev"] = "test"
    """The tasks to score on, where it has."""
    shots: Annotated[int, Field(ge=0, le=MAX_SAMPLES)] = 5
    adapt: Adaptation = "mean"
    """The learner's mean or last iterate, or the minimiser of ‖θ − φ‖²/2η + Σℓ."""
    state: Literal["final", "drawn"] = "final"
    """Start from the last (φ, η), or from that of a uniformly drawn task as Theorem 3 does."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """Theorem 3's bound holds with probability 1 − delta."""


class RegretSpec(BaseSpec):
    kind: Literal["regret"]
    data: RegretData
    methods: Methods[RegretMethod]
    loss: LossName | None = None
    """Required for a table. Default for synthetic tasks: `logistic`."""
    domain: Domain = Domain()
    lipschitz: Positive | None = None
    """G. Default: derived from the data, the loss and the domain."""
    evaluate: Evaluate | None = None
    quadratic_growth: bool = False
    """Also measure the growth condition of Theorem 2."""
    precision: Literal["auto", "float64"] = "auto"
    """`auto` computes in float32 where the losses are small enough to lose no stated digit."""
