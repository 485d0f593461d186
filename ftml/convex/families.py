"""Which code runs each type of method. A method is a few pure functions over an explicit state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ftml.convex import fli, fmrl, maml
from ftml.convex.adaptive import aruba, auto, pooled
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span, Tasks
from ftml.specs.regret import Adaptation

Advance = Callable[[Problem, Sequence[Any], Sequence[State], Span], list[tuple[State, Curves]]]


class Family(NamedTuple):
    start: Callable[[Problem, Any, Span], State]
    """The state before the first task. The span is the whole stream, and is there for its shape:
    only `omniscient` reads its optima, and `auto` its first row.
    """
    advance: Advance
    """For each of the family's methods, its state after a span and its curves over it.

    `loss` is the total loss played on each task. Names that start with `_` are not stored.
    """
    adapt: Callable[[Problem, Any, State, Tasks, Adaptation], Tensor]
    """θ [N, K, d] for new tasks of at least one row. With no rows, θ is the state's `phi`."""
    conclude: Callable[[Problem, Any, State], State] = lambda problem, method, state: state
    """After the last task, the state that `adapt` is given and that a model file holds."""


def one_by_one(advance: Callable[[Problem, Any, State, Span], tuple[State, Curves]]) -> Advance:
    return lambda problem, methods, states, span: [
        advance(problem, method, state, span) for method, state in zip(methods, states, strict=True)
    ]


_ON_OPTIMA = Family(fmrl.start, fmrl.advance, fmrl.adapt)
_ON_ITERATES = Family(fmrl.start, one_by_one(fli.advance), fmrl.adapt)

FAMILIES: dict[str, Family] = {
    "fal": _ON_OPTIMA,
    "strawman": _ON_OPTIMA,
    "single_task": _ON_OPTIMA,
    "omniscient": _ON_OPTIMA,
    "fli_last": _ON_ITERATES,
    "fli_average": _ON_ITERATES,
    "maml": Family(maml.start, one_by_one(maml.advance), maml.adapt),
    "pooled": Family(pooled.start, one_by_one(pooled.advance), pooled.adapt),
    "aruba": Family(aruba.start, one_by_one(aruba.advance), aruba.adapt),
    "auto": Family(auto.start, one_by_one(auto.advance), auto.adapt, auto.conclude),
}
