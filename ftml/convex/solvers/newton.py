"""The solver of last resort: a barrier method, indifferent to conditioning, kinks and ties.

It follows the minimiser of

    smoothed losses + B_R(θ‖φ)/η + μ · barrier(θ) + (ε/2) ‖θ‖²

through two stages. First μ falls with ε = 0, which gives an optimum and a lower bound. Where there
may be ties, ε then rises far above μ, which slides θ along the optimal face to its least norm. The
answer is the last θ that the lower bound still certifies.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ftml.convex.geometry import Ball, each, inner, norm
from ftml.convex.losses import Kinked
from ftml.convex.solvers.iteration import until_certified
from ftml.convex.solvers.objective import Objective
from ftml.specs.regret import MAX_NEWTON_UNKNOWNS

# The gap to prove, and the last t, by smoothness. μ is t times the losses' scale over the number
# of terms. A kink's curvature is 1/μ, which limits how far t can fall.
GAP = {True: 1e-8, False: 1e-7}
LAST_T = {True: 2e-11, False: 2e-8}
TIE_WEIGHT = 1e5
# How fast t falls and ε rises, by smoothness again.
FACTOR = {True: 40, False: 10}
MAX_STEPS, MAX_SLIDING_STEPS = 500, 100


def barrier_method(objective: Objective) -> Tensor:
    """One problem to a lane, in float64."""
    geometry, rows = objective.geometry, objective.x.shape[1]
    outputs, features = geometry.shape
    if isinstance(geometry, Ball) and objective.phi is None and rows < features:
        # The optimum lies in the span of the rows, and a ball looks the same in any basis.
        basis, x = torch.linalg.qr(objective.x.mT)
        spanned = replace(objective, geometry=Ball((outputs, rows), geometry.radius), x=x.mT)
        return torch.matmul(barrier_method(spanned), basis.mT[:, None])
    theta = geometry.centre(objective.x).expand_as(objective.start())
    if outputs * features > MAX_NEWTON_UNKNOWNS:
        return theta * math.nan
    slopes = objective.loss.slope(objective.scores(theta), objective.y) / 2
    one = torch.ones_like(objective.scale)
    state = [theta, theta, slopes, one, one, 0 * one, 0 * one, -math.inf * one]
    return until_certified(objective, _step, state, MAX_STEPS)


def _step(objective: Objective, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    theta, best, expected, t, t_before, epsilon, sliding, lower = state
    geometry, phi, eta, y = objective.geometry, objective.phi, objective.eta, objective.y
    (outputs, features), smooth = geometry.shape, objective.loss.smooth
    mu = t * objective.scale / (1 if isinstance(geometry, Ball) else outputs * features)
    terms = outputs * objective.weights.sum(-1)
    loss = objective.loss.smoothed(each(t * objective.scale / terms), expected)

    def penalty(point: Tensor) -> Tensor | float:
        return 0 if phi is None or eta is None else geometry.divergence(point, phi) / eta

    def merit(point: Tensor) -> Tensor:
        fit = objective.total(loss.value(objective.scores(point), y)) + penalty(point)
        return fit + mu * geometry.barrier(point).value + epsilon * inner(point, point) / 2

    z, barrier = objective.scores(theta), geometry.barrier(theta)
    slopes, curvature = loss.slope(z, y), loss.curvature(z, y)
    gradient = objective.combine(slopes)
    total = gradient + each(mu) * barrier.gradient + each(epsilon) * theta
    # Just after t falls, the earlier μ gives the constraints' multipliers, and so a longer step.
    stiffness = each(mu * t_before / t)
    diagonal = stiffness * barrier.diagonal + each(epsilon)
    if phi is not None and eta is not None:
        total = total + (geometry.mirror(theta) - geometry.mirror(phi)) / each(eta)
        diagonal = diagonal + geometry.curvature(theta) / each(eta)
    if geometry.fixed_sum:
        # The part that only pushes against the constraint would drown the rest in rounding.
        total = total - each(inner(total, theta))
    direction = _direction(objective, curvature, diagonal, stiffness.sqrt() * barrier.outer, total)
    decrement = -inner(total, direction)

    if isinstance(objective.loss, Kinked):
        # Near a kink, rounding in z swamps the slope. The slopes after the step are accurate.
        change = curvature.diagonal(dim1=-2, dim2=-1).mT * objective.scores(direction)
        slopes = (slopes + change).clamp(*objective.loss.pieces(y)[1:])
        gradient, expected = objective.combine(slopes), slopes.lerp(expected, 0.01)
    value = objective.total(objective.loss.value(z, y)) + penalty(theta)
    gap = objective.gap(theta, gradient) + objective.total(objective.loss.slack(z, y, slopes))
    lower = lower.fmax(value - gap).clamp(min=objective.loss.floor)
    close = value - lower <= GAP[smooth] * objective.scale

    now = merit(theta)
    rounding = 1e-15 * (now.abs() + objective.scale)
    length = _backtrack(lambda a: merit(theta + each(a) * direction) - now - rounding, decrement)
    after = torch.where(each(length > 0), theta + each(length) * direction, theta)

    centred = (decrement <= 0.1 * mu.minimum(t * objective.scale / terms) + rounding) | (
        length == 0
    )
    solved = centred & close & (t <= LAST_T[smooth])
    weight = epsilon * inner(after, after).clamp(min=(1e-6 * geometry.reach) ** 2)
    heavy = weight >= TIE_WEIGHT * t * objective.scale
    slid = (centred & (heavy | ~close)) | (sliding > MAX_SLIDING_STEPS)
    certified = torch.where(sliding > 0, slid, solved & _unique(objective, theta))
    best = torch.where(each(solved | (close & (sliding > 0))), theta, best)
    # While ε is light, rounding may hide it, so a full step is enough to go on.
    rising = solved | ((sliding > 0) & ~heavy & (length == 1) & (decrement <= 0.1 * weight))
    epsilon = torch.where(
        rising, (FACTOR[smooth] * epsilon).maximum(mu / geometry.reach**2), epsilon
    )
    sliding = sliding + (epsilon > 0)
    t_after = torch.where(centred & (sliding == 0), (t / FACTOR[smooth]).clamp(min=1e-15), t)
    return best, certified[:, 0], [after, best, expected, t_after, t, epsilon, sliding, lower]


def _unique(objective: Objective, theta: Tensor) -> Tensor | bool:
    """Whether the first stage's answer is the one of least norm.

    A ball's barrier pulls to the origin, which settles a smooth loss's ties; and its surface is
    curved, so an optimum there has none.
    """
    if objective.phi is not None or not isinstance(objective.geometry, Ball):
        return objective.phi is not None
    return objective.loss.smooth or norm(theta) > 0.999 * objective.geometry.radius


def _backtrack(change: Callable[[Tensor], Tensor], decrement: Tensor) -> Tensor:
    """The longest step of 1, ½, ¼, … that lowers the merit as it should, or 0."""
    length = torch.ones_like(decrement)
    for _ in range(40):
        descended = change(length) <= -0.1 * length * decrement
        if descended.all():
            break
        length = torch.where(descended, length, length / 2)
    return length * descended


def _direction(
    objective: Objective, curvature: Tensor, diagonal: Tensor, outer: Tensor, gradient: Tensor
) -> Tensor:
    """−H⁻¹ gradient, for H = the losses' Hessian + diag(diagonal) + outer outerᵀ."""
    hessian = objective.hessian(curvature)
    lanes, size, _ = hessian.shape
    if objective.geometry.fixed_sum:
        # Stiffness along the forbidden direction changes no step, and keeps H well conditioned.
        hessian += each(hessian.diagonal(dim1=1, dim2=2).mean(1))
    hessian.baddbmm_(outer.reshape(lanes, size, 1), outer.reshape(lanes, 1, size))
    hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-14).add_(diagonal.flatten(1))
    factor, _ = torch.linalg.cholesky_ex(hessian)
    step = -torch.cholesky_solve(gradient.reshape(lanes, size, 1), factor)
    if objective.geometry.fixed_sum:
        normal = torch.cholesky_solve(torch.ones_like(step), factor)
        step = step - normal * step.sum(1, keepdim=True) / normal.sum(1, keepdim=True)
    return step.view_as(gradient)
