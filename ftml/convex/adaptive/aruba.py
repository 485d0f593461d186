"""`aruba`: `fal` with a rate learned from the optima's distances from φ, and from the gradients.

Khodak, Balcan and Talwalkar, Adaptive Gradient-Based Meta-Learning Methods (2019). With the rate as
a positive definite H, a task plays θ ← Π(θ − H g), where Π projects in the norm of H⁻¹. Then

    regret ≤ ½ ‖θ* − φ‖²_{H⁻¹} + ½ Σ ‖g‖²_H.

A full H acts on the features. It is diagonal along its own axes, and so is played as a rate per
entry on turned rows; the ball is the same along any axes.

A task's H depends on the gradients played before it, but only weakly. So a window of tasks is
played side by side from a guess at those gradients, and again until the guess is what was played.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex.adaptive.metric import TOLERANCES, balance, project, spectrum
from ftml.convex.geometry import POINT
from ftml.convex.layout import at_once, lanes_last
from ftml.convex.learners import adapted, play
from ftml.convex.problem import Curves, Problem, State, join
from ftml.convex.tasks import Span, Tasks
from ftml.rules import aruba_increments, aruba_rate, running_mean
from ftml.specs.adaptive import Aruba
from ftml.specs.regret import Adaptation

# Parameters of this size fill the processor. Bytes, since a run in float64 takes twice the sweeps.
SWEEP_BYTES = 2**18
# A window of fewer tasks saves less than its repeated sweeps cost.
MIN_WIDTH = 12
# Setting a task up takes about as long as playing this many rows.
TASK_ROWS = 8


class Rate(NamedTuple):
    """H for each of N tasks."""

    diagonal: Tensor
    """[N], [N, K, d] or, if H is full, [N, 1, d]."""
    axes: Tensor | None
    """Those along which a full H is diagonal, [N, d, d]."""

    def of(self, lanes: Tensor) -> "Rate":
        return Rate(self.diagonal[lanes], None if self.axes is None else self.axes[lanes])

    def turn(self, rows: Tensor) -> Tensor:
        return rows if self.axes is None else rows @ self.axes


class Group(NamedTuple):
    """Tasks of like size, in float64, with what every sweep needs to know of them."""

    lanes: Tensor
    tasks: Tasks
    phi: Tensor
    move: Tensor
    """θ* − φ, or for a scalar rate the distance between them."""


class Played(NamedTuple):
    loss: Tensor
    gradients: Tensor
    """Σ g² in the shape of the state's sums."""
    bound: Tensor


def start(problem: Problem, method: Aruba, whole: Span) -> State:
    phi = problem.centres().double()
    unit = _unit(method, phi)
    sums = {"moves": method.epsilon**2 * unit, "gradients": method.zeta**2 * unit}
    return {"phi": phi, "weight": phi.new_zeros(len(phi))} | sums


def advance(problem: Problem, method: Aruba, state: State, span: Span) -> tuple[State, Curves]:
    (seeds, outputs, features), tasks = state["phi"].shape, span.sizes.shape[1]
    numbers = outputs * features
    if method.rate == "full":
        # Every sweep decomposes each task's matrices, a cost that its rows share.
        numbers += features**3 * seeds * tasks // (2 * int(span.sizes.sum()))
    width = at_once(SWEEP_BYTES, span.sizes) // (seeds * numbers * span.optimum.element_size())
    width, costs, pieces = max(width, 1), (span.sizes.amax(0) + TASK_ROWS).tolist(), []
    for first in range(0, tasks, width):
        for window in _windows(costs, first, min(first + width, tasks)):
            state, piece = _settle(problem, method, state, span.cut(*window))
            pieces.append(piece)
    return state, join(pieces)


def adapt(problem: Problem, method: Aruba, state: State, tasks: Tasks, how: Adaptation) -> Tensor:
    tasks, phi = _in_double(tasks), state["phi"][tasks.seed]
    rate = _rate(method, state["moves"], state["gradients"]).of(tasks.seed)
    if method.rate == "scalar":
        return adapted(problem, "ogd", tasks, phi, rate.diagonal, how)
    turned, tolerance = replace(tasks, x=rate.turn(tasks.x)), TOLERANCES[torch.float64]
    theta = _descend(problem, turned, rate.turn(phi), rate.diagonal, tolerance, how == "mean")[1]
    return theta if rate.axes is None else theta @ rate.axes.mT


def _windows(costs: list[int], first: int, stop: int) -> Iterator[tuple[int, int]]:
    """These tasks as one window, unless the longest, which every sweep replays, is better alone."""
    own = costs[first:stop]
    if own and sum(own) >= MIN_WIDTH * max(own):
        yield first, stop
    elif own:
        longest = first + own.index(max(own))
        yield from _windows(costs, first, longest)
        yield longest, longest + 1
        yield from _windows(costs, longest + 1, stop)


def _settle(problem: Problem, method: Aruba, state: State, span: Span) -> tuple[State, Curves]:
    """The first sweep gives every task the first one's rate. Sweep k makes k tasks exact."""
    geometry, optimum, weights = problem.geometry, span.optimum.double(), span.sizes.double().sqrt()
    means = running_mean(state["phi"], state["weight"], geometry.interior(optimum), weights)
    phi = torch.cat([state["phi"][:, None], means[:, :-1]], 1).flatten(0, 1)
    distance = geometry.distance(optimum.flatten(0, 1), phi)
    move = distance if method.rate == "scalar" else optimum.flatten(0, 1) - phi
    groups = [Group(at, _in_double(tasks), phi[at], move[at]) for at, tasks in span.buckets]

    width, unit = weights.shape[1], _unit(method, phi[:1])[0]
    ordinals, nothing = span.first + torch.ones_like(weights[0]).cumsum(0), 0 * weights[0]
    floors = aruba_increments(nothing, nothing, ordinals, method.epsilon, method.zeta)
    move_floors, gradient_floors = (torch.tensordot(floor, unit, 0) for floor in floors)
    moved = move.mT @ move if method.rate == "full" else move.square() / 2
    moves = _running(state["moves"], moved, move_floors)

    seed = torch.arange(len(phi), device=phi.device) // width
    rate = _rate(method, state["moves"], state["gradients"]).of(seed)
    guess, tolerance = None, TOLERANCES[span.optimum.dtype]
    for sweep in count(1):
        played = _sweep(problem, method, groups, rate, tolerance)
        gradients = _running(state["gradients"], played.gradients, gradient_floors)
        if sweep == width or (guess is not None and _agree(method, guess, gradients, tolerance)):
            break
        guess = gradients
        rate = _rate(method, moves[:, :-1].flatten(0, 1), guess[:, :-1].flatten(0, 1))

    paths = {"phi": means, "moves": moves, "gradients": gradients}
    after = {name: path[:, -1].clone() for name, path in paths.items()}
    after["weight"] = state["weight"] + weights.sum(1)
    curves = {"loss": played.loss, "regret_bound": played.bound, "distance": distance}
    curves["step_size"] = rate.diagonal.reshape(len(phi), -1).mean(1)
    return after, {name: values.view_as(weights) for name, values in curves.items()}


def _running(total: Tensor, parts: Tensor, floors: Tensor) -> Tensor:
    """A sum before each task and after the last, [S, W + 1, ...], from `parts` [S · W, ...]."""
    return torch.cat([total[:, None], parts.unflatten(0, (len(total), -1)) + floors], 1).cumsum_(1)


def _agree(method: Aruba, guess: Tensor, gradients: Tensor, tolerance: float) -> bool:
    """Whether the sums that gave the rates were right. A seed that overflowed is not waited for."""
    ratio = guess[:, :-1] / gradients[:, :-1]
    ratio = ratio.diagonal(dim1=2, dim2=3) if method.rate == "full" else ratio
    return not ((ratio - 1).abs() > tolerance).any()


def _unit(method: Aruba, phi: Tensor) -> Tensor:
    """The shape of the sums, filled as a 1 for each entry of θ would fill it."""
    seeds, outputs, features = phi.shape
    if method.rate == "full":
        return torch.diag_embed(phi.new_full((seeds, features), outputs))
    if method.rate == "per_entry":
        return torch.ones_like(phi)
    return phi.new_full((seeds,), outputs * features)


def _in_double(tasks: Tasks) -> Tasks:
    return Tasks(tasks.x.double(), tasks.y.double(), tasks.mask.double(), tasks.seed)


def _rate(method: Aruba, moves: Tensor, gradients: Tensor) -> Rate:
    if method.rate != "full":
        return Rate(aruba_rate(moves, gradients), None)
    values, axes = spectrum(balance(moves, gradients))
    return Rate(values[:, None], axes)


def _sweep(
    problem: Problem, method: Aruba, groups: list[Group], rate: Rate, tolerance: float
) -> Played:
    parts = [_play(problem, method, group, rate.of(group.lanes), tolerance) for group in groups]
    order = torch.cat([group.lanes for group in groups]).argsort()
    return Played(*(torch.cat(values)[order] for values in zip(*parts, strict=True)))


def _play(problem: Problem, method: Aruba, group: Group, rate: Rate, tolerance: float) -> Played:
    (_, tasks, phi, move), h = group, rate.diagonal
    if method.rate == "scalar":
        played = play(problem, "ogd", tasks, phi[:, None], h[:, None], mean=False)
        gradients = played.gradients[:, 0]
        return Played(played.loss[:, 0], gradients, (move.square() / h + h * gradients) / 2)
    turned = replace(tasks, x=rate.turn(tasks.x))
    scores, _ = _descend(problem, turned, rate.turn(phi), h, tolerance, mean=False)
    slopes = problem.loss.slope(scores, tasks.y).square()
    gradients = slopes @ turned.x.square()
    bound = (rate.turn(move).square() / h + h * gradients).sum(POINT) / 2
    if method.rate == "full":
        gradients = tasks.x.mT * slopes.sum(1, keepdim=True) @ tasks.x
    return Played((problem.loss.value(scores, tasks.y) * tasks.mask).sum(1), gradients, bound)


def _descend(
    problem: Problem, tasks: Tasks, phi: Tensor, rate: Tensor, tolerance: float, mean: bool
) -> tuple[Tensor, Tensor]:
    """The scores played [N, K, m], and θ_{m+1} or the mean of θ_1, …, θ_m. Inside, N is last."""
    theta, rate = lanes_last(phi), lanes_last(rate)
    scores, total, metric = [], torch.zeros_like(theta), 1 / rate
    for x, y, mask in zip(*map(lanes_last, (tasks.x, tasks.y.mT, tasks.mask)), strict=True):
        scores.append((theta * x).sum(1))
        if mean:
            total.addcmul_(theta, mask)
        stepped = theta.addcmul(problem.loss.slope(scores[-1], y)[:, None] * x, rate, value=-1)
        theta = project(problem.geometry, stepped, metric, tolerance, (0, 1))
    theta = total / tasks.mask.sum(1) if mean else theta
    return torch.stack(scores).permute(2, 1, 0), theta.permute(2, 0, 1)
