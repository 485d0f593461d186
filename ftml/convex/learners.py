"""Within-task learners: from φ and η, play θ_1, …, θ_m, seeing each loss only after playing.

Starts are [N, M, K, d] and step sizes [N, M]: M methods on each of N tasks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ftml.convex import gram
from ftml.convex.geometry import each
from ftml.convex.layout import CACHED_NUMBERS, at_once, even_slices
from ftml.convex.problem import Problem
from ftml.convex.solvers import Objective, minimise
from ftml.convex.tasks import Span, Tasks
from ftml.specs.regret import Adaptation, LearnerName

MIN_LANES = 128


class Play(NamedTuple):
    loss: Tensor
    """Σ_i ℓ_i(θ_i), in float64."""
    gradients: Tensor
    """Σ_i ‖g_i‖² in the dual norm."""
    iterate: Tensor
    """θ_{m+1}, or on request the mean of θ_1, …, θ_m."""


def play(
    problem: Problem, learner: LearnerName, tasks: Tasks, phi: Tensor, eta: Tensor, mean: bool
) -> Play:
    own = phi.clone(memory_format=torch.contiguous_format)
    return _play(problem, learner, tasks, own, eta, "mean" if mean else "last")


def play_span(
    problem: Problem, learner: LearnerName, span: Span, phi: Tensor, eta: Tensor, mean: bool
) -> Play:
    """`play` on all of a span's tasks, with [S, W] in place of N."""
    window = span.window(0, phi.shape[1])
    return play_window(problem, learner, window, phi.unbind(2), eta, "mean" if mean else "last")


def play_window(
    problem: Problem,
    learner: LearnerName,
    window: list[tuple[Tensor, Tasks]],
    starts: Sequence[Tensor],
    eta: Tensor,
    keep: gram.Keep,
) -> Play:
    """`play_span` on a `Span.window`, with each method's φ [S, W, K, d] in a tensor of its own."""
    shape = eta.shape[1::-1]
    phi = torch.stack([start.transpose(0, 1) for start in starts], 2).flatten(0, 1)
    eta = eta.transpose(0, 1).flatten(0, 1)
    if len(window) == 1:
        played = _play(problem, learner, window[0][1], phi, eta, keep)
    else:
        played = Play(torch.empty_like(eta, dtype=torch.float64), torch.empty_like(eta), phi)
        for lanes, tasks in window:
            parts = _play(problem, learner, tasks, phi[lanes], eta[lanes], keep)
            for whole, part in zip(played, parts, strict=True):
                whole[lanes] = part
    return Play(*(values.unflatten(0, shape).transpose(0, 1) for values in played))


def _play(
    problem: Problem, learner: LearnerName, tasks: Tasks, phi: Tensor, eta: Tensor, keep: gram.Keep
) -> Play:
    """May write over `phi`."""
    lazy, mean = learner == "omd", keep == "mean"
    if learner == "ftrl":
        return _follow_the_leader(problem, tasks, phi, eta, mean)
    if not gram.applies(problem, eta):
        return _mirror_descent(problem, tasks, phi, eta, lazy, mean)
    parts = even_slices(len(phi), max(MIN_LANES, at_once(CACHED_NUMBERS, phi) // phi[0].numel()))
    if len(parts) == 1:
        return Play(*gram.descend(problem, tasks, phi, eta, lazy, keep), phi)
    totals = [gram.descend(problem, tasks.part(n), phi[n], eta[n], lazy, keep) for n in parts]
    losses, gradients = zip(*totals, strict=True)
    return Play(torch.cat(losses), torch.cat(gradients), phi)


def adapted(
    problem: Problem, learner: LearnerName, tasks: Tasks, phi: Tensor, eta: Tensor, how: Adaptation
) -> Tensor:
    """θ [N, K, d] for new tasks, from one φ [N, K, d] and η [N] each."""
    phi, eta = phi[:, None], eta[:, None]
    if how == "regularised":
        every_row = tasks.seed.new_tensor([tasks.x.shape[1]])
        return _leaders(problem, tasks, phi, eta, every_row)[:, 0, 0]
    return play(problem, learner, tasks, phi, eta, mean=how == "mean").iterate[:, 0]


def _leaders(problem: Problem, tasks: Tasks, phi: Tensor, eta: Tensor, seen: Tensor) -> Tensor:
    """argmin of B_R(θ‖φ)/η + the losses of the first `seen` [P] rows, as [N, M, P, K, d].

    With every row seen, this is the biased regularisation of Evgeniou and Pontil (2004).
    """
    rows, methods = int(seen.max()), phi.shape[1]
    before = torch.arange(rows, device=seen.device) < seen[:, None]
    numbers = len(seen) * phi.shape[2] * (rows + phi.shape[3]) + rows * phi.shape[3]
    solved = []
    everyone = torch.arange(eta.numel(), device=seen.device)
    for part in everyone.split(1 + at_once(CACHED_NUMBERS, phi) // numbers):
        lanes, method = part // methods, part % methods
        objective = Objective(
            problem.loss,
            problem.geometry,
            tasks.x[lanes, :rows],
            tasks.y[lanes, None, :, :rows],
            tasks.mask[lanes, None, :rows] * before,
            phi[lanes, method, None],
            eta[lanes, method, None],
        )
        solved.append(minimise(objective))
    return torch.unflatten(torch.cat(solved), 0, eta.shape)


def _follow_the_leader(
    problem: Problem, tasks: Tasks, phi: Tensor, eta: Tensor, mean: bool
) -> Play:
    """`ftrl`. No leader depends on an earlier play, so many are solved at once."""
    rows = tasks.x.shape[1]
    # Early leaders need few rows, so they go in groups, as small as still fill the processor.
    group = max(8, at_once(CACHED_NUMBERS, phi) // (phi[..., 0].numel() * (rows + phi.shape[3])))
    scores, total = [phi @ tasks.x[:, None, :1].mT], phi.clone()
    for first in range(1, rows + 1, group):
        seen = torch.arange(first, min(first + group, rows + 1), device=phi.device)
        theta, played = _leaders(problem, tasks, phi, eta, seen), slice(first, first + group)
        x, mask = tasks.x[:, None, played, None], tasks.mask[:, None, played]
        scores.append((theta[:, :, : x.shape[2]] * x).sum(-1).mT)
        if mean:
            total += (theta[:, :, : x.shape[2]] * each(mask)).sum(2)
    return _tally(problem, tasks, torch.cat(scores, -1), total if mean else theta[:, :, -1], mean)


def _mirror_descent(
    problem: Problem, tasks: Tasks, phi: Tensor, eta: Tensor, lazy: bool, mean: bool
) -> Play:
    """`ogd` steps from the point that it played, and the lazy `omd` from the unprojected one."""
    geometry, scores, rate = problem.geometry, [], each(-eta)
    theta, dual, total = phi, geometry.mirror(phi), torch.zeros_like(phi)
    rows = tasks.x[:, None].split(1, 2), tasks.y[:, None].split(1, 3), tasks.mask.split(1, 1)
    for x, y, mask in zip(*rows, strict=True):
        z = (theta * x).sum(-1, keepdim=True)
        scores.append(z)
        if mean:
            total.addcmul_(theta, each(mask))
        dual = dual if lazy else geometry.mirror(theta)
        dual = dual.addcmul(problem.loss.slope(z, y).mul_(rate), x)
        theta = geometry.project(dual)
    return _tally(problem, tasks, torch.cat(scores, -1), total if mean else theta, mean)


def _tally(problem: Problem, tasks: Tasks, z: Tensor, iterate: Tensor, mean: bool) -> Play:
    y, mask, dual_norm = tasks.y[:, None], tasks.mask[:, None], problem.geometry.dual_norm
    loss = (problem.loss.value(z, y) * mask).sum(-1, dtype=torch.float64)
    # torch takes a norm along the last axis many times faster than along another.
    gradients = (
        dual_norm(problem.loss.slope(z, y).mT.contiguous(), -1) * dual_norm(tasks.x, -1)[:, None]
    )
    return Play(loss, gradients.square().sum(-1), iterate / each(mask.sum(-1)) if mean else iterate)
