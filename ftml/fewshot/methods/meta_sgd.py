"""Meta-SGD, which learns the start and the rates of gradient descent together."""

from typing import Any, Literal

from ftml.components import Positive
from ftml.fewshot.functional import Net
from ftml.fewshot.method import InnerSteps, MetaBatch, MetaLearner
from ftml.fewshot.methods.descent import Descending
from ftml.fewshot.methods.maml import ROW_DEFAULTS
from ftml.fewshot.state import State
from ftml.fewshot.tasks import Support
from ftml.fewshot.weights import Weights


class MetaSgd(MetaLearner, Descending):
    """Meta-SGD: MAML that also learns a rate for each parameter, of either sign.

    With S and Q the mean losses of a task's support set and queries, Adam lowers

        Q(φ − α ∘ ∇S(φ))

    in both φ and the vector α (Li, Zhou, Chen and Li, Meta-SGD: Learning to Learn Quickly for
    Few-Shot Learning, 2017). It also has the settings of every `MetaLearner`.

    Args:
        inner_lr: The first value of every entry of α.
        inner_steps: The steps of descent in a training task.

    Example:
        >>> import ftml
        >>> method = {"type": "meta_sgd", "meta_iterations": 2}
        >>> spec = {"kind": "fewshot", "data": {"sinusoid": {}}, "methods": [method]}
        >>> runs = ftml.run(spec | {"evaluate": {"episodes": 2, "steps": 2}}).runs("meta_sgd")
        >>> runs.outcomes[0].metrics["test_mse"] > 0
        True
    """

    type: Literal["meta_sgd"]
    inner_steps: InnerSteps = 1
    inner_lr: Positive = 0.4
    """Every parameter's first rate."""
    meta_batch: MetaBatch = 32
    defaults = ROW_DEFAULTS

    def start(self, net: Net, phi: Weights) -> State:
        return {"phi": phi, "rate": phi * 0 + self.inner_lr}

    def adapt(self, net: Net, state: State, support: Support) -> Any:
        theta = state["phi"]
        for x, y in support.batches():
            _, gradient = self.slope(net, theta, state["phi"], x, y)
            theta = theta.step(gradient, state["rate"])
        return theta
