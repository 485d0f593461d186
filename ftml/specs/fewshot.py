"""`kind: fewshot`: meta-training a deep network on a data set of pictures."""

from typing import Annotated, Literal

from pydantic import Field

from ftml.components import Labelled, Positive, Section, Text
from ftml.specs.base import BaseSpec, DataSource, Methods

Shots = Annotated[int, Field(ge=1, le=1_000)]
Steps = Annotated[int, Field(ge=1, le=10_000)]
TestSteps = Annotated[int, Field(ge=0, le=10_000)]
Batch = Annotated[int, Field(ge=2, le=10_000)]
Tasks = Annotated[int, Field(ge=1, le=1_024)]
Iterations = Annotated[int, Field(ge=1, le=10_000_000)]
MetaStep = Annotated[float, Field(ge=0, le=10)]
NetworkName = Literal["strided", "pooled"]
Precision = Literal["auto", "bfloat16", "float32", "float64"]


class FewshotData(DataSource):
    dataset: Text
    ways: Annotated[int, Field(ge=2, le=1_000)] = 5
    shots: Shots = 1
    """Labelled pictures of each class in a test episode."""
    rotations: bool | None = None
    """Quarter turns of a training class are new classes. Default: for Omniglot only."""
    small_classes: Literal["refuse", "drop"] = "refuse"
    """What to do with a class that has fewer pictures than an episode takes."""


class Network(Section):
    type: NetworkName | None = None
    """Stride-2 convolutions, or 2×2 pooling. Default: `strided` up to 32 pixels a side."""
    filters: Annotated[int, Field(ge=1, le=512)] | None = None
    """Default: 64 if `strided`, 32 if `pooled`."""


class DeepMethod(Labelled):
    penalty_eta: Positive | None = None
    """η: add ‖θ − φ‖²/2η to the inner loss, in training and at test."""
    test_steps: TestSteps | None = None
    """Adaptation steps at test, in place of `evaluate.steps`."""


class MinibatchMethod(DeepMethod):
    """Meta-training that moves φ towards the last iterate of minibatch descent on each task."""

    train_shots: Shots | None = None
    """Pictures of each class in a training task. Default: 10 if they exist, at least `shots`."""
    inner_steps: Steps = 5
    inner_batch: Batch = 10
    meta_batch: Tasks = 5
    meta_iterations: Iterations = 1_000


class InterpolatingMethod(MinibatchMethod):
    meta_lr: MetaStep = 1.0
    meta_lr_final: MetaStep = 0.0
    """The meta step falls linearly from `meta_lr` to this."""


class Reptile(InterpolatingMethod):
    type: Literal["reptile"]
    optimiser: Literal["adam", "sgd"] = "adam"
    inner_lr: Positive = 0.001


class Aruba(InterpolatingMethod):
    """Reptile's φ, with a learned rate for each parameter."""

    type: Literal["aruba"]
    inner_lr: Positive = 0.03
    """ε/ζ: every parameter's first rate."""
    zeta: Positive = 10.0
    """ζ: the larger it is, the longer the rates stay near `inner_lr`."""


class DeepFmrl(MinibatchMethod):
    """The last-iterate algorithm: φ is the mean of the last iterates, and η = D/(G√steps)."""

    type: Literal["fmrl"]
    guess: Positive = 10.0
    """D_1, the first guess at how far a task's last iterate lies from φ."""
    growth: Annotated[float, Field(ge=1, le=1e3)] = 2.0
    lipschitz: Positive | None = None
    """G. Default: the largest gradient norm so far."""
    memory: Annotated[int, Field(ge=1, le=10**10)] | None = None
    """Weigh the past as at most this many tasks, so that φ forgets. Default: the plain mean."""


class DeepMaml(DeepMethod):
    type: Literal["maml"]
    first_order: bool = False
    train_shots: Shots | None = None
    """Support pictures of each class in a training task. Default: `shots`."""
    train_queries: Shots | None = None
    """Query pictures of each class in a training task. Default: `shots`."""
    inner_steps: Steps = 1
    inner_lr: Positive = 0.4
    meta_batch: Tasks = 32
    meta_iterations: Iterations = 1_000
    meta_lr: Positive = 0.001
    """The rate of the outer Adam."""


class Scratch(DeepMethod):
    """No meta-training: each test episode is learned from a random network."""

    type: Literal["scratch"]
    optimiser: Literal["adam", "sgd"] = "adam"
    inner_lr: Positive = 0.001


FewshotMethod = Reptile | DeepMaml | DeepFmrl | Aruba | Scratch


class FewshotEvaluate(Section):
    episodes: Annotated[int, Field(ge=1, le=1_000_000)] = 300
    queries: Shots = 1
    """Pictures of each class to predict in an episode."""
    steps: TestSteps | None = None
    """Adaptation steps. Default: 50; for `maml`, its `inner_steps` but at least 3."""
    batch: Batch | None = None
    """Default: the method's `inner_batch`, at most the support set; for `maml`, all of it."""
    transductive: bool = False
    """Normalise all of an episode's queries together, so that they inform each other."""
    every: Iterations | None = None
    """Meta-iterations between validations. Default: a tenth of the run, at least 100."""
    validation_episodes: Annotated[int, Field(ge=0, le=1_000_000)] = 25


class FewshotSpec(BaseSpec):
    kind: Literal["fewshot"]
    data: FewshotData
    methods: Methods[FewshotMethod]
    network: Network = Network()
    evaluate: FewshotEvaluate = FewshotEvaluate()
    precision: Precision = "auto"
    """Of the convolutions. `auto` is `bfloat16` on a device that has it, else `float32`."""
    cuda_graphs: bool = True
    """On a GPU, replay the inner steps as CUDA graphs. The results are the same without."""
