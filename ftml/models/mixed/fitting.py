"""Fitting a `Mixed`. A sample of rows chooses the variances, and all rows give the posterior."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ftml.models.mixed.candidates import design_for
from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import Shared
from ftml.models.mixed.families import Classes, Counts, Family, Numbers, Sites
from ftml.models.mixed.hints import hints_for
from ftml.models.mixed.known import Known
from ftml.models.mixed.latent import Latent
from ftml.models.mixed.model import Mixed
from ftml.models.mixed.rows import Array, Columns, Rows, canonical, sample
from ftml.models.mixed.search import Search, moved
from ftml.models.mixed.tails import Tails
from ftml.models.mixed.variances import Variances
from ftml.models.mixed.warps import Warp, bounds_of, warps_for
from ftml.models.mixed.windows import WINDOW

SAMPLE_ROWS, SAMPLE_TASKS, SAMPLE_ORDERED = 20_000, 2_000, 8_000
FULL_PASSES = 4


def fit(
    rows: Rows,
    columns: Columns,
    family: Literal["gaussian", "poisson", "classes"],
    classes: int = 0,
    linear: bool = False,
) -> Mixed:
    """The model of these rows, which is the same in whatever order they and their tasks come.

    `linear` gives the classical linear mixed model by REML: no curves, drift, shrinkage of the
    shared slopes or change of scale.
    """
    rows = canonical(replace(rows, x=np.asarray(rows.x, float)), columns.order)
    if columns.order is None or linear:
        some = sample(rows, SAMPLE_ROWS, SAMPLE_TASKS, SAMPLE_ROWS)
    else:
        some = sample(rows, SAMPLE_ORDERED, SAMPLE_TASKS, WINDOW)
    start, warps = _family(family, rows, classes, linear)
    score = start.start(some.targets, some.weights).value.T
    search = Search(design_for(rows, some, score, columns, linear), some, start, linear)
    search.run(warps)
    design, likelihood = search.design, search.family
    model = Mixed(design, likelihood, tuple(_prior(design, v) for v in search.variances), Tails())
    if some is rows:
        model = _posterior(model, search.variances, rows, search.sites, 0)
    else:
        model = _posterior(model, search.variances, some, search.sites, 0)
        sites = likelihood.start(rows.targets, rows.weights)
        for turn in range(1 if isinstance(likelihood, Numbers) else FULL_PASSES):
            if not isinstance(likelihood, Numbers):
                scores = model.scores(rows)
                new = likelihood.observe(rows.targets, rows.weights, scores)
                sites = moved(sites, new) if turn else new
            model = _posterior(model, search.variances, rows, sites, 8)
    if linear:
        return model
    latents = (
        _hinted(design, latent, some, precision)
        for latent, precision in zip(model.latents, search.sites.precision, strict=True)
    )
    tails = Tails.fit(model.latents[0].known) if warps else Tails()
    return replace(model, latents=tuple(latents), tails=tails)


def _family(name: str, rows: Rows, classes: int, linear: bool) -> tuple[Family, list[Warp]]:
    y = rows.targets
    if name == "classes":
        return Classes(classes), []
    if name == "poisson":
        return Counts(5.0, Warp("log", 1e-12, 2 * y.max() + 10, 1.0, np.log(y.mean() + 0.01))), []
    warps = warps_for(y)[: 1 if linear else None]
    bounds = (None, None) if linear else bounds_of(y)
    return Numbers(warps[0], *bounds, float(rows.weights.mean())), warps


def _prior(design: Design, variances: Variances) -> Latent:
    prior = variances.prior
    by_block = {block[:2]: prior[block.places.start] for block in design.blocks}
    gains = {c.shape: c.gain * by_block[c.shape, c.column] for c in design.curves}
    drift = np.append(variances.drift.values, [gains.get("level", 0), gains.get("trend", 0)])
    groups = np.array([by_block.get(("group", column), 0.0) for column in design.columns.groups])
    return Latent(
        weights=variances.weights,
        factor=np.diag(np.sqrt(prior)),
        tasks=variances.tasks,
        drift=drift,
        noise=variances.noise,
        groups=groups,
        hints=np.zeros(len(design.terms) + 1),
        unhinted=1.0,
        known=Known.nothing(design),
    )


def _posterior(
    model: Mixed, variances: list[Variances], rows: Rows, sites: Sites, steps: int
) -> Mixed:
    """From the prior and these rows. With `steps`, the rows refit the shared variances too."""
    design, latents = model.design, []
    for latent, own, value, precision in zip(
        model.forget().latents, variances, *sites, strict=True
    ):
        known, gram = latent.taking(design, Rows(rows.x, rows.task, value, precision))
        for _ in range(steps):
            own.step_shared(Shared.of(gram, own.prior), 0)
        shared = Shared.of(gram, own.prior)
        latent = replace(_prior(design, own), weights=shared.weights[:, 0], factor=shared.factor)
        latents.append(replace(latent, known=known))
    return replace(model, latents=tuple(latents))


def _hinted(design: Design, latent: Latent, rows: Rows, precision: Array) -> Latent:
    terms, shared = design.times(rows.x, latent.weights)
    effect = latent.mean(design, rows.x, latent.known.find(rows.task)) - shared
    hints, unhinted = hints_for(np.c_[terms, shared], effect, precision, rows.task)
    return replace(latent, hints=hints, unhinted=unhinted)
