"""Which parts the marginal likelihood is offered. In a wide table, a rough first fit picks them."""

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.drift import DriftProcess
from ftml.models.mixed.observations import Array, ColumnRoles, Observations, runs
from ftml.models.mixed.splines import Shape, Spline, Surface
from ftml.models.mixed.terms import NUMBER, Terms

MOST_SLOPES, MOST_CURVES, MOST_TIMED, MOST_SURFACE = 64, 12, 16, 10
FEW_LEVELS = 12
"""A category with more levels than this has only a shared effect."""
KNOWN_NUMBERS = 2**24
"""About how many numbers the known tasks may take in a model. It limits the slopes."""


def design_for(
    rows: Observations,
    some: Observations,
    score: Array,
    columns: ColumnRoles,
    linear: bool,
    link: str = "identity",
) -> Design:
    """From canonical rows, a sample of them, and the sample's targets as [rows, outputs]."""
    terms = Terms.fit(rows.x, columns, link)
    x = terms.read(some.x)
    a, (starts, sizes) = terms(x), runs(some.task)
    within = a - (np.add.reduceat(a, starts) / sizes[:, None]).repeat(sizes, 0)
    strength, residual = _rough_fit(a, within, score, starts, sizes)
    eligible = np.bincount(terms.column + 1)[terms.column + 1] <= FEW_LEVELS
    eligible &= (terms.column >= 0) & ~np.isin(terms.column, columns.groups)
    is_time = (terms.column == columns.order) & (terms.level == NUMBER)

    # A score test of each slope's variance.
    pulls = (
        np.add.reduceat(within * residual[:, k, None], starts) ** 2 for k in range(len(score.T))
    )
    spread = np.add.reduceat(within**2, starts)
    excess = (sum(pulls) - spread * residual.var(0).sum()).sum(0)
    excess /= np.sqrt((spread**2).sum(0)) + 1e-300
    excess[is_time] = np.inf
    room = KNOWN_NUMBERS // (len(runs(rows.task)[0]) * (len(terms) + 16) * score.shape[1])
    moves = eligible & (spread.sum(0) > 1e-9 * len(a))
    varying = np.r_[0, _best(excess, moves, int(np.clip(room, 2, MOST_SLOPES)))]
    if linear:
        return Design(columns, terms, varying, varying[:0])

    curves, gains = [], np.zeros(len(terms))
    numbers = (terms.level == NUMBER) & eligible & ~is_time
    for term in _best(strength, numbers, 8 * MOST_CURVES):
        column = int(terms.column[term])
        if curve := Spline.fit(column, "curve", x[:, column]):
            values = curve(x[:, column])[:, :3]
            gains[term] = ((values.T @ residual).T ** 2 / (values**2).sum(0)).sum() / len(a)
            curves.append((term, curve))
    chosen = _best(gains, gains > 0, max(4, MOST_CURVES // score.shape[1]))
    shapes = [curve for term, curve in curves if term in chosen]
    process, timed, strength = None, varying[:0], strength + gains
    if columns.order is not None and is_time.any():
        time = rows.x[:, columns.order]
        process = DriftProcess.fit(
            some, columns.order, float(np.nanmin(time)), float(np.nanmax(time))
        )
        kinds: tuple[Shape, ...] = ("trend", "level")
        shapes += filter(None, (Spline.fit(columns.order, kind, time) for kind in kinds))
        timed = _best(strength, eligible & ~is_time, MOST_TIMED)
    surface = _surface(terms, a, strength, eligible)
    return Design(columns, terms, varying, timed, tuple(shapes), surface, process)


def _rough_fit(
    a: Array, within: Array, score: Array, starts: Array, sizes: Array
) -> tuple[Array, Array]:
    """The variance that each term explains and the residuals, if tasks differ as much as rows."""
    kept = (1 / np.sqrt(1 + sizes)).repeat(sizes)[:, None]
    a = within + kept * (a - within)
    score = score - (1 - kept) * (np.add.reduceat(score, starts) / sizes[:, None]).repeat(sizes, 0)
    gram = a.T @ a
    weights = np.linalg.solve(gram + np.diag(0.01 * gram.diagonal() + 1), a.T @ score)
    return (weights**2).sum(1) * gram.diagonal() / len(a), score - a @ weights


def _best(merit: Array, allowed: Array, most: int) -> Array:
    places = np.flatnonzero(allowed)
    return np.sort(places[np.argsort(-merit[places], kind="stable")[:most]])


def _surface(terms: Terms, a: Array, strength: Array, eligible: Array) -> Surface | None:
    """Over the columns that matter most. It changes faster along those that matter more."""
    owner = terms.column + 1
    totals = np.bincount(owner, strength * eligible)
    columns = _best(totals, totals > 0, MOST_SURFACE)
    if len(columns) < 2:
        return None
    used = np.flatnonzero(np.isin(owner, columns))
    stretch = (totals[owner[used]] / totals.max()) ** 0.25 + 0.1
    stretch /= np.sqrt(stretch**2 @ a[:, used].var(0))
    return Surface.fit(a, used, stretch)
