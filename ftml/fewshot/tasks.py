"""Tasks as a method meets them: one at a time in its own code, and side by side underneath."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ftml.fewshot.episodes import Episodes, scaled
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import Tensor, torch
from ftml.fewshot.transforms import each, is_tracked, value_and_gradient

Tree = TypeVar("Tree")


class Support(NamedTuple):
    """A task's labelled examples. `y` is a class below `ways`, or for regression a value.

    Example:
        >>> x, y = torch.rand(3, 4), torch.tensor([0, 1, 2])
        >>> support = Support(x, y, ways=3, order=torch.tensor([[2, 0], [1, 2]]))
        >>> [labels.tolist() for _, labels in support.batches()]
        [[2, 0], [1, 2]]
    """

    x: Tensor
    y: Tensor
    ways: int
    order: Tensor
    """`[steps, batch]`: the examples of each adaptation step."""

    def batches(self, x: Tensor | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """`x` and `y` for each adaptation step: passes over the examples, in fresh orders.

        Given another `x` with a row for each example, such as their features, it takes that.
        """
        x = self.x if x is None else x
        steps, batch = self.order.shape
        for step in range(steps):
            rows = self.order[step]
            yield (x, self.y) if batch == len(x) else (x[rows], self.y[rows])


class Task(NamedTuple):
    """A training task: the `support` to adapt to, and the queries `x` with their targets `y`.

    `Tasks` gives them to a method, and has an example.
    """

    support: Support
    x: Tensor
    y: Tensor
    classes: Tensor
    """For pictures, each label's number among all the training classes."""


@dataclass(frozen=True)
class Tasks(Sequence[Task]):
    """A meta-batch, as a method's `update` is given it.

    A function that is passed to `map`, `mean` or `gradient` is written for one `Task`. It runs
    under `vmap`, for as many tasks at a time as suit the network and the device. The meta-batch is
    also a sequence of its tasks, but a loop over that is not batched.

    Example:
        This method moves φ to the mean of the weights that one step on each task reaches.

        >>> from typing import Literal
        >>> import ftml
        >>> from ftml.fewshot import MetaLearner
        >>> class Averaged(MetaLearner):
        ...     type: Literal["averaged"]
        ...
        ...     def adapt(self, net, state, support):
        ...         return state["phi"] - 0.01 * net.gradient(state["phi"], support.x, support.y)
        ...
        ...     def update(self, net, state, tasks, done):
        ...         phi = tasks.mean(lambda task: self.adapt(net, state, task.support))
        ...         return {"phi": phi}, {"moved": (phi - state["phi"]).norm()}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "evaluate": {"episodes": 2}}
        >>> report = ftml.run(spec | {"methods": [{"type": "averaged", "meta_iterations": 3}]})
        >>> report.runs("averaged").curve("moved")[1].shape
        (1, 3)
    """

    _net: Net
    _episodes: Episodes
    _ways: int
    _width: int
    _plain: bool = False
    """Whether no gradient within an objective passes through one of torch's normalisations."""

    def map(self, function: Callable[[Task], Tree]) -> Tree:
        """Every task's result, on a new first axis: weights, tensors, or tuples of those."""
        parts = [self._mapped(function, chunk) for chunk in self._chunks()]
        joined: Tree = parts[0] if len(parts) == 1 else each(lambda *own: torch.cat(own), *parts)
        return joined

    def mean(self, function: Callable[[Task], Tree]) -> Tree:
        """The mean of the tasks' results."""

        def total(chunk: Episodes) -> Any:
            if len(chunk.x) == 1:
                return function(self._task(*chunk.at(0)))
            return each(lambda results: results.sum(0), self._mapped(function, chunk))

        mean: Tree = each(lambda result: result / len(self), self._summed(total))
        return mean

    def gradient(
        self, objective: Callable[[Tree, Task], Tensor], point: Tree
    ) -> tuple[Tensor, Tree]:
        """Average an objective over the tasks and differentiate it, through any gradient within it.

        Args:
            objective: Gives one number from the point and a task.
            point: Weights, a tensor, or a dict or tuple of those.

        Returns:
            The mean, and its gradient in the form of `point`.
        """

        def share(chunk: Episodes) -> Any:
            def total(at: Tree) -> Tensor:
                losses: Tensor = self._mapped(lambda task: objective(at, task), chunk, True)
                return losses.sum() / len(self)

            def own(task: Task) -> tuple[Tensor, Tree]:
                return value_and_gradient(lambda at: objective(at, task) / len(self), point, False)

            if self._plain or len(chunk.x) == 1:
                return value_and_gradient(total, point, again=False)
            return each(lambda results: results.sum(0), self._mapped(own, chunk))

        self._net.differentiating = True
        try:
            result: tuple[Tensor, Tree] = self._summed(share)
        finally:
            self._net.differentiating = False
        return result

    def __len__(self) -> int:
        return len(self._episodes.x)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._episodes.at(index)
        if isinstance(index, slice):
            return replace(self, _episodes=chosen)
        return self._task(*chosen)

    def _task(self, *parts: Tensor) -> Task:
        x, y, order, query_x, query_y, classes = parts
        support = Support(scaled(x, self._net.dtype), y, self._ways, order)
        return Task(support, scaled(query_x, self._net.dtype), query_y, classes)

    def _chunks(self) -> Iterator[Episodes]:
        """Nearly equal parts."""
        count = -(-len(self) // self._width)
        for part in range(count):
            rows = slice(part * len(self) // count, (part + 1) * len(self) // count)
            yield self._episodes.at(rows) if count > 1 else self._episodes

    def _mapped(
        self, function: Callable[[Task], Any], chunk: Episodes, tracks: bool = False
    ) -> Any:
        def call(*parts: Tensor) -> Any:
            return function(self._task(*parts))

        if len(chunk.x) == 1:
            return each(lambda result: result[None], call(*chunk.at(0)))
        results = torch.func.vmap(call, randomness="different")(*chunk)
        # `vmap` takes the gradient of batch, layer and group norm with their statistics fixed.
        # So that gradient's own derivative is wrong, unless it too is taken inside the `vmap`.
        if is_tracked(results) and not tracks:
            raise NotImplementedError("a result of `vmap` must not be differentiated")
        return results

    def _summed(self, function: Callable[[Episodes], Any]) -> Any:
        total = None
        for chunk in self._chunks():
            part = function(chunk)
            total = part if total is None else each(torch.add, total, part)
        return total
