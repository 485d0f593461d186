"""The parts with which a fit starts. In a wide table, a rough first fit picks the random slopes."""

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.drift import DriftProcess
from ftml.models.mixed.observations import Array, ColumnRoles, Observations, runs
from ftml.models.mixed.splines import Shape, Spline
from ftml.models.mixed.terms import NUMBER, Terms

MOST_SLOPES, MOST_TIMED = 64, 16
FEW_LEVELS = 12
"""A category with more levels than this has only a shared effect."""
KNOWN_NUMBERS = 2**24
"""About how many numbers the known tasks may take in a model. It limits the slopes."""


def first_design(
    terms: Terms, columns: ColumnRoles, rows: Observations, some: Observations, score: Array
) -> tuple[Design, Array]:
    """The linear mixed model, and the variance that each of its terms explains in a rough fit.

    `rows` are in canonical order, `some` is a sample of them, and `score` holds the sample's
    targets as [rows, outputs].
    """
    a, (starts, sizes) = terms(terms.read(some.x)), runs(some.task)
    within = a - _task_means(a, starts, sizes)
    strength, residual = _rough_fit(a, within, score, starts, sizes)

    # A score test of each slope's variance.
    pulls = (np.add.reduceat(within * values[:, None], starts) ** 2 for values in residual.T)
    spread = np.add.reduceat(within**2, starts)
    excess = (sum(pulls) - spread * residual.var(0).sum()).sum(0)
    excess /= np.sqrt((spread**2).sum(0)) + 1e-300
    excess[(terms.column == columns.order) & (terms.level == NUMBER)] = np.inf
    room = KNOWN_NUMBERS // (len(runs(rows.task)[0]) * (len(terms) + 16) * score.shape[1])
    moves = eligible_terms(terms, columns) & (spread.sum(0) > 1e-9 * len(a))
    varying = np.append(0, best(excess, moves, min(max(room, 2), MOST_SLOPES)))
    return Design(columns, terms, varying, varying[:0]), strength


def with_time(design: Design, rows: Observations, some: Observations, strength: Array) -> Design:
    """Where there is an order: with drift, a shared trend and level, and effects that grow."""
    terms, columns, order = design.terms, design.columns, design.columns.order
    is_time = (terms.column == order) & (terms.level == NUMBER)
    if order is None or not is_time.any():
        return design
    time = rows.x[:, order]
    process = DriftProcess.fit(some, order, float(np.nanmin(time)), float(np.nanmax(time)))
    shapes: tuple[Shape, ...] = ("trend", "level")
    curves = tuple(filter(None, (Spline.fit(order, shape, time) for shape in shapes)))
    timed = best(strength, eligible_terms(terms, columns) & ~is_time, MOST_TIMED)
    return Design(columns, terms, design.varying, timed, curves, None, process)


def eligible_terms(terms: Terms, columns: ColumnRoles) -> Array:
    """Whether each term may have more than a shared effect."""
    sizes = np.bincount(terms.column + 1)
    eligible = sizes <= FEW_LEVELS
    eligible[[0, *(group + 1 for group in columns.groups if group + 1 < len(sizes))]] = False
    return np.asarray(eligible[terms.column + 1])


def best(merit: Array, allowed: Array, most: int) -> Array:
    """The places of the greatest merits among those allowed, in rising order of place."""
    places = np.flatnonzero(allowed)
    return np.sort(places[np.argsort(-merit[places], kind="stable")[:most]])


def _task_means(values: Array, starts: Array, sizes: Array) -> Array:
    return np.asarray(np.add.reduceat(values, starts) / sizes[:, None]).repeat(sizes, 0)


def _rough_fit(
    a: Array, within: Array, score: Array, starts: Array, sizes: Array
) -> tuple[Array, Array]:
    """The variance that each term explains and the residuals, if tasks differ as much as rows."""
    kept = (1 / np.sqrt(1 + sizes)).repeat(sizes)[:, None]
    a = within + kept * (a - within)
    score = score - (1 - kept) * _task_means(score, starts, sizes)
    gram = a.T @ a
    weights = np.linalg.solve(gram + np.diag(0.01 * gram.diagonal() + 1), a.T @ score)
    return (weights**2).sum(1) * gram.diagonal() / len(a), score - a @ weights
