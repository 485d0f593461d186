"""A quick guess at a minimiser on a ball, found in the rows' slopes and certified by nothing.

With a_i the slope of row i at θ, a leader is θ = (φ/η − aX)/λ, and an optimum on the surface is the
same with no φ; λ is as small as keeps θ in the ball, and at least 1/η. That is a fixed point in a,
which has no axis of features. Real rows share a large mean, and along it the plain iteration
overshoots, so that part of each move is damped as Newton's method would. Anderson's acceleration,
of depth one, does the rest.
"""

import torch
from torch import Tensor

from ftml.convex.geometry import inner
from ftml.convex.layout import lanes_first, lanes_last
from ftml.convex.solvers.objective import Objective

# Each gains about 0.6 digits. Lanes all take as many, so that none depends on another.
STEPS = 7


def guess_from_slopes(objective: Objective) -> Tensor:
    """θ [N, P, K, d]. In between, slopes and scores are [P, K, m, N], and numbers [P, 1, 1, N]."""
    x, phi, eta = objective.x, objective.phi, objective.eta
    loss, radius = objective.loss, objective.geometry.radius
    (lanes, rows, features), tiny = x.shape, torch.finfo(x.dtype).tiny
    y, weights = lanes_last(objective.y).flatten(2), lanes_last(objective.weights)[:, None]
    gram = x @ x.mT if rows < features else None

    def slopes(z: Tensor) -> Tensor:
        return loss.slope(z.flatten(2), y).view_as(z) * weights

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).reshape(len(a), 1, -1, lanes).sum(2, keepdim=True)

    def combined(a: Tensor, right: Tensor) -> Tensor:
        return lanes_first(a).flatten(1, 2) @ right

    # The Hessian along the mean row: ‖Σx‖²/m, times the curvature at θ = 0 between two outputs.
    count, zero = weights.sum(2, keepdim=True), y.new_zeros(y.shape[1], 1)
    own, *others = loss.curvature(zero, zero)[0, 0, :2]
    summed = lanes_last((objective.weights @ x).square_().sum(2))[:, None, None]
    stiffness = summed * (own - sum(others)) / count
    if phi is None or eta is None:
        a = slopes(torch.zeros_like(y).view(1, -1, rows, lanes))
    else:
        start, least = lanes_last(objective.scores(phi)), 1 / eta[:, 0]
        a, pull, squared = slopes(start), start * least, inner(phi, phi)[:, 0] * least**2
    before = None
    for _ in range(STEPS):
        z = lanes_last(combined(a, x) @ x.mT if gram is None else combined(a, gram)).view_as(a)
        if phi is None:
            multiplier = dot(a, z).clamp_(min=tiny).sqrt_() / radius
        else:
            length = dot(a, z.sub_(pull) - pull).add_(squared).clamp_(min=0).sqrt_()
            multiplier = (length / radius).maximum(least)
        move = slopes(z.div_(-multiplier)).sub_(a)
        damping = stiffness / ((stiffness + multiplier) * count)
        move.addcmul_(move.sum(2, keepdim=True) * damping, weights, value=-1)
        a = after = a + move
        if before is not None:
            change = move - before[0]
            a = after.lerp(before[1], dot(move, change) / dot(change, change).clamp_(min=tiny))
        before = move, after
    return objective.linearised(combined(a, x).view(lanes, len(a), -1, features).nan_to_num_())
