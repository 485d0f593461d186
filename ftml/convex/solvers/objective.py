"""The problem that every solver here solves, and the certificate that it has."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ftml.convex.geometry import Geometry, each, inner
from ftml.convex.losses import Loss


@dataclass(frozen=True)
class Objective:
    """Minimise Σ_i w_i ℓ(θ x_i, y_i) + B_R(θ‖φ)/η over Θ; without φ, the first term alone.

    There are P problems on the rows of each of N tasks, and θ is [N, P, K, d].
    """

    loss: Loss
    geometry: Geometry
    x: Tensor
    """[N, m, d], zero where padded."""
    y: Tensor
    """[N, 1, K, m]"""
    weights: Tensor
    """[N, P, m], each 0 or 1."""
    phi: Tensor | None = None
    """[N, 1, K, d]"""
    eta: Tensor | None = None
    """[N, 1]"""

    def start(self) -> Tensor:
        point = self.geometry.centre(self.x) if self.phi is None else self.phi
        return point.expand(*self.weights.shape[:2], *self.geometry.shape).clone()

    def scores(self, theta: Tensor) -> Tensor:
        return torch.bmm(theta.flatten(1, 2), self.x.mT).view(*theta.shape[:3], -1)

    def total(self, per_row: Tensor) -> Tensor:
        return (per_row * self.weights).sum(-1, dtype=torch.float64)

    def combine(self, slopes: Tensor) -> Tensor:
        """Σ_i w_i slope_i ⊗ x_i. Without φ, only padding has no weight, and its x is zero."""
        if self.phi is not None:
            slopes = slopes * self.weights[:, :, None]
        return torch.bmm(slopes.flatten(1, 2), self.x).view(*slopes.shape[:3], -1)

    def gradient(self, theta: Tensor) -> Tensor:
        """Of the losses alone."""
        return self.combine(self.loss.slope(self.scores(theta), self.y))

    def hessian(self, curvature: Tensor) -> Tensor:
        """Σ_i w_i curvature_i ⊗ x_i x_iᵀ as [N, Kd, Kd], for one problem to a lane."""
        lanes, (outputs, features) = len(self.x), self.geometry.shape
        blocks = self.x.new_zeros(lanes, outputs**2 * features, features)
        rows = 1 + 2**22 // (outputs**2 * features)
        curvature = (curvature * each(self.weights))[:, 0].flatten(2)
        for part, x in zip(curvature.split(rows, 1), self.x.split(rows, 1), strict=True):
            blocks.baddbmm_((part[..., None] * x[:, :, None]).flatten(2).mT, x)
        blocks = blocks.view(lanes, outputs, outputs, features, features)
        return blocks.transpose(2, 3).reshape(lanes, outputs * features, -1)

    def linearised(self, gradient: Tensor) -> Tensor:
        """The minimiser when the losses are replaced by ⟨gradient, θ⟩."""
        if self.phi is None or self.eta is None:
            return self.geometry.extreme(gradient)
        return self.geometry.project(self.geometry.mirror(self.phi) - each(self.eta) * gradient)

    def gap(self, theta: Tensor, gradient: Tensor) -> Tensor:
        """How far θ is from minimising the linearised problem: by convexity, a bound on its error.

        For slopes that are not the losses' own at θ, add their `Loss.slack`.
        """
        if self.phi is None or self.eta is None:
            return inner(gradient, theta) - self.geometry.lowest(gradient)
        best, divergence = self.linearised(gradient), self.geometry.divergence
        penalty = (divergence(theta, self.phi) - divergence(best, self.phi)) / self.eta
        return inner(gradient, theta - best) + penalty

    @cached_property
    def scale(self) -> Tensor:
        """What gaps are measured against, [N, P]: the size of the losses at the start."""
        z = self.scores(self.start())
        size = self.total(self.loss.value(z, self.y).abs())
        if self.eta is not None:
            # The penalty is known no better than rounding in θ allows.
            size = size + 1e-3 * self.geometry.reach**2 / self.eta
        if self.loss.floor == -math.inf:
            size = size - self.geometry.lowest(self.combine(self.loss.slope(z, self.y)))
        return size.abs().clamp(min=1e-100)

    def select(self, lanes: Tensor, dtype: torch.dtype | None = None) -> "Objective":
        tensors = {name: getattr(self, name) for name in ("x", "y", "weights", "phi", "eta")}
        chosen = {
            k: v.index_select(0, lanes).to(dtype) for k, v in tensors.items() if v is not None
        }
        return replace(self, **chosen)

    def apart(self) -> "Objective":
        """The same problems, each in a lane of its own."""
        lanes = torch.arange(len(self.x), device=self.x.device)
        spread = self.select(lanes.repeat_interleave(self.weights.shape[1]))
        return replace(spread, weights=self.weights.flatten(0, 1)[:, None])
