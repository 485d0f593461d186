"""All that `auto` needs to play a task, and that a model file holds."""

from typing import Self

import numpy as np

from ftml.convex.arithmetic import Array
from ftml.convex.linalg import padded
from ftml.convex.problem import Problem
from ftml.convex.state import Compilable

# Over σ²: the first scalar and diagonal parts of Λ, and the variance of a regression's intercept.
SCALAR, DIAGONAL, VAGUE = 1.0, 0.1, 1e4


def phi_variances(problem: Problem, regression: bool) -> Array:
    """At first tasks differ from φ, and φ from the origin, by about as much as the noise."""
    variances = np.ones(problem.domain.shape[1])
    variances[-1] = VAGUE if problem.intercept and regression else 1
    return variances


class Belief(Compilable):
    """What is held fixed between two refits. Its rows are padded."""

    def initial(self, problem: Problem, regression: bool) -> Self:
        """Become what is believed before any task."""
        outputs, d = problem.domain.shape
        spread = (SCALAR + DIAGONAL + phi_variances(problem, regression))[:, None]
        # The Gaussian that a task starts from, σ or 0 while that is unknown, and the weight of the
        # credibility play.
        self.mean = np.zeros((outputs, padded(d)))
        self.covariance = np.array([spread * np.eye(d, padded(d))] * outputs)
        self.noise, self.share = float(not regression), 0.0
        # For that play: H's eigenvectors as columns and, along them, H, the mean b, and k.
        self.axes, self.curvature = np.zeros((d, padded(d))), np.ones(padded(d))
        self.pull, self.ratio = np.zeros((outputs, padded(d))), np.zeros(padded(d))
        return self
