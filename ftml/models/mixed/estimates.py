"""A model's numbers in the units of the table's own columns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.drift import PARTS
from ftml.models.mixed.families import Categorical, Family, Normal
from ftml.models.mixed.observations import Array
from ftml.models.mixed.posterior import ScorePosterior
from ftml.models.mixed.terms import MISSING, NUMBER, Terms
from ftml.models.mixed.transformations import Transformation

Term = tuple[int, int | Literal["missing"] | None]
GRID = 65


@dataclass(frozen=True, eq=False)
class Estimates:
    """A model's estimates on the target's `scale`. Arrays have an output as their first axis."""

    scale: str
    """`identity`, `sqrt`, `log` or `logit`."""
    terms: list[Term]
    """A column, or −1 for the intercept, and its level. A category's first level is its baseline,
    and has no term, unless it is a group. The intercept is the value where every number is 0."""
    coefficient: Array
    """Per unit of the column. Where the column has a curve, it is the slope of the best line, or
    for one that is read by its root or logarithm, of the tangent at its middle."""
    error: Array
    covariance: Array
    """Of the coefficients between tasks."""
    tasks: Array
    """The codes of the known tasks."""
    effects: Array
    """[outputs, tasks, terms]: how far each task's coefficients lie from the shared ones."""
    noise: float | None
    """Its standard deviation, for a numeric target."""
    curves: dict[int, tuple[Array, Array, Array]]
    """For a column with a curve: values of it, its whole effect there, and that effect's error."""
    shares: dict[str, float]
    """About what share of the variance of a new task's score comes from each part."""

    @property
    def spread(self) -> Array:
        """The standard deviation of each coefficient between tasks."""
        return np.asarray(np.sqrt(self.covariance.diagonal(0, 1, 2).clip(0)))


def explain(design: Design, family: Family, posteriors: tuple[ScorePosterior, ...]) -> Estimates:
    transform = Transformation("logit") if isinstance(family, Categorical) else family.transform
    terms, raw = _raw(design.terms, design.columns.groups)
    raw, count = raw * transform.scale, len(design.terms)
    own = raw[:, design.varying]
    coefficient = np.array([raw @ posterior.weights[:count] for posterior in posteriors])
    coefficient[:, 0] += transform.centre
    noise = transform.scale * posteriors[0].noise ** 0.5 if isinstance(family, Normal) else None
    return Estimates(
        scale=transform.link,
        terms=terms,
        coefficient=coefficient,
        error=np.array([np.linalg.norm(raw @ each.factor[:count], axis=1) for each in posteriors]),
        covariance=np.array([own @ posterior.tasks @ own.T for posterior in posteriors]),
        tasks=posteriors[0].known.codes,
        effects=np.array([each.effects(design, each.known) @ own.T for each in posteriors]),
        noise=noise,
        curves=_curves(design, posteriors, transform.scale),
        shares=_shares(design, posteriors, noise is not None),
    )


def _raw(terms: Terms, groups: tuple[int, ...]) -> tuple[list[Term], Array]:
    """The terms that are shown, and the matrix that gives their coefficients from the weights."""
    centre, scale, shown = terms.centre.copy(), terms.scale.copy(), np.ones(len(terms), bool)
    for term in np.flatnonzero(terms.level == NUMBER)[1:]:
        transform = terms.transforms[terms.column[term]]
        centre[term] = (middle := transform.inverse(centre[term, None]))[0]
        scale[term] /= np.exp(transform.log_slope(middle))
    matrix = np.diag(1 / scale)
    matrix[0] -= centre / scale
    for column in set(terms.column[terms.level >= 0].tolist()) - set(groups):
        first, *others = np.flatnonzero(terms.column == column)
        if others:
            matrix[0] += matrix[first]
            matrix[others] -= matrix[first]
            shown[first] = False
    named: list[Term] = [
        (int(column), None if level == NUMBER else "missing" if level == MISSING else int(level))
        for column, level in zip(terms.column[shown], terms.level[shown], strict=True)
    ]
    return named, matrix[shown]


def _curves(
    design: Design, posteriors: tuple[ScorePosterior, ...], scale: float
) -> dict[int, tuple[Array, Array, Array]]:
    terms, found, ranges = design.terms, {}, {}
    for term in np.flatnonzero(terms.level == NUMBER)[1:]:
        if (transform := terms.transforms[terms.column[term]]).link != "identity":
            least, most = (
                transform(np.array(2 * transform.low)),
                terms.centre[term] + 3 * terms.scale[term],
            )
            ranges[int(terms.column[term])] = np.array([least, most])
    for column, knots in (ranges | {c.column: c.knots for c in design.curves}).items():
        grid = terms.transforms[column].inverse(
            np.union1d(knots, np.linspace(knots[0], knots[-1], GRID))
        )
        x = np.full((len(grid), len(design.columns.levels)), np.nan)
        x[:, column] = grid
        mine = np.zeros(design.width, bool)
        for block in design.blocks:
            mine[block.places] = block.column == column
        mine[: len(design.terms)] &= design.terms.level == NUMBER
        mine[len(design.terms) :][: len(design.timed)] = False
        a = design(x) * mine * scale
        errors = [np.linalg.norm(a @ posterior.factor, axis=1) for posterior in posteriors]
        found[column] = (
            grid,
            np.array([a @ posterior.weights for posterior in posteriors]),
            np.array(errors),
        )
    return found


def _shares(
    design: Design, posteriors: tuple[ScorePosterior, ...], noisy: bool
) -> dict[str, float]:
    """As if the parts were independent, and the terms uncorrelated."""
    terms, shares = design.terms, dict[str, float]()
    marks = np.where(terms.centre > 0, terms.centre * (1 - terms.centre), 0) / terms.scale**2
    sizes = np.where(terms.level == NUMBER, 1, marks)
    for posterior in posteriors:
        parts = {
            "columns": posterior.weights[1 : len(terms)] ** 2 @ sizes[1:],
            "groups": posterior.groups.sum(),
            "task levels": posterior.tasks[0, 0],
            "task slopes": posterior.tasks.diagonal()[1:] @ sizes[design.varying[1:]],
            "drift": posterior.drift[:PARTS] @ [1 / 2, 1 / 4, 1, 1, 1] if design.process else 0,
            "noise": posterior.noise * noisy,
            "curves": 0,
            "interactions": 0,
        }
        for curve, block in zip(design.curves, _blocks_of_curves(design), strict=True):
            parts["curves"] += np.var(curve.values @ posterior.weights[block])
        timed = posterior.weights[len(terms) :][: len(design.timed)]
        parts["interactions"] += timed**2 @ sizes[design.timed]
        if design.surface:
            own = posterior.weights[-design.surface.width :]
            parts["interactions"] += own**2 @ design.surface.variances
        for name, value in parts.items():
            shares[name] = shares.get(name, 0) + float(value)
    return {name: value / sum(shares.values()) for name, value in shares.items() if value > 0}


def _blocks_of_curves(design: Design) -> list[slice]:
    return [block.places for block in design.blocks if block.kind in ("curve", "trend", "level")]
