"""Fitting a `MixedFit`. A sample of rows chooses the variances, and all rows give the posterior."""

from dataclasses import replace
from typing import Literal

import numpy as np

from ftml.models.mixed.candidates import first_design, with_time
from ftml.models.mixed.design import Design
from ftml.models.mixed.evidence import SharedWeights
from ftml.models.mixed.families import Categorical, Family, NegativeBinomial, Normal, Sites
from ftml.models.mixed.fitted import MixedFit
from ftml.models.mixed.new_tasks import pooled_weights
from ftml.models.mixed.observations import ColumnRoles, Observations, canonical, runs, sample
from ftml.models.mixed.posterior import ScorePosterior
from ftml.models.mixed.selection import Search
from ftml.models.mixed.stacks import for_each_output
from ftml.models.mixed.task_statistics import TaskStatistics
from ftml.models.mixed.terms import Terms
from ftml.models.mixed.transformations import REACH, Transformation, bounds_of, transformations_for
from ftml.models.mixed.variances import Variances
from ftml.models.mixed.vecchia import NEIGHBOURS
from ftml.runtime.threads import one_blas_thread

SAMPLE_ROWS, SAMPLE_TASKS, SAMPLE_ORDERED = 20_000, 2_000, 8_000
SAMPLE_CUBES, FULL_PASSES, SHARED_STEPS = 4e8, 3, 8


def fit(
    rows: Observations,
    columns: ColumnRoles,
    family: Literal["gaussian", "poisson", "classes"],
    classes: int = 0,
    linear: bool = False,
) -> MixedFit:
    """The model of these rows, which is the same in whatever order they and their tasks come.

    `linear` gives the classical linear mixed model by REML: no curves, drift, shrinkage of the
    shared slopes or change of scale.
    """
    with one_blas_thread():
        rows = canonical(replace(rows, x=np.asarray(rows.x, float)), columns.order)
        return _model(_search(rows, columns, *_family(family, rows, classes, linear), linear), rows)


def _search(
    rows: Observations,
    columns: ColumnRoles,
    family: Family,
    transforms: list[Transformation],
    linear: bool,
) -> Search:
    some = _sample(rows, columns.order is not None and not linear, family.outputs)

    def begun(terms: Terms, family: Family, transforms: list[Transformation]) -> Search:
        score = family.start(some.targets, some.weights).value.T
        design, strength = first_design(terms, columns, rows, some, score)
        if linear:
            return Search(design, some, family, transforms, linear=True)
        search = Search(with_time(design, rows, some, strength), some, family, transforms)
        search.begin(strength)
        return search

    link = "log" if isinstance(family, NegativeBinomial) and not linear else "identity"
    search = begun(Terms.fit(rows.x, columns, link), family, transforms)
    # Under a root or a logarithm, columns with a long tail are read on that scale too.
    if isinstance(chosen := search.family, Normal) and chosen.transform.link in REACH:
        terms = Terms.fit(rows.x, columns, chosen.transform.link)
        if any(transform.link != "identity" for transform in terms.transforms):
            search = begun(terms, chosen, [chosen.transform])
    search.finish()
    return search


def _model(search: Search, rows: Observations) -> MixedFit:
    """The posterior from all rows, given the parts and variances that the search chose."""
    some, linear = search.rows, search.linear
    design, likelihood = search.design, search.family
    model = MixedFit(design, likelihood, (), search.task_scales)
    if isinstance(likelihood, Normal):
        sites = likelihood.start(rows.targets, rows.weights)
        model = _posterior(model, search.variances, rows, sites, some is not rows)
        return model if linear else _for_new_tasks(model, search)
    model, sites = _posterior(model, search.variances, some, search.sites, False), search.sites
    for turn in range(0 if some is rows else FULL_PASSES):
        new = likelihood.observe(rows.targets, rows.weights, model.scores(rows))
        sites = sites.towards(new) if turn else new
        model = _posterior(model, search.variances, rows, sites, True)
    return model


def _sample(rows: Observations, drifts: bool, outputs: int) -> Observations:
    most = SAMPLE_ORDERED if drifts else SAMPLE_ROWS
    most = min(most, max(most // 2, 100 * outputs)) if outputs > 1 else most
    if not drifts:
        return sample(rows, most, SAMPLE_TASKS, most)
    # A task costs the cube of its rows, so a few can each be longer.
    longest = np.clip(
        (SAMPLE_CUBES / len(runs(rows.task)[0])) ** (1 / 3), NEIGHBOURS, 3 * NEIGHBOURS
    )
    return sample(rows, most, SAMPLE_TASKS, int(longest))


def _family(
    name: str, rows: Observations, classes: int, linear: bool
) -> tuple[Family, list[Transformation]]:
    y = rows.targets
    if name == "classes":
        return Categorical(classes), []
    if name == "poisson":
        high = REACH["log"] * y.max() + 10
        link = Transformation("log", 1e-12, high, 1.0, np.log(y.mean() + 0.01))
        return NegativeBinomial(5.0, link), []
    transforms = transformations_for(y)[: 1 if linear else None]
    bounds = (None, None) if linear else bounds_of(y)
    return Normal(transforms[0], *bounds, float(rows.weights.mean())), transforms


def _prior(design: Design, variances: Variances) -> ScorePosterior:
    prior = variances.prior
    by_block = {block[:2]: prior[block.places.start] for block in design.blocks}
    gains = {c.shape: c.gain * by_block[c.shape, c.column] for c in design.curves}
    drift = np.append(variances.drift.values, [gains.get("level", 0), gains.get("trend", 0)])
    groups = np.array([by_block.get(("group", column), 0.0) for column in design.columns.groups])
    return ScorePosterior(
        weights=variances.weights,
        factor=np.diag(np.sqrt(prior)),
        tasks=variances.tasks,
        drift=drift,
        noise=variances.noise,
        groups=groups,
        new_task_shift=np.zeros(design.width),
        new_task_variance=1.0,
        known=TaskStatistics.nothing(design),
    )


def _posterior(
    model: MixedFit, variances: list[Variances], rows: Observations, sites: Sites, refit: bool
) -> MixedFit:
    """From the prior and these rows, which may refit the shared variances too."""
    design = model.design

    def of_output(output: int) -> ScorePosterior:
        own, (value, precision) = variances[output], (part[output] for part in sites)
        observed = Observations(rows.x, rows.task, value, precision)
        known, gram = _prior(design, own).taking(design, model.task_scales, observed)
        for _ in range(SHARED_STEPS * refit):
            own.step_shared(SharedWeights.of(gram, own.prior), 0)
        shared = SharedWeights.of(gram, own.prior)
        # Residuals are smaller than errors, by what the shared weights have fitted.
        misfits = known.misfits * len(rows) / max(len(rows) - own.expected.sum(), 1)
        posterior = replace(_prior(design, own), weights=shared.weights[:, 0], factor=shared.factor)
        return replace(posterior, known=replace(known, misfits=misfits))

    posteriors = for_each_output(of_output, len(variances), len(rows) * design.width)
    return replace(model, posteriors=tuple(posteriors))


def _for_new_tasks(model: MixedFit, search: Search) -> MixedFit:
    """A new task's variance is set so that the whole matches the error on tasks left out."""
    if (pooled := pooled_weights(search)) is None:
        return model
    [posterior], (added, share, error) = model.posteriors, pooled
    x, weight = search.rows.x, search.sites.precision[0]
    step = len(x) // 2000 + 1
    _, shared, own = posterior.moments(model.design, x[::step], np.full(len(x[::step]), -1))
    shared, own = (np.mean(part * weight[::step]) for part in (shared, own))
    factor = float(np.clip((error - posterior.noise - shared) / (own + 1e-12), 0.1, 3))
    shift = added - (1 - share) * posterior.weights
    posterior = replace(posterior, new_task_shift=shift, new_task_variance=factor)
    return replace(model, posteriors=(posterior,))
