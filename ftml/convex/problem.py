"""What a method is told in advance: the loss, the geometry and the Lipschitz constant."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ftml.convex.geometry import Geometry
from ftml.convex.losses import Loss

State = dict[str, Tensor]
"""All that a method has learned. Every tensor has the seeds on its first axis."""

Curves = dict[str, Tensor]
"""Values by metric, [seeds, tasks]."""


def join(pieces: list[Curves]) -> Curves:
    if len(pieces) == 1:
        return pieces[0]
    return {name: torch.cat([piece[name] for piece in pieces], 1) for name in pieces[0]}


@dataclass(frozen=True)
class Problem:
    loss: Loss
    geometry: Geometry
    lipschitz: Tensor
    """G for each seed, in the dtype and on the device of the whole computation."""
    steepest: float
    """A true bound on every gradient's norm, which a user's G need not be."""
    intercept: bool = False
    """Whether the last feature is constant."""

    def centres(self) -> Tensor:
        """The centre of Θ for each seed, [seeds, K, d]."""
        return self.geometry.centre(self.lipschitz).repeat(len(self.lipschitz), 1, 1)
