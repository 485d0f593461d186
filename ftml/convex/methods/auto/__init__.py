"""`auto`: a Kalman filter within each task, from a prior that is learned across tasks.

This file has the play. `kalman` is the filter, `likelihood` turns each loss into something that it
can observe, and `credibility` is a second play for a tight ball. Between tasks, `runner` refits the
`prior` to the `evidence` of the finished ones, which `sketches` condenses.
"""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from ftml.convex.arithmetic import (
    Array,
    add_outer,
    blend,
    copy,
    distance,
    dot,
    everywhere,
    fill,
    scale,
    scores,
    where,
)
from ftml.convex.geometries import Geometry
from ftml.convex.linalg import combine, matmul, transpose
from ftml.convex.losses import Linear, Loss
from ftml.convex.method import Limit, Method
from ftml.convex.methods.auto.credibility import Credibility
from ftml.convex.methods.auto.kalman import Posterior
from ftml.convex.methods.auto.likelihood import likelihood_of
from ftml.convex.methods.auto.runner import AutoRunner, kept_tasks
from ftml.convex.state import Curves, scratch
from ftml.errors import InputError


class Auto(Method):
    """The recommended method: a Bayesian learner whose prior is learned from earlier tasks.

    It supposes that each task's parameters are drawn as θ_t ~ N(φ, σ²Λ), and fits φ, Λ and σ to the
    finished tasks by empirical Bayes. Within a task it plays the posterior mean, projected on the
    domain. Where that mean often leaves a ball, it is mixed with a play made for the ball's
    surface. It has no settings.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 30, "features": 4}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["auto"], "seeds": 2})
        >>> _, regret = report.runs("auto").curve("regret")
        >>> bool(regret[:, -10:].mean() < regret[:, :10].mean())
        True
    """

    type: Literal["auto"]
    runner: ClassVar[object] = AutoRunner
    double = True

    def start(self) -> None:
        k, d = self.outputs, self.features
        # The Gaussian that a task starts from, σ, and the weight of the credibility play.
        self.mean, self.covariance, self.noise, self.share = self.phi, np.zeros((k, d, d)), 0.0, 0.0
        self.axes, self.curvature = np.zeros((d, d)), np.ones(d)
        self.pull, self.ratio = np.zeros((k, d)), np.zeros(d)
        self.intercept, self.begun, self.seen = self.problem.intercept, 0, 0
        self.posterior = Posterior(likelihood_of(self.loss, k), k, d)
        self.credibility = Credibility(k, d, self.domain.size)
        self.theta, self.other = scratch(k, d), scratch(k, d)
        self.directions, self.turned = scratch(d, d), scratch(d)
        # What a task leaves for the next refit: Σ ‖x‖², the rows whose mean lay outside the domain,
        # how much less the credibility play lost than the filter's, and the last posterior mean.
        self.curves = Curves("norms", "outside", "lead")
        vars(self.curves).update(mean=self.phi, hidden=("norms", "outside", "lead", "mean"))

    def begin_task(self, rows: int) -> None:
        copy(self.posterior.second.mean, self.mean)
        copy(self.posterior.covariance, self.covariance)
        copy(self.credibility.b, self.pull)
        copy(self.directions, self.axes)
        transpose(self.directions)
        self.seen = 0
        self.curves.norms = self.curves.outside = self.curves.lead = 0.0

    def play(self, x: Array) -> Array:
        copy(self.theta, self.posterior.second.mean)
        self.domain.project(self.theta)
        self.curves.outside += distance(self.theta, self.posterior.second.mean) > 0
        if not everywhere(self.share == 0):
            self.credibility.solve(self.seen, self.curvature, self.ratio)
            matmul(self.other, self.credibility.theta, self.directions)
            scores(self.posterior.likelihood.scores, self.theta, x)
            blend(self.theta, self.share, self.other)
        return self.theta

    def learn(self, x: Array, y: float, slope: Array) -> None:
        posterior, norm = self.posterior, dot(x, x)
        if not self.begun:  # The run's first row gives the units, as in `Prior.begin`.
            if not self.intercept:
                scale(posterior.covariance, 1 / where(norm > 0, norm, 1))
            elif posterior.likelihood.regression:
                posterior.second.mean[0, -1] = y / x[-1]
        if not everywhere(self.share == 0):
            self.hedge(x, y)
        posterior.update(self.seen, x, y, self.noise)
        self.curves.norms += norm
        self.begun, self.seen = 1, self.seen + 1

    def hedge(self, x: Array, y: float) -> None:
        """Compare the two plays, and add the row's gradient at the centre to the estimate of b."""
        row = self.posterior.likelihood
        lead = self.loss.evaluate(row.scores, y, row.slope)
        scores(row.scores, self.other, x)
        lead -= self.loss.evaluate(row.scores, y, row.slope)
        self.curves.lead += where(self.share > 0, lead, 0)
        fill(row.scores, 0)
        row.observe(y, 0.0)
        combine(self.turned, x, self.axes)
        for j in range(len(x)):
            self.turned[j] *= self.ratio[j]
        for k in range(len(row.z)):
            row.z[k] *= row.precision[k]
        add_outer(self.credibility.b, 1, row.z, self.turned)

    def end_task(self, rows: int, optimum: Array) -> None:
        copy(self.curves.mean, self.posterior.second.mean)  # type: ignore[arg-type]

    @property
    def regularises(self) -> bool:
        return True

    def check(self, loss: Loss | None, domain: Geometry) -> None:
        if not domain.euclidean:
            raise InputError("", "`auto` has a Gaussian prior: it needs a ball or a box")
        if isinstance(loss, Linear):
            raise InputError("", "`auto` predicts targets, and `linear` has none")

    def limits(self, outputs: int, features: int, longest: int) -> Iterator[Limit]:
        yield outputs * features**2, 2**21, "numbers in its learned matrices"

    def work(self, outputs: int, features: int, rows: Array) -> Array:
        return (rows + 2.0) * (40 * outputs * features * (features + 32) + 4000)

    def memory(self, outputs: int, features: int, tasks: int) -> int:
        return 8 * outputs * features**2 * (24 + min(tasks, kept_tasks(outputs, features)))
