"""The scales on which a numeric target may be Gaussian, and the bounds that it keeps to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ftml.models.mixed.observations import Array

ROUND_TOPS = (1, 4, 5, 7, 10, 20, 100)
REACH = {"sqrt": 1, "log": 2}
"""A scale holds up to this many times the greatest value of training."""


class Link(NamedTuple):
    forward: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


def sigmoid(f: Array) -> Array:
    """The logistic function."""
    result: Array = np.maximum(f, -500.0)
    np.exp(np.negative(result, out=result), out=result)
    result += 1
    return np.reciprocal(result, out=result)


LINKS = {
    "identity": Link(np.positive, np.ones_like, np.positive),
    "sqrt": Link(np.sqrt, lambda y: 0.5 / np.sqrt(y), np.square),
    "log": Link(np.log, np.reciprocal, np.exp),
    "logit": Link(lambda y: np.log(y / (1 - y)), lambda y: 1 / (y * (1 - y)), sigmoid),
}


@dataclass(frozen=True)
class Transformation:
    """y ↦ (link(y / unit) − centre) / scale, for y / unit from `low` to `high`.

    Beyond those it goes on as a line, so that any value has a score and no forecast explodes.
    """

    link: str = "identity"
    low: float = 0.0
    high: float = 0.0
    unit: float = 1.0
    centre: float = 0.0
    scale: float = 1.0

    def __call__(self, y: Array) -> Array:
        if self.link == "identity":
            return (y - self.centre) / self.scale
        link, inside = LINKS[self.link], (y / self.unit).clip(self.low, self.high)
        score = link.forward(inside) + link.slope(inside) * (y / self.unit - inside)
        return np.asarray((score - self.centre) / self.scale)

    def inverse(self, score: Array) -> Array:
        link, score = LINKS[self.link], score * self.scale
        score += self.centre
        if self.link == "identity":
            return score
        inside = score.clip(*link.forward(np.array([self.low, self.high])))
        y = link.inverse(inside)
        return np.asarray((y + (score - inside) / link.slope(y)) * self.unit)

    def log_slope(self, y: Array) -> float:
        """What it adds to the log-likelihood of these targets."""
        slopes = LINKS[self.link].slope((y / self.unit).clip(self.low, self.high))
        return float(np.log(slopes / (self.scale * self.unit)).sum())

    def standardised(self, y: Array) -> "Transformation":
        score = self(y)
        centre, scale = float(score.mean()), float(score.std())
        return replace(self, centre=centre, scale=scale if scale > 1e-14 * abs(centre) else 1.0)


def bounds_of(y: Array) -> tuple[float | None, float | None]:
    """0 if no value is negative; and 1 for shares, or a round top that several values reach."""
    least, greatest = float(y.min()), float(y.max())
    if least < 0 or least == greatest:
        return None, None
    if greatest in ROUND_TOPS and (y == greatest).sum() >= max(3, 0.005 * len(y)):
        return 0.0, greatest
    return 0.0, 1.0 if 0.9 < greatest <= 1 else None


def transformations_for(y: Array) -> list[Transformation]:
    """The identity, and for a target that is not negative, the others that suit it."""
    transforms, (floor, top) = [Transformation()], bounds_of(y)
    # A few values that are often repeated have no density for a scale to fit.
    if floor is not None and len(np.unique(y[:20_000])) > 12:
        inner = y[y > 0]
        low = float(np.quantile(inner, 0.1) if len(inner) < len(y) else inner.min() / 2)
        transforms += [
            Transformation(link, low, reach * float(y.max())) for link, reach in REACH.items()
        ]
        if top is not None:
            inner = y[y < top]
            high = np.quantile(inner, 0.9) if len(inner) < len(y) else (inner.max() + top) / 2
            transforms += [Transformation("logit", low / top, float(high) / top, top)] * bool(
                low < high
            )
    return [transform.standardised(y) for transform in transforms]
