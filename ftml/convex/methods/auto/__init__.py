"""`auto`: a Kalman filter within each task, from a prior that is learned across tasks.

This file has the play. `kalman` is the filter, `likelihood` turns each loss into something that it
can observe, and `credibility` is a second play for a tight ball. Between tasks, `runner` refits the
`prior` to the `evidence` of the finished ones, which `sketches` condenses. That gives the next
`belief`, from which `adapting` also serves held-out tasks.
"""

from collections.abc import Iterator
from typing import ClassVar, Literal

from ftml.convex.arithmetic import Array, blend, copy, distance, dot, each, scale, scores, where
from ftml.convex.compile.lanes import blocks
from ftml.convex.geometries import Geometry
from ftml.convex.linalg import WHOLE, apply, combine, multiply, room, transpose
from ftml.convex.losses import Linear, Loss
from ftml.convex.method import Limit, Method
from ftml.convex.methods.auto.belief import Belief
from ftml.convex.methods.auto.credibility import Credibility
from ftml.convex.methods.auto.kalman import Posterior
from ftml.convex.methods.auto.likelihood import likelihood_of
from ftml.convex.methods.auto.runner import AutoRunner, kept_tasks
from ftml.convex.methods.auto.sketches import TaskCurves
from ftml.convex.state import scratch
from ftml.errors import InputError


class Auto(Method, Belief):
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
        self.posterior = Posterior(likelihood_of(self.loss, k), k, d)
        self.credibility = Credibility(k, d, self.domain.size)
        self.initial(self.problem, self.posterior.likelihood.regression)
        self.intercept, self.begun, self.seen = self.problem.intercept, 0, 0
        self.theta, self.free = scratch(k, d), scratch(k, d)
        self.other, self.pulled = room(k, d), scratch(k)
        self.x, self.directions, self.turned = room(d), room(d, d), room(d)
        self.curves = TaskCurves(k, d)

    def begin_task(self, rows: int) -> None:
        copy(self.posterior.second.mean, self.mean)
        copy(self.posterior.covariance, self.covariance)
        copy(self.credibility.b, self.pull)
        transpose(self.directions, self.axes)
        self.seen = 0
        self.curves.outside = self.curves.lead = 0.0

    def play(self, x: Array) -> Array:
        theta = self.theta
        for k in range(len(theta)):
            copy(self.free[k], self.posterior.second.mean[k])
        copy(theta, self.free)
        self.domain.project(theta)
        self.curves.outside += distance(theta, self.free) > 0
        if self.share > 0:
            self.credibility.solve(self.seen, self.curvature, self.ratio)
            multiply(self.other, self.credibility.theta, self.directions, WHOLE)
            scores(self.posterior.likelihood.scores, theta, x)
            for k in range(len(theta)):
                blend(theta[k], self.share, self.other[k])
        return theta

    def learn(self, x: Array, y: float, slope: Array) -> None:
        posterior = self.posterior
        if not self.begun:  # The run's first row gives the units, as in `AutoRunner._begin`.
            if not self.intercept:
                scale(posterior.covariance, 1 / where(dot(x, x) > 0, dot(x, x), 1))
            elif posterior.likelihood.regression:
                posterior.second.mean[0, len(x) - 1] = y / x[-1]
        copy(self.x[: len(x)], x)
        if self.share > 0:
            self.hedge(self.x, y)
        posterior.update(self.seen, self.x, y, self.noise)
        self.begun, self.seen = 1, self.seen + 1

    def hedge(self, x: Array, y: float) -> None:
        """Compare the two plays, and add the row's gradient at the centre to the estimate of b."""
        row = self.posterior.likelihood
        self.curves.lead += self.loss.evaluate(row.scores, y, row.slope)
        apply(row.scores, self.other, x)
        self.curves.lead -= self.loss.evaluate(row.scores, y, row.slope)
        row.pull(y, self.pulled)
        combine(self.turned, x, self.axes)
        b, turned, ratio = blocks(self.credibility.b), blocks(self.turned), blocks(self.ratio)
        for k in range(len(b)):
            for j in each(len(turned)):
                b[k, j] += self.pulled[k] * turned[j] * ratio[j]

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
