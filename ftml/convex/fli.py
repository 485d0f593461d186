"""`fli_last` and `fli_average`, whose targets are the learner's own iterates.

Each φ then depends on how the task before was played, yet tasks can still run side by side: play a
window of them from guessed starts, see which starts that implies, and slide the window past the
tasks for which the two agree. The first in a window is always exact. The others follow in a few
sweeps, because a task has a weight of only 1/t in φ.
"""

import torch
from torch import Tensor

from ftml.convex import fmrl
from ftml.convex.geometry import Geometry, each, inner, norm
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
# How far a task's start may be from the implied one, as a share of the domain's reach. In a vast
# domain, the reach counts as this many guesses.
SETTLED = {torch.float32: 3e-6, torch.float64: 1e-12}
VAST = 1000


def advance(problem: Problem, method: Fmrl, state: State, span: Span) -> tuple[State, Curves]:
    geometry, tasks = problem.geometry, span.sizes.shape[1]
    weights = span.sizes.to(state["phi"].dtype).sqrt()
    total = state["weight"][:, None] + weights.cumsum(1)
    path = _Path(geometry, method.growth, state, weights / total)
    width, done, pieces = _width(method, state["phi"], span), 0, []
    while done < tasks:
        window = slice(done, min(done + width, tasks))
        starts, guesses = path.estimate(window)
        eta = fmrl.rates(problem, guesses, span.sizes[:, window])
        played = play_window(
            problem,
            method.learner,
            span.window(window.start, window.stop),
            [starts],
            eta[:, :, None],
            "mean" if method.type == "fli_average" else "last",
        )
        loss, gradients, targets = (values[:, :, 0] for values in played)
        distance = geometry.distance(targets, starts)
        settled = path.correct(window, targets, distance)
        pieces.append([values[:, :settled] for values in (eta, loss, gradients, distance)])
        done += settled

    eta, loss, gradients, distance = (torch.cat(p, 1) for p in zip(*pieces, strict=True))
    state = fmrl.after(state, path.phi[:, -1], path.guess, total[:, -1])
    plan = fmrl.Plan(path.phi[:, :-1], path.guess[:, :-1], distance, state)
    played = Play(loss, gradients, path.target[:, :-1])
    curves = fmrl.curves(plan, eta, played, geometry.distance(span.optimum, plan.phi))
    return state, curves | {"target_error": norm(played.iterate - span.optimum)}


def _width(method: Fmrl, phi: Tensor, span: Span) -> int:
    width = at_once(SWEEP_NUMBERS, phi) // (phi.numel() + 64 * len(phi))
    if method.learner == "ftrl":
        # A task's leaders already run side by side.
        width //= int(span.sizes.max())
    return width if width >= MIN_WIDTH else 1


class _Path:
    """φ and the guess before each task and after the last, [S, W + 1, ...]: exact up to the first
    task of the window, and estimated as far as a window has `reached`.
    """

    def __init__(self, geometry: Geometry, growth: float, state: State, share: Tensor) -> None:
        """`share` [S, W] is each task's w_t / Σ_{s≤t} w_s."""
        self.geometry, self.growth, self.share, self.reached = geometry, growth, share, 0
        self.guess = state["guess"][:, None].repeat(1, share.shape[1] + 1)
        points = share.new_zeros(3, share.shape[1] + 1, *state["phi"].shape).transpose(1, 2)
        # With φ go each task's latest target, and how far its φ has shifted since that play.
        self.phi, self.target, self.shift = points.unbind()
        self.phi[:, 0] = state["phi"]

    def estimate(self, window: slice) -> tuple[Tensor, Tensor]:
        """The window's starts and guesses. Tasks new to it get the last that were estimated."""
        for values in (self.phi, self.guess):
            values[:, self.reached + 1 : window.stop + 1] = values[:, self.reached, None]
        self.reached = window.stop
        return self.phi[:, window], self.guess[:, window]

    def correct(self, window: slice, targets: Tensor, distance: Tensor) -> int:
        """Take in the window's play, and say how many of its tasks were played as they should."""
        after, settled = slice(window.start + 1, window.stop + 1), 1
        starts, guesses = self.phi[:, window], self.guess[:, window]
        moves = self.geometry.interior(targets) - starts
        # What is left over when the rule for φ is applied to the estimates.
        errors = (starts - self.phi[:, after]).addcmul_(moves, each(self.share[:, window]))
        # Each task is held against the guess that it was played with, since its move grows with it.
        grown = torch.where(exceeds(distance, guesses), guesses * self.growth, guesses[:, :1])
        if starts.shape[1] > 1:
            follows = _following(self.shift[:, window], targets - self.target[:, window])
            errors, grown = _carried(errors, self.share[:, window], follows), grown.cummax(1).values
            settled += self._agreeing(errors[:, :-1], grown[:, :-1], guesses[:, 1:])
            # What came of a wrong start must not spoil the estimates after it for good.
            errors[:, settled:].nan_to_num_(0, 0, 0)
            self.shift[:, after.start : window.stop] = errors[:, :-1]
        self.target[:, window], self.guess[:, after] = targets, grown
        self.phi[:, after].add_(errors)
        if self.geometry.fixed_sum:
            # An estimate may stray from Θ, which harms only where the divergence is undefined.
            self.phi[:, after].clamp_(min=1e-30)
        return settled

    def _agreeing(self, errors: Tensor, implied: Tensor, guesses: Tensor) -> int:
        """How many tasks in a row had the start and guess that those before them imply."""
        tolerance = (VAST * guesses).clamp_(max=self.geometry.reach) * SETTLED[errors.dtype]
        agreed = (norm(errors) <= tolerance) & (implied == guesses)
        # A seed that has diverged holds nobody up.
        agreed |= ~errors[:, :, 0, 0].isfinite()
        return int(agreed.all(0).cumprod(0).sum())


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
