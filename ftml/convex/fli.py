"""`fli_last` and `fli_average`, whose targets are the learner's own iterates.

Each φ then depends on how the task before was played, yet tasks can still run side by side: play a
window of them from guessed starts, see which starts that implies, and slide the window past the
tasks for which the two agree. The first in a window is always exact. The others follow in a few
sweeps, because a task has a weight of only 1/t in φ.
"""

import torch
from torch import Tensor

from ftml.convex import fmrl
from ftml.convex.geometry import each, inner, norm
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
    width, tolerance = _width(method, first, span), SETTLED[first.dtype] * geometry.reach
    keep: Keep = "mean" if method.type == "fli_average" else "last"
    weights = span.sizes.to(first.dtype).sqrt()
    total = state["weight"][:, None] + weights.cumsum(1)
    share = weights / total

    # φ and the guess before each task and after the last are exact up to `done`, and estimated up
    # to `reached`. With them go each task's latest target, and how far its φ has moved since.
    phi, target, shift = first.new_zeros(3, tasks + 1, *first.shape).transpose(1, 2)
    guess = first.new_empty(seeds, tasks + 1)
    phi[:, 0], guess[:, 0] = first, state["guess"]
    done, reached, pieces = 0, 0, []
    while done < tasks:
        stop = min(done + width, tasks)
        for values in (phi, guess):
            values[:, reached + 1 : stop + 1] = values[:, reached, None]
        now, later = slice(done, stop), slice(done + 1, stop + 1)
        starts, used = phi[:, now], guess[:, now]
        eta = fmrl.rates(problem, used, span.sizes[:, now])
        played = play_window(
            problem, method.learner, span.window(done, stop), [starts], eta[:, :, None], keep
        )
        loss, gradients, targets = (values[:, :, 0] for values in played)
        distance = geometry.distance(targets, starts)

        # What is left over when the rule for φ is applied to the estimates.
        moves = geometry.interior(targets) - starts
        errors = (starts - phi[:, later]).addcmul_(moves, each(share[:, now]))
        # Each task is held against the guess that it was played with, since its move grows with it.
        grown = torch.where(exceeds(distance, used), used * method.growth, used[:, :1])
        settled = 1
        if width > 1:
            follows = _following(shift[:, now], targets - target[:, now])
            errors, grown = _carried(errors, share[:, now], follows), grown.cummax(1).values
            agreed = (norm(errors) <= tolerance) & (grown == guess[:, later])
            # A seed that has diverged holds nobody up.
            agreed |= ~errors[:, :, 0, 0].isfinite()
            settled += int(agreed[:, :-1].all(0).cumprod(0).sum())
            # What came of a wrong start must not spoil the estimates after it for good.
            errors[:, settled:].nan_to_num_(0, 0, 0)
            shift[:, done + 1 : stop] = errors[:, :-1]

        pieces.append([values[:, :settled] for values in (eta, loss, gradients, distance)])
        target[:, now], guess[:, later] = targets, grown
        phi[:, later].add_(errors)
        if geometry.fixed_sum:
            # An estimate may stray from Θ, which harms only where the divergence is undefined.
            phi[:, later].clamp_(min=1e-30)
        done, reached = done + settled, stop

    eta, loss, gradients, distance = (torch.cat(p, 1) for p in zip(*pieces, strict=True))
    state = fmrl.after(state, phi[:, -1], guess, total[:, -1])
    plan = fmrl.Plan(phi[:, :-1], guess[:, :-1], distance, state)
    played = Play(loss, gradients, target[:, :-1])
    curves = fmrl.curves(plan, eta, played, geometry.distance(span.optimum, plan.phi))
    return state, curves | {"target_error": norm(played.iterate - span.optimum)}


def _width(method: Fmrl, phi: Tensor, span: Span) -> int:
    width = at_once(SWEEP_NUMBERS, phi) // (phi.numel() + 64 * len(phi))
    if method.learner == "ftrl":
        # A task's leaders already run side by side.
        width //= int(span.sizes.max())
    return width if width >= MIN_WIDTH else 1


def _following(shift: Tensor, response: Tensor) -> Tensor:
    """The share of a shift in its start that a task's target follows, by the secant: about 1 for a
    short task, and 0 for one so long that the start is forgotten. With no shift yet, 1.
    """
    return (inner(shift, response) / norm(shift).square_()).nan_to_num_(1).clamp_(0, 1)


def _carried(errors: Tensor, share: Tensor, follows: Tensor) -> Tensor:
    """δ_{t+1} = c_t δ_t + error_t, where c_t is how much of a shift in φ_t reaches φ_{t+1}."""
    kept = 1 - share * (1 - follows)
    kept[:, 0] = 1
    kept = each(kept.cumprod_(1))
    return errors.div_(kept).cumsum_(1).mul_(kept)
