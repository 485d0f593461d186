"""Many meta-iterations of one seed, in one call of machine code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ftml.fewshot.compile.program import CompiledFunction
from ftml.fewshot.compile.tracing import Trace, Untraceable
from ftml.fewshot.episodes import Episodes
from ftml.fewshot.tasks import Task, Tasks

Tensors = dict[str, Tensor]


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
            return [*(after[name] for name in state), *curves.values()]

        done = torch.ones((), dtype=torch.float64)
        self._function = CompiledFunction(flat, [done, *state.values(), *episodes])

    def __call__(self, state: Tensors, episodes: Episodes, done: int) -> tuple[Tensors, Tensors]:
        """Each iteration's state and curves. `episodes` are `[iteration, task, ...]`."""
        count = len(episodes.x)
        states = {
            name: state[name].new_empty(count + 1, *state[name].shape) for name in self._names
        }
        for name, history in states.items():
            history[0] = state[name]
        after = {name: history[1:] for name, history in states.items()}
        curves = {name: torch.empty(count, dtype=torch.float64) for name in self._curves}
        numbers = torch.arange(done, done + count, dtype=torch.float64)
        inputs = [numbers, *states.values(), *(part.contiguous() for part in episodes)]
        self._function(inputs, [*after.values(), *curves.values()])
        return after, curves


def _shapes(state: Tensors) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (value.shape, value.dtype) for name, value in state.items()}
