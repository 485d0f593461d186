"""The base classes of deep methods, from which a plug-in derives its own."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from ftml.components import Component, Labelled, Positive
from ftml.fewshot.adam import adam
from ftml.fewshot.episodes import Protocol
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.state import State, flattened, nested, public
from ftml.fewshot.tasks import Support, Task, Tasks
from ftml.fewshot.weights import Weights

MAX_STEPS = MAX_BATCH = 10_000

Shots = Annotated[int, Field(ge=1, le=1_000)]
Ways = Annotated[int, Field(ge=2, le=1_000)]
InnerSteps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
TestSteps = Annotated[int, Field(ge=0, le=MAX_STEPS)]
Batch = Annotated[int, Field(ge=2, le=MAX_BATCH)]
MetaBatch = Annotated[int, Field(ge=1, le=1_024)]
Iterations = Annotated[int, Field(ge=1, le=10_000_000)]
FinalRate = Annotated[float, Field(ge=0, le=1e12)]

Kind = Literal["pictures", "sinusoid", "table"]
Defaults = dict[Kind, dict[str, Any]]
Update = tuple[State, dict[str, Any]]
"""The next state, and a number for each curve."""


class Supply(NamedTuple):
    """What the data offers a method. Other tasks than of pictures count as one way."""

    kind: Kind
    ways: int
    shots: int
    available: int
    """The examples that every training class or task has."""
    classes: int = 1
    """The training classes of pictures, with their turns."""
    regresses: bool = False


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
    descends: bool = True
    """Whether each step passes through the whole network, and not just its head."""


class Method(Labelled, Component):
    """A way to learn a task from a few examples, written for one seed and one task.

    Define `adapt`, and a field `type` whose literal value is the method's name in a spec. Its other
    fields are its settings. If they include `inner_steps`, `inner_batch` or `test_steps`, those
    shape `Support.batches`. It keeps nothing on itself: whatever it learns is in the state. To
    learn across tasks as well, derive from `MetaLearner`.

    Example:
        >>> class OneStep(Method):
        ...     rate: float = 0.1
        ...     def adapt(self, net, state, support):
        ...         phi = state["phi"]
        ...         return phi - self.rate * net.gradient(phi, support.x, support.y)
        >>> OneStep(type="one_step", rate=0.5).rate
        0.5
    """

    role = "deep method"
    defaults: ClassVar[Defaults] = {}
    """Settings that have another default on some kind of data."""
    training_statistics: ClassVar[bool] = False
    """Whether batch norm is tested with the statistics of training examples, not of its batch."""
    sums_loss: ClassVar[bool] = False
    """Whether its steps grow with their batch, which must then keep its size in a model."""

    def start(self, net: Net, phi: Weights) -> State:
        """The state before any task, from the network's first weights."""
        return {"phi": phi}

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        """Learn one task from its labelled examples.

        Args:
            net: The network, as a function of its weights.
            state: What has been learned across tasks. `state["phi"]` is the network's weights.
            support: The task's labelled examples.

        Returns:
            Whatever `predict` needs for this task.
        """
        raise NotImplementedError(f"the method {self.type!r} must define `adapt`")

    def predict(self, net: Net, adapted: Any, x: Tensor) -> Tensor:
        """Predict for the task that was adapted to. The default takes `adapted` as weights.

        Args:
            net: The network, as a function of its weights.
            adapted: What `adapt` returned.
            x: The inputs, `[n, ...]`.

        Returns:
            Logits `[n, ways]`, or for regression values `[n, 1]`.
        """
        return net(adapted, x)

    def schedule(self, data: Supply) -> Schedule:
        """Say which episodes the method needs from this data.

        Raises:
            InputError: If it cannot learn from such data.
        """
        return Schedule(getattr(self, "inner_steps", 1), self._batch(data.ways * data.shots))

    def suited_to(self, kind: Kind) -> Self:
        """With the defaults for this kind of data, where the user and no subclass has chosen."""
        chosen, changes = set(self.model_fields_set), dict[str, Any]()
        for cls in type(self).__mro__:
            own = vars(cls).get("defaults", {}).get(kind, {})
            changes |= {name: value for name, value in own.items() if name not in chosen}
            chosen |= {*own, *vars(cls).get("__annotations__", ())}
        return self.model_copy(update=changes)

    def _batch(self, examples: int) -> int:
        return min(examples, getattr(self, "inner_batch", None) or examples)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if hasattr(cls, "update") and not hasattr(cls, "_trains"):
            raise TypeError(f"{cls.__name__} has an `update`, so it must derive from MetaLearner")
        super().__pydantic_init_subclass__(**options)


class Trained(Method):
    """A method that also learns across tasks."""

    _trains: ClassVar[bool] = True
    meta_iterations: Iterations = 1_000
    meta_batch: MetaBatch = 8
    """Tasks in a meta-iteration."""

    def update(self, net: Net, state: State, tasks: Tasks, done: int) -> Update:
        """Learn from one meta-batch.

        Args:
            net: The network, as a function of its weights.
            state: What has been learned so far. It must not be changed in place.
            tasks: The meta-batch.
            done: The number of earlier updates. A built-in `update` may get it as a tensor, so that
                one recording serves every iteration.

        Returns:
            The next state, and a number for each curve.
        """
        raise NotImplementedError

    def _falling(self, first: float, last: float | None, done: int) -> float:
        """A rate that falls linearly over the run."""
        return first if last is None else first + (last - first) * (done / self.meta_iterations)


class MetaLearner(Trained):
    """A method that lowers its queries' loss with Adam, through `adapt` and `predict`.

    Define `adapt`, and `predict` unless `adapt` returns weights. Override `objective` for another
    loss, or `update` for another way to learn across tasks.

    Args:
        meta_iterations: The number of updates.
        meta_batch: The tasks in each.
        meta_lr: Adam's rate, which falls linearly to `meta_lr_final` if that is given.
        train_shots: The support examples in a training task, of each class for pictures.
        train_queries: Its queries, counted in the same way.

    Example:
        This is MAML, since the meta-gradient passes through `net.gradient`.

        >>> class Steps(MetaLearner):
        ...     def adapt(self, net, state, support):
        ...         theta = state["phi"]
        ...         for x, y in support.batches():
        ...             theta = theta - 0.1 * net.gradient(theta, x, y)
        ...         return theta
        >>> Steps(type="steps").meta_lr
        0.001
    """

    meta_lr: Positive = 0.001
    """The rate of the outer Adam."""
    meta_lr_final: FinalRate | None = None
    """The rate falls linearly to this. Default: it stays."""
    train_shots: Shots | None = None
    """Support examples in a training task, of each class for pictures. Default: `shots`."""
    train_queries: Shots | None = None
    """Its queries, counted in the same way. Default: `shots`."""

    def objective(self, net: Net, state: State, task: Task) -> Tensor:
        """One task's loss, whose mean `update` lowers. The default is that of the queries."""
        adapted = self.adapt(net, state, task.support)
        return net.loss(self.predict(net.differentiated_once(), adapted, task.x), task.y)

    def learned(self, state: State) -> State:
        """The entries that Adam moves."""
        return public(state)

    def update(self, net: Net, state: State, tasks: Tasks, done: int) -> Update:
        whole = flattened(self.learned(state), net.layout)
        real = {name: value for name, value in whole.items() if value.is_floating_point()}

        def objective(point: dict[str, Tensor], task: Task) -> Tensor:
            return self.objective(net, state | nested(whole | point, net.layout), task)

        loss, gradient = tasks.gradient(objective, real)
        rate = self._falling(self.meta_lr, self.meta_lr_final, done)
        first, second = (dict(state.get(key, {})) for key in ("_first", "_second"))
        for name, value in real.items():
            moments = (m[name] if name in m else torch.zeros_like(value) for m in (first, second))
            whole[name], first[name], second[name] = adam(
                value, gradient[name], next(moments), next(moments), done + 1, rate
            )
        after = state | nested(whole, net.layout) | {"_first": first, "_second": second}
        return after, {"train_loss": loss}

    def schedule(self, data: Supply) -> Schedule:
        test = super().schedule(data)
        usual = max(1, data.shots)
        support, queries = self.train_shots or usual, self.train_queries or usual
        batch = self._batch(data.ways * support)
        training = Protocol(data.ways, support, queries, test.test_steps, batch)
        return Schedule(
            test.test_steps, test.test_batch, training, self.meta_iterations, self.meta_batch, True
        )
