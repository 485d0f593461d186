"""`kind: fewshot`: meta-training a deep network on a data set of pictures."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ftml.components import OneOf, Section, Text
from ftml.fewshot import Method, Network
from ftml.fewshot.method import Batch, Iterations, Shots, TestSteps
from ftml.fewshot.networks.convolutional import Convolutional
from ftml.specs.base import MAX_METHODS, BaseSpec, DataSource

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


class FewshotEvaluate(Section):
    episodes: Annotated[int, Field(ge=0, le=1_000_000)] = 300
    """Test episodes. With 0 a run skips the test, and never reads a test class."""
    queries: Shots = 1
    """Pictures of each class to predict in an episode."""
    steps: TestSteps | None = None
    """Adaptation steps. Each method has a default."""
    batch: Batch | None = None
    """Default: the method's `inner_batch`, at most the support set; or else all of that set."""
    transductive: bool = False
    """Normalise all of an episode's queries together, so that they inform each other."""
    every: Iterations | None = None
    """Meta-iterations between validations. Default: a tenth of the run, at least 100."""
    validation_episodes: Annotated[int, Field(ge=0, le=1_000_000)] = 25


class FewshotSpec(BaseSpec):
    kind: Literal["fewshot"]
    data: FewshotData
    methods: Annotated[
        list[Annotated[Method, OneOf("deep method")]], Field(min_length=1, max_length=MAX_METHODS)
    ]
    network: Annotated[Network, OneOf("network", default="auto")] = Convolutional(type="auto")
    evaluate: FewshotEvaluate = FewshotEvaluate()
    precision: Precision = "auto"
    """Of the convolutions. `auto` is `bfloat16` on a device that has it, else `float32`."""
    cuda_graphs: bool = True
    """On a GPU, replay the inner steps as CUDA graphs. The results are the same without."""

    @field_validator("network", mode="before")
    @classmethod
    def _null_is_the_default_type(cls, value: Any) -> Any:
        untyped = isinstance(value, dict) and value.get("type") is None
        return value | {"type": "auto"} if untyped else value

    @property
    def criteria(self) -> tuple[str, ...]:
        """The final metrics by which a trial may be scored, the default first."""
        return "test_accuracy", "test_loss"

    @property
    def episode_seed(self) -> int | None:
        """Where settings are tuned, all runs meet this seed's validation and test episodes."""
        tune = getattr(self, "tune", None)
        return tune.split_seed if tune else None
