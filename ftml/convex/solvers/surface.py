"""A quick guess at the optimum of a smooth loss, if that lies on a ball's surface.

There θ = −aX/λ, where the a_i are the rows' slopes at θ and λ = ‖aX‖/r: a fixed point in a, which
has no axis of features. Real rows share a large mean, and along it the plain iteration overshoots,
so that part of each move is damped as Newton's method would. Anderson's acceleration, of depth one,
does the rest. Nothing here is certified.
"""

import torch
from torch import Tensor

from ftml.convex.layout import lanes_first, lanes_last
from ftml.convex.solvers.objective import Objective

STEPS = 7


def surface_guess(objective: Objective) -> Tensor:
    """θ [N, 1, K, d], for one problem to a lane. Slopes are [K, m, N], with the lanes last."""
    x, loss, geometry = objective.x, objective.loss, objective.geometry
    (lanes, rows, features), outputs = x.shape, geometry.shape[0]
    y, mask = lanes_last(objective.y).view(outputs, -1), lanes_last(objective.weights)
    gram = x @ x.mT if rows < features else None
    tiny = torch.finfo(x.dtype).tiny

    def slopes(z: Tensor) -> Tensor:
        return loss.slope(z.view_as(y), y).view(outputs, rows, lanes).mul_(mask)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        return (a * b).view(-1, lanes).sum(0)

    count, zero = mask.sum((0, 1)), y.new_zeros(outputs, 1)
    curvature = torch.linalg.matrix_norm(loss.curvature(zero, zero)[0], 2)
    stiffness = x.sum(1).square().sum(1) * curvature / count
    a, before = slopes(torch.zeros_like(y)), None
    for _ in range(STEPS):
        z = lanes_last(lanes_first(a) @ x @ x.mT if gram is None else lanes_first(a) @ gram)
        multiplier = dot(a, z).clamp_(min=tiny).sqrt_() / geometry.radius
        move = slopes(z.div_(-multiplier)).sub_(a)
        damping = stiffness / ((stiffness + multiplier) * count)
        move.addcmul_(move.sum(1, keepdim=True) * damping, mask, value=-1)
        a = after = a + move
        if before is not None:
            change = move - before[0]
            a = after.lerp(before[1], dot(move, change) / dot(change, change).clamp_(min=tiny))
        before = move, after
    return geometry.extreme((lanes_first(a) @ x)[:, None]).nan_to_num_()
