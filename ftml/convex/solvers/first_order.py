"""First-order solvers: a few matrix products a step, and enough for well-conditioned problems."""

import torch
from torch import Tensor

from ftml.convex.geometry import each, inner, norm
from ftml.convex.losses import Kinked
from ftml.convex.solvers.iteration import until_certified
from ftml.convex.solvers.objective import Objective

HINDSIGHT_GAP = 1e-10
# A leader is played, so its error reaches the regret at first order: as the root of the gap.
LEADER_GAP = 1e-13
# float32 is trusted only on a ball's surface, where a gap that is this share of r‖∇L‖ also puts
# θ near the optimum, and only once θ has stopped moving.
SINGLE_GAP, SINGLE_MOVE = 1e-6, 1e-4


def spectral_descent(objective: Objective, limit: int) -> Tensor:
    """Projected mirror descent with Barzilai–Borwein steps, for smooth losses.

    From the centre of a ball, θ stays in the span of the gradients, so ties go to the least norm.
    """
    theta = objective.start()
    gradient = _gradient(objective, theta)
    # The first step runs to the edge of Θ, or at once to the linearised leader.
    stiffness = norm(gradient) / objective.geometry.reach * (objective.phi is None)
    state = [theta, gradient, stiffness.clamp(min=torch.finfo(theta.dtype).tiny ** 0.5)]
    return until_certified(objective, _descend, state, limit)


def _gradient(objective: Objective, theta: Tensor) -> Tensor:
    return objective.combine(objective.loss.slope(objective.scores(theta), objective.y))


def _descend(objective: Objective, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    before, gradient_before, stiffness = state
    geometry, phi, eta = objective.geometry, objective.phi, objective.eta
    if phi is None or eta is None:
        dual = geometry.mirror(before).addcmul(gradient_before, each(-1 / stiffness))
    else:
        leader = geometry.mirror(phi).addcmul(gradient_before, each(-eta))
        dual = geometry.mirror(before).lerp(leader, each(1 / (1 + eta * stiffness)))
    theta = geometry.project(dual)
    gradient = _gradient(objective, theta)

    move = theta - before
    moved = geometry.distance(theta, before) if geometry.fixed_sum else norm(move)
    measured = inner(move, gradient - gradient_before) / moved.square()
    stiffness = torch.where(moved > 0, measured.maximum(stiffness / 100), stiffness)

    if theta.dtype == torch.float32:
        certified = moved <= SINGLE_MOVE * geometry.reach
        if certified.any():
            certified &= objective.gap(theta, gradient) <= -SINGLE_GAP * geometry.lowest(gradient)
    else:
        tolerance = HINDSIGHT_GAP if phi is None else LEADER_GAP
        certified = objective.gap(theta, gradient) <= tolerance * objective.scale
    return theta, certified.all(1), [theta, gradient, stiffness]


def dual_ascent(objective: Objective, limit: int) -> Tensor:
    """Accelerated projected ascent on the slopes, for the leaders of kinked losses.

    The slopes α lie in a box, θ(α) is the linearised leader, and the dual's gradient is z − kink.
    """
    assert objective.eta is not None
    gram = objective.x @ objective.x.mT
    # Gershgorin's bound on the Gram matrix of each problem's own rows, row by row.
    bound = objective.eta[:, :, None] * (objective.weights @ gram.abs())
    rate = (objective.weights / bound.clamp(min=1e-100))[:, :, None]
    slopes = objective.loss.slope(objective.scores(objective.start()), objective.y)
    return until_certified(objective, _ascend, [slopes, slopes, 0 * objective.scale, rate], limit)


def _ascend(objective: Objective, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    slopes, ahead, streak, rate = state
    loss = objective.loss
    assert isinstance(loss, Kinked)
    kink, low, high = loss.pieces(objective.y)
    theta = objective.linearised(objective.combine(ahead))
    z = objective.scores(theta)
    certified = objective.total(loss.slack(z, objective.y, ahead)) <= LEADER_GAP * objective.scale

    after = ahead.addcmul(z - kink, rate).clamp_(low, high)
    streak = (streak + 1) * (inner(z - kink, after - slopes) > 0)
    ahead = after.lerp(slopes, each(-streak / (streak + 3))).clamp_(low, high)
    return theta, certified.all(1), [after, ahead, streak, rate]
