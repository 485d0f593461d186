"""What kind of thing a target is, told from its values: classes, counts or measures."""

import math
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

LossName = Literal["squared", "poisson", "logistic"]

TOPS_OF_SCALES = 1, 3, 4, 5, 6, 7, 9, 10, 20, 100


def loss_for(target: pl.Series) -> LossName:
    """Text and any two values are classes. Other numbers that are not counts are measures."""
    if target.dtype == pl.String or target.drop_nulls().n_unique() == 2:
        return "logistic"
    if not (target.dtype.is_numeric() and target.count()):
        return "logistic" if target.dtype == pl.Boolean else "squared"
    return "poisson" if _are_counts(target.drop_nulls().cast(pl.Float64).to_numpy()) else "squared"


def _are_counts(values: NDArray[np.float64]) -> bool:
    """Whole numbers that come near 0, with a tail above and not a heap, as a scale's top has."""
    if values.min() < 0 or (values != np.round(values)).any() or values.max() > 1e12:
        return False
    centred, greatest = values - values.mean(), values.max()
    deviation = math.sqrt(centred @ centred / len(values))
    top, below = (np.count_nonzero(values == greatest - step) for step in (0, 1))
    heaped = greatest in TOPS_OF_SCALES and top >= max(5, below / 2, len(values) / 50)
    skewed = np.mean(centred * centred * centred) > 0.2 * deviation**3
    return bool(skewed and not heaped and values.min() <= deviation)
