"""Each loss as `auto` sees it: near given scores, a row is a Gaussian observation of them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ftml.convex import losses
from ftml.errors import InputError

# No row asks for scores further than this from the present ones, however wrong they are.
REACH = 6.0
FLATTEST = 1e-4
HINGE_ROUNDING = 0.25
ABSOLUTE_ROUNDING = 0.5


@dataclass(frozen=True)
class Likelihood:
    observe: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    """From scores, y and noise, all [..., K], the observed z and its precision h.

    h (scores − z) is the loss's slope. `noise` is how far y is expected to lie from the scores, and
    is 0 if that is unknown.
    """
    exact: bool = False
    """The observation does not depend on the scores."""
    regression: bool = False
    """y has units, so the scale of the noise is learned."""
    redundant_scores: int = 0
    """1 where adding a constant to every score changes nothing."""


def _squared(scores: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    return y, torch.ones_like(y)


def _absolute(scores: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Huber's weights: the absolute loss, rounded within a part of the noise."""
    error = (y - scores).abs().maximum(noise * ABSOLUTE_ROUNDING)
    return y, torch.where(noise > 0, noise / error, 1.0).clamp_min(FLATTEST)


def _softmax(scores: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The Hessian's diagonal, scaled as in LogitBoost to be exact where the classes are even."""
    # Along a short last axis, torch's softmax is ten times slower.
    p, classes = scores.mT.softmax(-2).mT, scores.shape[-1]
    return _newton(scores, p - y, p * (1 - p) * (classes / max(classes - 1, 1)))


def _sigmoids(scores: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    p = scores.sigmoid()
    return _newton(scores, p - y, p * (1 - p))


def _hinge(scores: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """(u + √(u² + ρ²)) / 2 for max(0, u), with the curvature of the parabola that lies above it."""
    sign = 2 * y - 1
    shortfall = 1 - sign * scores
    curvature = (shortfall.square() + HINGE_ROUNDING**2).rsqrt() / 2
    return _newton(scores, -sign * (0.5 + shortfall * curvature), curvature)


def _newton(scores: Tensor, slope: Tensor, curvature: Tensor) -> tuple[Tensor, Tensor]:
    precision = torch.maximum(curvature, slope.abs() / REACH).clamp_min(FLATTEST)
    return scores - slope / precision, precision


LIKELIHOODS: dict[type[losses.Loss], Likelihood] = {
    losses.Squared: Likelihood(_squared, exact=True, regression=True),
    losses.Absolute: Likelihood(_absolute, regression=True),
    losses.Logistic: Likelihood(_softmax, redundant_scores=1),
    losses.OneVersusAllLogistic: Likelihood(_sigmoids),
    losses.Hinge: Likelihood(_hinge),
}


def likelihood_of(loss: losses.Loss) -> Likelihood:
    if type(loss) not in LIKELIHOODS:
        raise InputError("methods", f"`auto` has no likelihood for the loss {type(loss).__name__}")
    return LIKELIHOODS[type(loss)]
