"""Optima of smooth losses on a box, where no hard tie is left to break.

Every optimum has the same gradient, so an entry with a gradient is on the same face in all of them.
The optimum is unique if the loss curves in every direction of the other, free, entries.
"""

import torch
from torch import Tensor

from ftml.convex.geometry import each
from ftml.convex.solvers.first_order import spectral_descent
from ftml.convex.solvers.objective import Objective

# The least curvature that counts, as a share of the mean.
MARGIN = 1e-5


def box_descent(objective: Objective, limit: int) -> Tensor:
    """`spectral_descent`, or NaN where there may be a tie."""
    theta, loss, geometry = spectral_descent(objective, limit), objective.loss, objective.geometry
    free = objective.gradient(theta).flatten(1).abs() * geometry.radius <= 1e-7 * objective.scale
    hessian = objective.hessian(loss.curvature(objective.scores(theta), objective.y))
    mean = hessian.diagonal(dim1=1, dim2=2).mean(1, keepdim=True)

    # The free entries are few, so they are taken out, padded with others to the same number.
    entries = free.to(theta.dtype).topk(max(1, int(free.sum(1).max()))).indices
    hessian = hessian.take_along_dim(entries[:, :, None], 1).take_along_dim(entries[:, None], 2)
    if loss.shifts:
        # A free column of θ can slide. That tie is broken below, so here it is given a curvature.
        column = entries % theta.shape[3]
        slides = free.view_as(theta).all(2)[:, 0].take_along_dim(column, 1)
        hessian += mean[:, None] * ((column[:, None] == column[:, :, None]) & slides[:, None])
    free = free.take_along_dim(entries, 1)
    hessian *= free[:, None] & free[:, :, None]
    hessian.diagonal(dim1=1, dim2=2).add_(torch.where(free, -MARGIN * mean, 1))
    flat = torch.linalg.cholesky_ex(hessian).info > 0

    if loss.shifts:
        low, high = theta.aminmax(dim=2, keepdim=True)
        theta -= theta.mean(2, keepdim=True).clamp(high - geometry.radius, low + geometry.radius)
    return theta.masked_fill(each(flat[:, None]), torch.nan)
