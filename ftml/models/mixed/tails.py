"""Some tasks are noisier than others, so each has a scale of its own, and intervals are Student's.

A task's variances are all multiplied by scale² × ν / χ²(ν). That leaves its mean as it was.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from ftml.models.mixed.known import Known
from ftml.models.mixed.rows import Array

FREEDOMS = (3, 4, 6, 9, 14, 20, 35, 60, 200)


@dataclass(frozen=True)
class Tails:
    freedom: float = 1e6
    scale: float = 1.0
    """Squared."""

    @classmethod
    def fit(cls, known: Known) -> Self:
        """By maximum likelihood. Among few tasks, a prior near 14 degrees of freedom matters."""
        some = slice(None, None, len(known.codes) // 5000 + 1)
        order = np.argsort(known.misfits)[some]
        counts, misfits = known.counts[order], known.misfits[order]
        if not misfits.sum() > 0.1 * counts.sum():
            return cls()
        nu, scale = np.array(FREEDOMS, float)[:, None], np.ones((len(FREEDOMS), 1))
        for _ in range(12):
            weights = (nu + counts) / (nu * scale + misfits)
            scale = (len(counts) / weights.sum(1, keepdims=True)).clip(0.05)
        sizes, repeats = np.unique(counts, return_counts=True)
        gammas = [
            repeats @ [math.lgamma((n + v) / 2) - math.lgamma(v / 2) for n in sizes]
            for v in FREEDOMS
        ]
        terms = counts * np.log(nu * scale) + (nu + counts) * np.log1p(misfits / (nu * scale))
        best = np.argmax(gammas - terms.sum(1) / 2 - np.log(nu[:, 0] / 14) ** 2 / 4)
        return cls(float(nu[best, 0]), float(scale[best, 0]))

    def of(self, known: Known, place: Array) -> tuple[Array, Array]:
        """The degrees of freedom and the squared scale of the tasks at these places."""
        counts, misfits = np.zeros((2, len(place)))
        seen = place >= 0
        counts[seen], misfits[seen] = known.counts[place[seen]], known.misfits[place[seen]]
        freedom = self.freedom + counts
        return freedom, (self.freedom * self.scale + misfits) / freedom


def student(share: float, freedom: Array) -> Array:
    """The quantile of Student's t, by its series in 1/ν (Abramowitz and Stegun, 26.7.5)."""
    z = NormalDist().inv_cdf(share)
    series = [1], [1, 1], [5, 16, 3], [3, 19, 17, -15], [79, 776, 1482, -1920, -945]
    terms = np.array([np.polyval(term, z * z) for term in series]) / [1, 4, 96, 384, 92160]
    return np.asarray(z * np.polyval(terms[::-1], 1 / freedom))
