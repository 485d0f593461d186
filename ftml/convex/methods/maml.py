"""First-order MAML for a convex model (Finn, Abbeel and Levine, 2017)."""

from typing import Literal

from ftml.components import Positive
from ftml.convex.arithmetic import Array, add, add_outer, copy, fill, scores
from ftml.convex.learners import Ogd
from ftml.convex.method import Method
from ftml.convex.state import Curves, scratch


class ConvexMaml(Method):
    """First-order MAML: one step on half of a task's rows, and a meta-step on the other half.

    With L₁ and L₂ the mean losses of the two halves, and Π the projection on the domain,

        θ = Π(φ − inner_lr · ∇L₁(φ)), and then φ ← Π(φ − meta_lr · ∇L₂(θ))

    (Finn, Abbeel and Levine, 2017). MAML has no online play of its own, so its regret is that of
    online gradient descent from φ, with the inner step spread over the task's rows.

    Args:
        inner_lr: The size of the step that adapts to a task.
        meta_lr: The size of the step that moves φ.

    Example:
        >>> import ftml
        >>> data = {"synthetic": {"tasks": 60, "features": 10}}
        >>> report = ftml.run({"kind": "regret", "data": data, "methods": ["maml"], "seeds": 8})
        >>> _, regret = report.runs("maml").curve("regret")
        >>> bool(regret[:, -10:].mean() < regret[:, :10].mean())
        True
    """

    type: Literal["maml"]
    inner_lr: Positive = 1.0
    meta_lr: Positive = 0.1

    def start(self) -> None:
        self.adapted, self.gradient = scratch(*self.phi.shape), scratch(*self.phi.shape)
        self.z, self.slope = scratch(self.outputs), scratch(self.outputs)
        self.within, self.curves = Ogd(self.problem), Curves("step_size")

    def begin_task(self, rows: int) -> None:
        self.within.restart(self.phi, self.inner_lr / rows, rows)
        self.curves.step_size = self.within.eta
        copy(self.adapted, self.phi)
        fill(self.gradient, 0)

    def play(self, x: Array) -> Array:
        return self.within.theta

    def learn(self, x: Array, y: float, slope: Array) -> None:
        if 0 < self.within.seen == self.within.rows // 2:
            self.descend(self.adapted, self.inner_lr / self.within.seen)
        self.accumulate(x, y)
        self.within.learn(x, y, slope)

    def end_task(self, rows: int, optimum: Array) -> None:
        self.descend(self.phi, self.meta_lr / (rows - rows // 2))

    def adapt(self, x: Array, y: Array, theta: Array) -> None:
        self.begin_task(1)
        for i in range(len(x)):
            self.accumulate(x[i], y[i])
        copy(theta, self.phi)
        self.descend(theta, self.inner_lr / max(len(x), 1))

    def accumulate(self, x: Array, y: float) -> None:
        scores(self.z, self.adapted, x)
        self.loss.evaluate(self.z, y, self.slope)
        add_outer(self.gradient, 1, self.slope, x)

    def descend(self, theta: Array, rate: float) -> None:
        self.domain.mirror(theta)
        add(theta, -rate, self.gradient)
        self.domain.project(theta)
        fill(self.gradient, 0)
