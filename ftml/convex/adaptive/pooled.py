"""`pooled`: one AdaGrad learner (Duchi, Hazan and Singer, 2011) over the rows of every task.

Each entry steps by `step` · g / √(Σ g²). The projection is in the norm of those roots: with the
Euclidean one, the learner would settle on the wrong point of a ball. On the simplex the entries
share one sum, of squared dual norms.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ftml.convex.adaptive.metric import TOLERANCES, project
from ftml.convex.adaptive.pooled_windows import MAX_SWEEPS, Descent, settle
from ftml.convex.geometry import POINT, Ball, each
from ftml.convex.layout import at_once
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span, Stream, Tasks
from ftml.specs.adaptive import Pooled
from ftml.specs.regret import Adaptation

ROWS_AT_ONCE = 1024
# A window of this many parameters fills the processor, and one of fewer rows saves nothing.
WINDOW_NUMBERS = 2**15
MIN_WIDTH = 8
# Stands for Σ g² where an entry has had no gradient, so that its step is not 0/0.
UNSEEN = 1e-200


def start(problem: Problem, method: Pooled, whole: Span) -> State:
    phi = problem.centres().double()
    return {"phi": phi, "squares": torch.zeros_like(phi)}


def advance(problem: Problem, method: Pooled, state: State, span: Span) -> tuple[State, Curves]:
    """A seed's tasks lie end to end in its stream, so they are played as one."""
    ends = span.sizes.cumsum(1)
    starts = span.stream.starts[:, :1].contiguous()
    whole = replace(span.stream, starts=starts, sizes=ends[:, -1:].contiguous())
    state, by_row = _play(problem, state, whole, _step(problem, method))
    places = torch.arange(by_row.shape[1], device=ends.device).expand_as(by_row).contiguous()
    task = torch.searchsorted(ends, places, right=True).clamp_(max=ends.shape[1] - 1)
    return state, {"loss": by_row.new_zeros(ends.shape).scatter_add_(1, task, by_row)}


def adapt(problem: Problem, method: Pooled, state: State, tasks: Tasks, how: Adaptation) -> Tensor:
    """The learner goes on. Its steps are small by now, so its last iterate serves for the mean."""
    phi, squares = state["phi"][tasks.seed], state["squares"][tasks.seed]
    return _descend(problem, tasks, phi, squares, _step(problem, method)).theta


def _step(problem: Problem, method: Pooled) -> float:
    geometry = problem.geometry
    entries = 1 if geometry.fixed_sum else math.prod(geometry.shape)
    return method.step or min(1, geometry.reach / math.sqrt(entries))


def _play(problem: Problem, state: State, whole: Stream, step: float) -> tuple[State, Tensor]:
    """Each row's loss [S, m] in one long task. Windows grow while they settle easily."""
    theta, squares, tolerance = state["phi"], state["squares"], TOLERANCES[whole.x.dtype]
    widest = at_once(WINDOW_NUMBERS, theta) // theta.numel()
    windowed = isinstance(problem.geometry, Ball) and widest >= MIN_WIDTH
    seeds, losses = torch.arange(len(theta), device=theta.device), []
    first, last, width = 0, int(whole.sizes.max()), MIN_WIDTH if windowed else ROWS_AT_ONCE
    while first < last:
        rows, first = whole.gather(seeds, first, width), first + width
        played = settle(problem, rows, theta, squares, step, tolerance) if windowed else None
        if played is None:
            played = _descend(problem, rows, theta, squares, step)
            width = max(width // 2, MIN_WIDTH) if windowed else width
        elif played.sweeps <= MAX_SWEEPS // 2:
            width = min(2 * width, widest)
        theta, squares = played.theta, played.squares
        losses.append(problem.loss.value(played.scores, rows.y.double()) * rows.mask)
    return {"phi": theta, "squares": squares}, torch.cat(losses, 1)


def _descend(problem: Problem, rows: Tasks, theta: Tensor, squares: Tensor, step: float) -> Descent:
    """A row at a time."""
    geometry, squares, scores = problem.geometry, squares + UNSEEN, []
    for x, y in zip(rows.x.double().split(1, 1), rows.y.double().split(1, 2), strict=True):
        scores.append((theta * x).sum(-1, keepdim=True))
        gradient = problem.loss.slope(scores[-1], y) * x
        size = each(geometry.dual_norm(gradient, POINT)) if geometry.fixed_sum else gradient
        metric = squares.addcmul_(size, size).sqrt()
        stepped = geometry.mirror(theta).addcdiv(gradient, metric, value=-step)
        theta = project(geometry, stepped, metric, TOLERANCES[rows.x.dtype])
    return Descent(theta, squares - UNSEEN, torch.cat(scores, -1))
