"""Some tasks are noisier than others, so each has a scale of its own, and intervals are Student's.

A task's variances are all multiplied by scale² × ν / χ²(ν). That leaves its own fit as it was, and
gives a noisy task less influence on the shared weights.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from ftml.models.mixed.observations import Array

FREEDOMS = np.array([3, 4, 6, 9, 14, 20, 35, 60, 200], float)
TEMPER = 0.75
"""A task's influence is its precision to this power. A power of 1 would fit quiet tasks at the cost
of noisy ones, which have most of the squared error."""


@dataclass(frozen=True)
class TaskScales:
    """Its methods take each task's number of rows, and the Mahalanobis square of its residuals."""

    freedom: float = 1e12
    scale: float = 1.0
    """Squared."""
    unit: float = 1.0
    """It scales the tasks' influence, so that the variances are those of the average task."""
    tasks: float = 1e12
    """How many the variances were learned from."""

    @classmethod
    def fit(cls, counts: Array, misfits: Array) -> Self:
        """By maximum likelihood. Among few tasks, a prior near 14 degrees of freedom matters."""
        if not misfits.sum() > 0:
            return cls(tasks=float(len(counts)))
        nu = FREEDOMS[:, None]
        scale = np.full_like(nu, np.exp(np.log((misfits / counts).clip(1e-6)).mean()))
        freedoms = nu + counts
        for _ in range(8):
            precisions = freedoms / (nu * scale + misfits)
            scale = np.maximum(len(counts) / precisions.sum(1, keepdims=True), 1e-6)
        sizes, repeats = np.unique(counts, return_counts=True)
        halves = (nu + np.append(sizes, 0)) / 2
        logs = np.reshape(list(map(math.lgamma, halves.ravel().tolist())), halves.shape)
        gammas = logs @ np.append(repeats, -len(counts))
        terms = counts * np.log(nu * scale) + freedoms * np.log1p(misfits / (nu * scale))
        best = np.argmax(gammas - terms.sum(1) / 2 - np.log(FREEDOMS / 14) ** 2 / 4)
        found = cls(float(FREEDOMS[best]), float(scale[best, 0]), tasks=float(len(counts)))
        return replace(
            found, unit=float(misfits.sum() / (found.influence(counts, misfits) @ misfits))
        )

    def posterior(self, counts: Array, misfits: Array) -> tuple[Array, Array]:
        """Each task's degrees of freedom and squared scale."""
        freedom = self.freedom + counts
        return freedom, (self.freedom * self.scale + misfits) / freedom

    def satterthwaite(self, freedom: Array, share: Array) -> Array:
        """The degrees of freedom where this share of a variance is known only from how tasks differ
        (Satterthwaite, 1946)."""
        return np.asarray(1 / (1 / freedom + share**2 / max(self.tasks - 1, 3)))

    def influence(self, counts: Array, misfits: Array) -> Array:
        """Each task's weight in the fit of the shared weights."""
        return np.asarray(self.unit / self.posterior(counts, misfits)[1] ** TEMPER)


def student(share: float, freedom: Array) -> Array:
    """The quantile of Student's t, by its series in 1/ν (Abramowitz and Stegun, 26.7.5)."""
    z = NormalDist().inv_cdf(share)
    series = [1], [1, 1], [5, 16, 3], [3, 19, 17, -15], [79, 776, 1482, -1920, -945]
    terms = np.array([np.polyval(term, z * z) for term in series]) / [1, 4, 96, 384, 92160]
    return np.asarray(z * np.polyval(terms[::-1], 1 / freedom))
