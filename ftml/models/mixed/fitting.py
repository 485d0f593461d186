"""Fitting a `Mixed`. A sample of rows chooses the variances, and all rows give the posterior."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ftml.models.mixed.candidates import design_for
from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import Shared
from ftml.models.mixed.families import Classes, Counts, Family, Numbers, Sites
from ftml.models.mixed.fitted import Mixed
from ftml.models.mixed.known import Known
from ftml.models.mixed.latent import Latent
from ftml.models.mixed.newcomers import pooled_weights
from ftml.models.mixed.rows import Columns, Rows, canonical, runs, sample
from ftml.models.mixed.selection import Search
from ftml.models.mixed.variances import Variances
from ftml.models.mixed.warps import REACH, Warp, bounds_of, warps_for
from ftml.models.mixed.windows import WINDOW

SAMPLE_ROWS, SAMPLE_TASKS, SAMPLE_ORDERED = 20_000, 2_000, 8_000
SAMPLE_CUBES, FULL_PASSES, SHARED_STEPS = 4e8, 3, 8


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
    start, warps = _family(family, rows, classes, linear)
    some = _sample(rows, columns.order is not None and not linear, start.outputs)
    score = start.start(some.targets, some.weights).value.T
    link = "log" if family == "poisson" and not linear else "identity"
    search = Search(design_for(rows, some, score, columns, linear, link), some, start, linear)
    search.begin(warps)
    if isinstance(chosen := search.family, Numbers) and chosen.warp.link in REACH:
        design = design_for(rows, some, search.sites.value.T, columns, linear, chosen.warp.link)
        if any(warp.link != "identity" for warp in design.terms.warps):
            search = Search(design, some, chosen, linear)
            search.begin([chosen.warp])
    search.finish()
    design, likelihood = search.design, search.family
    model = Mixed(design, likelihood, (), search.tails)
    if isinstance(likelihood, Numbers):
        sites = likelihood.start(rows.targets, rows.weights)
        model = _posterior(model, search.variances, rows, sites, some is not rows)
        return model if linear else _for_newcomers(model, search)
    model, sites = _posterior(model, search.variances, some, search.sites, False), search.sites
    for turn in range(0 if some is rows else FULL_PASSES):
        new = likelihood.observe(rows.targets, rows.weights, model.scores(rows))
        sites = sites.towards(new) if turn else new
        model = _posterior(model, search.variances, rows, sites, True)
    return model


def _sample(rows: Rows, drifts: bool, outputs: int) -> Rows:
    most = SAMPLE_ORDERED if drifts else SAMPLE_ROWS
    most = min(most, max(most // 2, 100 * outputs)) if outputs > 1 else most
    if not drifts:
        return sample(rows, most, SAMPLE_TASKS, most)
    # A task costs the cube of its rows, so a few can each be longer.
    longest = np.clip((SAMPLE_CUBES / len(runs(rows.task)[0])) ** (1 / 3), WINDOW, 3 * WINDOW)
    return sample(rows, most, SAMPLE_TASKS, int(longest))


def _family(name: str, rows: Rows, classes: int, linear: bool) -> tuple[Family, list[Warp]]:
    y = rows.targets
    if name == "classes":
        return Classes(classes), []
    if name == "poisson":
        high = REACH["log"] * y.max() + 10
        return Counts(5.0, Warp("log", 1e-12, high, 1.0, np.log(y.mean() + 0.01))), []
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
        newcomers=np.zeros(design.width),
        doubt=1.0,
        known=Known.nothing(design),
    )


def _posterior(
    model: Mixed, variances: list[Variances], rows: Rows, sites: Sites, refit: bool
) -> Mixed:
    """From the prior and these rows, which may refit the shared variances too."""
    design, latents = model.design, []
    for own, value, precision in zip(variances, *sites, strict=True):
        observed = Rows(rows.x, rows.task, value, precision)
        known, gram = _prior(design, own).taking(design, model.tails, observed)
        for _ in range(SHARED_STEPS * refit):
            own.step_shared(Shared.of(gram, own.prior), 0)
        shared = Shared.of(gram, own.prior)
        # Residuals are smaller than errors, by what the shared weights have fitted.
        misfits = known.misfits * len(rows) / max(len(rows) - own.expected.sum(), 1)
        latent = replace(_prior(design, own), weights=shared.weights[:, 0], factor=shared.factor)
        latents.append(replace(latent, known=replace(known, misfits=misfits)))
    return replace(model, latents=tuple(latents))


def _for_newcomers(model: Mixed, search: Search) -> Mixed:
    """A new task's variance is set so that the whole matches the error on tasks left out."""
    if (pooled := pooled_weights(search)) is None:
        return model
    [latent], (added, share, error) = model.latents, pooled
    x, weight = search.rows.x, search.sites.precision[0]
    step = len(x) // 2000 + 1
    _, shared, own = latent.moments(model.design, x[::step], np.full(len(x[::step]), -1))
    shared, own = (np.mean(part * weight[::step]) for part in (shared, own))
    doubt = float(np.clip((error - latent.noise - shared) / (own + 1e-12), 0.1, 3))
    newcomers = added - (1 - share) * latent.weights
    return replace(model, latents=(replace(latent, newcomers=newcomers, doubt=doubt),))
