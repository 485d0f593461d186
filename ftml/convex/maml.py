"""First-order MAML for a convex model: the baseline for held-out tasks.

From φ, step once on the mean loss of the first half of a task's rows; then move φ along the
gradient that the second half has there.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.geometry import each
from ftml.convex.layout import CACHED_NUMBERS, at_once
from ftml.convex.learners import play_span
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span, Stream, Tasks
from ftml.specs.regret import Adaptation, ConvexMaml


class Batch(NamedTuple):
    """The rows of one step in N lanes, laid out so that the step is two products."""

    columns: Tensor
    """xᵀ, [N, d, n]."""
    y: Tensor
    moves: Tensor
    """x times −rate / n, [N, n, d]."""

    @classmethod
    def of(cls, tasks: Tasks, rate: float) -> "Batch":
        return cls(tasks.x.mT, tasks.y, tasks.x * each(-rate / tasks.mask.sum(1).clamp(min=1)))


def start(problem: Problem, method: ConvexMaml, whole: Span) -> State:
    return {"phi": problem.centres()}


def advance(problem: Problem, method: ConvexMaml, state: State, span: Span) -> tuple[State, Curves]:
    """Its regret is that of `ogd` from φ, with the inner step spread over the task's rows."""
    stream, half = span.stream, span.sizes // 2
    supports = _in_turn(replace(stream, sizes=half), method.inner_lr)
    rest = replace(stream, starts=stream.starts + half, sizes=span.sizes - half)
    phi, starts = state["phi"], []
    for support, query in zip(supports, _in_turn(rest, method.meta_lr), strict=True):
        starts.append(phi)
        phi = _step(problem, phi, _step(problem, phi, phi, support), query)
    eta = method.inner_lr / span.sizes.to(phi.dtype)
    played = play_span(
        problem, "ogd", span, torch.stack(starts, 1)[:, :, None], eta[..., None], mean=False
    )
    return {"phi": phi}, {"loss": played.loss[:, :, 0], "step_size": eta}


def adapt(
    problem: Problem, method: ConvexMaml, state: State, tasks: Tasks, how: Adaptation
) -> Tensor:
    phi = state["phi"][tasks.seed]
    return _step(problem, phi, phi, Batch.of(tasks, method.inner_lr))


def _in_turn(stream: Stream, rate: float) -> Iterator[Batch]:
    """Each task in order, with a lane for each seed. Many tasks are gathered at once."""
    seeds, longest = len(stream.sizes), int(stream.sizes.max())
    lanes = torch.arange(stream.sizes.numel(), device=stream.sizes.device).view(seeds, -1).t()
    count = 1 + at_once(CACHED_NUMBERS, lanes) // (seeds * (1 + longest) * stream.x.shape[1])
    for some in lanes.split(count):
        batch = Batch.of(stream.gather(some.flatten()), rate)
        yield from map(Batch, *(part.split(seeds) for part in batch))


def _step(problem: Problem, theta: Tensor, at: Tensor, batch: Batch) -> Tensor:
    """A projected step from θ, along the mean gradient that the batch has `at` a point."""
    slopes = problem.loss.slope(at.bmm(batch.columns), batch.y)
    return problem.geometry.project(problem.geometry.mirror(theta).baddbmm(slopes, batch.moves))
