"""`kind: regret`: online convex meta-learning on a table or on generated tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ftml.components import Positive, Section, Text
from ftml.convex import Generator, Geometry, Kinked, Loss, MetaLearner, Method
from ftml.convex.geometries import Ball, Simplex
from ftml.convex.losses import Linear
from ftml.convex.methods.baselines import Frozen
from ftml.convex.problem import Adaptation
from ftml.convex.tasks.generators import MAX_FEATURES, MAX_TASKS
from ftml.errors import InputError
from ftml.registry import OneOf
from ftml.specs.base import MAX_METHODS, BaseSpec, DataSource

MAX_SAMPLES = 1_000_000


class Adversary(Section):
    """Tasks chosen against each play, which force the regret of Theorem 1's lower bound."""

    tasks: Annotated[int, Field(ge=1, le=MAX_TASKS)] = 200
    features: Annotated[int, Field(ge=3, le=MAX_FEATURES)] = 10
    diameter: Positive = 0.2


class TableData(DataSource):
    """How a table's rows make tasks."""

    task_column: Text | None = None
    target_column: Text | None = None
    split_column: Text | None = None
    """Says of each task whether it is for `train`, `validation` or `test`."""
    order_column: Text | None = None
    """Numbers or dates that put a task's rows in order. It is a feature too, unless dropped."""
    weight_column: Text | None = None
    """Positive numbers: a row of weight 2 is as precise as the mean of two rows."""
    group_columns: Annotated[list[Text], Field(max_length=4)] = []
    """Groups above the task, such as the school of a class."""
    drop_columns: Annotated[list[Text], Field(max_length=MAX_FEATURES)] = []
    """Every other column is a feature."""
    missing_targets: Literal["refuse", "drop"] = "refuse"
    samples_per_task: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] | None = None
    """At most this many rows of each task. Default: all of a table's, 16 for generated tasks."""
    shuffle: bool = True
    """The seed orders tasks and rows. False: the table's order, and each task's first rows."""
    scale: Literal["auto", "none"] = "auto"
    """`auto` encodes and scales a table's raw columns, and adds an intercept."""


class RegretData(TableData):
    """Exactly one of `dataset`, `synthetic` and `adversary`."""

    synthetic: Annotated[Generator, OneOf("generator", default="planted")] | None = None
    adversary: Adversary | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_samples(cls, value: Any) -> Any:
        if not isinstance(value, dict) or value.get("dataset") is not None:
            return value
        return value | {"samples_per_task": 16} if value.get("samples_per_task") is None else value

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = self.dataset, self.synthetic, self.adversary
        if sum(source is not None for source in sources) != 1:
            raise ValueError(
                "needs exactly one of `dataset`, `synthetic` and `adversary`; `{}` gives defaults"
            )
        for key, value in self:
            if self.dataset is None and value and key.endswith(("hash", "_column", "_columns")):
                raise InputError(key, "applies only to an uploaded `dataset`")
        return self


class Evaluate(Section):
    """Hold tasks out, adapt on `shots` rows of each, and score on the rest."""

    test_tasks: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of tasks held out, where the data set has no splits of its own."""
    split: Literal["test", "validation", "dev"] = "test"
    """The tasks to score on, where it has or the spec has `tune`. `dev` is `validation`."""
    shots: Annotated[int, Field(ge=0, le=MAX_SAMPLES)] | None = 5
    """Null: as many as a training task has, `data.samples_per_task`."""
    adapt: Adaptation = "mean"
    """The learner's mean or last iterate, or the minimiser of ‖θ − φ‖²/2η + Σℓ."""
    state: Literal["final", "drawn"] = "final"
    """Start from the last (φ, η), or from that of a uniformly drawn task as Theorem 3 does."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """Theorem 3's bound holds with probability 1 − delta."""
    refit: bool = False
    """After scoring, fit `auto`'s saved model of a table again, on the held-out tasks too."""


class RegretSpec(BaseSpec):
    """An experiment that measures methods' regret on a sequence of convex tasks."""

    tune_defaults = {"seeds": 8, "at_once": 8}

    kind: Literal["regret"]
    data: RegretData
    methods: Annotated[
        list[Annotated[Method, OneOf("method")]], Field(min_length=1, max_length=MAX_METHODS)
    ]
    loss: Annotated[Loss, OneOf("loss", brief=True)] | None = None
    """Required for a table. Default for synthetic tasks: `logistic`."""
    domain: Annotated[Geometry, OneOf("geometry", default="ball")] = Ball(type="ball")
    lipschitz: Positive | None = None
    """G. Default: derived from the data, the loss and the domain."""
    evaluate: Evaluate | None = None
    quadratic_growth: bool = False
    """Also measure the growth condition of Theorem 2."""
    precision: Literal["auto", "float64"] = "auto"
    """`auto` computes in float32 where the losses are small enough to lose no stated digit."""

    @model_validator(mode="before")
    @classmethod
    def _defaults_from_the_data(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(data := value.get("data"), dict):
            return value
        value, domain = dict(value), value.get("domain", {})
        if not isinstance(domain := {"type": domain} if isinstance(domain, str) else domain, dict):
            return value
        # A default waits for the sweep where that changes what it depends on.
        swept = value["sweep"].keys() if isinstance(value.get("sweep"), dict) else set()
        unset = value.get("loss") is None and not swept & {"domain", "domain.type"}
        if data.get("synthetic") is not None and unset:
            value["loss"] = "linear" if domain.get("type") == "simplex" else "logistic"
        if data.get("adversary") is not None and value.get("lipschitz") is None:
            value["lipschitz"] = 1.0
        scaled = data.get("dataset") is not None and data.get("scale") != "none"
        if not scaled and domain.get("radius") is None and "data.scale" not in swept:
            value["domain"] = domain | {"radius": 1.0}
        return value

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        for refused, field, cause in self._conflicts():
            if refused:
                raise InputError(field, cause)
        adapt = self.evaluate.adapt if self.evaluate else None
        if self.data.synthetic and self.loss:
            with _within("data.synthetic"):
                self.data.synthetic.check(self.loss, self.domain)
        for index, method in enumerate(self.methods):
            with _within(f"methods.{index}"):
                method.check(self.loss, self.domain)
            if adapt == "regularised" and not method.regularises:
                cause = f"`regularised` needs a scalar rate, which {method.label!r} does not have"
                raise InputError("evaluate.adapt", cause)
        return self

    def _conflicts(self) -> Iterator[tuple[object, str, str]]:
        """Each way in which settings can contradict one another: whether they do, where and why."""
        data, loss, domain, evaluate = self.data, self.loss, self.domain, self.evaluate
        ball, simplex = isinstance(domain, Ball), isinstance(domain, Simplex)
        others = [m.type for m in self.methods if not isinstance(m, MetaLearner | Frozen)]
        yield data.dataset and loss is None, "loss", "is required for a table"
        yield data.dataset and isinstance(loss, Linear), "loss", "`linear` needs synthetic tasks"
        cause = f"a simplex cannot hold `{loss and loss.type}`'s classes"
        yield simplex and self.classifies, "domain", cause
        yield simplex and self.scaled, "data.scale", "must be `none`: a simplex mixes raw columns"
        yield simplex and domain.radius not in (1, None), "domain.radius", "a simplex has none"
        cause = f"a loss with kinks needs a geometry with a `barrier`, which `{domain.type}` lacks"
        yield isinstance(loss, Kinked) and type(domain).barrier is Geometry.barrier, "domain", cause
        yield (
            self.quadratic_growth
            and not (ball and loss and loss.least_curvature(np.ones(1)) is not None),
            "quadratic_growth",
            "is measured on a ball, for `logistic`, `ova_logistic` and `squared`",
        )
        if data.adversary:
            widest = 2 * (domain.radius or 1)
            cause = f"must be at most {widest:g}, to fit in the domain"
            yield data.adversary.diameter > widest, "data.adversary.diameter", cause
            yield loss, "loss", "the adversary brings its own loss; leave this out"
            yield not ball, "domain.type", "the adversary plays on a ball"
            yield evaluate, "evaluate", "the adversary's tasks have no rows to hold out"
            yield self.tune, "tune", "the adversary has no validation tasks; use `sweep`"
            yield others, "methods", f"the adversary plays the paper's methods, not {others}"
        if evaluate:
            unknown = evaluate.shots is None and data.samples_per_task is None
            yield unknown, "evaluate.shots", "can be null only where `data.samples_per_task` is set"
            cause = "synthetic tasks have no splits of their own"
            validates = evaluate.split != "test"
            yield data.synthetic and validates and not self.tune, "evaluate.split", cause
            few = data.synthetic and data.synthetic.tasks < 2
            yield few, "data.synthetic.tasks", "must be at least 2 to hold one out"
            cause = f"`drawn` applies to the paper's methods, not to {others}"
            yield evaluate.state == "drawn" and others, "evaluate.state", cause

    @property
    def shots(self) -> int:
        """The rows of each held-out task to adapt on."""
        shots = self.evaluate.shots if self.evaluate else 0
        return (self.data.samples_per_task or 0) if shots is None else shots

    @property
    def sealed(self) -> bool:
        """Whether all seeds have the same training, validation and test tasks."""
        return self.tune is not None or self.data.split_column is not None

    @property
    def holds_out(self) -> bool:
        return self.sealed or self.evaluate is not None

    @property
    def scored_on(self) -> Literal["test", "dev"]:
        validates = self.is_trial or (self.evaluate and self.evaluate.split != "test")
        return "dev" if validates else "test"

    @property
    def criteria(self) -> tuple[str, ...]:
        """The final metrics that a trial may be scored by, the default first."""
        if self.evaluate is None:
            return ("test_regret",)
        merit = "test_accuracy" if self.classifies else "test_rmse"
        return (merit, "test_loss", "test_risk")[isinstance(self.loss, Linear) :]

    @property
    def classifies(self) -> bool:
        return bool(self.loss and self.loss.classifies)

    @property
    def counts(self) -> bool:
        return bool(self.loss and self.loss.counts)

    @property
    def shuffles_tasks(self) -> bool:
        return self.data.shuffle and not (self.data.synthetic and self.data.synthetic.ordered)

    @property
    def shuffles_rows(self) -> bool:
        return self.data.shuffle and self.data.order_column is None

    @property
    def scaled(self) -> bool:
        return self.data.dataset is not None and self.data.scale == "auto"


@contextmanager
def _within(path: str) -> Iterator[None]:
    """A component names its own fields. This says where in the spec the component is."""
    try:
        yield
    except InputError as error:
        field, cause = error.faults[0]
        raise InputError(f"{path}.{field}".rstrip("."), cause) from None
