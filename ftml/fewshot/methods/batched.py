"""What the built-in methods share: each steps all the tasks and seeds of a batch at once.

A state is a dict of tensors with the seeds on their first axis. A step never changes the state
that it was given, so a checkpoint may be taken at any moment.
"""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from ftml.components import Positive
from ftml.fewshot.adaptation import Fetch, Learner
from ftml.fewshot.batched import BatchedNetwork
from ftml.fewshot.episodes import Episodes, Protocol
from ftml.fewshot.lazy import Tensor
from ftml.fewshot.method import (
    Batch,
    InnerSteps,
    Iterations,
    Method,
    Schedule,
    Shots,
    Tasks,
    TestSteps,
)
from ftml.fewshot.steps import Steps

USUAL_TRAIN_SHOTS = 10
USUAL_TEST_STEPS = 50

MetaStep = Annotated[float, Field(ge=0, le=10)]
State = dict[str, Tensor]
Step = Steps[tuple[State, dict[str, Tensor]]]
"""Gives the next state, and the iteration's metrics by seed."""


class BatchedMethod(Method):
    """A method that adapts by descent from φ. `done` counts the meta-iterations behind a state."""

    penalty_eta: Positive | None = None
    """η: add ‖θ − φ‖²/2η to the inner loss, in training and at test."""
    test_steps: TestSteps | None = None
    """Adaptation steps at test, in place of `evaluate.steps`."""

    def initial(self, phi: Tensor) -> State:
        return {"phi": phi}

    def learner(self, state: State, done: int) -> Learner:
        raise NotImplementedError

    def step(
        self, network: BatchedNetwork, state: State, done: int, episodes: Episodes, fetch: Fetch
    ) -> Step:
        raise TypeError(f"{self.type} does not meta-train")

    def make_schedule(self, ways: int, shots: int, available: int) -> Schedule:
        return Schedule(USUAL_TEST_STEPS, ways * shots)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name in ("start", "adapt", "predict", "objective", "update"):
            if getattr(cls, name, None) is not getattr(Method, name, None):
                cause = "a built-in method would never call it; derive from MetaLearner"
                raise TypeError(f"{cls.__name__} defines `{name}`, but {cause}")
        super().__pydantic_init_subclass__(**options)


class MinibatchMethod(BatchedMethod):
    """Meta-training that moves φ towards the last iterate of minibatch descent on each task."""

    train_shots: Shots | None = None
    """Pictures of each class in a training task. Default: 10 if they exist, at least `shots`."""
    inner_steps: InnerSteps = 5
    inner_batch: Batch = 10
    meta_batch: Tasks = 5
    meta_iterations: Iterations = 1_000

    def make_schedule(self, ways: int, shots: int, available: int) -> Schedule:
        support = self.train_shots or max(shots, min(USUAL_TRAIN_SHOTS, available))
        training = Protocol(ways, support, 0, self.inner_steps, self.inner_batch)
        test = USUAL_TEST_STEPS, min(ways * shots, self.inner_batch)
        return Schedule(*test, training, self.meta_iterations, self.meta_batch)


class InterpolatingMethod(MinibatchMethod):
    meta_lr: MetaStep = 1.0
    meta_lr_final: MetaStep = 0.0
    """The meta step falls linearly from `meta_lr` to this."""

    def interpolated(self, phi: Tensor, mean: Tensor, done: int) -> Tensor:
        share = done / self.meta_iterations
        return phi.lerp(mean, (1 - share) * self.meta_lr + share * self.meta_lr_final)


def chunks(
    network: BatchedNetwork, episodes: Episodes, inputs: int | None = None
) -> Iterator[Episodes]:
    """As many tasks at a time as suit the network, where each holds so many inputs."""
    seeds, _, _, batch = episodes.batches.shape
    return episodes.chunks(max(1, network.width(inputs or batch) // seeds))
