"""MAML, which learns a start from which a few steps of gradient descent do well."""

from dataclasses import replace
from typing import Any, Literal

from ftml.components import Positive
from ftml.fewshot.functional import Net
from ftml.fewshot.lazy import torch
from ftml.fewshot.method import Defaults, InnerSteps, MetaBatch, MetaLearner, Schedule, Supply
from ftml.fewshot.methods.descent import Descending
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support

ROW_DEFAULTS: Defaults = {
    "sinusoid": {"inner_lr": 0.01, "meta_batch": 25, "meta_lr": 0.003, "meta_iterations": 5_000},
    "table": {"inner_lr": 0.01, "meta_batch": 16, "train_queries": 10},
}


class DeepMaml(MetaLearner, Descending):
    """MAML: lower the query loss after descent on the support set, differentiating through it.

    With S and Q the mean losses of a task's support set and queries, Adam lowers

        Q(φ − inner_lr · ∇S(φ))

    or the same after several steps (Finn, Abbeel and Levine, Model-Agnostic Meta-Learning for Fast
    Adaptation of Deep Networks, 2017). It also has the settings of every `MetaLearner`.

    Args:
        inner_lr: The rate of the descent within a task.
        inner_steps: Its steps in a training task.
        first_order: Whether to treat ∇S as a constant, which spares the second derivatives.

    Example:
        >>> import ftml
        >>> method = {"type": "maml", "meta_iterations": 2}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("maml")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["maml"]
    first_order: bool = False
    inner_steps: InnerSteps = 1
    inner_lr: Positive = 0.4
    meta_batch: MetaBatch = 32
    defaults = ROW_DEFAULTS

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        theta = state["phi"]
        for x, y in support.batches():
            with torch.set_grad_enabled(torch.is_grad_enabled() and not self.first_order):
                _, gradient = self.slope(net, theta, state["phi"], x, y)
            theta = theta.step(gradient, self.inner_lr)
        return theta

    def schedule(self, data: Supply) -> Schedule:
        steps = max(self.inner_steps, 3) if data.kind == "pictures" else self.inner_steps
        return replace(super().schedule(data), test_steps=steps, second_order=not self.first_order)
