"""Least squares on a ball, in closed form up to one scalar root."""

import numpy as np

from ftml.convex.arithmetic import Array


@np.errstate(all="ignore")
def ball_least_squares(x: Array, y: Array, radius: float) -> Array:
    """For tasks x [N, m, d] and y [N, m]: with X = U S Vᵀ, θ = V S (S² + λ)⁻¹ Uᵀy for the least
    λ ≥ 0 that puts it in the ball.

    1/‖θ(λ)‖ is concave and nearly linear, so Newton's method on it rises to the root from λ = 0
    (Moré and Sorensen, 1983). Directions that are zero to rounding are left out: the least norm.
    """
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    kept = s > s[:, :1] * max(x.shape[1:]) * np.finfo(float).eps
    pull, curvature = np.where(kept, s * (y[:, None] @ u)[:, 0], 0), np.where(kept, s**2, 1)
    for _ in range(100):
        theta = pull / curvature
        squared = (theta**2).sum(1, keepdims=True)
        excess = np.sqrt(squared) / radius - 1
        if not (outside := excess > 1e-14).any():
            break
        step = excess * squared / (theta**2 / curvature).sum(1, keepdims=True)
        curvature += np.where(outside, step, 0)
    return np.asarray(np.where(outside, np.nan, theta)[:, None] @ vh)[:, 0]
