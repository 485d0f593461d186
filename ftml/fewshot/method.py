"""What a deep method is. The evaluator calls these functions, and nothing else of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ftml.components import Component, Labelled, Positive
from ftml.fewshot.adaptation import adam_step
from ftml.fewshot.episodes import Protocol
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.network import Net, Weights, tracked

MAX_STEPS = MAX_BATCH = 10_000

Shots = Annotated[int, Field(ge=1, le=1_000)]
InnerSteps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
TestSteps = Annotated[int, Field(ge=0, le=MAX_STEPS)]
Batch = Annotated[int, Field(ge=2, le=MAX_BATCH)]
Tasks = Annotated[int, Field(ge=1, le=1_024)]
Iterations = Annotated[int, Field(ge=1, le=10_000_000)]

State = dict[str, Any]
"""All that a method learns: tensors, and dicts of tensors, by name. `phi` is the network's weights.

An entry whose name starts with `_` serves training alone, and is left out of tests and models.
"""


class Support(NamedTuple):
    """A task's labelled examples. `y` counts from 0, and is below `ways`."""

    x: Tensor
    y: Tensor
    ways: int
    order: Tensor
    """`[steps, batch]`: the examples of each adaptation step."""

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        """`x` and `y` for each adaptation step: passes over the examples, in fresh orders."""
        return ((self.x[rows], self.y[rows]) for rows in self.order)


class Task(NamedTuple):
    """A training task. `x` and `y` are its queries."""

    support: Support
    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class Schedule:
    """The episodes that a method asks for. The spec's `evaluate` overrides those of the test."""

    test_steps: int
    test_batch: int
    training: Protocol | None = None
    iterations: int = 0
    meta_batch: int = 0
    second_order: bool = False
    """Whether the activations of all a task's steps are kept until its end."""


class Method(Labelled, Component):
    """A way to learn a task from a few examples, written for one seed and one task.

    Its fields are its settings. If they include `inner_steps`, `inner_batch` or `test_steps`, those
    shape `Support.batches`. It keeps nothing on itself: whatever it learns is in the state.
    """

    role = "deep method"

    def start(self, net: Net, phi: Weights) -> State:
        """The state before any task, from the network's first weights."""
        return {"phi": phi}

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        """Whatever `predict` needs for this task."""
        raise NotImplementedError(f"the method {self.type!r} must define `adapt`")

    def predict(self, net: Net, adapted: Any, x: Tensor) -> Tensor:
        """Logits, `[n, ways]`. By default, what was adapted is the network's weights."""
        return net(adapted, x)

    def make_schedule(self, ways: int, shots: int, available: int) -> Schedule:
        """For tests of `ways` × `shots`, where each training class has `available` examples."""
        return Schedule(getattr(self, "inner_steps", 1), self._batch(ways * shots))

    def _batch(self, examples: int) -> int:
        return min(examples, getattr(self, "inner_batch", None) or examples)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if hasattr(cls, "update") and not hasattr(cls, "objective"):
            raise TypeError(f"{cls.__name__} has an `update`, so it must derive from MetaLearner")
        super().__pydantic_init_subclass__(**options)


class MetaLearner(Method):
    """A method that also learns across tasks: by default, with Adam on its query loss."""

    meta_iterations: Iterations = 1_000
    meta_batch: Tasks = 8
    """Tasks in a meta-iteration."""
    meta_lr: Positive = 0.001
    train_shots: Shots | None = None
    """Support pictures of each class in a training task. Default: `shots`."""
    train_queries: Shots | None = None
    """Query pictures of each class in a training task. Default: `shots`."""

    def objective(self, net: Net, state: State, task: Task) -> Tensor:
        """What `update` lowers."""
        adapted = self.adapt(net, state, task.support)
        return net.loss(self.predict(net, adapted, task.x), task.y)

    def update(
        self, net: Net, state: State, tasks: Sequence[Task], done: int
    ) -> tuple[State, dict[str, Any]]:
        """The state after these tasks, and a number for each curve. `done` updates came before."""
        learned = {name: tracked(value.clone()) for name, value in flattened(public(state)).items()}
        loss: Tensor | float = 0.0
        for task in tasks:
            share = self.objective(net, state | nested(learned), task) / len(tasks)
            share.backward()
            loss += share.detach()
        moments = {
            key: {name: moment.clone() for name, moment in state.get(key, {}).items()}
            for key in ("_first", "_second")
        }
        number = torch.full((), done + 1, dtype=torch.float32, device=share.device)
        for name, value in learned.items():
            if value.grad is not None:
                first, second = (
                    m.setdefault(name, torch.zeros_like(value)) for m in moments.values()
                )
                adam_step(value.detach(), value.grad, first, second, number, self.meta_lr, 0.9)
        after = nested({name: value.detach() for name, value in learned.items()})
        return state | after | moments, {"train_loss": loss}

    def make_schedule(self, ways: int, shots: int, available: int) -> Schedule:
        test = super().make_schedule(ways, shots, available)
        support, queries = self.train_shots or shots, self.train_queries or shots
        training = Protocol(ways, support, queries, test.test_steps, self._batch(ways * support))
        return Schedule(
            test.test_steps, test.test_batch, training, self.meta_iterations, self.meta_batch, True
        )


def public(state: State) -> State:
    return {name: value for name, value in state.items() if not name.startswith("_")}


def flattened(state: State) -> dict[str, Tensor]:
    """A tensor is under `KEY/`, and each tensor of a dict under `KEY/NAME`."""
    if not isinstance(state, dict) or not isinstance(state.get("phi"), dict):
        raise TypeError("the state must be a dict, with the network's weights under 'phi'")
    flat = {}
    for key, entry in state.items():
        for name, value in entry.items() if isinstance(entry, dict) else [("", entry)]:
            if "/" in key or not isinstance(name, str) or not isinstance(value, torch.Tensor):
                cause = "must be a tensor or a dict of tensors by name, under a name with no '/'"
                raise TypeError(f"the state's {key!r} {cause}")
            flat[f"{key}/{name}"] = value
    return flat


def nested(flat: dict[str, Tensor]) -> State:
    """The inverse of `flattened`."""
    state: State = {}
    for path, value in flat.items():
        key, _, name = path.partition("/")
        if name:
            state.setdefault(key, {})[name] = value
        else:
            state[key] = value
    return state
