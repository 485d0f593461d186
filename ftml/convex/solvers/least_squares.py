"""Least squares on a ball, in closed form up to one scalar root."""

import torch
from torch import Tensor

from ftml.convex.solvers.objective import Objective


def ball_least_squares(objective: Objective) -> Tensor:
    """With X = U S Vᵀ, θ = V S (S² + λ)⁻¹ Uᵀy for the least λ ≥ 0 that puts it in the ball.

    1/‖θ(λ)‖ is concave and nearly linear, so Newton's method on it rises to the root from λ = 0
    (Moré and Sorensen, 1983). Directions that are zero to rounding are left out: the least norm.
    """
    radius = objective.geometry.radius
    u, s, vh = torch.linalg.svd(objective.x, full_matrices=False)
    rows = objective.weights.sum(-1).clamp(min=objective.x.shape[-1])
    kept = s > s[:, :1] * rows * torch.finfo(s.dtype).eps
    pull = torch.where(kept, s * (objective.y[:, 0] @ u)[:, 0], 0)
    curvature = torch.where(kept, s.square(), 1)
    for _ in range(100):
        theta = pull / curvature
        squared = theta.square().sum(1, keepdim=True)
        excess = squared.sqrt() / radius - 1
        outside = excess > 1e-14
        if not outside.any():
            break
        step = excess * squared / (theta.square() / curvature).sum(1, keepdim=True)
        curvature = curvature + torch.where(outside, step, 0)
    solution: Tensor = theta.masked_fill(outside, torch.nan)[:, None] @ vh
    return solution[:, None]
