"""The fitted model: predictions, intervals, and taking in more rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ftml.models.mixed import stored
from ftml.models.mixed.design import Design
from ftml.models.mixed.effects import Explanation, explain
from ftml.models.mixed.families import Classes, Counts, Family, Numbers, Scores, Sites
from ftml.models.mixed.known import Known
from ftml.models.mixed.latent import Latent
from ftml.models.mixed.rows import Array, Rows
from ftml.models.mixed.tails import Tails, student

CELLS = 2**19
"""Rows are predicted in pieces of about this many numbers."""
MOST_TURNS, SETTLED = 60, 1e-6


@dataclass(frozen=True, eq=False)
class Mixed:
    """It never changes: `adapt`, `update` and `forget` return another."""

    design: Design
    family: Family
    latents: tuple[Latent, ...]
    """One for each of the family's outputs."""
    tails: Tails

    def knows(self, task: Array) -> Array:
        return self.latents[0].known.find(task) >= 0

    @property
    def fences(self) -> Array:
        """[2, columns]: a number below the first or above the second counts as lying on it."""
        return self.design.terms.fences

    def predict(self, rows: Rows) -> Array:
        """Each row's mean in the target's units, or the probabilities [rows, classes]."""
        family = self.family
        result = np.empty((len(rows), family.count) if isinstance(family, Classes) else len(rows))
        for at, some, place in self._pieces(rows):
            if not isinstance(family, Numbers):
                result[at] = family.predict(self._scores(some, place))
            elif family.warp.link == "identity":
                result[at] = family.value(self.latents[0].mean(self.design, some.x, place))
            else:
                mean, variance, _ = self._student(family, some, place)
                result[at] = family.predict(Scores(mean[None], variance[None]))
        return result

    def interval(self, rows: Rows, level: float) -> Array:
        """[rows, 2]: the central range in which each row's target lies with this probability."""
        family, result = self.family, np.empty((len(rows), 2))
        if isinstance(family, Classes) or not 0 < level < 1:
            raise ValueError("an interval needs a numeric target, and a level between 0 and 1")
        for at, some, place in self._pieces(rows):
            if isinstance(family, Counts):
                scores, shares = self._scores(some, place), ((1 - level) / 2, (1 + level) / 2)
                result[at] = np.stack([family.quantile(scores, share) for share in shares], 1)
            else:
                mean, variance, freedom = self._student(family, some, place)
                half = student((1 + level) / 2, freedom) * np.sqrt(variance)
                result[at] = family.value(np.stack([mean - half, mean + half], 1))
        return result

    def scores(self, rows: Rows) -> Scores:
        """The posterior of the rows' scores, without noise."""
        result = np.empty((2, len(self.latents), len(rows)))
        for at, some, place in self._pieces(rows):
            result[:, :, at] = self._scores(some, place)
        return Scores(*result)

    def adapt(self, rows: Rows) -> Self:
        """With these rows added to their tasks. No other task's predictions change."""
        return self._taking(rows, False)

    def update(self, rows: Rows) -> Self:
        """As `adapt`, but the shared weights learn from the rows too. The variances stay."""
        return self._taking(rows, True)

    def forget(self, tasks: Array | None = None) -> Self:
        """With these tasks, or all, as new ones. The shared weights keep what they learned."""
        codes = self.latents[0].known.codes
        kept = np.flatnonzero(~np.isin(codes, codes if tasks is None else tasks))
        return self._knowing([latent.known.only(kept) for latent in self.latents])

    def explain(self) -> Explanation:
        return explain(self.design, self.family, self.latents)

    def pack(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """JSON and named arrays."""
        return stored.pack(self)

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: dict[str, Array]) -> Self:
        """The inverse of `pack`. Raises ValueError if they are not a whole model."""
        try:
            model: Self = stored.unpack(cls, header, arrays)
            stored.check(model.design, model.family, model.latents)
            task = np.append(model.latents[0].known.codes[:1], -1)
            trial = Rows(np.zeros((len(task), len(model.design.columns.levels))), task)
            with np.errstate(all="ignore"):
                finite = np.isfinite(model.predict(trial)).all()
        except (ArithmeticError, AttributeError, LookupError, TypeError) as error:
            raise ValueError("the model's parts do not fit together") from error
        if not finite:
            raise ValueError("the model's predictions are not finite")
        return model

    def _pieces(self, rows: Rows) -> Iterator[tuple[Array | slice, Rows, Array]]:
        """Where each piece lies, its rows, and the places of their tasks among the known."""
        step, clock = max(64, CELLS // (self.design.width + 32)), self.design.clock
        place = self.latents[0].known.find(rows.task)
        # Neighbours share a window of their task's path, which is then solved only once.
        order = np.lexsort((clock(rows.x), place)) if clock and len(rows) > step else None
        for first in range(0, len(rows), step):
            at = slice(first, first + step) if order is None else order[first : first + step]
            yield at, rows[at], place[at]

    def _scores(self, rows: Rows, place: Array) -> Scores:
        parts = np.array([latent.moments(self.design, rows.x, place) for latent in self.latents])
        return Scores(parts[:, 0], parts[:, 1] + parts[:, 2])

    def _student(self, family: Numbers, rows: Rows, place: Array) -> tuple[Array, Array, Array]:
        """The centre, squared scale and degrees of freedom of each row's warped target."""
        [latent] = self.latents
        mean, shared, own = latent.moments(self.design, rows.x, place)
        known, (counts, misfits), seen = latent.known, np.zeros((2, len(place))), place >= 0
        counts[seen], misfits[seen] = known.counts[place[seen]], known.misfits[place[seen]]
        freedom, scale = self.tails.posterior(counts, misfits)
        noise = latent.noise * (1 if rows.weight is None else family.usual_weight / rows.weights)
        variance = shared + scale * (own + noise)
        return mean, variance, self.tails.doubting(freedom, 1 - scale * noise / variance)

    def _knowing(self, known: list[Known]) -> Self:
        pairs = zip(self.latents, known, strict=True)
        return replace(self, latents=tuple(replace(latent, known=own) for latent, own in pairs))

    def _taking(self, rows: Rows, shared: bool) -> Self:
        if not len(rows):
            return self
        family, y, weight = self.family, rows.targets, rows.weights
        if isinstance(family, Numbers):
            family = family.admitting(y)
            weight = weight * (family.usual_weight if rows.weight is None else 1)
        places = self.latents[0].known.find(np.unique(rows.task))
        before = self._knowing([each.known.only(places[places >= 0]) for each in self.latents])
        sites = family.start(y, weight)
        model, last = before._observing(rows, sites, shared), np.array(np.inf)
        for _ in range(MOST_TURNS):
            if isinstance(family, Numbers):
                break
            scores = model.scores(rows)
            if abs(scores.mean - last).max() < SETTLED:
                break
            sites, last = sites.towards(family.observe(y, weight, scores)), scores.mean
            model = before._observing(rows, sites, shared)
        pairs = zip(self.latents, model.latents, strict=True)
        known = [old.known.replacing(new.known) for old, new in pairs]
        return replace(model._knowing(known), family=family)

    def _observing(self, rows: Rows, sites: Sites, shared: bool) -> Self:
        """It knows only these rows' tasks."""
        latents = []
        for latent, value, precision in zip(self.latents, *sites, strict=True):
            known, gram = latent.taking(
                self.design, self.tails, Rows(rows.x, rows.task, value, precision), shared
            )
            latents.append(replace(latent.learning(gram) if shared else latent, known=known))
        return replace(self, latents=tuple(latents))
