"""`fli_last` and `fli_average`, whose targets are the learner's own iterates.

Each φ then depends on how the task before was played, yet tasks can still run side by side: play a
window of them from guessed starts, see which starts that implies, and slide the window past the
tasks for which the two agree. The first in a window is always exact. The others follow in a few
sweeps, because a task has a weight of only 1/t in φ, and its move u − φ changes little with φ.
"""

import torch
from torch import Tensor

from ftml.convex import fmrl
from ftml.convex.geometry import Geometry, each, norm
from ftml.convex.gram import Keep
from ftml.convex.layout import at_once
from ftml.convex.learners import Play, play_window
from ftml.convex.problem import Curves, Problem, State
from ftml.convex.tasks import Span
from ftml.rules import exceeds
from ftml.specs.regret import Fmrl

# A sweep of this many parameters already fills the processor; a wider one only needs more sweeps.
SWEEP_NUMBERS = 2**17
# A narrower window takes nearly as many sweeps as it has tasks, and so saves nothing.
MIN_WIDTH = 6
# How far a task's start may be from the implied one, as a share of the domain's reach.
SETTLED = {torch.float32: 3e-6, torch.float64: 1e-12}


def advance(problem: Problem, method: Fmrl, state: State, span: Span) -> tuple[State, Curves]:
    geometry, (seeds, tasks), first = problem.geometry, span.sizes.shape, state["phi"]
    width = at_once(SWEEP_NUMBERS, first) // (first.numel() + 64 * seeds)
    if method.learner == "ftrl":
        width //= int(span.sizes.max())
    width = width if width >= MIN_WIDTH else 1
    keep: Keep = "mean" if method.type == "fli_average" else "last"
    weights = span.sizes.to(first.dtype).sqrt()
    total = state["weight"][:, None] + weights.cumsum(1)
    share = each(weights / total)

    # Before each task and after the last: exact up to `done`, and estimated up to `reached`.
    phi = first.new_empty(tasks + 1, *first.shape).transpose(0, 1)
    guess = first.new_empty(seeds, tasks + 1)
    phi[:, 0], guess[:, 0] = first, state["guess"]
    done, reached, pieces = 0, 0, []
    while done < tasks:
        stop = min(done + width, tasks)
        for values in (phi, guess):
            values[:, reached + 1 : stop] = values[:, reached, None]
        now, later = slice(done, stop), slice(done + 1, stop + 1)
        starts, used = phi[:, now], guess[:, now]
        eta = fmrl.rates(problem, used, span.sizes[:, now])
        played = play_window(
            problem, method.learner, span.window(done, stop), [starts], eta[:, :, None], keep
        )
        loss, gradients, targets = (values[:, :, 0] for values in played)

        distance = geometry.distance(targets, starts)
        moves = (geometry.interior(targets) - starts).mul_(share[:, now])
        implied = moves.cumsum_(1).add_(starts[:, :1])
        # Each task is held against the guess that it was played with, since its move grows with it.
        grown = torch.where(exceeds(distance, used), used * method.growth, used[:, :1])
        grown = grown.cummax(1).values
        settled = _settled(geometry, starts, used, implied, grown)

        pieces.append([values[:, :settled] for values in (eta, loss, gradients, distance, targets)])
        # An estimate may stray from Θ, which harms only where the divergence is undefined there.
        phi[:, later] = implied.clamp_(min=1e-30) if geometry.fixed_sum else implied
        guess[:, later] = grown
        done, reached = done + settled, stop

    eta, loss, gradients, distance, targets = (torch.cat(p, 1) for p in zip(*pieces, strict=True))
    state = fmrl.after(state, phi[:, -1], guess, total[:, -1])
    plan = fmrl.Plan(phi[:, :-1], guess[:, :-1], distance, state)
    to_optimum = geometry.distance(span.optimum, plan.phi)
    curves = fmrl.curves(plan, eta, Play(loss, gradients, targets), to_optimum)
    return state, curves | {"target_error": norm(targets - span.optimum)}


def _settled(
    geometry: Geometry, starts: Tensor, used: Tensor, implied: Tensor, grown: Tensor
) -> int:
    """How many tasks in a row were played from the φ and guess that those before them imply."""
    if starts.shape[1] == 1:
        return 1
    near = norm(implied[:, :-1] - starts[:, 1:]) <= SETTLED[starts.dtype] * geometry.reach
    # A seed that has diverged holds nobody up.
    agreed = near & (grown[:, :-1] == used[:, 1:]) | ~implied[:, :-1, 0, 0].isfinite()
    return 1 + int(agreed.all(0).cumprod(0).sum())
