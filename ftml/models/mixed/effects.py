"""A model's numbers in the units of the table's own columns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ftml.models.mixed.design import Design
from ftml.models.mixed.drift import PARTS
from ftml.models.mixed.families import Classes, Family, Numbers
from ftml.models.mixed.latent import Latent
from ftml.models.mixed.rows import Array
from ftml.models.mixed.terms import MISSING, NUMBER, Terms
from ftml.models.mixed.warps import Warp

Term = tuple[int, int | Literal["missing"] | None]
GRID = 65


@dataclass(frozen=True, eq=False)
class Explanation:
    """All are on the target's `scale`, and have an output as their first axis."""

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


def explain(design: Design, family: Family, latents: tuple[Latent, ...]) -> Explanation:
    warp = Warp("logit") if isinstance(family, Classes) else family.warp
    terms, raw = _raw(design.terms, design.columns.groups)
    raw, count = raw * warp.scale, len(design.terms)
    own = raw[:, design.varying]
    coefficient = np.array([raw @ latent.weights[:count] for latent in latents])
    coefficient[:, 0] += warp.centre
    noise = warp.scale * latents[0].noise ** 0.5 if isinstance(family, Numbers) else None
    return Explanation(
        scale=warp.link,
        terms=terms,
        coefficient=coefficient,
        error=np.array([np.linalg.norm(raw @ each.factor[:count], axis=1) for each in latents]),
        covariance=np.array([own @ latent.tasks @ own.T for latent in latents]),
        tasks=latents[0].known.codes,
        effects=np.array([each.effects(design, each.known) @ own.T for each in latents]),
        noise=noise,
        curves=_curves(design, latents, warp.scale),
        shares=_shares(design, latents, noise is not None),
    )


def _raw(terms: Terms, groups: tuple[int, ...]) -> tuple[list[Term], Array]:
    """The terms that are shown, and the matrix that gives their coefficients from the weights."""
    centre, scale, shown = terms.centre.copy(), terms.scale.copy(), np.ones(len(terms), bool)
    for term in np.flatnonzero(terms.level == NUMBER)[1:]:
        warp = terms.warps[terms.column[term]]
        centre[term] = (middle := warp.inverse(centre[term, None]))[0]
        scale[term] /= np.exp(warp.log_slope(middle))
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
    design: Design, latents: tuple[Latent, ...], scale: float
) -> dict[int, tuple[Array, Array, Array]]:
    terms, found, ranges = design.terms, {}, {}
    for term in np.flatnonzero(terms.level == NUMBER)[1:]:
        if (warp := terms.warps[terms.column[term]]).link != "identity":
            least, most = warp(np.array(2 * warp.low)), terms.centre[term] + 3 * terms.scale[term]
            ranges[int(terms.column[term])] = np.array([least, most])
    for column, knots in (ranges | {c.column: c.knots for c in design.curves}).items():
        grid = terms.warps[column].inverse(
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
        errors = [np.linalg.norm(a @ latent.factor, axis=1) for latent in latents]
        found[column] = grid, np.array([a @ latent.weights for latent in latents]), np.array(errors)
    return found


def _shares(design: Design, latents: tuple[Latent, ...], noisy: bool) -> dict[str, float]:
    """As if the parts were independent, and the terms uncorrelated."""
    terms, shares = design.terms, dict[str, float]()
    marks = np.where(terms.centre > 0, terms.centre * (1 - terms.centre), 0) / terms.scale**2
    sizes = np.where(terms.level == NUMBER, 1, marks)
    for latent in latents:
        parts = {
            "columns": latent.weights[1 : len(terms)] ** 2 @ sizes[1:],
            "groups": latent.groups.sum(),
            "task levels": latent.tasks[0, 0],
            "task slopes": latent.tasks.diagonal()[1:] @ sizes[design.varying[1:]],
            "drift": latent.drift[:PARTS] @ [1 / 2, 1 / 4, 1, 1, 1] if design.clock else 0,
            "noise": latent.noise * noisy,
            "curves": 0,
            "interactions": 0,
        }
        for curve, block in zip(design.curves, _blocks_of_curves(design), strict=True):
            parts["curves"] += np.var(curve.values @ latent.weights[block])
        timed = latent.weights[len(terms) :][: len(design.timed)]
        parts["interactions"] += timed**2 @ sizes[design.timed]
        if design.surface:
            own = latent.weights[-design.surface.width :]
            parts["interactions"] += own**2 @ design.surface.variances
        for name, value in parts.items():
            shares[name] = shares.get(name, 0) + float(value)
    return {name: value / sum(shares.values()) for name, value in shares.items() if value > 0}


def _blocks_of_curves(design: Design) -> list[slice]:
    return [block.places for block in design.blocks if block.kind in ("curve", "trend", "level")]
