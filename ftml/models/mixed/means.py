"""The mean of a model that is only a sum of its columns' effects and its tasks' effects."""

from dataclasses import dataclass

import numpy as np

from ftml.models.linear_form import LinearForm
from ftml.models.mixed.design import Design
from ftml.models.mixed.families import Normal
from ftml.models.mixed.observations import Array, Observations
from ftml.models.mixed.posterior import ScorePosterior


@dataclass(frozen=True, eq=False)
class Means:
    """It predicts as its model does, from only the random effects of each task."""

    design: Design
    family: Normal
    posterior: ScorePosterior
    effects: Array
    """[varying, tasks], for the tasks numbered from 0."""

    def predict(self, rows: Observations) -> Array:
        """Each row's mean in the target's units."""
        return self.family.value(self.posterior.mean(self.design, rows.x, rows.task, self.effects))

    def linear_form(self) -> LinearForm | None:
        """The same in the columns' own units, unless it has curves or transformed columns."""
        terms, varying, target = self.design.terms, self.design.varying, self.family.transform
        if self.design.width > len(terms) or any(t.link != "identity" for t in terms.transforms):
            return None

        def raw(weights: Array, which: Array, constant: float = 0.0) -> Array:
            result: Array = (weights.T * (target.scale / terms.scale[which])).T
            result[0] += constant - np.einsum("k,k...", terms.centre[which], result)
            return result

        weights, every = self.posterior.weights, np.arange(len(terms))
        shared = raw(weights, every, target.centre)
        new = raw(weights + self.posterior.new_task_shift, every, target.centre)
        effects = np.ascontiguousarray(raw(self.effects, varying))
        bounds = self.family.floor, self.family.top
        return LinearForm(terms.column, terms.level, shared, new, varying, effects, bounds)
