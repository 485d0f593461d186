"""Score tests that say which curves and interactions are worth fitting at all.

A score test asks whether a fit's residuals follow a part that it lacks, and needs no fit of that
part (Rao, 1948). These tests are lenient: the marginal likelihood has the last word on what passes.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ftml.models.mixed.candidates import best, eligible_terms
from ftml.models.mixed.design import Design
from ftml.models.mixed.observations import Array, Observations
from ftml.models.mixed.splines import Spline, Surface, squashed
from ftml.models.mixed.terms import NUMBER

MOST_CURVES, MOST_SURFACE_COLUMNS = 12, 10
MOST_TESTED_COLUMNS, MOST_TESTED_TERMS, MOST_CORRELATION = 96, 12, 0.5
BINS, COSINES = 32, 14
PROMISING, CLEAR = 1.0, 4.0
"""Gains in log-likelihood. Chance gives the first to about one part in ten."""
_SIGNALS = np.geomspace(0.1, 1000, 13)[:, None]


class Residuals(NamedTuple):
    """V⁻¹(y − aβ) as [rows, outputs], and the variance of each row's if the fit lacks nothing."""

    values: Array
    variances: Array


def with_promising_parts(
    design: Design, rows: Observations, linear: Array, strength: Array, residuals: Residuals
) -> Design:
    """The design with the curves and the surface that the residuals hint at, or else itself.

    `linear` holds the rows' linear terms, and `strength` the variance that each explains.
    """
    terms, eligible = design.terms, eligible_terms(design.terms, design.columns)
    numbers = eligible & (terms.level == NUMBER) & (terms.column != design.columns.order)
    tested = best(strength, numbers, MOST_TESTED_COLUMNS)
    roughness = _roughness(linear, rows.task)
    squares, spectrum = _curve_scores(linear[:, tested], residuals)
    explained = np.zeros(len(terms))
    explained[tested] = (squares[:, :4] - 1).sum(1).clip(0) / len(rows)

    totals = np.bincount(terms.column + 1, (strength + explained) * eligible)
    columns = best(totals, totals > 0, MOST_SURFACE_COLUMNS)
    used = np.flatnonzero(np.isin(terms.column + 1, columns))
    # The surface changes faster along the columns that matter more.
    stretch = (totals[terms.column[used] + 1] / max(totals.max(), 1e-300)) ** 0.25 + 0.1
    products = np.zeros(1), np.ones(1), np.ones(1)
    if testable := len(columns) > 1 and _are_testable(linear[:, used]):
        products = _product_scores(linear[:, used], stretch, roughness[used], residuals)

    # What one part explains is noise to the test of another, until it is fitted.
    share = ((squares - 1).sum(1).clip(0).sum() + max((products[0] - 1).sum(), 0)) / len(rows)
    noise = max(1 - 2 * share, 0.02)
    gains = _gains(squares / (noise * roughness[tested, None]), spectrum)
    surface_gain = _gains(products[0] / (noise * products[2]), products[1])
    clear = np.count_nonzero(_gains(squares, spectrum) > CLEAR)

    promising = np.isin(np.arange(len(terms)), tested[gains > PROMISING / (1 + clear)])
    most = max(4, MOST_CURVES // residuals.values.shape[1])
    x, chosen = terms.read(rows.x), terms.column[best(explained, promising, most)].tolist()
    curves = tuple(filter(None, (Spline.fit(c, "curve", x[:, c]) for c in chosen)))
    surface = None
    if len(columns) > 1 and (not testable or surface_gain > PROMISING / (1 + clear)):
        stretch /= np.sqrt(stretch**2 @ linear[:, used].var(0))
        surface = Surface.fit(linear, used, stretch)
    if not (curves or surface):
        return design
    return replace(design, curves=design.curves + curves, surface=surface)


def _roughness(linear: Array, task: Array) -> Array:
    """Von Neumann's ratio of each term along the rows of a task, between 0.02 and 1.

    A task's level and drift absorb most of what a smooth term would show, so its scores vary less
    than those of a rough one, by about this factor.
    """
    same = task[1:] == task[:-1]
    if not same.any():
        return np.ones(linear.shape[1])
    steps = same @ (linear[1:] - linear[:-1]) ** 2 / same.sum()
    return np.asarray(steps / (2 * linear.var(0) + 1e-300)).clip(0.02, 1)


def _are_testable(terms: Array) -> bool:
    """Whether their products are few, and near enough to uncorrelated to be tested one by one."""
    if terms.shape[1] > MOST_TESTED_TERMS:
        return False
    gram = terms.T @ terms
    sizes = np.sqrt(gram.diagonal())
    return bool((np.triu(abs(gram), 1) <= MOST_CORRELATION * np.outer(sizes, sizes)).all())


def _curve_scores(numbers: Array, residuals: Residuals) -> tuple[Array, Array]:
    """Squared z-scores [columns, cosines] of cosines in each column's rank, and their priors."""
    count, columns = numbers.shape
    edges = np.arange(bins := min(BINS, count)) * count // bins
    rows = np.column_stack([residuals.variances, residuals.values])
    sums, means = np.empty((columns, bins, rows.shape[1])), np.empty((columns, bins))
    for at, column in enumerate(numbers.T):
        order = column.argsort()
        sums[at] = np.add.reduceat(rows.take(order, 0), edges)
        means[at] = np.add.reduceat(column[order], edges)
    cosines = np.cos(np.outer(np.arange(bins) + 0.5, np.arange(-1, COSINES + 1)) * np.pi / bins)
    basis = np.tile(cosines, (columns, 1, 1))
    # The line comes first, so that the cosines keep only what the fit does not already have.
    basis[..., 0] = means / np.diff(edges, append=count)
    root = np.sqrt(sums[..., :1])
    scores = np.linalg.qr(basis * root).Q[..., 2:].mT @ (sums[..., 1:] / root)
    waves = np.arange(1, scores.shape[1] + 1)
    return (scores**2).mean(2), (2 / waves.clip(2)) ** 3


def _product_scores(
    terms: Array, stretch: Array, roughness: Array, residuals: Residuals
) -> tuple[Array, Array, Array]:
    """Squared z-scores of the products of two and of three terms, their priors and roughness."""
    # Single precision is ample for a test, and twice as fast.
    single = np.ones((terms.shape[1] + 1, len(terms)), np.float32)
    single[:-1] = squashed(terms.T.astype(np.float32))
    residuals = Residuals(*(part.astype(np.float32) for part in residuals))
    first, second = np.triu_indices(terms.shape[1])
    pairs = single[first] * single[second]
    pairs -= pairs.mean(1, keepdims=True)
    squares = sum((pairs @ (single * values).T) ** 2 for values in residuals.values.T)
    variances = pairs**2 @ (single**2 * residuals.variances).T * residuals.values.shape[1]
    pair, third = np.nonzero(second[:, None] <= np.arange(len(single)))
    factors = np.array([first[pair], second[pair], third])
    # The powers of one term are left to its curve.
    mixed = (factors[0] != factors[1]) | ((factors[1] != third) & (third < terms.shape[1]))
    priors = np.append(stretch**2 / (stretch @ stretch) / 2, 1)[factors].prod(0)[mixed]
    rough = 1 - np.append(1 - roughness, 1)[factors].prod(0)[mixed]
    return (squares / (variances + 1e-30))[pair, third][mixed], priors / priors.max(), rough


def _gains(squares: Array, priors: Array) -> Array:
    """The log-likelihood that a part would add at its best variance, from its components' z²."""
    signals = _SIGNALS * priors
    gains = squares @ (signals / (1 + signals)).T - np.log1p(signals).sum(1)
    return np.asarray(gains.max(-1) / 2)
