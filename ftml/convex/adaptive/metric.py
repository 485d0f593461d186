"""Learned metrics: solving H C H = B, and projecting on a ball in a metric's norm."""

import torch
from torch import Tensor

from ftml.convex.geometry import Ball, Geometry

SECULAR_STEPS = 60


def factor(matrix: Tensor) -> Tensor:
    """Cholesky's factor. One seed's overflow must not raise for the others."""
    lower: Tensor = torch.linalg.cholesky_ex(matrix, upper=True).L.mT
    return lower


def whiten(lower: Tensor, values: Tensor) -> Tensor:
    solved: Tensor = torch.linalg.solve_triangular(lower.mT, values.mT, upper=True, left=False).mT
    return solved


def spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues, kept positive, and vectors. One seed's overflow must not raise for the rest."""
    values, vectors = torch.linalg.eigh(matrix.nan_to_num(0, 0, 0))
    return values.maximum(values[..., -1:] * 1e-14).clamp_min(1e-100), vectors


def balance(moves: Tensor, gradients: Tensor) -> Tensor:
    """The positive definite H with H C H = B. With C = L Lᵀ it is L⁻ᵀ (Lᵀ B L)^½ L⁻¹."""
    lower = factor(gradients)
    values, vectors = spectrum(lower.mT @ moves @ lower)
    half = torch.linalg.solve_triangular(
        lower.mT, vectors * values[..., None, :] ** 0.25, upper=True
    )
    balanced: Tensor = half @ half.mT
    return balanced


def ball_divisors(squares: Tensor, metric: Tensor, radius: float, tolerance: float) -> Tensor:
    """The w + λ for which θ = c / (w + λ) minimises ½ Σ w θ² − Σ c θ over the ball.

    `squares` holds c² and `metric` w, along the last axis. 1/‖θ‖ is concave in λ, so Newton's steps
    rise to the root from below (Moré and Sorensen, 1983). The result is then scaled into the ball.
    """
    lowest = (squares.sqrt() / radius - metric).amax(-1, keepdim=True).clamp_min(0)
    divisors = metric + lowest
    for _ in range(SECULAR_STEPS):
        terms = squares / divisors.square()
        total = terms.sum(-1, keepdim=True)
        excess = (total.sqrt() / radius - 1).clamp_min(0)
        outside = excess > tolerance
        if not outside.any():
            break
        step = excess * total / terms.div_(divisors).sum(-1, keepdim=True)
        divisors += torch.where(outside, step, 0)
    return divisors.mul_(1 + excess)


def project(geometry: Geometry, point: Tensor, metric: Tensor, tolerance: float) -> Tensor:
    """The nearest point in the norm Σ w θ², where w = `metric` is [N, K or 1, d].

    A box is a product of intervals, so every such norm gives its usual projection.
    """
    if not isinstance(geometry, Ball):
        return geometry.project(point)
    pulled = point * metric
    squares = pulled.square().sum_to_size(metric.shape).flatten(1)
    divisors = ball_divisors(squares, metric.flatten(1), geometry.radius, tolerance)
    return pulled / divisors.view_as(metric)
