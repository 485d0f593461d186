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
# float32 is trusted only for a leader and on a ball's surface. There the distance from θ to the
# linearised minimiser bounds its error, which may be these shares of the radius.
HINDSIGHT_ERROR, LEADER_ERROR = 1e-4, 3e-6


def spectral_descent(objective: Objective, limit: int, guess: Tensor | None = None) -> Tensor:
    """Projected mirror descent with Barzilai–Borwein steps, for smooth losses.

    From the centre of a ball, or a guess in the span of the rows, θ stays in that span, so ties go
    to the least norm.
    """
    theta = objective.start() if guess is None else guess
    gradient = objective.gradient(theta)
    # The first step runs to the edge of Θ, or at once to the linearised leader.
    stiffness = norm(gradient) / objective.geometry.reach * (objective.phi is None)
    state = [theta, gradient, stiffness.clamp(min=torch.finfo(theta.dtype).tiny ** 0.5)]
    if guess is None:
        return until_certified(objective, _descend, state, limit)
    left = (~_certified(objective, theta, gradient)).nonzero()[:, 0]
    if len(left):
        state = [values.index_select(0, left) for values in state]
        theta[left] = until_certified(objective.select(left), _descend, state, limit)
    return theta


def _certified(objective: Objective, theta: Tensor, gradient: Tensor) -> Tensor:
    if theta.dtype == torch.float32:
        share = HINDSIGHT_ERROR if objective.phi is None else LEADER_ERROR
        error = norm(objective.linearised(gradient).sub_(theta))
        return (error <= share * objective.geometry.radius).all(1)
    tolerance = HINDSIGHT_GAP if objective.phi is None else LEADER_GAP
    return (objective.gap(theta, gradient) <= tolerance * objective.scale).all(1)


def _descend(objective: Objective, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    before, gradient_before, stiffness = state
    geometry, phi, eta = objective.geometry, objective.phi, objective.eta
    if phi is None or eta is None:
        dual = geometry.mirror(before).addcmul(gradient_before, each(-1 / stiffness))
    else:
        leader = geometry.mirror(phi).addcmul(gradient_before, each(-eta))
        dual = geometry.mirror(before).lerp(leader, each(1 / (1 + eta * stiffness)))
    theta = geometry.project(dual)
    gradient = objective.gradient(theta)

    move = theta - before
    moved = geometry.distance(theta, before) if geometry.fixed_sum else norm(move)
    measured = inner(move, gradient - gradient_before) / moved.square()
    stiffness = torch.where(moved > 0, measured.maximum(stiffness / 100), stiffness)
    return theta, _certified(objective, theta, gradient), [theta, gradient, stiffness]


def dual_ascent(objective: Objective, limit: int) -> Tensor:
    """Accelerated projected ascent on the slopes of a kinked loss: for leaders, and for optima on
    a ball's surface.

    The slopes α lie in a box, θ(α) is the linearised minimiser, and the gradient is z − kink.
    """
    # Gershgorin's bound on the Gram matrix of each problem's own rows, row by row.
    bounds = [objective.weights @ (objective.x @ x.mT).abs_() for x in objective.x.split(64, 1)]
    rate = (objective.weights / torch.cat(bounds, 2).clamp(min=1e-100))[:, :, None]
    slopes = objective.loss.slope(objective.scores(objective.start()), objective.y)
    return until_certified(objective, _ascend, [slopes, slopes, 0 * objective.scale, rate], limit)


def _ascend(objective: Objective, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
    slopes, ahead, streak, rate = state
    loss, scale = objective.loss, objective.scale
    assert isinstance(loss, Kinked)
    kink, low, high = loss.pieces(objective.y)
    gradient = objective.combine(ahead)
    theta = objective.linearised(gradient)
    z = objective.scores(theta)
    gap = objective.total(loss.slack(z, objective.y, ahead))
    if objective.eta is None:
        # The surface acts as a penalty would. Where it hardly does, the optimum may lie inside.
        pressure = -objective.geometry.lowest(gradient)
        eta = objective.geometry.radius**2 / pressure
        certified = (gap <= HINDSIGHT_GAP * scale) & (pressure > 1e-3 * scale)
    else:
        eta, certified = objective.eta, gap <= LEADER_GAP * scale

    after = ahead.addcmul(z - kink, rate / each(eta)).clamp_(low, high)
    streak = (streak + 1) * (inner(z - kink, after - slopes) > 0)
    ahead = after.lerp(slopes, each(-streak / (streak + 3))).clamp_(low, high)
    return theta, certified.all(1), [after, ahead, streak, rate]
