"""The fitted model: predictions, intervals, and taking in more rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ftml.models.formula import RowTasks
from ftml.models.mixed import serialisation
from ftml.models.mixed.design import Design
from ftml.models.mixed.estimates import Estimates, explain
from ftml.models.mixed.families import Categorical, Family, NegativeBinomial, Normal, Scores, Sites
from ftml.models.mixed.means import Means, SharedMean
from ftml.models.mixed.observations import Array, Observations
from ftml.models.mixed.posterior import ScorePosterior
from ftml.models.mixed.task_scales import TaskScales, student
from ftml.models.mixed.task_statistics import TaskStatistics
from ftml.models.mixed.vecchia import NEIGHBOURS
from ftml.runtime.threads import one_blas_thread

CELLS = 2**19
"""Rows are predicted in pieces of about this many numbers."""
MOST_PRODUCTS = 2**23
MOST_TURNS, SETTLED = 60, 1e-6


@dataclass(frozen=True, eq=False)
class MixedFit:
    """A mixed model of rows of numbers. It never changes: its methods return another."""

    design: Design
    family: Family
    posteriors: tuple[ScorePosterior, ...]
    """One for each of the family's outputs."""
    task_scales: TaskScales

    def knows(self, task: Array) -> Array:
        """For each code, whether the model has seen rows of that task."""
        return self.posteriors[0].known.find(task) >= 0

    @property
    def fences(self) -> Array:
        """[2, columns]: a number below the first or above the second counts as lying on it."""
        return self.design.terms.fences

    def predict(self, rows: Observations) -> Array:
        """Each row's mean in the target's units, or the probabilities [rows, classes]."""
        family = self.family
        if means := self.means:
            place = self.posteriors[0].known.find(rows.task)
            return means.predict(rows.x.T, RowTasks(place))[0]
        result = np.empty(
            (len(rows), family.count) if isinstance(family, Categorical) else len(rows)
        )
        for at, some, place in self._pieces(rows):
            if isinstance(family, Normal):
                mean, variance, _ = self._student(family, some, place)
                result[at] = family.predict(Scores(mean[None], variance[None]))
            else:
                result[at] = family.predict(self._scores(some, place))
        return result

    @cached_property
    def means(self) -> Means | None:
        """The quick way to predict, if the mean does not depend on the variance."""
        if not isinstance(family := self.family, Normal):
            return None
        if any(own.link != "identity" for own in (family.transform, *self.design.terms.transforms)):
            return None
        shared = SharedMean(self.design, family, self.posteriors[0])
        return Means(shared, family, shared.known_effects)

    def means_after(self, examples: Observations) -> Means | None:
        """What `adapt(examples).means` predicts, at a small part of its cost, if the model allows.

        The known tasks must be numbered from 0 with no gaps, and those of the examples after them.
        """
        design, count = self.design, len(examples)
        if (
            not self.means
            or design.columns.groups
            or count * len(design.varying) ** 2 > MOST_PRODUCTS
        ):
            return None
        if design.process and count > NEIGHBOURS and np.bincount(examples.task).max() > NEIGHBOURS:
            return None
        with one_blas_thread(count):
            return self.means.with_new_tasks(examples)

    def interval(self, rows: Observations, level: float) -> Array:
        """[rows, 2]: the central range in which each row's target lies with this probability."""
        family, result = self.family, np.empty((len(rows), 2))
        if isinstance(family, Categorical) or not 0 < level < 1:
            raise ValueError("an interval needs a numeric target, and a level between 0 and 1")
        for at, some, place in self._pieces(rows):
            if isinstance(family, NegativeBinomial):
                scores, shares = self._scores(some, place), ((1 - level) / 2, (1 + level) / 2)
                result[at] = np.stack([family.quantile(scores, share) for share in shares], 1)
            else:
                mean, variance, freedom = self._student(family, some, place)
                half = student((1 + level) / 2, freedom) * np.sqrt(variance)
                result[at] = family.value(np.stack([mean - half, mean + half], 1))
        return result

    def scores(self, rows: Observations) -> Scores:
        """The posterior of the rows' scores, without noise."""
        result = np.empty((2, len(self.posteriors), len(rows)))
        for at, some, place in self._pieces(rows):
            result[:, :, at] = self._scores(some, place)
        return Scores(*result)

    def adapt(self, rows: Observations) -> Self:
        """With these rows added to their tasks. No other task's predictions change."""
        with one_blas_thread(len(rows)):
            return self._taking(rows, False)

    def update(self, rows: Observations) -> Self:
        """As `adapt`, but the shared weights learn from the rows too. The variances stay."""
        with one_blas_thread(len(rows)):
            return self._taking(rows, True)

    def forget(self, tasks: Array | None = None) -> Self:
        """With these tasks, or all, as new ones. The shared weights keep what they learned."""
        codes = self.posteriors[0].known.codes
        kept = np.flatnonzero(~np.isin(codes, codes if tasks is None else tasks))
        return self._knowing([posterior.known.only(kept) for posterior in self.posteriors])

    def explain(self) -> Estimates:
        """The model's numbers in the units of the table's own columns."""
        return explain(self.design, self.family, self.posteriors)

    def pack(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON and named arrays."""
        return serialisation.pack(self)

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The inverse of `pack`. Raises ValueError if they are not a whole model."""
        try:
            model: Self = serialisation.unpack(cls, header, arrays)
            serialisation.check(model.design, model.family, model.posteriors)
            task = np.append(model.posteriors[0].known.codes[:1], -1)
            trial = Observations(np.zeros((len(task), len(model.design.columns.levels))), task)
            with np.errstate(all="ignore"):
                finite = np.isfinite(model.predict(trial)).all()
        except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
            raise ValueError("the model's parts do not fit together") from error
        if not finite:
            raise ValueError("the model's predictions are not finite")
        return model

    def _pieces(self, rows: Observations) -> Iterator[tuple[Array | slice, Observations, Array]]:
        """Where each piece lies, its rows, and the places of their tasks among the known."""
        step, process = max(64, CELLS // (self.design.width + 32)), self.design.process
        place = self.posteriors[0].known.find(rows.task)
        # Rows that are near in time share their neighbours, which are then solved only once.
        order = None
        if process and len(rows) > step:
            long = self.posteriors[0].known.counts.max(initial=0) > NEIGHBOURS
            if long or (place[1:] < place[:-1]).any():
                order = np.lexsort((process(rows.x), place) if long else (place,))
        for first in range(0, len(rows), step):
            at = slice(first, first + step) if order is None else order[first : first + step]
            yield at, rows[at], place[at]

    def _scores(self, rows: Observations, place: Array) -> Scores:
        parts = np.array(
            [posterior.moments(self.design, rows.x, place) for posterior in self.posteriors]
        )
        return Scores(parts[:, 0], parts[:, 1] + parts[:, 2])

    def _student(
        self, family: Normal, rows: Observations, place: Array
    ) -> tuple[Array, Array, Array]:
        """The centre, squared scale and degrees of freedom of each row's transformed target."""
        [posterior] = self.posteriors
        mean, shared, own = posterior.moments(self.design, rows.x, place)
        known, (counts, misfits), seen = posterior.known, np.zeros((2, len(place))), place >= 0
        counts[seen], misfits[seen] = known.counts[place[seen]], known.misfits[place[seen]]
        freedom, scale = self.task_scales.posterior(counts, misfits)
        noise = posterior.noise * (1 if rows.weight is None else family.usual_weight / rows.weights)
        variance = shared + scale * (own + noise)
        return mean, variance, self.task_scales.satterthwaite(freedom, 1 - scale * noise / variance)

    def _knowing(self, known: list[TaskStatistics]) -> Self:
        pairs = zip(self.posteriors, known, strict=True)
        return replace(
            self, posteriors=tuple(replace(posterior, known=own) for posterior, own in pairs)
        )

    def _taking(self, rows: Observations, shared: bool) -> Self:
        if not len(rows):
            return self
        family, y, weight = self.family, rows.targets, rows.weights
        if isinstance(family, Normal):
            family = family.admitting(y)
            weight = weight * (family.usual_weight if rows.weight is None else 1)
        places = self.posteriors[0].known.find(np.unique(rows.task))
        before = self._knowing([each.known.only(places[places >= 0]) for each in self.posteriors])
        sites = family.start(y, weight)
        model, last = before._observing(rows, sites, shared), np.array(np.inf)
        for _ in range(MOST_TURNS):
            if isinstance(family, Normal):
                break
            scores = model.scores(rows)
            if abs(scores.mean - last).max() < SETTLED:
                break
            sites, last = sites.towards(family.observe(y, weight, scores)), scores.mean
            model = before._observing(rows, sites, shared)
        pairs = zip(self.posteriors, model.posteriors, strict=True)
        known = [old.known.replacing(new.known) for old, new in pairs]
        return replace(model._knowing(known), family=family)

    def _observing(self, rows: Observations, sites: Sites, shared: bool) -> Self:
        """It knows only these rows' tasks."""
        posteriors = []
        for posterior, value, precision in zip(self.posteriors, *sites, strict=True):
            known, gram = posterior.taking(
                self.design,
                self.task_scales,
                Observations(rows.x, rows.task, value, precision),
                shared,
            )
            posteriors.append(
                replace(posterior.learning(gram) if shared else posterior, known=known)
            )
        return replace(self, posteriors=tuple(posteriors))
