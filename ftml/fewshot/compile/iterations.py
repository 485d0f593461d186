"""Many meta-iterations of one seed, in one call of machine code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ftml.fewshot.compile.program import CompiledFunction
from ftml.fewshot.compile.tracing import Trace, Untraceable
from ftml.fewshot.episodes import Episodes
from ftml.fewshot.tasks import Task, Tasks

Tensors = dict[str, Tensor]


class Iterations(NamedTuple):
    """The state after some iterations, and each curve's points with the iterations last."""

    state: Tensors
    curves: Tensors
    checksums: Tensor


@dataclass(frozen=True)
class TracedTasks(Tasks):
    """A meta-batch whose tasks become a loop in a trace."""

    trace: Trace = field(kw_only=True)

    def map(self, function: Callable[[Task], Any]) -> Any:
        def call(*parts: Tensor) -> Any:
            return function(self._task(*parts))

        return self.trace.over_tasks(call, self._episodes, sums=False)

    def _summed(self, function: Callable[[Episodes], Any]) -> Any:
        def call(*parts: Tensor) -> Any:
            return function(Episodes(*parts).at(None))

        return self.trace.over_tasks(call, self._episodes, sums=True)


class NativeIterations:
    """Compiles `step(state, episodes, done, trace)`, which gives the next state and the curves."""

    def __init__(
        self, step: Callable[..., tuple[Tensors, Tensors]], state: Tensors, episodes: Episodes
    ) -> None:
        self._names, self._curves = list(state), list[str]()

        def flat(trace: Trace, done: Tensor, *tensors: Tensor) -> list[Tensor]:
            before = dict(zip(state, tensors, strict=False))
            after, curves = step(before, Episodes(*tensors[len(state) :]), done, trace)
            if _shapes(after) != _shapes(before):
                raise Untraceable("the state still changes its shape")
            self._curves += curves
            return [*(after[name] for name in state), *curves.values(), checksum(after, curves)]

        done = torch.ones((), dtype=torch.float64)
        self._function = CompiledFunction(flat, [done, *state.values(), *episodes])

    def __call__(self, state: Tensors, episodes: Episodes, done: int) -> Iterations:
        """`episodes` are `[iteration, task, ...]`."""
        count, first = len(episodes.x), [state[name][None].contiguous() for name in self._names]
        numbers = torch.arange(done, done + count, dtype=torch.float64)
        states = [value.new_empty(count, *value.shape[1:]) for value in first]
        points = torch.empty(len(self._curves) + 1, count, dtype=torch.float64)
        given = [part.contiguous() for part in episodes]
        # Each iteration but the first starts from the row that the one before it wrote.
        for rows, before in ((slice(1), first), (slice(1, None), states)):
            inputs = [numbers[rows], *before, *(part[rows] for part in given)]
            self._function(inputs, [part[rows] for part in (*states, *points)])
        last = {name: value[-1] for name, value in zip(self._names, states, strict=True)}
        return Iterations(last, dict(zip(self._curves, points, strict=False)), points[-1])


def checksum(state: Tensors, curves: Tensors, axes: int = 0) -> Tensor:
    """The sum of all the numbers, but for the first `axes`. It is finite only if they all are."""
    parts = (value[..., None].flatten(axes) for value in (*state.values(), *curves.values()))
    return torch.stack([part.sum(-1).double() for part in parts]).sum(0)


def _shapes(state: Tensors) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (value.shape, value.dtype) for name, value in state.items()}
