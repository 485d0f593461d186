"""The solver of last resort: a barrier method, indifferent to conditioning, kinks and ties.

It follows, as t falls, the minimiser of

    smoothed losses + B_R(θ‖φ)/η + μ · barrier(θ) + (ε/2) ‖θ − anchor‖²,    μ ∝ t, ε ∝ t.

ε is far above μ and the anchor starts at the origin, so ties go to the least norm. Once t is small
the anchor follows θ, which keeps that choice and removes the term's bias.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ftml.convex.geometry import Ball, each, inner
from ftml.convex.solvers.iteration import until_certified
from ftml.convex.solvers.objective import Objective

GAP = 1e-8
SETTLED = 1e-9
TIE_WEIGHT = 1e4
MAX_UNKNOWNS = 4096


def barrier_method(objective: Objective) -> Tensor:
    """One problem to a lane, in float64."""
    (outputs, features), rows = objective.geometry.shape, objective.x.shape[1]
    if isinstance(objective.geometry, Ball) and objective.phi is None and rows < features:
        # The optimum lies in the span of the rows, and a ball looks the same in any basis.
        basis, x = torch.linalg.qr(objective.x.mT)
        ball = Ball((outputs, rows), objective.geometry.radius)
        spanned: Tensor = barrier_method(replace(objective, geometry=ball, x=x.mT))
        return spanned @ basis.mT[:, None]  # type: ignore[no-any-return]
    theta = objective.geometry.centre(objective.x).expand_as(objective.start())
    if outputs * features > MAX_UNKNOWNS:
        return theta * math.nan
    t = torch.full_like(objective.scale, 1e-2)
    return until_certified(objective, _step, [theta, 0 * theta, t, t * -math.inf], limit=400)


def _step(objective: Objective, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    theta, anchor, t, lower = state
    geometry, phi, eta, y = objective.geometry, objective.phi, objective.eta, objective.y
    mu = t * objective.scale / (objective.weights.sum(-1) + geometry.shape[1]) / geometry.shape[0]
    epsilon = t * objective.scale / geometry.reach**2 * TIE_WEIGHT * (phi is None)
    loss = objective.loss.smoothed(each(mu))

    def penalty(point: Tensor) -> Tensor | float:
        return 0 if phi is None or eta is None else geometry.divergence(point, phi) / eta

    def merit(point: Tensor) -> Tensor:
        fit = objective.total(loss.value(objective.scores(point), y)) + penalty(point)
        tie = inner(point - anchor, point - anchor) / 2
        return fit + mu * geometry.barrier(point).value + epsilon * tie

    z, barrier = objective.scores(theta), geometry.barrier(theta)
    slopes, curvature = loss.slope(z, y), loss.curvature(z, y) * each(objective.weights)
    gradient = objective.combine(slopes)
    total = gradient + each(mu) * barrier.gradient + each(epsilon) * (theta - anchor)
    diagonal = each(mu) * barrier.diagonal + each(epsilon)
    if phi is not None and eta is not None:
        total = total + (geometry.mirror(theta) - geometry.mirror(phi)) / each(eta)
        diagonal = diagonal + geometry.curvature(theta) / each(eta)
    direction = _direction(objective, curvature, diagonal, each(mu.sqrt()) * barrier.outer, total)
    decrement = -inner(total, direction)

    if not loss.smooth or not objective.loss.smooth:
        # Near a kink, rounding in z swamps the slope. The slopes after the step are accurate.
        _, low, high = objective.loss.pieces(y)  # type: ignore[attr-defined]
        change = curvature.diagonal(dim1=-2, dim2=-1).mT * objective.scores(direction)
        slopes = (slopes + change).clamp(low, high)
        gradient = objective.combine(slopes)
    value = objective.total(objective.loss.value(z, y)) + penalty(theta)
    gap = objective.gap(theta, gradient) + objective.total(objective.loss.slack(z, y, slopes))
    lower = lower.fmax(value - gap).clamp(min=objective.loss.floor)
    tolerance = GAP * objective.scale
    certified = (t < SETTLED * (1 if phi is None else 1e-3)) & (value - lower <= tolerance)

    now, length = merit(theta), torch.ones_like(t)
    allowance = 1e-15 * (now.abs() + objective.scale)
    for _ in range(40):
        after = theta + each(length) * direction
        descended = merit(after) <= now - 0.1 * length * decrement + allowance
        if descended.all():
            break
        length = torch.where(descended, length, length / 2)
    after = torch.where(each(descended), after, theta)

    centred = (decrement <= 0.1 * mu + allowance) | ~descended
    t = torch.where(centred, (t / 8).clamp(min=1e-15), t)
    anchor = torch.where(each(centred & (t < SETTLED)), after, anchor)
    return theta, certified[:, 0], [after, anchor, t, lower]


def _direction(
    objective: Objective, curvature: Tensor, diagonal: Tensor, outer: Tensor, gradient: Tensor
) -> Tensor:
    """−H⁻¹ gradient, for H = Σ_i curvature_i ⊗ x_i x_iᵀ + diag(diagonal) + outer outerᵀ."""
    x, (outputs, features) = objective.x, objective.geometry.shape
    lanes, size = len(x), outputs * features
    weighted = curvature[:, 0].flatten(2)[..., None] * x[:, :, None]
    blocks = (weighted.flatten(2).mT @ x).view(lanes, outputs, outputs, features, features)
    hessian = blocks.transpose(2, 3).reshape(lanes, size, size)
    hessian.baddbmm_(outer.reshape(lanes, size, 1), outer.reshape(lanes, 1, size))
    hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-14).add_(diagonal.flatten(1))
    factor, _ = torch.linalg.cholesky_ex(hessian)
    step = -torch.cholesky_solve(gradient.reshape(lanes, size, 1), factor)
    if objective.geometry.fixed_sum:
        normal = torch.cholesky_solve(torch.ones_like(step), factor)
        step = step - normal * step.sum(1, keepdim=True) / normal.sum(1, keepdim=True)
    return step.view_as(gradient)
