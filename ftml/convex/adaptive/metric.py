"""Learned metrics: solving H C H = B, and projecting on a ball in a metric's norm."""

import torch
from torch import Tensor

from ftml.convex.geometry import POINT, Ball, Geometry

Axes = int | tuple[int, ...]

SECULAR_STEPS = 60
# How closely `pooled` and `aruba` solve for their plays, by the precision that the run asks for.
TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-9}


def factor(matrix: Tensor) -> Tensor:
    """Cholesky's factor. One seed's overflow must not raise for the others."""
    lower: Tensor = torch.linalg.cholesky_ex(matrix, upper=True).L.mT
    return lower


def inverse(matrix: Tensor) -> Tensor:
    """Of a positive definite matrix."""
    return torch.cholesky_inverse(factor(matrix))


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


def ball_divisors(
    squares: Tensor, divisors: Tensor, radius: float, tolerance: float, entries: Axes
) -> Tensor:
    """The w + λ for which θ = c / (w + λ) minimises ½ Σ w θ² − Σ c θ over the ball.

    `squares` holds c² along the axes `entries`, and `divisors` w + λ for a λ that is not too great.
    1/‖θ‖ is concave in λ, so Newton's steps rise to the root from below (Moré and Sorensen, 1983).
    The result is then scaled into the ball.
    """
    for _ in range(SECULAR_STEPS):
        terms = squares / divisors.square()
        total = terms.sum(entries, keepdim=True)
        length = total.sqrt().div_(radius).clamp_min_(1)
        outside = length > 1 + tolerance
        if not outside.any():
            break
        step = (length - 1).mul_(total).div_(terms.div_(divisors).sum(entries, keepdim=True))
        divisors = divisors + torch.where(outside, step, 0)
    return divisors * length


def project(
    geometry: Geometry, point: Tensor, metric: Tensor, tolerance: float, entries: Axes = POINT
) -> Tensor:
    """The nearest point in the norm Σ w θ², where w = `metric` may be shared by the outputs.

    A box is a product of intervals, so every such norm gives its usual projection.
    """
    if not isinstance(geometry, Ball):
        return geometry.project(point)
    if not (point.square().sum(entries) > geometry.radius**2).any():
        return point
    pulled = point * metric
    squares = pulled.square().sum_to_size(metric.shape)
    return pulled.div_(ball_divisors(squares, metric, geometry.radius, tolerance, entries))
