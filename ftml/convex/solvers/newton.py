"""The solver of last resort: a barrier method, indifferent to conditioning, kinks and ties.

It follows the minimiser of

    smoothed losses + B_R(θ‖φ)/η + μ · barrier(θ) + (ε/2) ‖θ − anchor‖²

through three stages. First μ falls with ε = 0, which gives an optimum and a lower bound. Where
there may be ties, ε then rises far above μ with the anchor at the origin, which slides θ along the
optimal face to its least norm. If that cost too much, the anchor then follows θ, which removes
the bias.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ftml.convex.geometry import Ball, each, inner
from ftml.convex.losses import Kinked
from ftml.convex.solvers.iteration import until_certified
from ftml.convex.solvers.objective import Objective

# The gap to prove, by smoothness. A kink's curvature is 1/μ, which limits how far μ can fall.
GAP = {True: 1e-8, False: 1e-7}
LAST_MU = {True: 2e-11, False: 2e-8}
TIE_WEIGHT = 3e4
FACTOR = 10
MAX_UNKNOWNS = 4096
FIRST, SLIDING, LAST = range(3)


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
    if outputs * features > MAX_UNKNOWNS:
        return theta * math.nan
    slopes = objective.loss.slope(objective.scores(theta), objective.y) / 2
    one = torch.ones_like(objective.scale)
    state = [theta, slopes, 0 * theta, one, one, 0 * one, 0 * one, -math.inf * one]
    return until_certified(objective, _step, state, limit=400)


def _step(objective: Objective, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    theta, expected, anchor, t, t_before, epsilon, stage, lower = state
    geometry, phi, eta, y = objective.geometry, objective.phi, objective.eta, objective.y
    mu = t * objective.scale / (objective.weights.sum(-1) + geometry.shape[1]) / geometry.shape[0]
    loss = objective.loss.smoothed(each(mu), expected)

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
    close = value - lower <= GAP[objective.loss.smooth] * objective.scale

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
    solved = centred & close & (t <= LAST_MU[objective.loss.smooth])
    unique = phi is not None or (isinstance(geometry, Ball) and objective.loss.smooth)
    weight = epsilon * inner(after, after).clamp(min=(1e-6 * geometry.reach) ** 2)
    heavy = weight >= TIE_WEIGHT * t * objective.scale
    slid = centred & heavy
    # While ε is light, rounding may hide it, so a full step is enough to go on.
    centred |= (stage == SLIDING) & ~heavy & (length == 1) & (decrement <= 0.1 * weight)
    certified = solved & ((stage == LAST) | slid | unique)
    stage = stage + torch.where(stage == FIRST, solved, (stage == SLIDING) & slid)
    raised = (FACTOR * epsilon).maximum(mu / geometry.reach**2)
    epsilon = torch.where(centred, torch.where(stage == SLIDING, raised, epsilon / FACTOR), epsilon)
    anchor = torch.where(each(centred & (stage == LAST)), after, anchor)
    falling = centred & (stage != SLIDING) & ~solved
    t_after = torch.where(falling, (t / FACTOR).clamp(min=1e-15), t)
    return theta, certified[:, 0], [after, expected, anchor, t_after, t, epsilon, stage, lower]


def _direction(
    objective: Objective, curvature: Tensor, diagonal: Tensor, outer: Tensor, gradient: Tensor
) -> Tensor:
    """−H⁻¹ gradient, for H = Σ_i curvature_i ⊗ x_i x_iᵀ + diag(diagonal) + outer outerᵀ."""
    x, (outputs, features) = objective.x, objective.geometry.shape
    lanes, size = len(x), outputs * features
    weighted = curvature[:, 0].flatten(2)[..., None] * x[:, :, None]
    blocks = (weighted.flatten(2).mT @ x).view(lanes, outputs, outputs, features, features)
    hessian = blocks.transpose(2, 3).reshape(lanes, size, size)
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
