"""What a method is told in advance: the loss, the geometry and the Lipschitz constant."""

from dataclasses import dataclass

from torch import Tensor

from ftml.convex.geometry import Geometry
from ftml.convex.losses import Loss

State = dict[str, Tensor]
"""All that a method has learned. Every tensor has the seeds on its first axis."""

Curves = dict[str, Tensor]
"""Values by metric, [seeds, tasks]."""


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
